"""Keeping one process's budgets in step with those in the store."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from ..budgets.shared import SHARED, BudgetSharing, SharedBudgets
from ..config import Config
from ..history.records import QUARTER
from ..ids import bounded
from ..runtime import log_once
from ..stores import StoreError
from .budget_backfill import catch_up, take_over
from .runner import Runner

SharingMode = Literal["publish", "follow", "ignore"]

_SYNC_SECONDS = 0.4
_FOLLOWS = "No config was given, so the store's prices and budgets apply: %s. Give one to change that."
_APART = (
    "This service's first budgets leave out the spend of these services, which are taken for other "
    "applications: %s. If you renamed it from one of them, restore its budgets' old names to keep that spend."
)


class BudgetSync:
    """`own` is None for a process that has no config, and so takes all of the store's budgets."""

    find_service: Callable[[bool], str] | None = None
    """In an application's own process, gives the name of its service, or "" if that is not known.

    Before the first span, finding it takes a slow search, which is made only if the argument is true.
    """

    def __init__(self, runner: Runner, mode: SharingMode, own: Config | None) -> None:
        self._runner, self._ignores, self.publishes = runner, mode == "ignore", mode == "publish"
        self._start_with(own)

    @property
    def follows_all(self) -> bool:
        """Whether this process has no budgets but the store's."""
        return self._sharing.follows_all

    @property
    def is_uninformed(self) -> bool:
        """Whether this process goes by a store's budgets, and has yet to read them."""
        return self.follows_all and not self._sharing.has_read and bool(self._runner.store.journals)

    @property
    def must_confirm(self) -> bool:
        """Whether the store is due to hear of our budgets. If so, even a read may wait for a lock."""
        sharing, runner = self._sharing, self._runner
        return not sharing.unpublished and sharing.must_confirm(self._services(), runner.clock())

    def others_services(self) -> set[str]:
        """The services of the other applications on the store."""
        return self._sharing.others_services(self._services())

    def use(self, config: Config) -> None:
        """Put a new config in force. Its budgets are published when the store is next used."""
        runner, before = self._runner, self._runner.policy.config.budgets
        runner.use(config)
        if not runner.store.journals:
            take_over(runner.store, runner.policy, before, [each.name for each in before], runner.clock())
        self._start_with(config)

    def try_now(self) -> None:
        """If the store is out of reach, this is done when it is next used."""
        if self._runner.store.journals:
            with suppress(StoreError):
                self._runner.prepare()

    def try_at_start(self) -> None:
        """A processor may be yet to join its provider, so what depends on its service is left until later."""
        with suppress(StoreError):
            if not (self.find_service and self._sharing.is_ambiguous(self._read_shared())):
                self.try_now()

    def before_closing(self) -> None:
        """A short run may end before it has said whose calls its budgets counted."""
        if self._services() and self._runner.policy.rules and self.publishes:
            self._synced_at = -math.inf
            self.try_now()

    def sync_if_due(self) -> None:
        """Publish this process's budgets if the store lacks them, and go by the store's from then on."""
        if time.monotonic() - self._synced_at <= _SYNC_SECONDS:
            return
        runner, sharing, self._synced_at = self._runner, self._sharing, time.monotonic()
        store, now = runner.store, runner.clock()
        shared, services = self._read_shared(), self._services()
        if sharing.must_write(shared, services, now):
            started: list[str] = []
            if sharing.unpublished:
                scope = sharing.scope(shared)
                if sharing.is_ambiguous(shared):
                    # A renamed service with renamed budgets leaves the same records as a new application
                    # beside an idle one. Charging that application for another's spend would stop its runs.
                    scope = shared.first_scope(self._service(search=True), now + QUARTER)
                    if scope:
                        log_once("apart", logging.WARNING, _APART, ", ".join(sorted(scope.others)))
                known = sharing.known(shared, scope)
                started = take_over(store, runner.policy, known, shared.in_use(now), now, scope)
            shared = store.transact(lambda tx: sharing.write(tx, started, services, now))
        if (config := sharing.changed_config(runner.policy.config, shared, now)) and sharing is self._sharing:
            runner.use(config)
            if config.budgets and sharing.follows_all and self.publishes:
                names = ", ".join(repr(budget.name) for budget in config.budgets)
                log_once(f"follows {names}", logging.WARNING, _FOLLOWS, names)

    def catch_up(self, now: int) -> None:
        """During a rolling deploy, the old processes go on spending, and do not know the new budgets."""
        store, sharing = self._runner.store, self._sharing
        names = sharing.due_to_catch_up(now)
        if names and (scope := store.transact(lambda tx: sharing.catch_up(tx, now))):
            catch_up(store, self._runner.policy, names, scope, now)

    def _read_shared(self) -> SharedBudgets:
        return self._runner.store.view(lambda tx: tx[SHARED][""])

    def _service(self, *, search: bool = False) -> str:
        return bounded(self.find_service(search)) if self.find_service else ""

    def _services(self) -> set[str]:
        """Those that our budgets list. This process's own is among them even if it calls no model."""
        return self._runner.policy.services | ({self._service()} - {""})

    def _start_with(self, own: Config | None) -> None:
        self._sharing = BudgetSharing(own, publishes=self.publishes)
        self._synced_at = math.inf if self._ignores else -math.inf
