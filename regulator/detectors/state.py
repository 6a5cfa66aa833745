"""All that the detectors store for one session. It is bounded, and holds hashes in place of text."""

from msgspec import Struct, field

from ..decisions import AnyDecision, CircuitBreak
from .corrections.memory import PendingFeedback
from .failing_model import ModelCalls
from .hashes import short
from .loops.exchanges import Exchange
from .loops.history import RoundHistory
from .quality import Scores
from .tracking.records import AgentTools, Dialogue, HookReports, Turn

_MAX_TOOL_NAMES = 256


class DetectorState(Struct, omit_defaults=True, gc=False):
    """One session's counts, each detector's state, and the decisions that are active."""

    turns: int = 0
    replies: int = 0
    system_prompts: int = 0
    quoted: dict[str, list[int]] = {}
    """By tool, the results and the errors that prompts quoted."""
    quoted_results: int = 0
    own_results: int = 0
    """The results from tools' own spans."""

    recent: list[Turn] = []
    prompts: list[int] = []
    """The hashes of the latest user messages."""
    instructions: list[int] = []
    dialogues: list[Dialogue] = []
    """The one heard from last is last."""
    finished: Dialogue | None = None
    """The sub-agent's conversation that answered last, in case it goes on."""
    interrupted: list[Dialogue] = []
    """The unfinished conversations of earlier turns, in case they go on."""
    agents: dict[int, AgentTools] = {}
    early: list[tuple[int, Exchange]] = []
    """By call id, the latest results that no reply was seen to call for, in case it is still streaming."""
    quotes: list[int] = []
    """The ids of the latest quoted results."""
    handoffs: int = 0
    """How often a task has been handed down unchanged since any agent did some work."""
    hooks: HookReports | None = None

    model: ModelCalls = field(default_factory=ModelCalls)
    scores: Scores = field(default_factory=Scores)

    implicit_corrections: int = 0
    explicit_corrections: int = 0
    pending_feedback: list[PendingFeedback] = []
    advised_user: int = 0
    """The hash of the user whose corrections were last looked up. Several may share a session."""

    tokens: int = 0
    """How many tokens of an unfinished answer are in the text cache."""
    confidence: float | None = None
    coverage: float = 0.0
    drift: float | None = None

    stop: CircuitBreak | None = None
    stop_until: int = 0
    advice: dict[str, AnyDecision] = {}
    """The other active decisions, by kind."""

    clock: int = 0
    """The engine's time at the latest event."""
    latest: int = 0
    """When the latest span or call ended."""
    heard: tuple[str, str] | None = None
    """A provisional session's latest trace and span, for a decision that arises when it is merged."""

    @property
    def is_empty(self) -> bool:
        """Whether it holds no turn and no score."""
        return not (self.turns or self.scores.by_evaluator)

    @property
    def turn(self) -> Turn | None:
        """The current turn."""
        return self.recent[-1] if self.recent else None

    @property
    def in_user_turn(self) -> bool:
        """Whether the conversation heard from last is the user's own, not a sub-agent's."""
        return not (self.recent and self.dialogues) or self.dialogues[-1].prompt == self.recent[-1].text

    @property
    def user_dialogue(self) -> Dialogue | None:
        """The conversation of the current turn."""
        prompt = self.recent[-1].text if self.recent else 0
        return next((each for each in reversed(self.dialogues) if each.prompt == prompt), None)

    @property
    def histories(self) -> list[RoundHistory]:
        """The rounds of every conversation and agent."""
        return [each.history for each in (*self.dialogues, *self.agents.values())]

    @property
    def messages(self) -> dict[str, int]:
        """By role, each counted once however many prompts repeat it."""
        results = max(self.own_results, self.quoted_results)  # Prompts may quote the tools' own results.
        counts = {
            "user": self.turns,
            "system": self.system_prompts,
            "assistant": self.replies,
            "tool": results,
        }
        return {role: count for role, count in counts.items() if count}

    def split_off(self, trace_id: str) -> "DetectorState | None":
        """Remove one trace's recent turns, with what stands in the current one. None if it has none."""
        trace = short(trace_id)
        if not (turns := [turn for turn in self.recent if turn.trace == trace]):
            return None
        part = DetectorState(len(turns), recent=turns, clock=self.clock, latest=self.latest, heard=self.heard)
        if self.turn is turns[-1]:
            part.dialogues, part.agents, part.advice = self.dialogues, self.agents, self.advice
            part.stop, part.stop_until = self.stop, self.stop_until
            self.dialogues, self.agents, self.advice, self.stop = [], {}, {}, None
        self.turns -= len(turns)
        self.recent = [turn for turn in self.recent if turn.trace != trace]
        part.instructions = [each for each in self.instructions if any(t.instructions == each for t in turns)]
        gone = set(part.instructions) - {turn.instructions for turn in self.recent}
        self.instructions = [each for each in self.instructions if each not in gone]
        self.system_prompts -= len(gone)
        return part

    def count_quotes(self, tool: str, results: int, errors: int) -> None:
        """Count one tool's results that prompts quoted."""
        self.quoted_results += results
        if counts := self.quoted.get(tool):
            counts[0] += results
            counts[1] += errors
        elif len(self.quoted) < _MAX_TOOL_NAMES:
            self.quoted[tool] = [results, int(errors)]
