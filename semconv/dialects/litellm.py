"""LiteLLM, as a library or a proxy, with either version of its OpenTelemetry callback."""

import re
from typing import Any

from ..flattened import numbered
from ..raw import RawSpan
from ..usage import Counts, count
from ..values import first_label
from .official import OPERATION, Dialect, Kind

_USAGE_REPR = "metadata.usage_object"
_DETAILS = {
    "cached_tokens": "cache_read",
    "cache_read_input_tokens": "cache_read",
    "cache_write_tokens": "cache_write",
    "cache_creation_input_tokens": "cache_write",
    "reasoning_tokens": "reasoning",
}
_DETAIL = re.compile(rf"""["']({"|".join(_DETAILS)})["']: ?(\d+)""")


class LiteLlm(Dialect):
    name = "LiteLLM"
    markers = ("litellm.call_id", _USAGE_REPR, "metadata.user_api_key_hash")
    scopes = ("litellm",)
    user = ("litellm.end_user.id", "metadata.user_api_key_end_user_id", "llm.user")
    raw_response = _USAGE_REPR

    def __init__(self) -> None:
        super().__init__()
        self.cache_keys |= {_USAGE_REPR}

    def kind(self, span: RawSpan) -> Kind:
        attributes = span.attributes
        if attributes.get("litellm.cache_hit") in (True, "True", "true"):
            return ""  # Answered from LiteLLM's own cache, so nothing was billed.
        if "mcp.method.name" in attributes:
            return "mcp" if attributes["mcp.method.name"] == "tools/call" else ""
        call = first_label(attributes, (OPERATION, "llm.request.type"))
        # It names an operation after its own function, such as `acompletion`.
        return self.operations.get(call.removeprefix("a")) or super().kind(span)

    def counts(self, span: RawSpan, faults: list[str]) -> Counts:
        counts = super().counts(span, faults)
        if isinstance(written := span.attributes.get(_USAGE_REPR), str):
            for key, value in _DETAIL.findall(written):
                if not getattr(counts, _DETAILS[key]):
                    setattr(counts, _DETAILS[key], count(value, faults))
        return counts

    def reply(self, span: RawSpan) -> Any:
        if "gen_ai.completion.0.function_call.name" not in span.attributes:
            return super().reply(span)
        # The first version leaves tool calls out of the message, and numbers them as if they were choices.
        calls = [
            {"name": fields.get("function_call.name"), "arguments": fields.get("function_call.arguments")}
            for fields in numbered(span.attributes, "gen_ai.completion.").values()
        ]
        return [{"role": "assistant", "tool_calls": calls}]
