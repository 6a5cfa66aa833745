"""A list that grows at the same cost however long it is."""

from typing import Generic

from msgspec import Struct

from .table import R, Table, Transaction


class Roll(Struct, Generic[R], array_like=True):
    """The newest items, kept inside their owner's record, and how many full pages lie behind them."""

    head: list[R] = []
    pages: int = 0


class Pages(Generic[R]):
    """Where rolls of one kind keep their full pages. With `keep`, only that many stay."""

    def __init__(self, table: Table[list[R]], size: int, keep: int | None = None) -> None:
        self._table, self._size, self._keep = table, size, keep

    def append(self, tx: Transaction, owner: str, roll: Roll[R], item: R, ttl: int) -> None:
        roll.head.append(item)
        if len(roll.head) >= self._size:
            tx.put(self._table, self._key(owner, roll.pages), roll.head, ttl)
            roll.head, roll.pages = [], roll.pages + 1

    def read(self, tx: Transaction, owner: str, roll: Roll[R]) -> list[R]:
        keys = self._keys(owner, roll)
        tx.prefetch((self._table, key) for key in keys)
        return [item for key in keys for item in tx.get(self._table, key) or ()] + roll.head

    def clear(self, tx: Transaction, owner: str, roll: Roll[R]) -> None:
        for key in self._keys(owner, roll):
            tx.delete(self._table, key)
        roll.head, roll.pages = [], 0

    def _keys(self, owner: str, roll: Roll[R]) -> list[str]:
        first = max(0, roll.pages - self._keep) if self._keep else 0
        return [self._key(owner, page) for page in range(first, roll.pages)]

    def _key(self, owner: str, page: int) -> str:
        return f"{page % self._keep if self._keep else page}:{owner}"
