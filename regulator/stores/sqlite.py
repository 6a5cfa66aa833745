"""The ledger in a SQLite file, which threads and processes on one machine can share."""

import logging
import sqlite3
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from xxhash import xxh32_intdigest

from ..events import SECOND
from .backend import ABSENT, FORMAT, Converter, Write, second_after
from .sqlite_file import SqliteFile

# A commit's cost is mostly the pages that it touches, and random keys touch a page each. So the index holds
# a 32-bit hash of the key, several times more to a page. Every lookup compares the key itself too.
_SCHEMA = (
    "CREATE TABLE ledger (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL, key TEXT NOT NULL,"
    " version INTEGER NOT NULL, expires INTEGER, ranking TEXT, rank REAL, value BLOB NOT NULL)",
    "CREATE INDEX ledger_by_hash ON ledger (hash)",
    "CREATE INDEX ledger_by_expiry ON ledger (expires) WHERE expires IS NOT NULL",
    "CREATE INDEX ledger_by_rank ON ledger (ranking, rank DESC) WHERE ranking IS NOT NULL",
)
_MATCH = "JOIN ledger INDEXED BY ledger_by_hash ON hash = column1 AND key = column2"
_READ = f"SELECT key, version, value FROM ({{}}) CROSS {_MATCH}"
_STALE = f"SELECT column2 FROM ({{}}) LEFT {_MATCH} WHERE ifnull(version, 0) != column3"
_DELETE = f"DELETE FROM ledger WHERE id IN (SELECT id FROM ({{}}) CROSS {_MATCH})"
_PUT = (
    "INSERT INTO ledger SELECT id, column1, column2, ?, nullif(column3, 0), nullif(column4, ''), column5,"
    f" column6 FROM ({{}}) LEFT {_MATCH} WHERE true ON CONFLICT (id) DO UPDATE SET"
    " version = excluded.version, expires = excluded.expires, ranking = excluded.ranking,"
    " rank = excluded.rank, value = excluded.value"
)
_INSERT = "INSERT INTO ledger VALUES (NULL, ?1, ?2, ?3, nullif(?4, 0), nullif(?5, ''), ?6, ?7)"
_REPLACE_VALUE = (
    "UPDATE ledger INDEXED BY ledger_by_hash SET version = ?3, value = ?7 WHERE hash = ?1 AND key = ?2"
    " AND expires IS nullif(?4, 0) AND ranking IS nullif(?5, '') AND rank = ?6"
)
_TOP = "SELECT key FROM ledger WHERE ranking = ? ORDER BY rank DESC, id LIMIT ? OFFSET ?"
_BETWEEN = (
    "SELECT key FROM ledger WHERE ranking = ? AND rank BETWEEN ? AND ? ORDER BY rank, id DESC"
    " LIMIT ? OFFSET ?"
)
_EXPIRED = "SELECT id FROM ledger WHERE expires <= ? LIMIT ?"
_REMEMBERED_COMMITS = 64
_MIGRATION_STEP = 256
_SWEEP_STEP = 1000
_SWEEP_BACKLOG = 50_000
_LARGEST = 2**62

_log = logging.getLogger("spanbrake")


class SqliteBackend:
    """A `Backend` that keeps all records in one table."""

    remote = False

    def __init__(self, path: str | Path) -> None:
        self._file = SqliteFile(Path(path).expanduser(), _SCHEMA)
        self._written = 0
        self._committed: deque[int] = deque(maxlen=_REMEMBERED_COMMITS)

    def migrate_with(self, convert: Converter, now: int) -> None:
        """One transaction does it all, so other processes see the old store or the new one."""
        second = second_after(now)

        def migrate(db: sqlite3.Connection) -> None:
            _log.warning("%s: migrating the ledger from format 1 to format %d", self._file.path, FORMAT)
            writes = iter(convert(_Format1(db, second)))
            while some := list(islice(writes, _MIGRATION_STEP)):
                _write(db, some, 1, second)
            # DROP alone would keep a copy of every page in memory, in case it had to be undone.
            db.execute("DELETE FROM records")
            db.execute("DROP TABLE records")

        self._file.migrate(migrate)

    def copy_if_old(self, path: Path) -> bool:
        """Copy the file if it is yet to be migrated, and say whether it is."""
        if is_old := self._file.read(lambda db: db.execute("PRAGMA user_version").fetchone()[0] < FORMAT):
            self._file.read(lambda db: db.execute("VACUUM INTO ?", (str(path),)))
        return is_old

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        rows = self._file.read(lambda db: _snapshot(db, keys))
        return {key: (version, value) for key, version, value in rows}

    def commit(
        self,
        expected: Mapping[str, int],
        writes: Sequence[Write],
        version: int,
        now: int,
        sync: bool = True,
        wait: bool = True,
    ) -> list[str]:
        versions = [part for key, wanted in expected.items() for part in (_hash(key), key, wanted)]
        with self._file.writing(None if wait else 0, sync=sync) as db:
            if version in self._committed:
                return []
            if stale := _run(db, _STALE, 3, versions):
                return [key for (key,) in stale]
            second = second_after(now)
            rest = writes if sync else [w for w in writes if not _write_one(db, w, expected, version, second)]
            if rest:
                _write(db, rest, version, second)
            self._written += len(writes)
            self._file.after_commit.append(lambda: self._committed.append(version))
        return []

    def exclusive(self) -> AbstractContextManager[Any]:
        """Commits inside it join one transaction, which is durable once the block ends."""
        return self._file.writing()

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        return self._page(_TOP, (ranking,), offset, limit)

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        return self._page(_BETWEEN, (ranking, float(low), float(high)), offset, limit)

    def sweep(self, now: int) -> None:
        """Delete expired rows, twice as many as were written and some more. Later calls take the rest."""
        rows, self._written = 2 * self._written + _SWEEP_BACKLOG, 0
        for _ in range(rows // _SWEEP_STEP):
            if not self._file.read(lambda db: db.execute(_EXPIRED, (now // SECOND, 1)).fetchall()):
                return
            with self._file.writing() as db:
                db.execute(f"DELETE FROM ledger WHERE id IN ({_EXPIRED})", (now // SECOND, _SWEEP_STEP))
            time.sleep(0.005)  # Other processes poll for the lock, and need a gap to find it free.

    def close(self) -> None:
        self._file.close()

    def _page(self, query: str, where: tuple[Any, ...], offset: int, limit: int) -> list[str]:
        values = (*where, min(max(limit, 0), _LARGEST), min(offset, _LARGEST))
        return [key for (key,) in self._file.read(lambda db: db.execute(query, values).fetchall())]


class _Format1:
    """The one table of format 1."""

    def __init__(self, db: sqlite3.Connection, second: int) -> None:
        self._db, self._second = db, second

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes, int | None]]:
        return self._db.execute(
            "SELECT key, value, max(expires - ?, 1) FROM records WHERE key >= ? AND key < ? || x'ff'"
            " ORDER BY key",
            (self._second, prefix, prefix),
        )

    def get(self, key: str) -> bytes | None:
        return self._column("value", key)

    def rank(self, ranking: str, key: str) -> float | None:
        return self._column("rank", key)

    def _column(self, name: str, key: str) -> Any:
        rows = self._db.execute(f"SELECT {name} FROM records WHERE key = ?", (key,)).fetchall()
        return rows[0][0] if rows else None


def _hash(key: str) -> int:
    """Signed, as SQLite then stores it in four bytes."""
    return xxh32_intdigest(key.encode()) - 2**31


def _write(db: sqlite3.Connection, writes: Iterable[Write], version: int, second: int) -> None:
    values: list[Any] = []
    deleted: list[Any] = []
    for key, value, ttl, ranking, rank in {write[0]: write for write in writes}.values():
        if value is None:
            deleted += (_hash(key), key)
        else:
            # The sqlite3 module binds None and bytes by a slow path, but not 0, "" or a bytearray.
            expires = 0 if ttl is None else second + ttl
            values += (_hash(key), key, expires, ranking or "", rank, bytearray(value))
    _run(db, _DELETE, 2, deleted)
    _run(db, _PUT, 6, values, version)


def _write_one(
    db: sqlite3.Connection, write: Write, expected: Mapping[str, int], version: int, second: int
) -> bool:
    """In half the time of `_write`, store a record that is new or keeps its place in the indexes."""
    key, value, ttl, ranking, rank = write
    if value is None:
        return False
    row = (
        _hash(key),
        key,
        version,
        0 if ttl is None else second + ttl,
        ranking or "",
        rank,
        bytearray(value),
    )
    return db.execute(_INSERT if expected.get(key) == ABSENT else _REPLACE_VALUE, row).rowcount > 0


def _snapshot(db: sqlite3.Connection, keys: Sequence[str]) -> list[Any]:
    """Keys that take several statements to read must still show one moment."""
    values = [part for key in keys for part in (_hash(key), key)]
    if len(keys) <= 16 or db.in_transaction:
        return _run(db, _READ, 2, values)
    with db:
        db.execute("BEGIN")
        return _run(db, _READ, 2, values)


def _run(db: sqlite3.Connection, template: str, width: int, values: list[Any], *shared: int) -> list[Any]:
    """Many rows to a statement, in few sizes so that each is prepared once. `shared` is bound before them.

    `executemany` gives up the GIL at each row, and beside a busy thread waits 5 ms to get it back.
    """
    found: list[Any] = []
    start = 0
    while left := (len(values) - start) // width:
        rows = left if left <= 16 else min(256, left - left % 16)
        end = start + rows * width
        found += db.execute(_statement(template, width, rows), [*shared, *values[start:end]])
        start = end
    return found


@cache
def _statement(template: str, width: int, rows: int) -> str:
    return template.format("VALUES " + ",".join([f"({','.join('?' * width)})"] * rows))
