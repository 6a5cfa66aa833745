"""Pipecat, a framework for voice agents."""

from typing import Final

from ..fields import Fields, Outline
from .dialect import CONVENTIONS, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    fields.cache_apart = fields.provider in ("anthropic", "aws.bedrock")
    if outline.has_usage:
        fields.kind = "chat"  # The realtime services name an operation after the event that they handle.


PIPECAT: Final = Dialect(
    "Pipecat",
    scopes=("pipecat",),
    session=("conversation.id",),  # Codex writes this too.
    prompt=(*CONVENTIONS.prompt, "input"),
    classify=_classify,
)
