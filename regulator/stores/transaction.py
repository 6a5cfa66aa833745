"""The records that some work reads and changes. Whatever differs at the end is what gets written."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol

from ..updates import Update
from .backend import RecordSource, new_version
from .cache import NO_ROW, Cache, Row, TableCache
from .table import Lifetimes, R, Table, encode

UNREAD: Final = -1
"""The version of a record that is overwritten without being read, so that any stored version will do."""
_STALE: Final = 2**62
"""A version that no stored record has."""
_ALL: Final = 2**31 - 1

Pause = Callable[[], None] | None
RecordChange = tuple[str, bytes, int | None, str | None, float]
"""A key, its new encoding (empty to delete it), and its placement."""


class Records(dict[str, R]):
    """One table in one transaction. Indexing gives the live record, or a blank one, to change in place."""

    def __init__(
        self, table: Table[R], cache: TableCache, source: RecordSource | None, objects: TableCache
    ) -> None:
        self.table, self.cache, self._source, self._decoded = table, cache, source, objects.decoded
        self.bases: dict[str, Row] = {}
        """The rows that the records came from. A key that is left out held nothing."""

    def __missing__(self, key: str) -> R:
        row = self.cache.rows.get(key)
        if row is None and self._source:
            for version, data in self._source.read([self.table.prefix + key]).values():
                row = (version, data, None, None)
        if row is None or row is NO_ROW:
            record = self[key] = self.table.blank(key)
        else:
            kept = self._decoded.pop(key, None)
            record = self[key] = kept[1] if kept and kept[0] == row[1] else self.table.decode(key, row[1])
            self.bases[key] = row
        return record

    def version(self, key: str) -> int:
        """The version of the stored record that this transaction goes by."""
        self[key]
        return self.bases.get(key, NO_ROW)[0]

    def stored(self, key: str) -> R:
        """A copy of a record that has been read, without this transaction's changes."""
        return self.table.decode(key, self.bases.get(key, NO_ROW)[1])

    def overwrite(self, key: str, record: R) -> None:
        """Set a record without reading it. Another record that was read must guard it against races."""
        if key not in self:
            self.bases[key] = (UNREAD, b"?", None, None)
        self[key] = record

    def changes(self, lifetimes: Lifetimes) -> list[RecordChange]:
        """The records whose encoding differs from what was read."""
        place, bases, changes = self.table.place, self.bases, list[RecordChange]()
        for key, record in self.items():
            ttl, ranking, rank = place(record, lifetimes)
            data = b"" if ttl == 0 else encode(record)
            if data != bases.get(key, NO_ROW)[1]:
                changes.append((key, data, ttl, ranking, rank))
        return changes


class Commit(NamedTuple):
    """A finished transaction, encoded and ready to be stored under a fresh `version`."""

    version: int
    lifetimes: Lifetimes
    tables: list[tuple[Records[Any], list[RecordChange]]]
    updates: list[Update]
    """Those that had not been taken."""

    def remember(self, cache: Cache) -> list[tuple[Table[Any], str, Row]]:
        """Hand what was read and written to a cache, objects included. Returns the evicted rows."""
        version, now, evicted = self.version, self.lifetimes.now, list[tuple[Table[Any], str, Row]]()
        for records, changes in self.tables:
            rows = records.bases | {
                key: (version, data, ttl and now + ttl, ranking) for key, data, ttl, ranking, _ in changes
            }
            table = records.table
            evicted += [(table, key, row) for key, row in cache[table].update(rows.items(), records)]
        return evicted


class Stages(Protocol):
    """The pipeline, as a transaction sees it. It puts some work off, to do it in bulk."""

    def catch_up(self) -> None:
        """Do the work that was put off."""
        ...

    def finish(self) -> None:
        """Catch up, and do what is done once for each commit."""
        ...


class Transaction(dict[Table[Any], Records[Any]]):
    """The records of some work, by table: `tx[TABLE][key]` gives one to read or change in place.

    Without a `source`, a key that is not in the `cache` is taken to hold nothing. With one, a record
    that is still stored as it is in `objects` is taken from there, and need not be decoded.
    """

    def __init__(
        self, source: RecordSource | None, cache: Cache | None = None, objects: Cache | None = None
    ) -> None:
        self.source = source
        self.lifetimes = Lifetimes()
        self.now = 0
        """The time of the latest work, in nanoseconds."""
        self.size = 0
        """About how many bytes the work so far keeps alive. Each piece of work adds to it."""
        self.pause: Pause = None
        """Long work calls this between its steps, so that work that is more urgent can go first."""
        self.stages: Stages | None = None
        self.updates: list[Update] = []
        """What subscribers will hear once the work so far is committed."""
        self._cache = Cache(lambda _: None) if cache is None else cache
        self._objects = self._cache if objects is None else objects

    def __missing__(self, table: Table[R]) -> Records[R]:
        records = self[table] = Records(table, self._cache[table], self.source, self._objects[table])
        return records

    if TYPE_CHECKING:

        def __getitem__(self, table: Table[R]) -> Records[R]: ...

    def prefetch(self, *wanted: tuple[Table[Any], Iterable[str]]) -> None:
        """Read these tables' keys in one round trip, as they are about to be asked for."""
        if self.source is None:
            return
        missing: dict[str, tuple[dict[str, Row], str]] = {}
        for table, keys in wanted:
            records, prefix = self[table], table.prefix
            rows = records.cache.rows
            unread = dict.fromkeys([key for key in keys if key not in rows and key not in records], NO_ROW)
            missing.update({prefix + key: (rows, key) for key in unread})
            rows.update(unread)
        for full, (version, data) in self.source.read(list(missing)).items() if missing else ():
            rows, key = missing[full]
            rows[key] = (version, data, None, None)

    def top(self, table: Table[R], ranking: str, offset: int = 0, limit: int = _ALL) -> list[tuple[str, R]]:
        """Committed records of a ranking, highest rank first. Only for use in a store's `view`."""
        assert self.source
        keys = [key.removeprefix(table.prefix) for key in self.source.top(ranking, offset, limit)]
        self.prefetch((table, keys))
        records = self[table]
        found = [(key, records[key]) for key in keys]
        return [item for item in found if item[0] in records.bases]

    def ranked_keys(
        self, table: Table[Any], ranking: str, *, up_to: float = math.inf, offset: int = 0, limit: int = _ALL
    ) -> list[str]:
        """The committed keys of a ranking, lowest rank first. Only for use in a store's `view`."""
        assert self.source
        keys = self.source.between(ranking, -math.inf, up_to, offset, limit)
        return [key.removeprefix(table.prefix) for key in keys]

    def mark_stale(self, table: Table[Any], key: str) -> None:
        """If this record was read, have the commit find that another writer has changed it."""
        if (records := self.get(table)) and (row := records.bases.get(key)):
            records.bases[key] = (_STALE, *row[1:])

    def catch_up(self) -> None:
        """Do the work that was put off."""
        if self.stages:
            self.stages.catch_up()

    def take_updates(self) -> list[Update]:
        """The updates of all work since they were last taken."""
        self.catch_up()
        taken = self.updates.copy()
        self.updates.clear()
        return taken

    def finish(self) -> Commit:
        """Encode all that changed. The transaction must not be used afterwards."""
        if self.stages:
            self.stages.finish()
            self.stages = None
        lifetimes = self.lifetimes.at(self.now)
        tables = [(records, records.changes(lifetimes)) for records in self.values() if records]
        return Commit(new_version(), lifetimes, tables, self.updates)
