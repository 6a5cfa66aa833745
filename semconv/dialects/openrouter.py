"""The traces that OpenRouter broadcasts. The provider that they name is the model's maker, not its host."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import Dialect


def _classify(fields: Fields, _: Outline) -> None:
    fields.provider, fields.host = "openrouter", "openrouter.ai"


OPENROUTER: Final = Dialect(
    "OpenRouter",
    markers=("trace.metadata.openrouter.provider_name",),
    scopes=("openrouter",),
    billed_usd=("gen_ai.usage.total_cost",),
    classify=_classify,
)
