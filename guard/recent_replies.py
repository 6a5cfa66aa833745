"""A bounded memory of the latest replies."""

from collections import OrderedDict
from typing import TypeVar

_T = TypeVar("_T")
_MAX_REPLIES = 20_000


class RecentReplies(OrderedDict[str, _T]):
    """A value for each of the latest replies, by some id. It has no lock, as a finaliser may add to it."""

    def note(self, reply_id: str, value: _T) -> None:
        self[reply_id] = value
        if len(self) > _MAX_REPLIES:
            self.popitem(last=False)
