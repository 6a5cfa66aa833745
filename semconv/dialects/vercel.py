"""Vercel's AI SDK: its own attributes up to version 6, and the conventions from version 7."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..values import first, parse
from .dialect import CONVENTIONS, USAGE, Dialect

_OPERATION: Final = "ai.operationId"
_STEPS: Final[dict[str, Kind]] = {
    "doGenerate": "chat",
    "doStream": "chat",
    "doEmbed": "embeddings",
    "toolCall": "tool",
}
_CONTEXTS: Final = ("ai.telemetry.metadata.", "ai.settings.context.")


def _classify(fields: Fields, outline: Outline) -> None:
    if operation := outline.labels.get(_OPERATION):
        fields.kind = _STEPS.get(operation.rpartition(".")[2], "agent")
    elif fields.kind == "embeddings" and not outline.has_usage:
        # In version 7 the span around a batch of embedding calls differs from them only in having no usage.
        fields.kind = ""
    if "gen_ai.provider.name" not in outline.labels:
        # The last part names the API, as in `openai.chat` and `google.vertex.embedding`.
        fields.provider = fields.provider.rsplit(".", 1)[0]


def _amend_call(fields: Fields, span: RawSpan) -> None:
    text = first(span.attributes, ("ai.response.text", "ai.response.object"))
    calls = parse(span.attributes.get("ai.response.toolCalls"))
    if text or calls:
        fields.reply = [{"role": "assistant", "content": text, "tool_calls": calls}]


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    result = fields.tool_result
    if isinstance(result, str) and result.startswith('"'):  # Even a string is written as JSON.
        fields.tool_result = parse(result) or result


VERCEL: Final = Dialect(
    "Vercel AI",
    markers=(_OPERATION, "ai.model.id", "ai.toolCall.name"),
    scopes=("gen_ai",),
    session=tuple(
        context + key
        for key in ("sessionId", "session_id", "conversationId", "threadId")
        for context in _CONTEXTS
    ),
    user=tuple(context + key for key in ("userId", "user_id") for context in _CONTEXTS),
    agent=("ai.telemetry.functionId",),
    request_model=(*CONVENTIONS.request_model, "ai.model.id"),
    model=(*CONVENTIONS.model, "ai.response.model"),
    provider=("gen_ai.provider.name", "ai.model.provider", "gen_ai.system"),
    response_id=(*CONVENTIONS.response_id, "ai.response.id"),
    finish_reason=("ai.response.finishReason", *CONVENTIONS.finish_reason),
    prompt=("ai.prompt.messages", *CONVENTIONS.prompt),
    raw_response=("ai.response.providerMetadata",),
    usage=USAGE
    | {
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
    },
    tool_name=("ai.toolCall.name", *CONVENTIONS.tool_name),
    tool_call_id=("ai.toolCall.id", *CONVENTIONS.tool_call_id),
    tool_arguments=("ai.toolCall.args", "ai.toolCall.input", *CONVENTIONS.tool_arguments),
    tool_result=("ai.toolCall.result", "ai.toolCall.output", *CONVENTIONS.tool_result),
    classify=_classify,
    label_keys=(_OPERATION,),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
