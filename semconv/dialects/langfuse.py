"""Langfuse's SDK."""

import re
from typing import Any, Final

from ..providers.usage import read_usage
from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..usage import count
from ..values import dig, is_map, label, parse
from .caches import is_from_langchains_cache
from .dialect import CONVENTIONS, Dialect, MadeUpSession
from .recorded_bodies import read_recorded_reply, read_recorded_request

_PREFIX: Final = "langfuse.observation."
JSON_METADATA: Final = ("langfuse.trace.metadata.", _PREFIX + "metadata.")
"""How the attributes begin that hold JSON, so that a string has quotes. They go on any library's spans."""
_THREAD: Final = _PREFIX + "metadata.thread_id"
_KINDS: Final[dict[str, Kind]] = {"generation": "chat", "embedding": "embeddings", "tool": "tool"}


def _classify(fields: Fields, outline: Outline) -> None:
    labels = outline.labels
    untyped: Kind = "chat" if _PREFIX + "model.name" in labels else fields.kind
    fields.kind = _KINDS.get(labels.get(_PREFIX + "type", ""), untyped)
    fields.provider = fields.provider.strip('"')
    if _PREFIX + "metadata.ls_provider" in labels:
        fields.integration = "LangChain"
    if labels.get(_PREFIX + "level") == "ERROR":
        fields.error = fields.error or "error"


def _amend_call(fields: Fields, span: RawSpan) -> None:
    get = span.attributes.get
    if is_map(details := parse(get(_PREFIX + "usage_details"))):
        if fields.integration and is_from_langchains_cache(details):
            fields.kind = ""
        fields.cache_reported = True
        if "input" in details or "output" in details or details.keys() == {"total"}:
            _add_up(fields, details)
        else:
            fields.usage = read_usage(details, fields.model)
    costs = parse(get(_PREFIX + "cost_details"))
    if is_map(costs):
        parts = [part for part in costs.values() if isinstance(part, int | float)]
        fields.library_usd = costs.get("total") or sum(parts)
    if fields.kind == "chat":
        fields.service_tier = label(dig(parse(get(_PREFIX + "model.parameters")), "service_tier"))
        read_recorded_request(fields, get(_PREFIX + "input"))
        read_recorded_reply(fields, get(_PREFIX + "output"))


def _add_up(fields: Fields, details: dict[str, Any]) -> None:
    """Langfuse's own counts do not overlap, and any that has `input` or `output` in its name is a part."""
    counts = {
        key: count(value, fields.faults)
        for key, value in details.items()
        # LangChain repeats the input and the output under the name of a service tier.
        if isinstance(value, int | float | str) and not key.endswith("_priority")
    }

    def total(*words: str) -> int:
        return sum(amount for key, amount in counts.items() if any(word in key for word in words))

    fields.input, fields.output = total("input", "cache"), total("output")
    if 0 < counts.get("total", 0) < fields.input + fields.output:  # Whoever wrote them let them overlap.
        fields.input, fields.output = counts.get("input", 0), counts.get("output", 0)
    if not (fields.input or fields.output):
        fields.total = counts.get("total", 0)
    fields.cache_read = total("cache_read", "cached")
    fields.cache_write = total("cache_creation", "cache_write", "ephemeral")
    fields.cache_write_1h, fields.reasoning = total("_1h"), total("reasoning")
    fields.extras = {"input_audio_tokens": total("input_audio"), "output_audio_tokens": total("output_audio")}


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    fields.tool_call_id = parse(fields.tool_call_id) or fields.tool_call_id


LANGFUSE: Final = Dialect(
    "Langfuse",
    markers=(_PREFIX + "type", _PREFIX + "usage_details"),
    session=("langfuse.session.id",),
    # LangGraph's thread, which is the session only where nothing else is.
    made_up_session=MadeUpSession(markers=(_THREAD,), keys=(_THREAD,), pattern=re.compile(".+")),
    user=("langfuse.user.id",),
    model=(_PREFIX + "model.name", *CONVENTIONS.model),
    provider=(*CONVENTIONS.provider, _PREFIX + "metadata.ls_provider"),
    tool_call_id=(*CONVENTIONS.tool_call_id, _PREFIX + "metadata.tool_call_id"),
    tool_arguments=(*CONVENTIONS.tool_arguments, _PREFIX + "input"),
    tool_result=(*CONVENTIONS.tool_result, _PREFIX + "output", _PREFIX + "status_message"),
    classify=_classify,
    label_keys=(_PREFIX + "type", _PREFIX + "level"),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
