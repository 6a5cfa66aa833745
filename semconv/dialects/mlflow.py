"""MLflow Tracing, which writes every attribute as JSON, so that even a string has quotes."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..values import dig, label, parse
from .caches import read_unmarked_hit
from .dialect import Dialect
from .recorded_bodies import read_recorded_reply, read_recorded_request

_TYPE: Final = "mlflow.spanType"
_KINDS: Final[dict[str, Kind]] = {
    "CHAT_MODEL": "chat",
    "LLM": "chat",
    "EMBEDDING": "embeddings",
    "TOOL": "tool",
}
_USAGE: Final = {
    "input_tokens": "input",
    "output_tokens": "output",
    "total_tokens": "total",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
    "cache_creation_input_tokens_above_1hr": "cache_write_1h",
}


def _classify(fields: Fields, outline: Outline) -> None:
    fields.kind = _KINDS.get(outline.labels.get(_TYPE, ""), fields.kind or "agent")


def _amend_call(fields: Fields, span: RawSpan) -> None:
    get = span.attributes.get
    fields.add_counts(parse(get("mlflow.chat.tokenUsage")), _USAGE)
    fields.library_usd = dig(parse(get("mlflow.llm.cost")), "total_cost")
    if fields.kind == "chat":
        request = parse(get("mlflow.spanInputs"))
        fields.request_model = fields.request_model or label(dig(request, "model"))
        read_recorded_request(fields, request)
        read_recorded_reply(fields, get("mlflow.spanOutputs"))
        if get("mlflow.message.format") == '"langchain"':
            read_unmarked_hit(fields, span)


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    fields.tool_call_id, fields.tool_result = parse(fields.tool_call_id), parse(fields.tool_result)


MLFLOW: Final = Dialect(
    "MLflow",
    markers=(_TYPE, "mlflow.chat.tokenUsage"),
    quotes_labels=True,
    model=("mlflow.llm.model",),
    provider=("mlflow.llm.provider",),
    tool_call_id=("tool_call_id",),
    tool_arguments=("mlflow.spanInputs",),
    tool_result=("mlflow.spanOutputs",),
    classify=_classify,
    label_keys=(_TYPE,),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
