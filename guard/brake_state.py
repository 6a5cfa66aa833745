"""What all guards of the same brake share within a process."""

from dataclasses import dataclass, field
from typing import Any

from ..regulator.admission import CallRequest
from .advice import GivenAdvice
from .allowance import OfflineAllowance
from .backlog import Backlog
from .recent_replies import RecentReplies
from .unanswered import UnansweredCalls
from .unnamed_runs import UnnamedRuns
from .waiting import Activity


@dataclass
class BrakeState:
    """What this process remembers of one brake and of the calls under it."""

    allowance: OfflineAllowance = field(default_factory=OfflineAllowance)
    backlog: Backlog = field(default_factory=Backlog)
    advice: GivenAdvice = field(default_factory=GivenAdvice)
    unanswered: UnansweredCalls = field(default_factory=UnansweredCalls)
    unnamed_runs: UnnamedRuns = field(init=False)
    under_way: dict[str, Activity] = field(default_factory=dict[str, Activity])
    """The calls that have a reservation, by its short name."""
    has_truncated: bool = False
    stored_sizes: RecentReplies[int] = field(default_factory=RecentReplies[int])
    """The tokens of a reply's conversation, which a request may continue without sending it."""
    background_calls: RecentReplies[tuple[CallRequest, int] | None] = field(
        default_factory=RecentReplies[Any]
    )
    """The check and the start of a call that ran in the background, or None once its usage is known."""

    def __post_init__(self) -> None:
        self.unnamed_runs = UnnamedRuns(self.allowance)
