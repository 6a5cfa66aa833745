"""OpenTelemetry's instrumentor of Google's `google-genai` client."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, Dialect


def _classify(fields: Fields, _: Outline) -> None:
    # It traces a tool only where the client runs it between requests that share one span.
    if fields.kind == "tool":
        fields.gap = "hidden_requests"


GOOGLE_GENAI: Final = Dialect(
    CONVENTIONS.name, scopes=("opentelemetry.instrumentation.google_genai",), classify=_classify
)
