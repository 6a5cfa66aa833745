"""The ledger in a SQLite file, which threads and processes on one machine can share."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from ..events import SECOND
from .backend import ABSENT, WriteTuple
from .sqlite_file import SqliteFile

_SCHEMA = (
    "CREATE TABLE records (key TEXT PRIMARY KEY NOT NULL, version INTEGER NOT NULL, expires INTEGER,"
    " ranking TEXT, rank REAL, value BLOB NOT NULL)",
    "CREATE INDEX by_expiry ON records (expires) WHERE expires IS NOT NULL",
    "CREATE INDEX by_rank ON records (ranking, rank DESC) WHERE ranking IS NOT NULL",
)
_READ = "SELECT key, version, value FROM ({}) CROSS JOIN records ON key = column1"
_STALE = "SELECT column1 FROM ({}) LEFT JOIN records ON key = column1 WHERE ifnull(version, 0) != column2"
_DELETE = "DELETE FROM records WHERE key IN ({})"
_PUT = (
    "INSERT INTO records SELECT column1, column2, nullif(column3, 0), nullif(column4, ''), column5, column6"
    " FROM ({}) WHERE true ON CONFLICT (key) DO UPDATE SET version = excluded.version,"
    " expires = excluded.expires, ranking = excluded.ranking, rank = excluded.rank, value = excluded.value"
)
_TOP = "SELECT key FROM records WHERE ranking = ? ORDER BY rank DESC, rowid LIMIT ? OFFSET ?"
_BETWEEN = (
    "SELECT key FROM records WHERE ranking = ? AND rank BETWEEN ? AND ? ORDER BY rank, rowid DESC"
    " LIMIT ? OFFSET ?"
)
_EXPIRED = "SELECT rowid FROM records WHERE expires <= ? LIMIT ?"
_RECEIPT_SECONDS = 300
_SWEEP_STEP = 1000
_SWEEP_BACKLOG = 50_000
_LARGEST = 2**62


class SqliteBackend:
    remote = False

    def __init__(self, path: str | Path) -> None:
        self._file = SqliteFile(Path(path).expanduser(), _SCHEMA)
        self._written = 0

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        rows = self._file.read(lambda db: _snapshot(db, keys))
        return {key: (version, value) for key, version, value in rows}

    def commit(
        self, expected: Mapping[str, int], writes: Sequence[WriteTuple], version: int, now: int
    ) -> list[str]:
        # The receipt, a record like any other, is how a repeated commit is known.
        receipt, second = f"\0{version}", -(-now // SECOND)
        values: list[Any] = [receipt, version, second + _RECEIPT_SECONDS, "", 0, b""]
        deleted: list[str] = []
        for key, value, ttl, ranking, rank in writes:
            if value is None:
                deleted.append(key)
            else:
                # The sqlite3 module binds None and bytes by a slow path, but not 0, "" or a bytearray.
                values += (
                    key,
                    version,
                    0 if ttl is None else second + ttl,
                    ranking or "",
                    rank,
                    bytearray(value),
                )
        with self._file.writing() as db:
            stale = [key for (key,) in _run(db, _STALE, 2, [receipt, ABSENT, *chain(*expected.items())])]
            if stale:
                return [] if receipt in stale else stale
            _run(db, _DELETE, 1, deleted)
            _run(db, _PUT, 6, values)
            self._written += len(writes) + 1
        return []

    def exclusive(self) -> AbstractContextManager[Any]:
        """Commits inside it join one transaction, which is durable once the block ends."""
        return self._file.writing()

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        return self._page(_TOP, (ranking,), offset, limit)

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        return self._page(_BETWEEN, (ranking, float(low), float(high)), offset, limit)

    def sweep(self, now: int) -> None:
        """Outpaces the writes, and leaves a long backlog to later calls."""
        rows, self._written = 2 * self._written + _SWEEP_BACKLOG, 0
        for _ in range(rows // _SWEEP_STEP):
            if not self._file.read(lambda db: db.execute(_EXPIRED, (now // SECOND, 1)).fetchall()):
                return
            with self._file.writing() as db:
                db.execute(f"DELETE FROM records WHERE rowid IN ({_EXPIRED})", (now // SECOND, _SWEEP_STEP))
            time.sleep(0.005)  # Other processes poll for the lock, and need a gap to find it free.

    def close(self) -> None:
        self._file.close()

    def _page(self, query: str, where: tuple[Any, ...], offset: int, limit: int) -> list[str]:
        values = (*where, min(max(limit, 0), _LARGEST), min(offset, _LARGEST))
        return [key for (key,) in self._file.read(lambda db: db.execute(query, values).fetchall())]


def _snapshot(db: sqlite3.Connection, keys: Sequence[str]) -> list[Any]:
    """Keys that take several statements to read must still show one moment."""
    if len(keys) <= 16 or db.in_transaction:
        return _run(db, _READ, 1, keys)
    with db:
        db.execute("BEGIN")
        return _run(db, _READ, 1, keys)


def _run(db: sqlite3.Connection, template: str, width: int, values: Sequence[Any]) -> list[Any]:
    """Many rows to a statement, in few sizes so that each is prepared once.

    `executemany` gives up the GIL at each row, and beside a busy thread waits 5 ms to get it back.
    """
    found: list[Any] = []
    start = 0
    while left := (len(values) - start) // width:
        rows = left if left <= 16 else min(256, left - left % 16)
        found += db.execute(_statement(template, width, rows), values[start : start + rows * width])
        start += rows * width
    return found


@cache
def _statement(template: str, width: int, rows: int) -> str:
    return template.format("VALUES " + ",".join([f"({','.join('?' * width)})"] * rows))
