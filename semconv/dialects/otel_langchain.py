"""OpenTelemetry's own instrumentor of LangChain, which follows the conventions."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields
from .caches import read_unmarked_hit
from .dialect import CONVENTIONS, Dialect


def _amend_call(fields: Fields, span: RawSpan) -> None:
    read_unmarked_hit(fields, span, was_sent="gen_ai.response.time_to_first_chunk" in span.attributes)


OTEL_LANGCHAIN: Final = Dialect(
    CONVENTIONS.name, scopes=("opentelemetry.instrumentation.genai.langchain",), amend_call=_amend_call
)
