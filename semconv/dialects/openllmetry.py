"""Traceloop's OpenLLMetry, with messages as JSON or in its older numbered form."""

from typing import Any

from ..flattened import numbered, with_lost_head
from ..messages import spelled_out
from ..raw import RawSpan
from ..results import read_result
from ..values import content, dig, first, is_list, is_map, label, parse
from .official import OPERATION, Dialect, Kind

_KIND = "traceloop.span.kind"
_PROPERTY = "traceloop.association.properties."


class OpenLlmetry(Dialect):
    name = "OpenLLMetry"
    markers = (
        _KIND,
        "traceloop.workflow.name",
        "llm.request.type",
        "llm.usage.total_tokens",
        "gen_ai.is_streaming",
        "gen_ai.prompt.0.content",
        "gen_ai.completion.0.role",
        "gen_ai.completion.0.content",
    )
    scopes = ("traceloop.", "opentelemetry.instrumentation.langchain")
    session = tuple(_PROPERTY + key for key in ("session_id", "conversation_id", "thread_id", "chat_id"))
    user = (_PROPERTY + "user_id", "gen_ai.user", "llm.user")
    finish_reasons = (*Dialect.finish_reasons, "gen_ai.completion.0.finish_reason")
    usage = Dialect.usage | {"llm.usage.total_tokens": "total", "llm.usage.reasoning_tokens": "reasoning"}
    tool_name = (*Dialect.tool_name, "traceloop.entity.name")
    tool_arguments = ("traceloop.entity.input", *Dialect.tool_arguments)
    tool_result = ("traceloop.entity.output", *Dialect.tool_result)

    def kind(self, span: RawSpan) -> Kind:
        attributes = span.attributes
        if attributes.get(_KIND) == "tool":
            return "tool"
        if OPERATION not in attributes:
            if request := label(attributes.get("llm.request.type")):
                return self.operations.get(request) or super().kind(span)
            if _KIND in attributes:
                return "agent"
        return super().kind(span)

    def provider(self, span: RawSpan) -> str:
        provider = super().provider(span)
        return "" if provider in ("langchain", "langgraph") else provider

    def prompt(self, span: RawSpan) -> Any:
        return super().prompt(span) or with_lost_head(_messages(span, "gen_ai.prompt.", "user"))

    def reply(self, span: RawSpan) -> Any:
        return super().reply(span) or [*_messages(span, "gen_ai.completion.", "assistant").values()]

    def call_id(self, span: RawSpan) -> str:
        given = parse(first(span.attributes, self.tool_arguments))
        return super().call_id(span) or label(dig(given, "kwargs", "tool_call_id"))

    def arguments(self, span: RawSpan) -> str | None:
        given = first(span.attributes, self.tool_arguments)
        call = parse(given)
        if is_map(call) and "input_str" in call:  # From LangChain, beside metadata that differs at each step
            return content(call.get("inputs") or call["input_str"])
        if is_map(call) and call.keys() == {"args", "kwargs"} and is_list(call["args"]):
            return content(call if call["args"] else call["kwargs"])
        return content(given)

    def outcome(self, span: RawSpan) -> tuple[str | None, bool]:
        given = first(span.attributes, self.tool_result)
        result = parse(given)
        if is_map(result) and result.keys() == {"output", "kwargs"}:
            return read_result(result["output"])
        return read_result(result if isinstance(result, str) else given)


def _messages(span: RawSpan, prefix: str, role: str) -> dict[int, dict[str, Any]]:
    messages = numbered(span.attributes, prefix)
    for place, fields in messages.items():
        calls = [*numbered(fields, "tool_calls.").values()]
        if name := fields.get("function_call.name"):
            calls.append({"name": name, "arguments": fields.get("function_call.arguments")})
        # Only a text completion has no role. Any other message that lacks one lost it to the attribute limit.
        said = fields.get("role", role if not place or role == "assistant" else "")
        if said == "thinking":
            messages[place] = {}
        else:
            fields.update(role=said, content=spelled_out(fields.get("content")), tool_calls=calls)
    return messages
