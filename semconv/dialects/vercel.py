"""Vercel's AI SDK: its own attributes up to version 6, and the conventions from version 7."""

from typing import Any

from ..raw import RawSpan
from ..results import read_result
from ..values import first, first_label, label, parse
from .official import Dialect, Kind

_OPERATION = "ai.operationId"
_CONTEXTS = ("ai.telemetry.metadata.", "ai.settings.context.")


class Vercel(Dialect):
    name = "Vercel AI"
    markers = (_OPERATION, "ai.model.id", "ai.toolCall.name")
    scopes = ("gen_ai",)
    session = tuple(
        context + key
        for key in ("sessionId", "session_id", "conversationId", "threadId")
        for context in _CONTEXTS
    )
    user = tuple(context + key for key in ("userId", "user_id") for context in _CONTEXTS)
    request_model = (*Dialect.request_model, "ai.model.id")
    response_model = (*Dialect.response_model, "ai.response.model")
    response_ids = (*Dialect.response_ids, "ai.response.id")
    finish_reasons = ("ai.response.finishReason", *Dialect.finish_reasons)
    raw_response = "ai.response.providerMetadata"
    usage = Dialect.usage | {
        "ai.usage.inputTokens": "input",
        "ai.usage.promptTokens": "input",
        "ai.usage.tokens": "input",
        "ai.usage.outputTokens": "output",
        "ai.usage.completionTokens": "output",
        "ai.usage.inputTokenDetails.cacheReadTokens": "cache_read",
        "ai.usage.cachedInputTokens": "cache_read",
        "ai.usage.inputTokenDetails.cacheWriteTokens": "cache_write",
        "ai.usage.outputTokenDetails.reasoningTokens": "reasoning",
        "ai.usage.reasoningTokens": "reasoning",
        "ai.usage.totalTokens": "total",
    }
    tool_name = ("ai.toolCall.name", *Dialect.tool_name)
    tool_call_id = ("ai.toolCall.id", *Dialect.tool_call_id)
    tool_arguments = ("ai.toolCall.args", "ai.toolCall.input", *Dialect.tool_arguments)
    tool_result = ("ai.toolCall.result", "ai.toolCall.output", *Dialect.tool_result)

    def kind(self, span: RawSpan) -> Kind:
        if operation := label(span.attributes.get(_OPERATION)):
            step = operation.rpartition(".")[2]
            if step in ("doGenerate", "doStream"):
                return "chat"
            return "embeddings" if step == "doEmbed" else "tool" if step == "toolCall" else "agent"
        kind = super().kind(span)
        # In version 7 the span around a batch of embedding calls differs from them only in having no usage.
        return "" if kind == "embeddings" and self.usage.keys().isdisjoint(span.attributes) else kind

    def provider(self, span: RawSpan) -> str:
        if "gen_ai.provider.name" in span.attributes:
            return super().provider(span)
        # The last part names the API, as in `openai.chat` and `google.vertex.embedding`.
        return first_label(span.attributes, ("ai.model.provider", "gen_ai.system")).rsplit(".", 1)[0]

    def outcome(self, span: RawSpan) -> tuple[str | None, bool]:
        given = first(span.attributes, self.tool_result)
        quoted = isinstance(given, str) and given.startswith('"')
        return read_result((parse(given) or given) if quoted else given)

    def prompt(self, span: RawSpan) -> Any:
        return span.attributes.get("ai.prompt.messages") or super().prompt(span)

    def reply(self, span: RawSpan) -> Any:
        text = first(span.attributes, ("ai.response.text", "ai.response.object"))
        calls = parse(span.attributes.get("ai.response.toolCalls"))
        if text or calls:
            return [{"role": "assistant", "content": text, "tool_calls": calls}]
        return super().reply(span)
