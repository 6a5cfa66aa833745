"""Whether a user's message corrects the answer before it."""

import re
from functools import cache

from ...config.detectors import CorrectionRule
from ...events import SECOND
from ...text.words import fold
from ..tasks import TASK_TERMS
from ..tracking.records import Turn
from .phrases import MOVING_ON, OBJECTIONS, RETRACTIONS

# People object first and explain afterwards; further in, the same words are mostly pasted material.
_OPENING = 160
_QUOTED = re.compile(r'```.*|`[^`]*`|"[^"]*"|“[^”]*”|«[^»]*»|「[^」]*」', re.DOTALL)


def objects(text: str) -> bool:
    """Whether a message opens by saying that the answer was wrong."""
    opening = _opening(text)
    return _holds(opening, OBJECTIONS) and not _holds(opening, RETRACTIONS)


def moves_on(text: str) -> bool:
    """Whether a message thanks, or asks for more, so that repeating it is no complaint."""
    return _holds(_opening(text), MOVING_ON)


def corrects(earlier: Turn, turn: Turn, rule: CorrectionRule) -> bool:
    """Whether a turn objects to the earlier one's answer, or soon asks for it again."""
    if turn.objects:
        return True
    if turn.moves_on or earlier.answered is None or turn.start - earlier.answered > rule.window * SECOND:
        return False
    before, now = set(earlier.task), set(turn.task)
    if len(before) < 2:
        return False
    if len(now) == TASK_TERMS:
        # A sample of a long text's terms would miss the one value in which two filled-in templates differ.
        return turn.text == earlier.text
    # Swapping one term for another asks a new question: the weather in Rome, then in Oslo.
    return (before <= now or now <= before) and len(before & now) >= 0.7 * len(before | now)


def _opening(text: str) -> str:
    return " ".join(_QUOTED.sub(" ", fold(text[:_OPENING])).replace("’", "'").split())


def _holds(opening: str, phrases: tuple[str, ...]) -> bool:
    spaced, unspaced = _patterns(phrases)
    return bool(spaced.search(f" {opening}") or (not opening.isascii() and unspaced.search(opening)))


@cache
def _patterns(phrases: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    # Trying every phrase at every letter would take many times as long.
    unspaced = [phrase for phrase in phrases if max(phrase) >= "\u3000"]
    first = "|".join(phrase[1:] for phrase in phrases if phrase[0] == "^") or "(?!)"
    words = "|".join(phrase for phrase in phrases if phrase[0] != "^" and phrase not in unspaced)
    return re.compile(rf"\W(?:{words}|(?<=^ )(?:{first}))"), re.compile("|".join(unspaced))
