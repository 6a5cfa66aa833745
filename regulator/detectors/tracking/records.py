"""What is stored of turns and conversations.

Most of these records are stored as arrays, so a new field goes last and needs a default.
"""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct, field

from ...decisions import GuardrailBlock
from ..loops.history import RoundHistory
from ..origin import Origin

NAME_CHARS: Final = 128
MAX_DIALOGUES: Final = 8


class Turn(Struct, array_like=True, gc=False):
    """A user's message and what came of it. Texts are hashes."""

    key: int
    """Finds the turn's text in the cache."""
    text: int
    """0 for a turn that was restored from the journal."""
    index: int
    trace: int
    start: int
    context: int = 0
    """The hash of the message before it."""
    instructions: int = 0
    opens: bool = True
    task: Sequence[int] = ()
    subject: int = 0
    """The key of the turn that set the task. A correction carries on the task that it corrects."""
    progress: int | None = None
    """When the model first replied."""
    answered: int | None = None
    """When the model gave its final answer."""
    answer: int = 0
    failure: str = ""
    """What has failed: `tool`, `model` or `quality`."""
    objects: bool = False
    """With `moves_on` and `corrects`, what the function of that name in `corrections.implicit` found."""
    moves_on: bool = False
    corrects: bool = False
    corrected: bool = False
    """The user has corrected its answer explicitly."""
    advised: bool = False
    """The user's past corrections have been looked up."""
    failed_call: int = 0
    echoes: bool = False
    """The prompt's last two replies are the same."""
    nudge: bool = False
    """The message is a harness's or another agent's way of carrying on, and not a user speaking."""
    interrupts: bool = False
    """The turn before it had no answer yet."""
    media: bool = False
    skips_code: bool = False
    """As `nudges.skips_code`. It is set only in a provisional session, whose text is gone when it merges."""
    has_side_calls: bool = False
    """Its work makes model calls that look like new turns, since no trace shows them to be of one run."""
    in_request: bool = False
    """As `requests.is_in_request`. If it comes in another trace, it is no step of the last request."""

    def follows(self, origin: Origin) -> bool:
        """Whether a call or a tool belongs to the time before this turn.

        A call that was still running as the user spoke does. But a prompt with no earlier messages may be a
        parallel branch's, so then only a call that had ended does.
        """
        return (origin.start if self.index > 1 else origin.end) < self.start


class RequestedCall(Struct, array_like=True, gc=False):
    """A tool call in the model's latest reply."""

    name: str
    id: int
    call: int
    """The hash of the name and arguments; 0 where the arguments are unknown."""
    sleeps: bool = False
    ran: bool = False
    quoted: bool = False


class TextReply(Struct, array_like=True, gc=False):
    """A reply with no tool call, to which nothing has come back yet."""

    text: int
    """0 if it was empty."""
    command: int
    """The hash of the code that it holds, if any."""
    start: int
    end: int
    summary: bool = False
    """It may be a summary for compaction: it used no tool, and came in the midst of unfinished work."""
    length: int = 0
    """In characters, by which to find it at the end of another agent's message."""


class Dialogue(Struct, omit_defaults=True, gc=False):
    """One conversation with a model: the user's own, or a sub-agent's."""

    prompt: int = 0
    """The hash of its latest user message."""
    index: int = 0
    instructions: int = 0
    parent: int = 0
    """The span above its first model call."""
    blocked: GuardrailBlock | None = None
    calls: list[RequestedCall] = []
    waiting: int = 0
    """How many of them have no result yet."""
    requested: tuple[int, int] | None = None
    """When the reply that holds the calls began and ended."""
    reply: TextReply | None = None
    history: RoundHistory = field(default_factory=RoundHistory)
    earlier: int = 0
    """The hash of the messages before the latest user message, once the rounds have begun to repeat."""
    prompt_tokens: int = 0
    growth: int = 0
    """How many tokens the last round added to the prompt."""
    joined_late: bool = False
    """Its first round was quoted in a prompt, and the reply that called for it was not seen."""
    depth: int = 0
    """How many conversations above it have the same task, and wait for it."""
    hands_down: bool = False
    """Its latest reply passes its own task, unchanged, to a tool."""
    failed_from: int = 0
    """When the first attempt at its next reply began, if that failed."""
    turn: Turn | None = None
    """The turn that it belonged to, while it is set aside."""


class AgentTools(Struct, omit_defaults=True, gc=False):
    """The tool results of one agent whose messages are not seen."""

    history: RoundHistory = field(default_factory=RoundHistory)
    trace: int = 0
    parent: int = 0
    concluded: bool = False
    """The model has replied in that trace since the last result, so another trace is another task."""


class HookReports(Struct, omit_defaults=True):
    """What a coding agent's hooks have reported of a session, and what they were answered."""

    heard: int = 0
    """When the latest hook came."""
    hooked: list[int] = field(default_factory=lambda: [0, 0])
    """How many prompts, and how many tool results, the hooks have reported."""
    logged: list[int] = field(default_factory=lambda: [0, 0])
    """The same for the telemetry."""
    started: dict[int, int] = {}
    """When each of the latest tool calls began, or 0 once it has ended."""
    told: list[int] = []
    """The hashes of the topics of the latest advice."""
