"""Scores and corrections on their way into a user's memory, and the warning that comes out of it."""

import logging
import re
from collections.abc import Mapping
from functools import lru_cache

from ..config.detectors import DetectorSettings, Evaluator
from ..decisions import ProceduralWarning
from ..events import QualityFeedback, UserCorrection
from ..text import mask
from .correction import corrects
from .fingerprints import digest, short
from .memory import EXAMPLE_CHARS, Correction, Kind, UserMemory, learn, recall
from .state import NAME_CHARS, DetectorState, Lesson, Turn
from .tasks import task_of
from .text_cache import TextCache

_EVALUATORS = 8
_UNFILED = 8
_EXAMPLES_SHOWN = 3
_PATTERN_WORDS = 8
# Masking sees more than is kept, so that a secret is not cut into something it would miss.
_CHARS_MASKED = 10 * EXAMPLE_CHARS
_UNIT_SCALE = Evaluator()
# Evaluators so named score in either direction, and a wrong guess would stop a run as it improves.
_HARM = re.compile(
    "toxic|hallucinat|bias|harm|violen|hate|risk|leak|jailbreak|injection|refusal", re.IGNORECASE
)


class Feedback:
    def __init__(self, rules: DetectorSettings, notes: TextCache) -> None:
        self._quality, self._rule, self._notes = rules.quality, rules.corrections, notes

    def score(self, conduct: DetectorState, event: QualityFeedback, time: int) -> float | None:
        """Take a score, and return it on the common scale. None if its scale or direction is in doubt."""
        scale = self._quality.evaluators.get(event.evaluator, _UNIT_SCALE)
        evaluator = event.evaluator[:NAME_CHARS]
        if not scale.min <= event.score <= scale.max or (scale is _UNIT_SCALE and _HARM.search(evaluator)):
            _warn_of_scale(evaluator)
            return None
        value = (event.score - scale.min) / (scale.max - scale.min)
        value = round(value if scale.better == "higher" else 1 - value, 4)
        if time < conduct.scored:
            return value  # Scores that rose would look, out of order, like a decline.
        conduct.scored = time
        self.add_scores(conduct, evaluator, value, [value])
        if turn := conduct.turn:
            # An evaluator that nobody described may be one, like toxicity, for which low is good.
            described = not evaluator or scale is not _UNIT_SCALE
            if value < self._quality.floor and (
                described or conduct.scores[evaluator][0] >= self._quality.floor
            ):
                turn.failure = turn.failure or "quality"
            self.queue(conduct, Lesson(turn.task, time, score=value))
        return value

    def add_scores(self, conduct: DetectorState, evaluator: str, best: float, scores: list[float]) -> None:
        best_before, before = conduct.scores.pop(evaluator, (best, []))
        conduct.scores[evaluator] = (max(best, best_before), (before + scores)[-self._quality.scores :])
        if len(conduct.scores) > _EVALUATORS:
            del conduct.scores[next(iter(conduct.scores))]

    def explicit(self, conduct: DetectorState, event: UserCorrection, time: int) -> None:
        turn, said = conduct.turn, digest(event.text)
        conduct.explicit_corrections += 1
        if turn and turn.corrects and turn.text == said:
            return  # The application reports the message that was already read as an objection.
        if turn:
            turn.corrected = True
        self._notes.prompt(said, event.text[:_CHARS_MASKED])
        self.queue(conduct, Lesson(task_of(event.task) if event.task or not turn else turn.task, time, said))

    def implicit(self, conduct: DetectorState, earlier: Turn, turn: Turn) -> None:
        """See whether a new turn corrects the one before."""
        if not (self._rule.enabled and self._rule.implicit and corrects(earlier, turn, self._rule)):
            return
        if not (turn.corrects or earlier.corrected):
            conduct.implicit_corrections += 1
            mark = short(f"{turn.text} {turn.index} {turn.trace}") if turn.trace and turn.index else 0
            self.queue(conduct, Lesson(earlier.task, turn.start, turn.key, mark=mark))
        turn.corrects = True
        turn.task, turn.subject = earlier.task, earlier.subject

    def queue(self, conduct: DetectorState, lesson: Lesson) -> None:
        if self._rule.enabled and lesson.task:
            conduct.unfiled = [*conduct.unfiled[1 - _UNFILED :], lesson]

    def consult(
        self, memories: Mapping[str, UserMemory], conduct: DetectorState, user: str
    ) -> ProceduralWarning | None:
        """Now that the user is known, file what waits, and look up the turn's task if that is still to do."""
        for lesson in conduct.unfiled:
            news = lesson.score
            self._notes.claim(user, lesson.note)
            if news is None:
                said = self._notes.read(lesson.note).text if self._rule.examples else ""
                news = Correction(max(0, lesson.time), _excerpt(said), lesson.mark)
            learn(memories[user], lesson.task, news, max(0, lesson.time), self._rule)
        conduct.unfiled = []
        turn, asker = conduct.turn, short(user)
        if turn is None or (turn.advised and conduct.advised_user == asker):
            return None
        if conduct.advised_user != asker:
            conduct.advice.pop(ProceduralWarning.kind, None)
        turn.advised, conduct.advised_user = True, asker
        self._notes.claim(user, turn.subject, *(old.key for old in conduct.recent))
        kind = (
            recall(memories[user], turn.task, min(turn.start, conduct.clock), self._rule)
            if self._rule.enabled
            else None
        )
        if kind is None or len(kind.corrections) < self._rule.warn_after:
            return None
        return _warning(kind, self._notes.read(turn.subject).text)


def _warning(kind: Kind, task: str) -> ProceduralWarning:
    # The store has only hashes of the terms, so the words come from the task at hand.
    known = {term for wording in kind.tasks for term in wording}
    words = [
        word.strip(".,;:!?\"'()") for word in _excerpt(task).split() if known.intersection(task_of(word))
    ]
    pattern = " ".join(list(dict.fromkeys(words))[:_PATTERN_WORDS])
    latest_first = (correction.example for correction in reversed(kind.corrections) if correction.example)
    examples = list(dict.fromkeys(latest_first))[:_EXAMPLES_SHOWN]
    count = len(kind.corrections)
    seen = f"This user has corrected answers to similar tasks {count} times."
    prompt = (
        "\n".join([f"{seen} They said:", *(f"- {example}" for example in examples)]) if examples else seen
    )
    return ProceduralWarning(
        reason="repeated_corrections",
        suggestion=f"{seen} Take their corrections into account before answering.",
        evidence={"corrections": count} | ({} if kind.quality is None else {"mean_quality": kind.quality}),
        content={"pattern": pattern, "examples": examples, "prompt": prompt},
    )


def _excerpt(text: str) -> str:
    return " ".join(mask(text[:_CHARS_MASKED]).split())[:EXAMPLE_CHARS].encode(errors="replace").decode()


@lru_cache(maxsize=256)
def _warn_of_scale(evaluator: str) -> None:
    logging.getLogger("spanbrake").warning(
        "Ignored a score of %r; set its scale and direction in detectors.quality.evaluators",
        evaluator,
    )
