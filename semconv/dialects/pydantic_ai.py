"""Pydantic AI."""

from ..raw import RawSpan
from .official import Dialect, Kind

_USAGE = Dialect.usage | {
    "gen_ai.usage.details.cache_read_tokens": "cache_read",
    "gen_ai.usage.details.cache_write_tokens": "cache_write",
    "gen_ai.usage.details.reasoning_tokens": "reasoning",
    "gen_ai.usage.details.thoughts_tokens": "reasoning",
}


class PydanticAi(Dialect):
    name = "Pydantic AI"
    markers = ("pydantic_ai.all_messages", "model_request_parameters", "gen_ai.aggregated_usage.input_tokens")
    scopes = ("pydantic-ai",)
    # A sub-agent makes up a conversation id of its own, by which it would escape its caller's cap.
    outer_session = ("pydantic_ai.root_conversation_id",)
    user = ("pydantic_ai.run.metadata.user_id",)
    request_model = (*Dialect.request_model, "model_name")
    usage = _USAGE | {key.replace(".usage.", ".aggregated_usage."): field for key, field in _USAGE.items()}
    tool_arguments = (*Dialect.tool_arguments, "tool_arguments")
    tool_result = (*Dialect.tool_result, "tool_response")

    def kind(self, span: RawSpan) -> Kind:
        if "pydantic_ai.tool.deferral.name" in span.attributes:
            return ""  # The tool waits for approval, and has another span when it runs.
        return "agent" if "model_name" in span.attributes else super().kind(span)
