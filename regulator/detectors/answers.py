"""Judging a final answer: blocked words, drift and confidence."""

from collections.abc import Sequence

from ..config import Config
from ..decisions import AnyDecision, GuardrailBlock, LowConfidenceSpans, ScopeDriftWarn
from ..events import Token
from ..updates import Measure
from .confidence import confidence
from .drift import scope_drift
from .fingerprints import digest
from .guardrail import Guardrail
from .origin import Origin
from .state import DetectorState
from .text_cache import TextCache

_OF_AN_ANSWER = (GuardrailBlock.kind, ScopeDriftWarn.kind, LowConfidenceSpans.kind)


class Answers:
    def __init__(self, config: Config, guardrail: Guardrail, notes: TextCache) -> None:
        self._rules, self._max_chars = config.detectors, config.content.max_chars
        self._guardrail, self._notes = guardrail, notes

    def keep(self, conduct: DetectorState, tokens: Sequence[Token], origin: Origin) -> None:
        """Hold the tokens of an answer that is reported piece by piece."""
        self._notes.tokens(_tokens_key(origin), conduct.tokens, tokens)
        conduct.tokens += len(tokens)

    def judge(
        self,
        conduct: DetectorState,
        text: str,
        tokens: Sequence[Token],
        origin: Origin,
        measures: list[Measure],
    ) -> list[AnyDecision | None]:
        found: list[AnyDecision | None] = [self._guardrail.judge(text, "output")]
        if conduct.tokens:
            held = self._notes.read(_tokens_key(origin)).tokens
            tokens = [*held[: conduct.tokens], *tokens]
            conduct.tokens = 0
        if not conduct.in_user_turn:
            return found

        conduct.confidence, conduct.coverage, conduct.drift = None, 0.0, None
        if tokens:
            sureness, guesses = confidence(tokens, self._rules.confidence)
            conduct.confidence, conduct.coverage = sureness.value, sureness.coverage
            found.append(guesses)
        if (turn := conduct.turn) and self._rules.drift.enabled and (note := self._notes.read(turn.key)).text:
            text = text[: self._max_chars]
            conduct.drift, drifted = scope_drift(
                note.text,
                note.history,
                text,
                self._rules.drift,
                instructions=note.instructions,
                grounding=list(note.grounding),
            )
            found.append(drifted)
            if turn.index == 0:
                self._notes.answer(turn.key, text)
        if conduct.confidence is not None:
            measures.append(Measure("confidence", conduct.confidence, origin.service))
        if conduct.drift is not None:
            measures.append(Measure("drift", conduct.drift, origin.service))
        return found


def drop_answer(conduct: DetectorState, time: int) -> None:
    """End what stood against an answer given before `time`."""
    if (turn := conduct.turn) and turn.answered is not None and turn.answered <= time:
        turn.answer = 0
    for kind in _OF_AN_ANSWER if conduct.advice else ():
        if (decision := conduct.advice.get(kind)) and decision.time <= time:
            del conduct.advice[kind]


def _tokens_key(origin: Origin) -> int:
    return digest(f"tokens of {origin.session}")
