"""Stored records held in memory, bounded in bytes."""

from collections.abc import Callable, Iterable
from typing import Any, Final

from .backend import ABSENT
from .table import Table

Row = tuple[int, bytes, int | None, str | None]
"""A record's version and encoding, the second at which it expires, and its ranking."""
NO_ROW: Final[Row] = (ABSENT, b"", None, None)

_ROW_OVERHEAD = 250
"""Bytes that Python needs for a row and its key."""
_WORTH_KEEPING = 256
"""A record of fewer bytes is quick to decode again."""
_DECODED_ROWS = 500


class TableCache:
    """One table's rows, and its latest records as objects. The rows written longest ago are evicted first."""

    def __init__(self, capacity: int | None) -> None:
        self._capacity, self._written = capacity, 0
        self.rows: dict[str, Row] = {}
        self.decoded: dict[str, tuple[bytes, Any]] = {}
        """Each with its encoding. A transaction takes an object out, so one that fails leaves no trace."""

    def update(self, rows: Iterable[tuple[str, Row]], records: dict[str, Any]) -> list[tuple[str, Row]]:
        """Take new rows, and the objects of `records` that match theirs. Returns the evicted rows."""
        held, decoded, written = self.rows, self.decoded, 0
        for key, row in rows:
            if held.pop(key, None):
                decoded.pop(key, None)
            if size := len(row[1]):
                held[key] = row
                written += size + _ROW_OVERHEAD
                if size > _WORTH_KEEPING and key in records:
                    decoded[key] = (row[1], records[key])
        for key in list(decoded)[:-_DECODED_ROWS] if len(decoded) > 2 * _DECODED_ROWS else ():
            decoded.pop(key, None)
        self._written += written
        return self._evict(self._capacity) if self._capacity and self._written > self._capacity // 8 else []

    def _evict(self, capacity: int) -> list[tuple[str, Row]]:
        rows, self._written = self.rows, 0
        excess = sum([len(row[1]) for row in rows.values()]) + len(rows) * _ROW_OVERHEAD - capacity
        evicted: list[tuple[str, Row]] = []
        for item in rows.items():
            if excess <= 0:
                break
            evicted.append(item)
            excess -= len(item[1][1]) + _ROW_OVERHEAD
        for key, _ in evicted:
            del rows[key]
            self.decoded.pop(key, None)
        return evicted


class Cache(dict[Table[Any], TableCache]):
    """The cache of each table, made at first use with the size that `capacity` gives."""

    def __init__(self, capacity: Callable[[Table[Any]], int | None]) -> None:
        self._capacity = capacity

    def __missing__(self, table: Table[Any]) -> TableCache:
        cache = self[table] = TableCache(self._capacity(table))
        return cache
