"""Pydantic AI."""

from typing import Final

from ...regulator.events import AGENT
from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, USAGE, Dialect

_DEFERRAL: Final = "pydantic_ai.tool.deferral.name"
_USAGE: Final = USAGE | {
    "gen_ai.usage.details.cache_read_tokens": "cache_read",
    "gen_ai.usage.details.cache_write_tokens": "cache_write",
    "gen_ai.usage.details.reasoning_tokens": "reasoning",
    "gen_ai.usage.details.thoughts_tokens": "reasoning",
    "gen_ai.usage.details.input_audio_tokens": "input_audio_tokens",
    "gen_ai.usage.details.output_audio_tokens": "output_audio_tokens",
    "gen_ai.usage.details.cache_audio_read_tokens": "cache_audio_read_tokens",
    "gen_ai.usage.details.image_candidates_tokens": "output_image_tokens",
    "gen_ai.usage.details.web_search_requests": "web_searches",
}


def _classify(fields: Fields, outline: Outline) -> None:
    if _DEFERRAL in outline.labels:
        fields.kind = ""  # The tool waits for approval, and has another span when it runs.
    elif "model_name" in outline.labels:
        fields.kind = "agent"


PYDANTIC_AI: Final = Dialect(
    "Pydantic AI",
    markers=("pydantic_ai.all_messages", "model_request_parameters", "gen_ai.aggregated_usage.input_tokens"),
    scopes=("pydantic-ai",),
    # A sub-agent makes up a conversation id of its own, by which it would escape its caller's cap.
    outer_session=("pydantic_ai.root_conversation_id",),
    user=("pydantic_ai.run.metadata.user_id",),
    local_names={"agent_name": AGENT},
    request_model=(*CONVENTIONS.request_model, "model_name"),
    library_usd=("operation.cost",),
    usage=_USAGE | {key.replace(".usage.", ".aggregated_usage."): field for key, field in _USAGE.items()},
    tool_arguments=(*CONVENTIONS.tool_arguments, "tool_arguments"),
    tool_result=(*CONVENTIONS.tool_result, "tool_response"),
    classify=_classify,
    present_keys=(_DEFERRAL,),
)
