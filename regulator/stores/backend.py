"""The little that a durable store must do: versioned bytes, an atomic commit and a ranked index."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

FORMAT = 2
"""The version of all that we store. An older store is migrated, and a newer one is refused."""

ABSENT = 0
"""The version of a key that holds nothing."""


class StoreError(Exception):
    """The store cannot be opened as it is: a bad URL, another program's file, a newer format, damage."""


class StoreUnavailableError(StoreError):
    """The store is locked, full or out of reach. A retry may help."""


class Write(NamedTuple):
    """One change to one key. A plain tuple in this order will do."""

    key: str
    value: bytes | None
    """None deletes the key."""
    ttl: int | None
    """Seconds to keep it; None is for ever."""
    ranking: str | None
    """The ranking that lists this key, if any. It is the same in every write of one key."""
    rank: float


WriteTuple = tuple[str, bytes | None, int | None, str | None, float]


class OldRecords(Protocol):
    """A store in format 1, which nothing changes while it is read."""

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes, int | None]]:
        """Each key that starts with `prefix`, in order, with its value and the seconds that it has left."""
        ...

    def get(self, key: str) -> bytes | None: ...

    def rank(self, ranking: str, key: str) -> float | None: ...


Converter = Callable[[OldRecords], Iterable[WriteTuple]]
"""Gives all that a store in format 1 holds as writes in the present format. A key's last write counts."""


class Backend(Protocol):
    """Safe to share between threads and across `fork`. Every failure is a `StoreError`."""

    remote: bool
    """Whether a read goes over the network."""

    def migrate_with(self, convert: Converter, now: int) -> None:
        """Have a store in format 1 rewritten before its first use. Nothing is lost if that is cut short."""
        ...

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        """The version and value of each key that exists. Never waits for a writer."""
        ...

    def commit(
        self,
        expected: Mapping[str, int],
        writes: Sequence[WriteTuple],
        version: int,
        now: int,
        sync: bool = True,
    ) -> list[str]:
        """Store all of `writes` under `version`, or, if a key is not at its expected version, nothing.

        Returns the keys that differ. Committing the same `version` again through the same backend, as
        after a lost reply, succeeds and changes nothing. Without `sync`, it need not wait for a disk.
        """
        ...

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep other exclusive writers out, so that a commit after reads made inside it succeeds."""
        ...

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        """The keys of a ranking, highest rank first."""
        ...

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        """The keys of a ranking whose rank is from `low` to `high`, both included, lowest rank first."""
        ...

    def sweep(self, now: int) -> None:
        """Drop what has expired, in steps short enough not to hold up other writers."""
        ...

    def close(self) -> None: ...
