"""OpenLIT."""

from typing import Final

from ..raw import Attributes, RawSpan
from ..spans.fields import Fields, Outline
from .caches import read_unmarked_hit
from .dialect import CONVENTIONS, OPERATION, Dialect

NAME_ONLY_SCOPES: Final = {f"openlit.instrumentation.{name}" for name in ("anthropic", "langchain", "openai")}
"""In these a call's span begins with no attributes, and is known only by its name."""
_STREAM: Final = "gen_ai.request.stream"
_MOST_CHARACTERS_PER_TOKEN: Final = 16
_SHORTEST_CACHED_PROMPT: Final = 4096


def model_in_name(span_name: str) -> str:
    """The model that a call's span is named for, or "" if the name is not a call's."""
    return span_name.removeprefix("chat ") if span_name.startswith("chat ") else ""


def is_langchain_stream(attributes: Attributes) -> bool:
    """OpenLIT marks only a stream of text, but records the time between the chunks of any stream."""
    return bool(attributes.get(_STREAM) or attributes.get("gen_ai.server.time_per_output_token"))


def _classify(fields: Fields, outline: Outline) -> None:
    if OPERATION not in outline.labels and (model := model_in_name(outline.span_name)):
        # A call's span has only its name until the reply has been read to its end.
        fields.kind, fields.request_model = "chat", model
    # It writes the provider's name where it finds no model's.
    fields.model, fields.request_model = (
        "" if name == fields.provider else name for name in (fields.model, fields.request_model)
    )
    # It copies these providers' own figures. A framework's figures, which it also copies, are whole.
    library = outline.scope.partition("openlit.instrumentation.")[2] or fields.provider
    fields.cache_apart = library.startswith(("anthropic", "bedrock", "aws.bedrock"))
    # It records cache figures, even zeros, whenever OpenAI sent usage.
    streamed = outline.labels.get(_STREAM) == "true"
    fields.estimated = streamed and fields.provider == "openai" and not fields.cache_reported


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if span.scope.endswith(".langchain"):
        if not fields.response_id:  # A hit in LangChain's cache loses its id.
            read_unmarked_hit(fields, span, was_sent=is_langchain_stream(span.attributes))
    elif (
        fields.cache_apart and span.attributes.get(_STREAM) and not (fields.cache_read or fields.cache_write)
    ):
        # It takes the cache's counts from a stream's last event, where not every server repeats them.
        texts = [text for text in (fields.prompt, fields.instructions) if isinstance(text, str)]
        # It writes out a tool's image, which takes far fewer tokens than its length suggests.
        size = sum(len(text) for text in texts if "'base64'" not in text)
        if fields.input and size > max(_SHORTEST_CACHED_PROMPT, _MOST_CHARACTERS_PER_TOKEN * fields.input):
            fields.gap = "hidden_cache"


OPENLIT: Final = Dialect(
    "OpenLIT",
    markers=("gen_ai.sdk.version", "gen_ai.client.token.usage"),
    scopes=("openlit",),
    user=("gen_ai.request.user",),
    tool_arguments=(*CONVENTIONS.tool_arguments, "gen_ai.tool.args", "gen_ai.tool.input"),
    tool_result=(*CONVENTIONS.tool_result, "gen_ai.tool.output"),
    classify=_classify,
    label_keys=(_STREAM,),
    amend_call=_amend_call,
)
