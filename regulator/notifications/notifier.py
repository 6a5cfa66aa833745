"""Sending what waits in the outbox, from a background thread."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from ..config import ConfigError
from ..config.notify import Webhook, sound_url
from ..events import SECOND
from ..runtime import Worker, late_import, log_once
from ..stores import StoreError, Transaction
from . import outbox
from .bodies import json_body, slack_body
from .delivery import DELIVERIES, Delivery, DeliveryFailure

_POLL_SECONDS = 0.5
_SUBSCRIBE_EVERY = 3600 * SECOND
_CLOSE_SECONDS = 5
_MOST_IN_JSON, _MOST_IN_SLACK = 100, 1000

_log = logging.getLogger("spanbrake")

RunsWork = Callable[[Callable[[Transaction], Any]], Any]
"""Runs some work on the store, and gives its result."""


class Notifier:
    """One process's sender. It does nothing, and has no thread, until it has a webhook and is started."""

    def __init__(self, view: RunsWork, transact: RunsWork, clock: Callable[[], int]) -> None:
        self._view, self._transact, self._clock = view, transact, clock
        self._webhooks: Sequence[Webhook] = ()
        self._post: Callable[[str, str, bytes], DeliveryFailure | None]
        self._subscribed_at = 0
        self._worker: Worker | None = None
        self.on_failure: tuple[Callable[[bool], None], ...] = ()
        """Each hears of every failed attempt, and whether its message was given up."""

    def configure(self, webhooks: Sequence[Webhook]) -> None:
        """Use these webhooks from now on, or raise `ConfigError` and keep the present ones."""
        for place, webhook in enumerate(webhooks):
            try:
                sound_url(webhook.address)
            except ValueError as error:
                cause = error if webhook.address else "it is not set"
                raise ConfigError(f"notify[{place}].url_env: {webhook.url_env}: {cause}") from None
            if webhook.id in [earlier.id for earlier in webhooks[:place]]:
                raise ConfigError(f"notify[{place}]: its URL is given twice; list all its kinds in one entry")
        if webhooks:
            with late_import:
                from .transport import post, signing_keys
            self._post = partial(post, keys=signing_keys())
        self._webhooks, self._subscribed_at = webhooks, 0
        if webhooks and not self._worker:
            self._worker = Worker(self._poll, _log_failure, _POLL_SECONDS, "spanbrake-notify")

    def start(self) -> None:
        """Start the thread unless it runs. Cheap enough for each piece of work, as a forked child needs."""
        if self._worker:
            self._worker.start()

    def close(self, *, send: bool = True) -> None:
        """Try for a few seconds to send what is due. The rest stays in the store."""
        if worker := self._worker:
            self._worker = None
            with suppress(TimeoutError, StoreError):
                if send:
                    worker.call(partial(self._send_due, hurry=True), _CLOSE_SECONDS)
            worker.stop(timeout=0.1)

    def _poll(self) -> None:
        self._send_due(hurry=not threading.main_thread().is_alive())

    def _send_due(self, *, hurry: bool) -> None:
        webhooks, now = self._webhooks, self._clock()
        if webhooks and abs(now - self._subscribed_at) > _SUBSCRIBE_EVERY:
            own = {webhook.id: webhook.kinds for webhook in webhooks}
            self._transact(lambda tx: outbox.subscribe(tx, own, now))
            self._subscribed_at = now if webhooks is self._webhooks else 0
        for place, webhook in enumerate(webhooks):
            if claimed := self._claim(webhook, hurry):
                failure = self._post(webhook.address, claimed.id, claimed.body.encode())
                self._finish(f"notify[{place}]", webhook, claimed, failure)

    def _claim(self, webhook: Webhook, hurry: bool) -> Delivery | None:
        """The message that this process is to send now, if there is one."""
        id, now, most = webhook.id, self._clock(), _MOST_IN_SLACK if webhook.is_slack else _MOST_IN_JSON

        def look(tx: Transaction) -> tuple[bool, list[str]]:
            delivery = tx[DELIVERIES][id]
            due = delivery.is_due(now, hurry=hurry)
            return due and bool(delivery.id), outbox.waiting(tx, id, most + 1) if due else []

        def claim(tx: Transaction) -> Delivery | None:
            delivery = tx[DELIVERIES][id]
            if not delivery.is_due(now, hurry=hurry):
                return None
            if not delivery.id:
                if not (notices := outbox.take(tx, keys[:most])):
                    return None
                body = slack_body(notices) if webhook.is_slack else json_body(notices, now)
                delivery.start(body, len(notices), now, backlog=len(keys) > most)
            delivery.claim(now)
            return copy(delivery)

        retry, keys = self._view(look)
        return self._transact(claim) if retry or keys else None

    def _finish(
        self, name: str, webhook: Webhook, claimed: Delivery, failure: DeliveryFailure | None
    ) -> None:
        now = self._clock()

        def finish(tx: Transaction) -> None:
            if (delivery := tx[DELIVERIES][webhook.id]).id == claimed.id:
                delivery.finish(failure, now)

        given_up = failure is not None and claimed.gives_up(failure, now)
        for callback in self.on_failure if failure else ():
            callback(given_up)
        if failure and given_up:
            _log.error(
                "%s: gave up a message (%s); decisions in it: %d", name, failure.cause, claimed.decisions
            )
        elif failure:
            message = "%s: a message was not delivered (%s), and will be tried again"
            log_once(f"{name} {failure.cause}", logging.WARNING, message, name, failure.cause)
        self._transact(finish)


def _log_failure(error: Exception) -> None:
    if isinstance(error, StoreError):
        log_once("notify store", logging.WARNING, "Notifications wait while the store fails: %s", error)
    else:
        log_once("notify", logging.ERROR, "Notifications failed with %s", type(error).__name__, error=error)
