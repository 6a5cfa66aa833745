"""How sure the model was of its answer, from token logprobs."""

import math
from collections.abc import Sequence

from msgspec import Struct

from ..config.detectors import ConfidenceRule
from ..decisions import LowConfidenceSpans
from ..events import Token
from ..text import mask

_MAX_SPANS = 16
_MAX_QUOTE = 120
# OpenAI writes -9999 for a token outside its top 20, which would swamp any mean.
_LOWEST_LOGPROB = -20.0


class Confidence(Struct, frozen=True):
    """How sure the model was of a whole answer."""

    value: float | None
    """The geometric mean of the tokens' probabilities; None without logprobs."""
    coverage: float
    """The share of the tokens that have a logprob."""


class _Stretch(Struct):
    start: int
    end: int
    last: int
    logprobs: list[float]


def confidence(tokens: Sequence[Token], rule: ConfidenceRule) -> tuple[Confidence, LowConfidenceSpans | None]:
    """The answer's confidence, and the character ranges where guesses stand together."""
    if not rule.enabled:
        return Confidence(None, 0.0), None
    floor = math.log(rule.floor) if rule.floor else -math.inf
    known: list[float] = []
    stretches: list[_Stretch] = []
    end = 0
    for place, token in enumerate(tokens):
        start, end = end, end + len(token.text)
        if token.logprob is None or math.isnan(token.logprob):
            continue
        logprob = min(0.0, max(token.logprob, _LOWEST_LOGPROB))
        known.append(logprob)
        if logprob >= floor:
            continue
        # The second half of a guessed word is nearly certain, so one sure token does not end a stretch.
        if not stretches or place - stretches[-1].last > 2:
            stretches.append(_Stretch(start, end, place, []))
        stretches[-1].end, stretches[-1].last = end, place
        stretches[-1].logprobs.append(logprob)
    if not known:
        return Confidence(None, 0.0), None

    value, coverage = _probability(known), len(known) / len(tokens)
    doubtful = [stretch for stretch in stretches if len(stretch.logprobs) >= rule.min_tokens]
    if not doubtful:
        return Confidence(value, coverage), None
    worst = sorted(doubtful, key=lambda stretch: sum(stretch.logprobs))[:_MAX_SPANS]
    worst.sort(key=lambda stretch: stretch.start)
    text = "".join(token.text for token in tokens)
    # A piece of a secret no longer looks like one, so an answer that holds any is not quoted.
    quotes = [text[s.start : s.end][:_MAX_QUOTE] for s in worst] if mask(text) == text else []
    return Confidence(value, coverage), LowConfidenceSpans(
        reason="low_token_probability",
        suggestion="The model was guessing in parts of this answer. Check them before relying on it.",
        evidence={
            "confidence": round(value, 4),
            "coverage": round(coverage, 4),
            "spans": len(doubtful),
            "starts": [stretch.start for stretch in worst],
            "ends": [stretch.end for stretch in worst],
            "probabilities": [round(_probability(stretch.logprobs), 4) for stretch in worst],
        },
        content={"texts": quotes} if quotes else {},
    )


def _probability(logprobs: Sequence[float]) -> float:
    return math.exp(sum(logprobs) / len(logprobs))
