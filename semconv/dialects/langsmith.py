"""LangSmith's OpenTelemetry export, which has the conventions' counts and LangChain's details of them."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields
from ..usage import count
from ..values import dig, is_map, parse
from .caches import is_from_langchains_cache
from .dialect import CONVENTIONS, Dialect
from .recorded_bodies import read_recorded_reply, read_recorded_request

_METADATA: Final = "langsmith.metadata."
_INPUT_DETAILS: Final = {
    **{f"{tier}cache_read": "cache_read" for tier in ("", "priority_", "flex_")},
    "cache_creation": "cache_write",
    "ephemeral_1h_input_tokens": "cache_write_1h",
    "audio": "input_audio_tokens",
}
_OUTPUT_DETAILS: Final = {
    **{f"{tier}reasoning": "reasoning" for tier in ("", "priority_", "flex_")},
    "audio": "output_audio_tokens",
}


def _amend_call(fields: Fields, span: RawSpan) -> None:
    get = span.attributes.get
    usage = parse(get(_METADATA + "usage_metadata"))
    if is_from_langchains_cache(usage):
        fields.kind = ""
    fields.add_counts(usage, {"input_tokens": "input", "output_tokens": "output"})
    for side, names in (("input", _INPUT_DETAILS), ("output", _OUTPUT_DETAILS)):
        # The attribute is a Python repr.
        written = str(get(f"gen_ai.usage.{side}_token_details")).replace("'", '"').replace("None", "0")
        details = dig(usage, f"{side}_token_details") or parse(written)
        fields.add_counts(details, names)
        if is_map(details) and (short := count(details.get("ephemeral_5m_input_tokens"), fields.faults)):
            fields.cache_write = max(fields.cache_write, short + fields.cache_write_1h)
    if fields.kind == "chat":
        read_recorded_request(fields, get("gen_ai.prompt"))
        read_recorded_reply(fields, get("gen_ai.completion"))


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    result = parse(fields.tool_result)
    if is_map(result) and result.keys() == {"output"}:
        fields.tool_result = result["output"]


LANGSMITH: Final = Dialect(
    "LangSmith",
    markers=("langsmith.span.kind",),
    session=tuple(_METADATA + key for key in ("thread_id", "session_id", "conversation_id")),
    user=(_METADATA + "user_id",),
    agent=(_METADATA + "lc_agent_name",),
    request_model=(*CONVENTIONS.request_model, _METADATA + "ls_model_name"),
    provider=(_METADATA + "ls_provider", *CONVENTIONS.provider),
    plain_prompt=(),
    plain_reply=(),
    tool_arguments=(*CONVENTIONS.tool_arguments, "gen_ai.prompt"),
    tool_result=(*CONVENTIONS.tool_result, "gen_ai.completion"),
    # It sets the status to OK when it first exports a run that is under way, and that status is final.
    fails_by_exception=True,
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
