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
    return bool(_pattern(OBJECTIONS).search(opening)) and not _pattern(RETRACTIONS).search(opening)


def moves_on(text: str) -> bool:
    """Whether a message thanks, or asks for more, so that repeating it is no complaint."""
    return bool(_pattern(MOVING_ON).search(_opening(text)))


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


@cache
def _pattern(phrases: tuple[str, ...]) -> re.Pattern[str]:
    # Trying every phrase at every letter would take four times as long.
    return re.compile(rf"(?! |\B[a-z](?!'t))(?:{'|'.join(phrases)})")
