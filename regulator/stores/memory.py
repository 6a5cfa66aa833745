"""A store of live objects that ends with the process."""

import heapq
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from ..events import SECOND
from ..runtime import watch_forks
from .table import Amendment, R, T, Table, Transaction

_Row = tuple[Any, int | None, int, str | None]
"""The record, its time to live, when it was written and its ranking."""


class MemoryStore:
    """Its own transaction: one lock, and no copy of anything."""

    remote = False

    def __init__(self, *, bounded: bool = True) -> None:
        self._bounded = bounded
        self._tables: defaultdict[Table[Any], OrderedDict[str, _Row]] = defaultdict(OrderedDict)
        self._rankings: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._now = 0
        self._lock = threading.Lock()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def transact(self, work: Callable[[Transaction], T], now: int) -> T:
        with self._lock:
            self._now = now
            return work(self)

    def view(self, work: Callable[[Transaction], T]) -> T:
        with self._lock:
            return work(self)

    def sweep(self, now: int) -> None:
        for table in list(self._tables) if self._bounded else ():
            with self._lock:
                rows = self._tables[table]
                ended = [key for key, (_, ttl, at, _) in rows.items() if ttl and at + ttl * SECOND <= now]
                for key in ended:
                    self.delete(table, key)

    def close(self) -> None:
        pass

    def get(self, table: Table[R], key: str) -> R | None:
        row = self._tables[table].get(key)
        return row and row[0]

    def put(
        self,
        table: Table[R],
        key: str,
        record: R,
        ttl: int | None,
        ranking: str | None = None,
        rank: float = 0,
    ) -> None:
        rows = self._tables[table]
        if key in rows:
            rows.move_to_end(key)
        elif len(rows) == table.capacity and self._bounded:
            self.delete(table, next(iter(rows)))
        rows[key] = (record, ttl, self._now, ranking)
        if ranking:
            self._rankings[ranking][key] = rank

    def delete(self, table: Table[Any], key: str, ranking: str | None = None) -> None:
        if (row := self._tables[table].pop(key, None)) and (ranking := row[3]):
            ranks = self._rankings[ranking]
            del ranks[key]
            if not ranks:
                del self._rankings[ranking]

    def amend(self, table: Table[R], key: str, change: Amendment[R]) -> R:
        record = self.get(table, key) or change.blank()
        change.apply(record)
        self.put(table, key, record, change.ttl, change.ranking, change.rank(record))
        return record

    def prefetch(self, wanted: Iterable[tuple[Table[Any], str]]) -> None:
        pass

    def top(self, table: Table[R], ranking: str, offset: int, limit: int) -> list[tuple[str, R]]:
        ranks, rows = self._rankings.get(ranking, {}), self._tables[table]
        keys = heapq.nlargest(offset + limit, ranks, key=ranks.__getitem__)
        return [(key, rows[key][0]) for key in keys[offset:]]
