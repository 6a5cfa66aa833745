"""Spring AI."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, Dialect

_KIND: Final = "spring.ai.kind"


def _classify(fields: Fields, outline: Outline) -> None:
    fields.cache_apart = fields.provider.startswith(("anthropic", "bedrock", "aws"))
    if outline.labels.get(_KIND) == "tool_call":
        fields.kind = "tool"


SPRING_AI: Final = Dialect(
    "Spring AI",
    markers=(_KIND,),
    scopes=("org.springframework",),
    poses_as=("spring_ai",),
    session=("spring.ai.chat.client.conversation.id",),
    tool_name=("spring.ai.tool.definition.name", *CONVENTIONS.tool_name),
    tool_call_id=("spring.ai.tool.call.id", *CONVENTIONS.tool_call_id),
    tool_arguments=("spring.ai.tool.call.arguments", *CONVENTIONS.tool_arguments),
    tool_result=("spring.ai.tool.call.result", *CONVENTIONS.tool_result),
    classify=_classify,
    label_keys=(_KIND,),
)
