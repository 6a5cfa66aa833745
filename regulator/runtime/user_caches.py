"""The caches outside the regulator that hold users' text, so that `Regulator.forget` reaches them."""

import weakref
from collections import OrderedDict
from typing import Protocol, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class HoldsText(Protocol):
    """A cache of prompts, or of what quotes them."""

    def forget(self, user: str) -> None:
        """Drop at least this user's text. Any thread may call it."""
        ...


_caches = weakref.WeakValueDictionary[int, HoldsText]()


def watch_forgetting(cache: HoldsText) -> None:
    """Have `cache.forget` called whenever a user is forgotten in this process."""
    _caches[id(cache)] = cache


def forget_text(user: str) -> None:
    """Erase a user's text from every such cache."""
    for reference in _caches.valuerefs():
        if (cache := reference()) is not None:
            cache.forget(user)


class TextMemo(OrderedDict[_Key, _Value]):
    """A dict that does not know whose text it holds, and so is emptied when any user is forgotten."""

    def __init__(self) -> None:
        super().__init__()
        watch_forgetting(self)

    def forget(self, user: str) -> None:
        self.clear()
