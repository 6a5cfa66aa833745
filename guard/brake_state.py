"""What all guards of the same brake share within a process."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..regulator.admission import CallRequest
from .advice import GivenAdvice
from .allowance import OfflineAllowance
from .background import Backlog

_T = TypeVar("_T")
_MAX_REPLIES = 20_000


class RecentReplies(OrderedDict[str, _T]):
    """A value for each of the latest replies, by its id. It has no lock, as a finaliser may add to it."""

    def note(self, reply_id: str, value: _T) -> None:
        self[reply_id] = value
        if len(self) > _MAX_REPLIES:
            self.popitem(last=False)


@dataclass
class BrakeState:
    """What this process remembers of one brake and of the calls under it."""

    allowance: OfflineAllowance = field(default_factory=OfflineAllowance)
    backlog: Backlog = field(default_factory=Backlog)
    advice: GivenAdvice = field(default_factory=GivenAdvice)
    has_truncated: bool = False
    stored_sizes: RecentReplies[int] = field(default_factory=RecentReplies[int])
    """The tokens of a reply's conversation, which a request may continue without sending it."""
    background_calls: RecentReplies[tuple[CallRequest, int] | None] = field(
        default_factory=RecentReplies[Any]
    )
    """The check and the start of a call that ran in the background, or None once its usage is known."""
