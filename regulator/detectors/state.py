"""What is stored of a session's conduct: bounded, and hashes in place of text.

The inner records are stored as arrays, so a new field goes last and needs a default.
"""

from typing import Final, Literal

from msgspec import Struct

from ..decisions import AnyDecision, CircuitBreak, GuardrailBlock

NAME_CHARS: Final = 128
_TOOL_NAMES = 256

Says = Literal["", "busy", "missing", "one item"]
"""What a result's wording tells: a job is unfinished, something is not there, or just one item failed."""


class Ask(Struct, array_like=True, gc=False):
    """A tool call in the model's latest reply."""

    name: str
    id: int
    call: int
    """The hash of the name and arguments; 0 where the arguments are unknown."""
    ran: bool = False
    quoted: bool = False


class Run(Struct, array_like=True, gc=False):
    """One run of a tool."""

    name: str
    id: int
    whole: int
    """The hash of the call and its result; 0 where either is unknown."""
    error: int
    start: int
    end: int
    call: int = 0
    """The hash of the name and arguments, or of the name alone where they are unknown."""
    says: Says = ""


class Lane(Struct, array_like=True):
    """The tool calls of one conversation, or of one agent whose conversation is not seen."""

    prompt: int = 0
    blocked: GuardrailBlock | None = None
    asks: list[Ask] = []
    asked: tuple[int, int] | None = None
    """When the reply that holds the asks began and ended."""
    prompt_tokens: int = 0
    growth: int = 0
    """How many tokens the last round added to the prompt."""
    rounds: str = ""
    """What each of the latest rounds brought, in the letters of `loop`."""
    calls: list[int] = []
    """The hashes of the latest calls, each with its result."""
    errors: list[int] = []
    tool: str = ""
    """The tool called last."""
    count: int = 0
    fruitful: int = 0
    last_fruitful: int = 0
    last_wait: int = 0
    """With `last_fruitful`, the number of a round, counted from 1."""
    until: int = 0
    """When the latest round ended."""
    joined_late: bool = False
    """The first round was quoted, and its ask was not seen."""
    trace: int = 0
    concluded: bool = False
    """In an agent's lane: the model has spoken since in that trace, so another trace is another task."""
    last_pause: int = 0
    """Like `last_wait`, for a wait that is patient only if a job is said to be unfinished."""
    said: Says = ""
    failed_call: int = 0
    """The hash of the latest call, if it failed."""
    working_tool: str = ""
    """The tool that last brought a new result."""
    parent: int = 0
    """In an agent's lane: the span above the latest call."""
    inherited: int = 0
    """How many of `calls` were made under other spans, and so perhaps by other agents."""

    @property
    def identical(self) -> int:
        """How often the last call has lately been made, with the same result."""
        return self.calls.count(self.calls[-1]) if self.calls else 0

    @property
    def fruitless(self) -> int:
        return self.count - self.last_fruitful

    @property
    def pending(self) -> bool:
        return any(not (ask.ran or ask.quoted) for ask in self.asks)

    def forget_rounds(self) -> None:
        self.rounds, self.calls, self.errors, self.inherited = "", [], [], 0
        self.last_fruitful = self.count


class Turn(Struct, array_like=True):
    """A user's message and what came of it."""

    key: int
    """Finds the turn's text among the notes."""
    text: int
    index: int
    trace: int
    start: int
    context: int = 0
    """The hash of the message before it."""
    instructions: int = 0
    opens: bool = True
    task: list[int] = []
    subject: int = 0
    """The key of the turn that set the task. A correction carries on the task that it corrects."""
    progress: int | None = None
    """When the model first replied."""
    answered: int | None = None
    answer: int = 0
    failure: str = ""
    """What stands failed: `tool`, `model` or `quality`."""
    objects: bool = False
    moves_on: bool = False
    corrects: bool = False
    corrected: bool = False
    """The user has corrected its answer explicitly."""
    advised: bool = False
    """The user's past corrections have been looked up."""


class Lesson(Struct, array_like=True):
    """A correction or a score, on its way to the memory of a user who may not be named yet."""

    task: list[int]
    time: int
    note: int = 0
    """Finds the correction's text among the notes."""
    score: float | None = None
    mark: int = 0
    """The same in two reports of one correction."""


class DetectorState(Struct, omit_defaults=True):
    turns: int = 0
    messages: dict[str, int] = {}
    """By role, each counted once however many prompts repeat it."""
    quoted: dict[str, list[int]] = {}
    """By tool, the results and the errors that prompts quoted."""
    implicit_corrections: int = 0
    explicit_corrections: int = 0

    recent: list[Turn] = []
    prompts: list[int] = []
    """The hashes of the latest user messages."""
    instructions: list[int] = []
    lanes: list[Lane] = []
    """Conversations; the one heard from last is last."""
    agents: dict[int, Lane] = {}
    """Tool results that no reply was seen to ask for, by agent."""
    early: list[Run] = []
    """The latest of those, in case their reply is still streaming."""
    quotes: list[int] = []
    quoted_results: int = 0
    own_results: int = 0

    thinking: int = 0
    """How long the last model call took."""
    wanted_tools: bool = False
    model_replied: bool = False
    model_errors: int = 0
    model_error: str = ""
    model_until: int = 0
    task_ended: int = 0
    """Without messages: when a model call last began after another that led to no tool."""

    scores: dict[str, tuple[float, list[float]]] = {}
    """By evaluator, its best and its latest scores; the one heard from last is last."""
    scored: int = 0
    """The time of the latest score."""
    unfiled: list[Lesson] = []
    tokens: int = 0
    """How many tokens of an unfinished answer are among the notes."""
    confidence: float | None = None
    coverage: float = 0.0
    drift: float | None = None

    stop: CircuitBreak | None = None
    stop_until: int = 0
    advice: dict[str, AnyDecision] = {}
    """The other decisions that stand, by kind."""
    advised_user: int = 0
    """The hash of the user whose corrections were last looked up. Several may share a session."""
    clock: int = 0
    heard: tuple[str, str, int] | None = None
    """A stand-in's latest trace, span and time, for a decision that arises when it is adopted."""

    @property
    def is_empty(self) -> bool:
        """Whether it holds no turn and no score."""
        return not (self.turns or self.scores)

    @property
    def turn(self) -> Turn | None:
        return self.recent[-1] if self.recent else None

    @property
    def in_user_turn(self) -> bool:
        """Whether the conversation heard from last is the user's own, not a sub-agent's."""
        return not (self.recent and self.lanes) or self.lanes[-1].prompt == self.recent[-1].text

    def count(self, role: str, messages: int = 1) -> None:
        self.messages[role] = self.messages.get(role, 0) + messages

    def count_results(self, *, own: int = 0, quoted: int = 0) -> None:
        own = self.own_results = self.own_results + own
        quoted = self.quoted_results = self.quoted_results + quoted
        if own or quoted:
            self.messages["tool"] = own if own > quoted else quoted

    def count_quotes(self, tool: str, results: int, errors: int) -> None:
        self.count_results(quoted=results)
        if counts := self.quoted.get(tool):
            counts[0] += results
            counts[1] += errors
        elif len(self.quoted) < _TOOL_NAMES:
            self.quoted[tool] = [results, int(errors)]
