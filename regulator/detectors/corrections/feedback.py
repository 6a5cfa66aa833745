"""Scores and corrections on their way into a user's memory, and the warning that comes out of it."""

from collections.abc import Mapping

from ...config import Config
from ...decisions import ProceduralWarning
from ...events import QualityFeedback, UserCorrection
from ...text import mask
from ..hashes import digest, short
from ..quality import on_common_scale
from ..state import DetectorState
from ..tasks import Task
from ..text_cache import TextCache
from ..tracking.records import NAME_CHARS, Turn
from .implicit import corrects
from .memory import EXAMPLE_CHARS, Correction, PendingFeedback, TaskKind, UserMemory, learn, recall

_MAX_PENDING = 8
_EXAMPLES_SHOWN = 3
_PATTERN_WORDS = 8
# Masking sees more than is kept, so that a secret is not cut into something it would miss.
_CHARS_MASKED = 10 * EXAMPLE_CHARS


class FeedbackTracker:
    """Takes scores and corrections, and files them once the user is known."""

    def __init__(self, config: Config, texts: TextCache) -> None:
        self._quality, self._rule = config.detectors.quality, config.detectors.corrections
        self._stores_messages, self._texts = config.content.emit, texts

    def score(self, state: DetectorState, event: QualityFeedback, time: int) -> float | None:
        """Take a score, and return it on the common scale. None if its scale or direction is in doubt."""
        rule, evaluator = self._quality, event.evaluator[:NAME_CHARS]
        value = on_common_scale(event.score, event.evaluator, rule)
        if value is None or time < state.scores.time:
            return value  # Scores that rose would look, out of order, like a decline.
        state.scores.time = time
        state.scores.add(evaluator, value, [value], rule)
        if turn := state.turn:
            # An evaluator that nobody described may be one, like toxicity, for which low is good.
            described = not evaluator or event.evaluator in rule.evaluators
            if value < rule.floor and (described or state.scores.by_evaluator[evaluator][0] >= rule.floor):
                turn.failure = turn.failure or "quality"
            self.queue(state, PendingFeedback(turn.task, time, score=value))
        return value

    def explicit(self, state: DetectorState, event: UserCorrection, time: int) -> None:
        """Take a correction that the program passes on purpose, whose text may be kept as an example."""
        turn, said = state.turn, digest(event.text)
        state.explicit_corrections += 1
        self._texts.keep_prompt(said, event.text[:_CHARS_MASKED])
        if turn and turn.corrects and turn.text == said:
            # The message was already counted as an objection, so this adds only its text.
            self.queue(state, PendingFeedback(turn.task, turn.start, said, mark=_mark(turn)))
            return
        if turn:
            turn.corrected = True
        self.queue(
            state, PendingFeedback(Task(event.task) if event.task or not turn else turn.task, time, said)
        )

    def implicit(self, state: DetectorState, earlier: Turn, turn: Turn) -> None:
        """See whether a new turn corrects the one before. Its text is kept only if the user opted in."""
        if not (self._rule.enabled and self._rule.implicit and corrects(earlier, turn, self._rule)):
            return
        if not (turn.corrects or earlier.corrected):
            state.implicit_corrections += 1
            text = turn.key if self._stores_messages else 0
            self.queue(state, PendingFeedback(earlier.task, turn.start, text, mark=_mark(turn)))
        turn.corrects = True
        turn.task, turn.subject = earlier.task, earlier.subject

    def queue(self, state: DetectorState, feedback: PendingFeedback) -> None:
        """Hold feedback until the session's user is known."""
        if self._rule.enabled and feedback.task:
            state.pending_feedback = [*state.pending_feedback[1 - _MAX_PENDING :], feedback]

    def consult(
        self, state: DetectorState, user: str, memories: Mapping[str, UserMemory]
    ) -> ProceduralWarning | None:
        """File what is pending, and look up the turn's task if that is still to do."""
        if state.pending_feedback:
            self._file(state.pending_feedback, user, memories[user])
            state.pending_feedback = []
        turn, asker = state.recent[-1] if state.recent else None, short(user)
        if turn is None or (turn.advised and state.advised_user == asker):
            return None
        if state.advised_user != asker:
            state.advice.pop(ProceduralWarning.kind, None)
        turn.advised, state.advised_user = True, asker
        self._texts.claim(user, turn.subject, *(old.key for old in state.recent))
        if not self._rule.enabled:
            return None
        kind = recall(memories[user], turn.task, min(turn.start, state.clock), self._rule)
        if kind is None or len(kind.corrections) < self._rule.warn_after:
            return None
        return _warning(kind, self._texts.read(turn.subject).text)

    def _file(self, pending: list[PendingFeedback], user: str, memory: UserMemory) -> None:
        for feedback in pending:
            news, time = feedback.score, max(0, feedback.time)
            if news is None:
                self._texts.claim(user, feedback.text)
                said = self._texts.read(feedback.text).text if self._rule.examples else ""
                news = Correction(time, _excerpt(said), feedback.mark)
            learn(memory, list(feedback.task), news, time, self._rule)


def _mark(turn: Turn) -> int:
    """What two reports of one message have in common."""
    return short(f"{turn.text} {turn.index} {turn.trace if turn.trace and turn.index else turn.key}")


def _warning(kind: TaskKind, task: str) -> ProceduralWarning:
    # The store has only hashes of the terms, so the words come from the task at hand.
    known = {term for wording in kind.tasks for term in wording}
    words = [word.strip(".,;:!?\"'()") for word in _excerpt(task).split() if known.intersection(Task(word))]
    pattern = " ".join(list(dict.fromkeys(words))[:_PATTERN_WORDS])
    latest_first = (correction.example for correction in reversed(kind.corrections) if correction.example)
    examples = list(dict.fromkeys(latest_first))[:_EXAMPLES_SHOWN]
    count = len(kind.corrections)
    what = "answers to similar tasks" if examples else "answers to similar tasks, or asked again,"
    seen = f"This user has corrected {what} {count} times."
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
