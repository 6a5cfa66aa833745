"""The table that describes a library. Its defaults are OpenTelemetry's GenAI conventions, old and new."""

import re
from collections.abc import Callable, Container, Mapping
from types import MappingProxyType
from typing import Final

from msgspec import Struct

from ...regulator.events import Progress
from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline

Keys = tuple[str, ...]

OPERATION: Final = "gen_ai.operation.name"
OPERATIONS: Final[Mapping[str, Kind]] = {
    "chat": "chat",
    "generate_content": "chat",
    "text_completion": "chat",
    "completion": "chat",
    "responses": "chat",
    "embeddings": "embeddings",
    "embedding": "embeddings",
    "execute_tool": "tool",
    "fetch_response": "",  # Its usage is that of the earlier call that made the response.
}
USAGE: Final = {
    "gen_ai.usage.input_tokens": "input",
    "gen_ai.usage.prompt_tokens": "input",
    "gen_ai.usage.output_tokens": "output",
    "gen_ai.usage.completion_tokens": "output",
    "gen_ai.usage.cache_read.input_tokens": "cache_read",
    "gen_ai.usage.cache_read_input_tokens": "cache_read",
    "gen_ai.usage.input_tokens.cached": "cache_read",
    "gen_ai.usage.cache_write.input_tokens": "cache_write",
    "gen_ai.usage.cache_write_input_tokens": "cache_write",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write",
    "gen_ai.usage.cache_creation_input_tokens": "cache_write",
    "anthropic.usage.cache_creation.ephemeral_1h_input_tokens": "cache_write_1h",
    "gen_ai.usage.reasoning.output_tokens": "reasoning",
    "gen_ai.usage.reasoning_tokens": "reasoning",
    "gen_ai.usage.output_tokens.reasoning": "reasoning",
    "gen_ai.usage.total_tokens": "total",
    "gen_ai.usage.cache_creation.1h_input_tokens": "cache_write_1h",  # Mastra
    **{
        key.format(medium): field.format(medium)
        for medium in ("audio", "image")
        for key, field in {
            "gen_ai.usage.{}.input_tokens": "input_{}_tokens",
            "gen_ai.usage.{}.output_tokens": "output_{}_tokens",
            "gen_ai.usage.{}.cache_read.input_tokens": "cache_{}_read_tokens",
            "gen_ai.usage.input_{}_tokens": "input_{}_tokens",
            "gen_ai.usage.output_{}_tokens": "output_{}_tokens",
        }.items()
    },
}

LABEL_FIELDS: Final = ("model", "request_model", "provider", "host", "service_tier", "error", "tool_name")
"""The fields that have few distinct values, and so are worked out once for each."""
VALUE_FIELDS: Final = (
    *("response_id", "instructions", "prompt", "reply", "plain_prompt", "plain_reply", "raw_response"),
    *("billed_usd", "library_usd", "user_message"),
    *("tool_call_id", "tool_arguments", "tool_result"),
)
"""The fields that differ from span to span."""


class MadeUpSession(Struct, frozen=True):
    """How to know an id that a library may have made up. Any other session in the trace overrules it."""

    markers: Keys
    """Attributes of which each of the library's spans has one from its start."""
    keys: Keys
    """Where the id is written. The first with a value counts."""
    pattern: re.Pattern[str]


CALL: Final = "call"
"""The name of a record that spanbrake makes from a transcript."""


class Dialect(Struct, frozen=True, eq=False):
    """How one library writes its spans. Of several attributes for a field, the first with a value counts."""

    name: str

    # How its spans are recognised
    markers: Keys = ()
    """Attributes that only this library writes."""
    scopes: Keys = ()
    """How its instrumentation scopes begin, for spans that have only the conventions' attributes."""
    poses_as: Keys = ()
    """What it writes as the provider instead of the real one."""
    only_in_scope: str = ""
    """Its markers count only in a scope that begins with this."""

    firsthand: bool = False
    """It is the provider's own SDK."""
    reports_twice: bool = False
    """It may report one call or tool both as a span and as a log record that stands alone."""
    quotes_labels: bool = False
    """It writes names and labels as JSON strings."""
    fails_by_exception: bool = False
    """An `exception` event shows that a span failed, even if its status is OK."""
    cache_apart: bool = False
    """Its input count leaves out the cache."""
    reasoning_apart: bool = False
    """Its output count leaves out reasoning."""

    # For log records that stand alone
    event_prefix: str = ""
    """How their names begin. This too recognises them."""
    events: Mapping[str, Kind] = MappingProxyType({})
    """The kind of each record that is read, by its name without the prefix."""
    timed_at_start: bool = False
    """A record's time is the start of what it reports, not the end."""
    from_transcript: bool = False
    """The records are spanbrake's own, made from a coding agent's transcripts."""

    # Who a span belongs to. These are read on every span, whatever its library.
    outer_session: Keys = ()
    """Attributes that overrule the conventions' own session id."""
    session: Keys = ()
    user: Keys = ()
    agent: Keys = ()
    local_names: Mapping[str, str] = MappingProxyType({})
    """Attributes that name a session, user or agent only beside a marker, as others use the same keys."""
    metadata: str = ""
    """An attribute whose JSON object may hold the `local_names`, a user and budgets' attributes."""
    not_names: Mapping[str, re.Pattern[str]] = MappingProxyType({})
    """How the values begin that an attribute can hold without naming anything."""
    made_up_session: MadeUpSession | None = None
    nests_sessions: Keys = ()
    """The scopes in which a sub-agent gets a new session. Of such sessions, the outermost counts."""

    # The attributes for each field of `Fields`
    error: Keys = ("error.type",)
    model: Keys = ("gen_ai.response.model",)
    request_model: Keys = ("gen_ai.request.model",)
    provider: Keys = ("gen_ai.provider.name", "gen_ai.system")
    host: Keys = ("server.address",)
    service_tier: Keys = (
        "openai.response.service_tier",
        "gen_ai.openai.response.service_tier",
        "gen_ai.response.service_tier",
    )
    finish_reason: Keys = ("gen_ai.response.finish_reasons",)
    response_id: Keys = ("gen_ai.response.id",)
    instructions: Keys = ("gen_ai.system_instructions",)
    prompt: Keys = ("gen_ai.input.messages",)
    reply: Keys = ("gen_ai.output.messages",)
    plain_prompt: Keys = ("gen_ai.prompt",)
    plain_reply: Keys = ("gen_ai.completion",)
    raw_response: Keys = ()
    billed_usd: Keys = ()
    library_usd: Keys = ("gen_ai.usage.cost",)
    user_message: Keys = ()
    usage: Mapping[str, str] = MappingProxyType(USAGE)
    """The field of `Counts` or `Extras` for each attribute. Of two for one field, the larger counts."""
    tool_name: Keys = ("gen_ai.tool.name",)
    tool_call_id: Keys = ("gen_ai.tool.call.id",)
    tool_arguments: Keys = ("gen_ai.tool.call.arguments",)
    tool_result: Keys = ("gen_ai.tool.call.result",)

    # Attributes that are read only on demand
    output_limit: Keys = ("gen_ai.request.max_tokens",)
    request_settings: Keys = ()
    """The request without its messages, as JSON."""

    # Code, for what a table cannot say. Each function corrects the fields that the table gave.
    classify: Callable[[Fields, Outline], None] | None = None
    """Runs once for each outline, not for each span."""
    label_keys: Keys = ()
    """The other attributes that `classify` reads. They must have few distinct values."""
    present_keys: Keys = ()
    """The other attributes of which `classify` asks only whether the span has them."""
    amend_call: Callable[[Fields, RawSpan], None] | None = None
    """Runs for each span of the kind `chat`, `embeddings` or `agent`."""
    amend_tool: Callable[[Fields, RawSpan], None] | None = None
    """Runs for each span of the kind `tool` or `mcp`."""
    progress: Callable[[RawSpan], Progress] | None = None
    """Runs for each log record that stands alone."""
    sub_agent: Callable[[RawSpan], str] | None = None
    """Runs for each that has `progress`."""

    def fits(self, scope: str, keys: Container[str]) -> bool:
        """Whether a span or record with this scope and these attributes is of this dialect."""
        marked = scope.startswith(self.only_in_scope) and any(key in keys for key in self.markers)
        return marked or scope.startswith(self.scopes)


def classify_failure(fields: Fields, outline: Outline) -> None:
    """Coding agents mark a failed tool with `success`, and log a failed call as `api_error`."""
    fields.tool_failed = outline.labels.get("success") == "false"
    if outline.span_name == "api_error":
        fields.error = outline.labels.get("status_code") or "error"


CONVENTIONS: Final = Dialect(
    "OpenTelemetry GenAI",
    markers=(
        OPERATION,
        "gen_ai.system",
        "gen_ai.provider.name",
        "gen_ai.request.model",
        "gen_ai.response.model",
        "gen_ai.tool.name",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.prompt_tokens",
        "gen_ai.usage.completion_tokens",
    ),
    session=("gen_ai.conversation.id", "session.id"),
    user=("user.id", "enduser.id"),
    agent=("gen_ai.agent.name",),
    # On the Responses API, Microsoft Agent Framework gives the previous response's id.
    not_names={"gen_ai.conversation.id": re.compile("resp_")},
)
