"""The rules of the detectors that judge one text."""

from typing import Annotated

from pydantic import AfterValidator, Field

from .section import Section, Share


def _visible(keyword: str) -> str:
    if not any(character.isprintable() and not character.isspace() for character in keyword):
        raise ValueError("a keyword cannot be blank; write a word or a phrase, or remove it")
    return keyword


Keyword = Annotated[str, AfterValidator(_visible)]


class DriftRule(Section):
    enabled: bool = True
    threshold: Share = 0.5
    """Warn when the drift score is above this. Raise it for fewer warnings."""


class ConfidenceRule(Section):
    enabled: bool = True
    floor: Share = 0.2
    """A token less probable than this is a guess."""
    min_tokens: int = Field(default=3, ge=1)
    """How many guesses must stand together to be reported."""


class GuardrailRule(Section):
    """Words and phrases that may not appear in the user's message, or in the answer."""

    input: list[Keyword] = []
    output: list[Keyword] = []
