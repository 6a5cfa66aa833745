"""A transaction on a durable store: what was read, at which versions, and what is to be written."""

import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import msgspec

from .backend import ABSENT, Backend, StoreError, Write
from .table import Amendment, R, Table

Rows = dict[str, tuple[int, bytes]]
_NO_ROW = (ABSENT, b"")
_UNREAD: Any = object()
_encode = msgspec.json.Encoder().encode
_random = random.SystemRandom()


class Draft:
    def __init__(self, backend: Backend, read: Callable[[Sequence[str]], Rows] | None = None) -> None:
        self.remote = backend.remote
        self.version = _random.randrange(1, 2**62)
        self.rows: Rows = {}
        """Every key as it was read, and after `commit` as it was written."""
        self._backend = backend
        self._read = read or backend.read
        self._records: dict[str, Any] = {}
        self._changed: dict[str, tuple[int | None, str | None, float]] = {}
        self._amended: dict[str, tuple[Table[Any], Any, list[tuple[Amendment[Any], Hashable]]]] = {}

    def get(self, table: Table[R], key: str) -> R | None:
        key = table.prefix + key
        record = self._records.get(key, _UNREAD)
        if record is _UNREAD:
            # A record that is read outright must not change under us, so it stops being amendable.
            amended = self._amended.pop(key, None)
            record = self._records[key] = amended[1] if amended else self._load(table, key)
        return record

    def peek(self, table: Table[R], key: str) -> R | None:
        """Read without making the commit depend on it."""
        key = table.prefix + key
        if key in self._records:
            return self._records[key]
        if key in self._amended:
            return self._amended[key][1]
        return _decode(table, key, self._read([key]).get(key, _NO_ROW)[1])

    def put(
        self,
        table: Table[R],
        key: str,
        record: R,
        ttl: int | None,
        ranking: str | None = None,
        rank: float = 0,
    ) -> None:
        key = table.prefix + key
        self._records[key] = record
        self._changed[key] = (ttl, ranking, rank)

    def delete(self, table: Table[Any], key: str, ranking: str | None = None) -> None:
        self.put(table, key, None, None, ranking)

    def amend(self, table: Table[R], key: str, change: Amendment[R]) -> R:
        key = table.prefix + key
        if key in self._records:
            record = self._records[key] = self._records[key] or change.blank()
            change.apply(record)
        else:
            if key not in self._amended:
                self._amended[key] = (table, self._load(table, key) or change.blank(), [])
            _, record, changes = self._amended[key]
            changes.append((change, change.apply(record)))
        self._changed[key] = (change.ttl, change.ranking, change.rank(record))
        return record

    def prefetch(self, wanted: Iterable[tuple[Table[Any], str]]) -> None:
        rows = self.rows
        self._fetch([full for full in {table.prefix + key for table, key in wanted} if full not in rows])

    def top(self, table: Table[R], ranking: str, offset: int, limit: int) -> list[tuple[str, R]]:
        keys = [key.removeprefix(table.prefix) for key in self._backend.top(ranking, offset, limit)]
        self.prefetch((table, key) for key in keys)
        return [(key, record) for key in keys if (record := self.get(table, key))]

    def writes(self) -> list[Write]:
        records = self._records | {key: record for key, (_, record, _) in self._amended.items()}
        return [
            Write(key, None if (record := records[key]) is None else _encode(record), *how)
            for key, how in self._changed.items()
        ]

    def is_amended(self, key: str) -> bool:
        return key in self._amended

    def commit(self, now: int, *, alone: bool, writes: list[Write] | None = None) -> bool:
        """False if another writer got in first. `alone` says that none can have."""
        if not self._changed:
            return True
        expected: dict[str, int] = {}
        if not alone:
            rows = self.rows
            expected = {key: rows[key][0] for key in self._records if key in rows}
        writes = self.writes() if writes is None else writes
        while True:
            if self._amended and not alone:
                if (fresh := self._amend_again(expected)) is None:
                    return False
                writes = [fresh.get(write.key, write) for write in writes]
            stale = self._backend.commit(expected, writes, self.version, now)
            if not stale:
                self.rows.update(
                    (key, (self.version, value) if value else _NO_ROW) for key, value, *_ in writes
                )
                return True
            if not self._amended.keys() >= set(stale):
                return False

    def _amend_again(self, expected: dict[str, int]) -> dict[str, Write] | None:
        """Make the amendments on the newest copies; None if one of them now turns out differently."""
        rows, writes = self._backend.read(list(self._amended)), dict[str, Write]()
        for key, (table, _, changes) in self._amended.items():
            expected[key], data = rows.get(key, _NO_ROW)
            last = changes[-1][0]
            record = _decode(table, key, data) or last.blank()
            if any(change.apply(record) != outcome for change, outcome in changes):
                return None
            writes[key] = Write(key, _encode(record), last.ttl, last.ranking, last.rank(record))
        return writes

    def _load(self, table: Table[R], key: str) -> R | None:
        if key not in self.rows:
            self._fetch([key])
        data = self.rows[key][1]
        return _decode(table, key, data) if data else None

    def _fetch(self, keys: list[str]) -> None:
        if keys:
            found = self._read(keys)
            self.rows.update(dict.fromkeys(keys, _NO_ROW))
            self.rows.update(found)


def _decode(table: Table[R], key: str, data: bytes) -> R | None:
    try:
        return table.decode(data) if data else None
    except msgspec.DecodeError as error:
        raise StoreError(f"the stored record {key!r} is damaged: {error}") from None
