"""OpenTelemetry's GenAI conventions, old names and new. Every other dialect says how it differs from them."""

import re
from typing import Any, ClassVar, Literal

from ...regulator.events import ToolResult
from ..message_events import prompt_from, reply_from
from ..raw import RawSpan
from ..results import read_result
from ..usage import Counts, read_counts
from ..values import WITHHELD, content, dig, first, first_label, is_list, label, parse

Kind = Literal["chat", "embeddings", "agent", "tool", "mcp", ""]
Keys = ClassVar[tuple[str, ...]]

OPERATION = "gen_ai.operation.name"
_NAMED_ERROR = re.compile(r"[A-Za-z_][\w.]{0,80}(?:Error|Exception)(?=[:(]|$)", re.ASCII)


class Dialect:
    name: ClassVar[str] = "OpenTelemetry GenAI"
    markers: Keys = (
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
    )
    """Attributes that show a span to be of this dialect."""
    scopes: Keys = ()
    """How its instrumentation scopes begin, for spans that have only the conventions' attributes."""
    poses_as: Keys = ()
    """What it writes as the provider instead of the real one."""
    firsthand: ClassVar[bool] = False

    outer_session: Keys = ()
    """Attributes that overrule the conventions' own session id."""
    session: Keys = ("gen_ai.conversation.id", "session.id")
    user: Keys = ("user.id", "enduser.id")
    operations: ClassVar[dict[str, Kind]] = {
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
    request_model: Keys = ("gen_ai.request.model",)
    response_model: Keys = ("gen_ai.response.model",)
    providers: Keys = ("gen_ai.provider.name", "gen_ai.system")
    response_ids: Keys = ("gen_ai.response.id",)
    finish_reasons: Keys = ("gen_ai.response.finish_reasons",)
    service_tier: Keys = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")
    raw_response: ClassVar[str] = ""
    """Where the provider's own response, or its usage, is recorded as text."""
    usage: ClassVar[dict[str, str]] = {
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
    }
    tool_name: Keys = ("gen_ai.tool.name",)
    tool_call_id: Keys = ("gen_ai.tool.call.id",)
    tool_arguments: Keys = ("gen_ai.tool.call.arguments",)
    tool_result: Keys = ("gen_ai.tool.call.result",)

    def __init__(self) -> None:
        self.cache_keys = frozenset(key for key, field in self.usage.items() if field == "cache_read")

    def kind(self, span: RawSpan) -> Kind:
        """What the span is. `agent` suits any span that is no call, being charged as a last resort."""
        attributes = span.attributes
        if operation := label(attributes.get(OPERATION)):
            return self.operations.get(operation, "agent")
        named = first(attributes, self.request_model) or first(attributes, self.response_model)
        if not named:
            return "tool" if first(attributes, self.tool_name) else "agent"
        if span.name.startswith(("invoke_agent", "invoke_workflow")):
            return "agent"
        called = first(attributes, self.providers) or not self.usage.keys().isdisjoint(attributes)
        return "" if not called else "embeddings" if "embed" in label(named) else "chat"

    def logged_kind(self, span: RawSpan) -> Kind:
        """What the span is that some log records tell of. They seldom name its operation."""
        kind = self.operations.get(label(span.attributes.get(OPERATION)) or "chat", "agent")
        return "" if kind == "tool" else kind

    def counts(self, span: RawSpan, faults: list[str]) -> Counts:
        return read_counts(span.attributes, self.usage, faults)

    def cache_apart(self, span: RawSpan) -> bool:
        """Whether the input count is known to leave out the cache."""
        return False

    def estimates(self, span: RawSpan) -> bool:
        """Whether the counts are the library's guess."""
        return False

    def requested(self, span: RawSpan) -> str:
        return first_label(span.attributes, self.request_model)

    def provider(self, span: RawSpan) -> str:
        provider = first_label(span.attributes, self.providers).lower()
        return "" if provider in self.poses_as else provider

    def response_id(self, span: RawSpan) -> str:
        return first_label(span.attributes, self.response_ids)

    def finish_reason(self, span: RawSpan) -> str:
        reasons = first(span.attributes, self.finish_reasons)
        if reasons is None:
            return ""
        if isinstance(reasons, str) and reasons.startswith("["):
            reasons = parse(reasons)
        return label(dig(reasons, 0) if is_list(reasons) else reasons)

    def error(self, span: RawSpan) -> str:
        """The kind of error, or "" if the span did not fail."""
        if "error.type" in span.attributes and (kind := label(span.attributes["error.type"])):
            return kind
        if not span.failed:
            return ""
        named = _NAMED_ERROR.match(span.status_message)
        return label(_exception(span, "exception.type")) or (named[0] if named else "error")

    def instructions(self, span: RawSpan) -> Any:
        return span.attributes.get("gen_ai.system_instructions")

    def prompt(self, span: RawSpan) -> Any:
        """The input messages, as a list or as JSON."""
        if messages := span.attributes.get("gen_ai.input.messages"):
            return _unless_withheld(messages)
        return _oldest(span.attributes.get("gen_ai.prompt"), "user") or prompt_from(span.events)

    def reply(self, span: RawSpan) -> Any:
        """The output messages, as a list or as JSON."""
        if messages := span.attributes.get("gen_ai.output.messages"):
            return _unless_withheld(messages)
        return _oldest(span.attributes.get("gen_ai.completion"), "assistant") or reply_from(span.events)

    def tool(self, span: RawSpan) -> ToolResult | None:
        attributes = span.attributes
        result, failed = self.outcome(span)
        if error := self.error(span):
            message = content(_exception(span, "exception.message") or span.status_message)
            result, failed = f"{error}: {message}" if message else result or error, True
        return ToolResult(
            self.tool_named(span),
            result,
            failed,
            self.call_id(span),
            self.arguments(span),
            False,
            label(attributes["gen_ai.agent.name"]) if "gen_ai.agent.name" in attributes else "",
        )

    def tool_named(self, span: RawSpan) -> str:
        return first_label(span.attributes, self.tool_name) or label(span.name.removeprefix("execute_tool "))

    def call_id(self, span: RawSpan) -> str:
        return first_label(span.attributes, self.tool_call_id)

    def arguments(self, span: RawSpan) -> str | None:
        return content(first(span.attributes, self.tool_arguments))

    def outcome(self, span: RawSpan) -> tuple[str | None, bool]:
        """The tool's result, and whether it says that the tool failed though the span did not."""
        return read_result(first(span.attributes, self.tool_result))


def _exception(span: RawSpan, key: str) -> Any:
    for name, fields in span.events[::-1]:
        if name == "exception":
            return fields.get(key)
    return None


def _unless_withheld(messages: Any) -> Any:
    return None if type(messages) is str and len(messages) < 20 and messages in WITHHELD else messages


def _oldest(value: Any, role: str) -> Any:
    """The first conventions allowed plain text as well as a list of messages."""
    if isinstance(value, str) and value and not (value.startswith(("[", "{")) and '"role"' in value):
        return [{"role": role, "content": value}]
    return value
