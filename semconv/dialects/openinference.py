"""Arize's OpenInference: OpenAI, Anthropic, LangChain, LangGraph, OpenAI Agents and more."""

import re
from typing import Any, ClassVar

from ..flattened import numbered, with_lost_head
from ..messages import spelled_out
from ..raw import RawSpan
from ..values import dig, first, first_label, label, parse
from .official import Dialect, Kind

_KIND = "openinference.span.kind"
# Google ADK's summary of parallel calls, and a second name for a transfer that the model asked for as a tool.
_NO_TOOL = ("(merged", "handoff to ")
_LEADING_ID = re.compile(r'\{"id": ?"([^"\\]+)"')
_ID_PATHS = (
    ("id",),
    ("response_id",),
    ("llm_output", "id"),
    ("generations", 0, 0, "message", "kwargs", "response_metadata", "id"),
)


class OpenInference(Dialect):
    name = "OpenInference"
    markers = (_KIND, "llm.token_count.prompt", "llm.token_count.total", "llm.model_name")
    kinds: ClassVar[dict[str, Kind]] = {"LLM": "chat", "EMBEDDING": "embeddings", "TOOL": "tool"}
    request_model = ("llm.request.model_name", *Dialect.request_model)
    response_model = (
        "llm.response.model_name",
        *Dialect.response_model,
        "llm.model_name",
        "embedding.model_name",
    )
    providers = ("llm.provider", "llm.system", *Dialect.providers)
    finish_reasons = ("llm.finish_reason", *Dialect.finish_reasons)
    raw_response = "output.value"
    usage = Dialect.usage | {
        "llm.token_count.prompt": "input",
        "llm.token_count.completion": "output",
        "llm.token_count.prompt_details.cache_read": "cache_read",
        "llm.token_count.prompt_details.cache_write": "cache_write",
        "llm.token_count.completion_details.reasoning": "reasoning",
        "llm.token_count.total": "total",
    }
    tool_name = ("tool.name", *Dialect.tool_name)
    tool_call_id = ("tool.id", "tool_call.id", *Dialect.tool_call_id)
    tool_arguments = ("input.value", *Dialect.tool_arguments)
    tool_result = ("output.value", *Dialect.tool_result)

    def kind(self, span: RawSpan) -> Kind:
        kind = label(span.attributes.get(_KIND)).upper()
        if kind == "TOOL" and self.tool_named(span).startswith(_NO_TOOL):
            return ""
        return self.kinds.get(kind, "agent") if kind else super().kind(span)

    def requested(self, span: RawSpan) -> str:
        settings = first(span.attributes, ("llm.invocation_parameters", "embedding.invocation_parameters"))
        return super().requested(span) or label(dig(parse(settings), "model"))

    def response_id(self, span: RawSpan) -> str:
        response = span.attributes.get("output.value")
        if (given := super().response_id(span)) or not isinstance(response, str):
            return given
        if leading := _LEADING_ID.match(response):
            # A response has a model. An answer that is itself JSON may well have an id.
            return label(leading[1]) if '"model"' in response or not response.endswith("}") else ""
        decoded = parse(response)
        return next(filter(None, (label(dig(decoded, *path)) for path in _ID_PATHS)), "")

    def prompt(self, span: RawSpan) -> Any:
        return with_lost_head(_messages(span, "llm.input_messages.")) or super().prompt(span)

    def reply(self, span: RawSpan) -> Any:
        return [*_messages(span, "llm.output_messages.").values()] or super().reply(span)

    def call_id(self, span: RawSpan) -> str:
        attributes = span.attributes
        return (
            first_label(attributes, self.tool_call_id)
            or label(dig(parse(attributes.get("metadata")), "lc_tool_call_id"))
            or label(dig(parse(attributes.get("output.value")), "data", "tool_call_id"))
        )


def _messages(span: RawSpan, prefix: str) -> dict[int, dict[str, Any]]:
    return {place: _message(fields) for place, fields in numbered(span.attributes, prefix).items()}


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    role, said = fields.get("message.role"), fields.get("message.content")
    if len(fields) == 2 and said is not None:
        return {"role": role, "content": spelled_out(said)}
    if said is None:
        parts = numbered(fields, "message.contents.").values()
        said = [
            {"type": "text", "text": part["message_content.text"]}
            for part in parts
            if "message_content.text" in part and part.get("message_content.type", "text") == "text"
        ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments", "{}"),  # It omits empty ones.
        }
        for call in numbered(fields, "message.tool_calls.").values()
    ]
    answers = fields.get("message.tool_call_id")
    return {
        "role": "tool" if answers and role == "user" else role,
        "content": spelled_out(said) or None,
        "name": fields.get("message.name"),
        "tool_call_id": answers,
        "tool_calls": calls,
    }
