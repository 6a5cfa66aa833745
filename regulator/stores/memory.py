"""A store that ends with the process."""

import heapq
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from ..events import SECOND
from ..runtime import log_once, watch_forks
from ..updates import Update
from .cache import Cache, Row
from .store import T
from .table import MIB, Table
from .transaction import Transaction

_CHECKPOINT_BYTES = 4 * MIB


class MemoryStore:
    """All work shares one open transaction, whose records are encoded from time to time, at a checkpoint.

    If some work fails, that transaction is dropped, and the work since the checkpoint is done again.
    Unless `bounded`, the store forgets nothing.
    """

    journals = None

    def __init__(self, *, bounded: bool = True) -> None:
        self._bounded = bounded
        self._stored = Cache(lambda table: table.capacity if bounded else None)
        self._rankings: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._lock, self._forked = threading.Lock(), False
        self._begin([])
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock, self._forked = threading.Lock(), True

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` all or nothing."""
        if self._forked:
            self._forked = False
            self.transact(Transaction.take_updates)  # The parent publishes those that were waiting.
        with self._lock:
            try:
                result = self._attempt(work)
            except BaseException:
                self._checkpoint()  # Or the next failure would do the same work yet again.
                raise
            self._done.append(work)
            if self._open.size > _CHECKPOINT_BYTES:
                self._checkpoint()
        return result

    def view(self, work: Callable[[Transaction], T]) -> T:
        """Run `work`, which only reads, after a checkpoint."""
        with self._lock:
            self._checkpoint()
            return work(Transaction(self))

    def peek(self, work: Callable[[Transaction], T]) -> T:
        """Read the open transaction, which needs no checkpoint."""
        return self.transact(work)

    def sweep(self, now: int) -> None:
        """Drop what has expired."""
        second = now // SECOND
        for table in list(self._stored) if self._bounded else ():
            with self._lock:
                self._checkpoint()
                stored = self._stored[table]
                for key in [key for key, row in stored.rows.items() if row[2] and row[2] <= second]:
                    stored.decoded.pop(key, None)
                    self._unrank(table, key, stored.rows.pop(key))

    def close(self) -> None:
        """Nothing needs closing."""

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        """As in `RecordSource`. Only `view` may call this and the next two, as it holds the lock."""
        tables = {table.prefix[:-1]: stored.rows for table, stored in self._stored.items()}
        found = (
            (full, tables.get(prefix, {}).get(key)) for full in keys for prefix, key in [full.split(":", 1)]
        )
        return {full: row[:2] for full, row in found if row}

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        """The keys of a ranking, highest rank first."""
        ranks = self._rankings.get(ranking, {})
        return heapq.nlargest(offset + limit, ranks, key=ranks.__getitem__)[offset:]

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        """The keys whose rank is from `low` to `high`, lowest rank first."""
        ranks = self._rankings.get(ranking, {})
        within = [key for key, rank in ranks.items() if low <= rank <= high]
        return sorted(within, key=ranks.__getitem__)[offset : offset + limit]

    def _begin(self, unpublished: list[Update]) -> None:
        self._open, self._unpublished = Transaction(None, self._stored), unpublished
        self._open.updates += unpublished
        self._done: list[Callable[[Transaction], object]] = []

    def _attempt(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` all or nothing, and again if it failed in a part that earlier work had put off."""
        try:
            return work(self._open)
        except BaseException as error:
            if not (self._redo() and isinstance(error, Exception)):
                raise
        return self._attempt(work)

    def _redo(self) -> bool:
        """Drop the open transaction, and do its work again. True if some work failed, and is left out."""
        earlier = self._done
        self._begin(self._unpublished)
        for work in earlier:
            try:
                work(self._open)
                self._open.catch_up()
                self._done.append(work)
            except Exception as error:
                log_once("dropped spans", logging.ERROR, "Some spans could not be counted", error=error)
                self._redo()
        return len(self._done) < len(earlier)

    def _checkpoint(self) -> None:
        commit = self._attempt(Transaction.finish)
        for records, changes in commit.tables:
            table = records.table
            for key, data, _, ranking, rank in changes:
                if not data:
                    self._unrank(table, key, records.cache.rows.get(key))
                elif ranking:
                    self._rankings[ranking][table.prefix + key] = rank
        for table, key, row in commit.remember(self._stored):
            self._unrank(table, key, row)
            if table.warning:
                log_once(table.prefix, logging.WARNING, table.warning)
        self._begin(commit.updates)

    def _unrank(self, table: Table[Any], key: str, row: Row | None) -> None:
        if row and (ranking := row[3]):
            ranks = self._rankings[ranking]
            ranks.pop(table.prefix + key, None)
            if not ranks:
                del self._rankings[ranking]
