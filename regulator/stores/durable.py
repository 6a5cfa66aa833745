"""Transactions on any backend, for callers that can wait for it."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from ..events import SECOND
from .backend import ABSENT, Backend, StoreUnavailableError, Write, new_version
from .cache import NO_ROW, Cache, Row
from .outage import OutageDetector
from .store import T
from .table import Table, encode
from .transaction import UNREAD, Commit, Pause, Records, Transaction

_RETRY_SECONDS = 10.0

Merged = list[tuple[Table[Any], str, Row]]
"""The records that were combined with another writer's, each with its row as it is now stored."""


class DurableStore:
    """A `Store` over a backend. Work that collides with another writer's is merged or run again."""

    def __init__(self, backend: Backend, journals: Path | None = None) -> None:
        self.backend, self.journals = backend, journals
        self._outages = OutageDetector(self._write_probe)

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` all or nothing."""
        return self.execute(work)[0]

    def execute(
        self, work: Callable[[Transaction], T], pause: Pause = None, objects: Cache | None = None
    ) -> tuple[T, Commit, Merged]:
        """As `transact`, and also gives what was stored. Work that may `pause` is tried without a lock."""
        return self._outages.run(lambda: self._execute(work, pause, objects))

    def commit(self, commit: Commit) -> Merged | None:
        """Store a transaction that ran on cached records. None if it must be run again on the true ones."""

        def checked() -> Merged | None:
            with nullcontext() if self.backend.remote else self.backend.exclusive():
                return self._commit(commit, check=True)

        return self._outages.run(checked)

    def write_unsynced(
        self, expected: Mapping[str, int], writes: Sequence[Write], version: int, now: int, wait: bool
    ) -> bool:
        """A commit that survives a crash, and a power cut only after the next.

        False on a conflict, and without `wait` also if the store is busy or fails.
        """
        commit = partial(self.backend.commit, expected, writes, version, now, False, wait)
        if wait:
            return not self._outages.run(commit)
        try:
            return not commit()
        except StoreUnavailableError:
            return False

    def view(self, work: Callable[[Transaction], T]) -> T:
        """Run `work`, which only reads."""
        if self.backend.remote:
            return self._outages.run(lambda: work(Transaction(self.backend)))
        return work(Transaction(self.backend))

    def peek(self, work: Callable[[Transaction], T]) -> T:
        """The same as `view`."""
        return self.view(work)

    def probe(self) -> None:
        """Raise `StoreError` unless a write works."""
        self._outages.run(self._write_probe)

    def sweep(self, now: int) -> None:
        """Drop what has expired."""
        self._outages.run(lambda: self.backend.sweep(now))

    def close(self) -> None:
        """Close the backend."""
        self._outages.close()
        self.backend.close()

    def _write_probe(self) -> None:
        self.backend.commit({}, [("probe:", b"1", 1, None, 0)], new_version(), time.time_ns())

    def _execute(
        self, work: Callable[[Transaction], T], pause: Pause, objects: Cache | None
    ) -> tuple[T, Commit, Merged]:
        backend, deadline = self.backend, time.monotonic() + _RETRY_SECONDS
        # Replicas mostly work on different traces, so each tries first without a lock.
        locked = not (backend.remote or pause)
        while time.monotonic() < deadline:
            with backend.exclusive() if locked else nullcontext():
                tx = Transaction(backend, None, objects)
                tx.pause = None if locked else pause
                result, commit = work(tx), tx.finish()
                if (merged := self._commit(commit, check=backend.remote or not locked)) is not None:
                    return result, commit, merged
            locked = True
        raise StoreUnavailableError(
            f"other writers changed the same records for {_RETRY_SECONDS:.0f} s; try again"
        )

    def _commit(self, commit: Commit, *, check: bool) -> Merged | None:
        """Store the changes, merging with other writers' where a table allows. None if that is not enough.

        `check` is false where no other writer can have run since the records were read.
        """
        writes: dict[str, Write] = {}
        expected: dict[str, int] = {}
        for records, changes in commit.tables:
            prefix, bases = records.table.prefix, records.bases
            for key, data, ttl, ranking, rank in changes:
                writes[prefix + key] = (prefix + key, data or None, ttl, ranking, rank)
            if check:
                versions = ((prefix + key, bases.get(key, NO_ROW)[0]) for key in records)
                expected.update([item for item in versions if item[1] != UNREAD])
        if not (writes or expected):
            return []
        merged: dict[str, tuple[Table[Any], str, Row]] = {}
        own = writes.copy()
        now = commit.lifetimes.now * SECOND
        while stale := self.backend.commit(expected, list(writes.values()), commit.version, now):
            owners = [_owner(commit, full) for full in stale]
            if not all(records.table.merge for records, _ in owners):
                return None
            stored = self.backend.read(stale)
            for full, (records, key) in zip(stale, owners, strict=True):
                table, base = records.table, records.bases.get(key, NO_ROW)[1]
                expected[full], theirs = stored.get(full, (ABSENT, b""))
                mine = own[full][1] or b"" if full in own else base
                record = table.merge and table.merge(
                    *(table.decode(key, data) for data in (base, mine, theirs))
                )
                if record is None:
                    return None
                if full not in own:
                    # Writing a record that was only read would make it stale for everyone else.
                    merged[full] = (table, key, (expected[full], theirs, None, None))
                    continue
                writes[full] = (full, data := encode(record), *table.place(record, commit.lifetimes))
                merged[full] = (table, key, (commit.version, data, None, None))
        return list(merged.values())


def _owner(commit: Commit, full: str) -> tuple[Records[Any], str]:
    """The records that a key with its table's prefix belongs to, and the key without the prefix."""
    records = next(records for records, _ in commit.tables if full.startswith(records.table.prefix))
    return records, full.removeprefix(records.table.prefix)
