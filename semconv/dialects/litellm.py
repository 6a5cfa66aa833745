"""LiteLLM, as a library or a proxy, with either version of its OpenTelemetry callback."""

import re
from typing import Final

from ..messages.flattened import numbered
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..usage import count
from .dialect import OPERATION, OPERATIONS, Dialect

_USAGE_REPR: Final = "metadata.usage_object"
_DETAILS: Final = {
    "cached_tokens": "cache_read",
    "cache_read_input_tokens": "cache_read",
    "cache_write_tokens": "cache_write",
    "cache_creation_input_tokens": "cache_write",
    "reasoning_tokens": "reasoning",
}
_DETAIL: Final = re.compile(rf"""["']({"|".join(_DETAILS)})["']: ?(\d+)""")
_AUDIO: Final = re.compile(
    r"""(prompt|completion)_tokens_details["']: ?\{[^{}]{0,500}?["']audio_tokens["']: ?(\d+)"""
)
_AUDIO_FIELDS: Final = {"prompt": "input_audio_tokens", "completion": "output_audio_tokens"}


def _classify(fields: Fields, outline: Outline) -> None:
    labels = outline.labels
    fields.cache_reported |= _USAGE_REPR in labels
    if labels.get("litellm.cache_hit", "").lower() == "true":
        fields.kind = ""  # Answered from LiteLLM's own cache, so nothing was billed.
    elif "mcp.method.name" in labels:
        fields.kind = "mcp" if labels["mcp.method.name"] == "tools/call" else ""
    else:
        # It names an operation after its own function, such as `acompletion`.
        function = labels.get(OPERATION) or labels.get("llm.request.type", "")
        fields.kind = OPERATIONS.get(function.removeprefix("a")) or fields.kind
        if _USAGE_REPR in labels and not any(
            n.startswith("litellm") for n in (outline.scope, outline.span_name)
        ):
            fields.gap = "overwritten_calls"


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if fields.error:
        fields.response_id = None  # It is then LiteLLM's own id for the call, which no other report has.
        fields.cut_short = bool(fields.output or fields.library_usd)
    if isinstance(fields.raw_response, str):
        for key, value in _DETAIL.findall(fields.raw_response):
            if not getattr(fields, _DETAILS[key]):
                setattr(fields, _DETAILS[key], count(value, fields.faults))
        fields.add_counts(dict(_AUDIO.findall(fields.raw_response)), _AUDIO_FIELDS)
    if "gen_ai.completion.0.function_call.name" in span.attributes:
        # The first version leaves tool calls out of the message, and numbers them as if they were choices.
        calls = [
            {"name": choice.get("function_call.name"), "arguments": choice.get("function_call.arguments")}
            for choice in numbered(span.attributes)["gen_ai.completion"].values()
        ]
        fields.reply = [{"role": "assistant", "tool_calls": calls}]


LITELLM: Final = Dialect(
    "LiteLLM",
    markers=("litellm.call_id", _USAGE_REPR, "metadata.user_api_key_hash"),
    scopes=("litellm",),
    user=("litellm.end_user.id", "metadata.user_api_key_end_user_id", "llm.user"),
    library_usd=("gen_ai.cost.total_cost", "litellm.cost.total"),
    raw_response=(_USAGE_REPR,),
    classify=_classify,
    label_keys=("litellm.cache_hit", "mcp.method.name", "llm.request.type"),
    amend_call=_amend_call,
)
