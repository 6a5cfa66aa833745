"""OpenLIT."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    # It copies these providers' own figures. A framework's figures, which it also copies, are whole.
    library = outline.scope.partition("openlit.instrumentation.")[2] or fields.provider
    fields.cache_apart = library.startswith(("anthropic", "bedrock", "aws.bedrock"))
    # It records cache figures, even zeros, whenever OpenAI sent usage.
    streamed = outline.labels.get("gen_ai.request.stream") == "true"
    fields.estimated = streamed and fields.provider == "openai" and not fields.cache_reported


OPENLIT: Final = Dialect(
    "OpenLIT",
    markers=("gen_ai.sdk.version", "gen_ai.client.token.usage"),
    scopes=("openlit",),
    user=("gen_ai.request.user",),
    tool_arguments=(*CONVENTIONS.tool_arguments, "gen_ai.tool.args", "gen_ai.tool.input"),
    tool_result=(*CONVENTIONS.tool_result, "gen_ai.tool.output"),
    classify=_classify,
    label_keys=("gen_ai.request.stream",),
)
