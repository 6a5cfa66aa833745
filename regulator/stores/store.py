"""What the engine asks of any store."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from .transaction import Transaction

T = TypeVar("T")


class Store(Protocol):
    """Runs work on records.

    Safe to share between threads and across `fork`. Every failure is a `StoreError`.
    """

    @property
    def journals(self) -> Path | None:
        """The folder for the journals of the processes that use this store, if it outlives them."""
        ...

    def transact(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` all or nothing. It may run more than once, so it must change nothing but the store."""
        ...

    def view(self, work: Callable[[Transaction], T]) -> T:
        """Run `work`, which only reads, on all that was committed."""
        ...

    def peek(self, work: Callable[[Transaction], T]) -> T:
        """As `view`, for work that reads no ranking. Some stores can answer that more quickly."""
        ...

    def sweep(self, now: int) -> None:
        """Drop what has expired."""
        ...

    def close(self) -> None:
        """Release the store's files and connections."""
        ...
