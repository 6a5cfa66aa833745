"""Blocked words and phrases."""

from typing import Literal

from ..config.detectors import GuardrailRule
from ..decisions import GuardrailBlock
from ..text import mask
from ..text.lazy_patterns import unicode_pattern
from ..text.words import UNSPACED, fold

Side = Literal["input", "output"]

_INVISIBLE = r"\p{Default_Ignorable_Code_Point}+"
# Korean is spaced, but its particles are written onto the word.
_JOINS = rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}]]"
_SAME = (("’", "'"), ("‐", "-"), ("ı", "i"), ("i\u0307", "i"))
_SUGGESTIONS = {
    "input": "The message contains a blocked keyword. Rephrase it without that keyword.",
    "output": "The answer contains a blocked keyword. Withhold it, or write it again without that keyword.",
}


class Guardrail:
    """Finds keywords as whole words, whatever their case, spacing or invisible characters."""

    def __init__(self, rule: GuardrailRule) -> None:
        self._keywords = {
            "input": [(_plain(keyword), keyword) for keyword in rule.input],
            "output": [(_plain(keyword), keyword) for keyword in rule.output],
        }

    def judge(self, text: str, side: Side) -> GuardrailBlock | None:
        """Block a text that holds any of the side's keywords. The evidence names them by place."""
        keywords = self._keywords[side]
        if not keywords:
            return None
        text = _plain(text)
        places = [place for place, (plain, _) in enumerate(keywords) if plain and _stands_in(text, plain)]
        if not places:
            return None
        return GuardrailBlock(
            reason="blocked_keyword",
            suggestion=_SUGGESTIONS[side],
            evidence={"side": side, "rules": [f"guardrail.{side}[{place}]" for place in places]},
            content={"keywords": [mask(keywords[place][1]) for place in places]},
        )


def _plain(text: str) -> str:
    if text.isascii():
        return " ".join(text.lower().split())
    text = fold(unicode_pattern(_INVISIBLE).sub("", text))
    for variant, usual in _SAME:
        text = text.replace(variant, usual)
    return " ".join(text.split())


def _stands_in(text: str, keyword: str) -> bool:
    start = text.find(keyword)
    while start >= 0:
        if not (_inside_word(text, start) or _inside_word(text, start + len(keyword))):
            return True
        start = text.find(keyword, start + 1)
    return False


def _inside_word(text: str, at: int) -> bool:
    joins = unicode_pattern(_JOINS).match
    return at > 0 and bool(joins(text, at - 1) and joins(text, at))
