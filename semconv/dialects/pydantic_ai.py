"""Pydantic AI."""

import re
from typing import Final

from ...regulator.owner_keys import AGENT
from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, USAGE, Dialect, MadeUpSession

_DEFERRAL: Final = "pydantic_ai.tool.deferral.name"
_ROOT_CONVERSATION: Final = "pydantic_ai.root_conversation_id"
_UUID_7: Final = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_MARKERS: Final = (
    "pydantic_ai.all_messages",
    "model_request_parameters",
    "gen_ai.aggregated_usage.input_tokens",
)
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
    markers=_MARKERS,
    scopes=("pydantic-ai",),
    # A sub-agent makes up a conversation id of its own, by which it would escape its caller's cap.
    outer_session=(_ROOT_CONVERSATION,),
    # A run with no `conversation_id` gets a UUID 7, but an application's own id may be one too.
    made_up_session=MadeUpSession(
        markers=("gen_ai.agent.call.id", _ROOT_CONVERSATION, *_MARKERS),
        keys=(_ROOT_CONVERSATION, "gen_ai.conversation.id"),
        pattern=_UUID_7,
    ),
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
