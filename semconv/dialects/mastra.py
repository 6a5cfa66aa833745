"""Mastra, which writes the conventions but names a provider as Vercel's AI SDK does."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import Dialect


def _classify(fields: Fields, _: Outline) -> None:
    provider, _dot, api = fields.provider.rpartition(".")
    if provider and api in ("chat", "messages", "responses", "completion", "embedding", "generative-ai"):
        fields.provider = provider


MASTRA: Final = Dialect("Mastra", markers=("mastra.span.type",), classify=_classify)
