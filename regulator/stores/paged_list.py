"""A list that costs the same to extend however long it is."""

from collections.abc import Callable
from typing import Generic

from msgspec import Struct

from .table import NOT_STORED, Lifetimes, Placement, R, Table
from .transaction import Transaction


class PagedList(Struct, Generic[R], array_like=True, gc=False):
    """The newest items, kept inside their owner's record, and how many full pages lie behind them."""

    head: list[R] = []
    pages: int = 0


class Pages(Generic[R]):
    """Where paged lists of one kind keep their full pages. With `keep`, only that many pages stay."""

    def __init__(
        self, prefix: str, page: type[list[R]], *, capacity: int, size: int, keep: int | None = None
    ) -> None:
        self.table = Table(prefix, page, lambda _: [], _place, capacity=capacity)
        self._size, self._keep = size, keep

    def append(self, tx: Transaction, owner: str, items: PagedList[R], item: R) -> None:
        """Add an item. A head that is full becomes a page."""
        items.head.append(item)
        if len(items.head) >= self._size:
            tx[self.table].overwrite(self._key(owner, items.pages), items.head)
            items.head, items.pages = [], items.pages + 1

    def is_full(self, items: PagedList[R]) -> bool:
        """Whether the next item will push the oldest page out."""
        return len(items.head) + 1 >= self._size and 0 < (self._keep or 0) <= items.pages

    def read(self, tx: Transaction, owner: str, items: PagedList[R]) -> list[R]:
        """All the items that are kept, the oldest first."""
        keys = self.keys(owner, items)
        tx.prefetch((self.table, keys))
        return [item for key in keys for item in tx[self.table][key]] + items.head

    def read_back(
        self, tx: Transaction, owner: str, items: PagedList[R], far_enough: Callable[[R], bool]
    ) -> list[R]:
        """As `read`, but only from the latest page whose first item lies `far_enough` back."""
        found, keys = items.head, self.keys(owner, items)
        while keys and not (found and far_enough(found[0])):
            found = tx[self.table][keys.pop()] + found
        return found

    def clear(self, tx: Transaction, owner: str, items: PagedList[R]) -> None:
        """Remove every item."""
        for key in self.keys(owner, items):
            tx[self.table].overwrite(key, [])
        items.head, items.pages = [], 0

    def keys(self, owner: str, items: PagedList[R]) -> list[str]:
        """The keys of the full pages, the oldest first."""
        first = max(0, items.pages - self._keep) if self._keep else 0
        return [self._key(owner, page) for page in range(first, items.pages)]

    def _key(self, owner: str, page: int) -> str:
        return f"{page % self._keep if self._keep else page}:{owner}"


def _place(page: list[R], lifetimes: Lifetimes) -> Placement:
    return (max(lifetimes.sessions, lifetimes.resends), None, 0) if page else NOT_STORED
