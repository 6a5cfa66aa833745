"""What the parts of one migration share: reading old records, and writing new ones."""

import logging
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from ..policy import Policy
from ..stores.backend import OldRecords, Write
from ..stores.table import R, Table, encode
from ..stores.transaction import Transaction

_log = logging.getLogger("spanbrake")


class Conversion:
    """One migration's old store, config and time.

    The ledger may have been kept under another config, so nothing is dropped because this config lacks it.
    """

    def __init__(self, old: OldRecords, policy: Policy, now: int) -> None:
        self.old, self.policy, self.now = old, policy, now
        self.lifetimes = policy.lifetimes.at(now)
        self.per: dict[str, str] = {}
        """What each budget that has an account is kept by."""
        self.damaged: list[Write] = []
        """Records that could not be read. They are set aside, so that they do not hold up the rest."""

    def scan(self, prefix: str, kind: type[R]) -> Iterator[tuple[str, R, int | None]]:
        """The rest of each key that starts with `prefix`, its record, and the seconds that it has left."""
        for key, value, ttl in self.old.scan(prefix):
            try:
                yield key.removeprefix(prefix), msgspec.json.decode(value, type=kind), ttl
            except msgspec.DecodeError as error:
                _log.error("The stored record %r is damaged (%s); it is kept as damaged:KEY", key, error)
                self.damaged.append(("damaged:" + key, value, ttl, None, 0))

    def get(self, key: str, kind: type[R]) -> R | None:
        """One old record. None if it is absent or damaged, which `scan` reports."""
        try:
            return msgspec.json.decode(self.old.get(key) or b"", type=kind)
        except msgspec.DecodeError:
            return None

    def write(self, table: Table[Any], key: str, record: object, ttl: int | None) -> Iterator[Write]:
        """A record in its table, kept for as long as the old one would have been, unless it is empty."""
        kept, ranking, rank = table.place(record, self.lifetimes)
        if kept != 0:
            yield table.prefix + key, encode(record), ttl, ranking, rank

    def writes(self, tx: Transaction, span_seconds: int = 0) -> Iterator[Write]:
        """All that was put in a transaction. Spans are kept for at least `span_seconds`."""
        tx.lifetimes = replace(self.lifetimes, spans=max(self.lifetimes.spans, span_seconds))
        for records, changes in tx.finish().tables:
            yield from ((records.table.prefix + change[0], *change[1:]) for change in changes if change[1])
