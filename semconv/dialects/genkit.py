"""Genkit, whose spans hold an action's input and output as JSON."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..values import dig, first, is_map, label, parse
from .dialect import Dialect
from .recorded_bodies import read_billing, read_recorded_request

_SUBTYPE: Final = "genkit:metadata:subtype"
_NAME: Final = "genkit:name"
_KINDS: Final[dict[str, Kind]] = {"model": "chat", "embedder": "embeddings", "tool": "tool"}
_PROVIDERS: Final = {"googleai": "gcp.gemini", "vertexai": "gcp.vertex_ai"}
_USAGE: Final = {
    "inputTokens": "input",
    "outputTokens": "output",
    "totalTokens": "total",
    "thoughtsTokens": "reasoning",
    "cachedContentTokens": "cache_read",
}


def _classify(fields: Fields, outline: Outline) -> None:
    fields.kind = _KINDS.get(outline.labels.get(_SUBTYPE, ""), "")
    plugin, slash, model = outline.labels.get(_NAME, "").partition("/")
    if fields.kind in ("chat", "embeddings"):
        fields.request_model = model if slash else plugin
        fields.provider = _PROVIDERS.get(plugin, plugin) if slash else ""
        fields.reasoning_apart = plugin in _PROVIDERS


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if fields.kind == "embeddings":
        return  # An embedder reports no usage, so budgets are charged an estimate.
    read_recorded_request(fields, span.attributes.get("genkit:input"))
    if is_map(output := parse(span.attributes.get("genkit:output"))):
        fields.add_counts(output.get("usage"), _USAGE)
        fields.reply, fields.finish_reason = dig(output, "message"), label(output.get("finishReason"))
        read_billing(fields, first(output, ("raw", "custom")))


GENKIT: Final = Dialect(
    "Genkit",
    markers=(_SUBTYPE,),
    tool_name=(_NAME,),
    tool_arguments=("genkit:input",),
    tool_result=("genkit:output",),
    classify=_classify,
    label_keys=(_SUBTYPE,),
    amend_call=_amend_call,
)
