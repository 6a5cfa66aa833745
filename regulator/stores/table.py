"""The engine's view of any store: typed records, read and written inside a transaction."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

import msgspec

R = TypeVar("R")
T = TypeVar("T")


class Table(Generic[R]):
    """One kind of record. Its prefix and its fields are part of the stored format."""

    def __init__(self, prefix: str, record: type[R], *, capacity: int | None) -> None:
        self.prefix = prefix + ":"
        self.decode: Callable[[bytes], R] = msgspec.json.Decoder(record).decode
        self.capacity = capacity
        """How many the memory store keeps. With None, only expiry removes one."""


class Transaction(Protocol):
    """Each key gives the same object throughout; a change to it counts once it is `put`."""

    remote: bool
    """Whether a read that was not prefetched costs a round trip."""

    def get(self, table: Table[R], key: str) -> R | None: ...

    def put(
        self,
        table: Table[R],
        key: str,
        record: R,
        ttl: int | None,
        ranking: str | None = None,
        rank: float = 0,
    ) -> None: ...

    def delete(self, table: Table[Any], key: str, ranking: str | None = None) -> None: ...

    def amend(self, table: Table[R], key: str, change: "Amendment[R]") -> R:
        """Change a record that many writers share, without making them conflict."""
        ...

    def prefetch(self, wanted: Iterable[tuple[Table[Any], str]]) -> None:
        """Read in one round trip what is about to be asked for."""
        ...

    def top(self, table: Table[R], ranking: str, offset: int, limit: int) -> list[tuple[str, R]]:
        """Committed records of a ranking, highest rank first."""
        ...


class Amendment(Protocol[R]):
    """A change that can be made again on a newer copy of its record."""

    ttl: int | None
    ranking: str | None

    def blank(self) -> R: ...

    def apply(self, record: R) -> Hashable:
        """Make the change. The transaction starts over if a second try returns something else."""
        ...

    def rank(self, record: R) -> float: ...


class Store(Protocol):
    def transact(self, work: Callable[[Transaction], T], now: int) -> T:
        """Run `work` atomically. It may run more than once, so it must change nothing but the store."""
        ...

    def view(self, work: Callable[[Transaction], T]) -> T:
        """Run `work`, which only reads, without waiting for writers."""
        ...

    def sweep(self, now: int) -> None: ...

    def close(self) -> None: ...
