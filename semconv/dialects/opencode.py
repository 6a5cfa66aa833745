"""opencode's OpenTelemetry plugin, which logs each call and also writes OpenInference's spans."""

from typing import Final

from msgspec.structs import replace

from ..spans.fields import Fields, Outline
from .dialect import Dialect
from .openinference import OPENINFERENCE, classify_kind

_SCOPES: Final = ("com.opencode",)


def _classify_record(fields: Fields, outline: Outline) -> None:
    fields.cache_apart = fields.reasoning_apart = True
    if outline.span_name == "api_error":
        fields.error = "error"


def _classify_span(fields: Fields, outline: Outline) -> None:
    classify_kind(fields, outline)
    fields.cache_apart = fields.reasoning_apart = True


# Tools are read from the spans alone, as their records hold neither arguments nor results.
OPENCODE_RECORDS: Final = Dialect(
    "opencode",
    scopes=_SCOPES,
    events={"api_request": "chat", "api_error": "chat", "user_prompt": "turn"},
    timed_at_start=True,
    reports_twice=True,
    model=("model",),
    provider=("provider",),
    library_usd=("cost_usd",),
    usage={
        "input_tokens": "input",
        "output_tokens": "output",
        "cache_read_tokens": "cache_read",
        "cache_creation_tokens": "cache_write",
        "reasoning_tokens": "reasoning",
    },
    user_message=("prompt",),
    classify=_classify_record,
)
OPENCODE: Final = replace(
    OPENINFERENCE,
    name="opencode",
    markers=("openinference.span.kind",),
    only_in_scope=_SCOPES[0],
    classify=_classify_span,
    reports_twice=True,
)
