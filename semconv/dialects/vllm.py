"""vLLM's server, whose span is often beneath its client's and may name no model."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import CONVENTIONS, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    fields.kind = "chat" if outline.has_usage else ""


VLLM: Final = Dialect(
    "vLLM",
    markers=("gen_ai.latency.e2e",),
    scopes=("vllm",),
    response_id=(*CONVENTIONS.response_id, "gen_ai.request.id"),
    classify=_classify,
)
