"""Decisions that wait to be sent. Each is written in the transaction in which it arose, and so only once."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from ..decisions import AnyDecision
from ..events import SECOND
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table, encode
from ..stores.transaction import Transaction

KEPT_SECONDS: Final = 3 * 86400
"""For how long a decision waits, and for how long a webhook that no process has any more collects them."""


class Notice(Struct, frozen=True, array_like=True, gc=False):
    """One decision for one webhook. It holds no text of a prompt, an answer or a tool."""

    webhook: str = ""
    time: int = 0
    id: str = ""
    decision: AnyDecision | None = None
    service: str = ""
    user: str = ""

    def to_dict(self) -> dict[str, Any]:
        """As JSON values."""
        assert self.decision
        return {
            "id": self.id,
            **self.decision.to_dict(),
            "service": self.service or None,
            "user": self.user or None,
        }


class Subscriptions(Struct, gc=False):
    """The webhooks of all who share the store, so that any process can fill their outboxes."""

    webhooks: dict[str, tuple[list[str], int]] = {}
    """By id: the kinds that it takes, and when a process last said that it has it."""

    def current(self, now: int) -> dict[str, list[str]]:
        """The kinds of each webhook that is still in use."""
        return {
            id: kinds for id, (kinds, time) in self.webhooks.items() if time > now - KEPT_SECONDS * SECOND
        }


def _place_notice(notice: Notice, _: Lifetimes) -> Placement:
    return KEPT_SECONDS if notice.decision else 0, _ranking(notice.webhook), notice.time / SECOND


def _place_subscriptions(subscriptions: Subscriptions, _: Lifetimes) -> Placement:
    return (KEPT_SECONDS, None, 0) if subscriptions.webhooks else NOT_STORED


_FULL = "The memory store is full, so it drops the oldest notifications that wait. Use SQLite to keep them."
NOTICES = Table("n", Notice, lambda _: Notice(), _place_notice, capacity=8 * MIB, warning=_FULL)
SUBSCRIPTIONS = Table("ns", Subscriptions, lambda _: Subscriptions(), _place_subscriptions, capacity=None)


def subscribe(tx: Transaction, own: Mapping[str, list[str]], now: int) -> None:
    """Say that this process has these webhooks, each with its kinds."""
    record = tx[SUBSCRIPTIONS][""]
    kept = {id: record.webhooks[id] for id in record.current(now)}
    record.webhooks = kept | {id: (kinds, now) for id, kinds in own.items()}


def add(
    tx: Transaction, own: Mapping[str, list[str]], decision: AnyDecision, service: str, user: str, now: int
) -> None:
    """Put a decision in the outbox of each webhook that takes its kind."""
    for webhook, kinds in {**tx[SUBSCRIPTIONS][""].current(now), **own}.items():
        if decision.kind in kinds:
            decision = replace(decision, content={})
            id = xxh3_128_hexdigest(encode(decision))
            tx[NOTICES].overwrite(f"{webhook}:{id}", Notice(webhook, now, id, decision, service, user))


def waiting(tx: Transaction, webhook: str, limit: int) -> list[str]:
    """The keys of a webhook's oldest notices. Only for use in a store's `view`."""
    return tx.ranked_keys(NOTICES, _ranking(webhook), limit=limit)


def take(tx: Transaction, keys: Sequence[str]) -> list[Notice]:
    """Remove these notices, and return those that no other process has taken."""
    tx.prefetch((NOTICES, keys))
    records = tx[NOTICES]
    taken = {key: notice for key in keys if (notice := records[key]).decision}
    records.update({key: Notice(notice.webhook) for key, notice in taken.items()})
    return list(taken.values())


def _ranking(webhook: str) -> str:
    return f"outbox:{webhook}"
