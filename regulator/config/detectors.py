"""The detectors' rules, and the guardrail's."""

from typing import Annotated, Literal

from .section import Section
from .values import Seconds, Share, positive, within


class LoopRule(Section):
    """Each count is how many repeats stop a run, with nothing new between them."""

    enabled: bool = True
    repeats: Annotated[int, within(2, 100)] = 5
    """The limit for calls that fail or plainly find nothing. Any other result may repeat twice as often."""
    heavy_repeats: Annotated[int, within(2, 100)] = 3
    """The limit for a call that adds `heavy_tokens` to the prompt each time."""
    heavy_tokens: Annotated[int, within(1)] = 4000
    patient_repeats: Annotated[int, within(2)] = 100
    """The limit for calls that follow a wait of `patience`, and for any of the `polling_tools`."""
    patience: Seconds = 10
    polling_tools: frozenset[str] = frozenset()


class FailureRule(Section):
    """How many failures stop a run, with no new result between them."""

    enabled: bool = True
    same_errors: Annotated[int, within(2, 100)] = 40
    """Rounds that end in an error seen before, whatever the arguments."""
    errors: Annotated[int, within(2, 100)] = 60
    """Rounds that end in any error."""
    model_errors: Annotated[int, within(2)] = 5
    """Model calls that are retried with no back-off."""
    turns: Annotated[int, within(2, 10)] = 3
    """Turns in a row that fail on similar tasks."""


class Evaluator(Section):
    """The range and direction of one evaluator's scores."""

    min: float = 0
    max: float = 1
    better: Literal["higher", "lower"] = "higher"

    def check(self) -> None:
        if self.min >= self.max:
            raise ValueError('min must be below max; where low scores are good, write "better: lower"')


class QualityRule(Section):
    """Scores are first brought to one scale, on which 0 is worst and 1 is best."""

    enabled: bool = True
    scores: Annotated[int, within(2, 10)] = 3
    """How many of an evaluator's latest scores count as recent."""
    floor: Share = 0.5
    drop: Share = 0.15
    """The least change that counts as a fall, or as a recovery."""
    evaluators: dict[str, Evaluator] = {}


class CorrectionRule(Section):
    """What counts as a user's correction, and how corrections are remembered."""

    enabled: bool = True
    implicit: bool = True
    """Count an objection, or the same question again, as a correction."""
    window: Seconds = 300
    """How soon after an answer the same question counts."""
    warn_after: Annotated[int, within(1, 10)] = 3
    examples: bool = True
    """Keep a short, masked copy of each correction, to put in prompts."""
    keep: Seconds = 30 * 86400


class ContextRule(Section):
    """When a prompt is large enough for the advice to compress it."""

    enabled: bool = True
    share: Annotated[float, positive, within(0, 1)] = 0.8
    """The share of the model's context window that a prompt may fill."""
    tokens: Annotated[int, within(1)] | None = None


class LearnedRule(Section):
    """The alert for a session that is far beyond its own agent's recent runs."""

    enabled: bool = True
    factor: Annotated[float, within(1, 1000)] = 3
    """The alert is at this multiple of those runs' 95th percentile of calls.

    For tokens it is at three times this multiple of the 98th percentile.
    """
    min_runs: Annotated[int, within(10, 200)] = 30
    min_calls: Annotated[int, within(1)] = 10
    """A session with fewer calls raises no alert."""


def _visible(keyword: str) -> str:
    if not any(character.isprintable() and not character.isspace() for character in keyword):
        raise ValueError("a keyword cannot be blank; write a word or a phrase, or remove it")
    return keyword


Keyword = Annotated[str, _visible]


class DriftRule(Section):
    """When an answer has left its task."""

    enabled: bool = True
    threshold: Share = 0.5
    """Warn when the drift score is above this. Raise it for fewer warnings."""


class ConfidenceRule(Section):
    """When logprobs show that the model was guessing."""

    enabled: bool = True
    floor: Share = 0.2
    """A token less probable than this is a guess."""
    min_tokens: Annotated[int, within(1)] = 3
    """How many guesses must stand together to be reported."""


class GuardrailRule(Section):
    """Words and phrases that may not appear in the user's message, or in the answer."""

    input: list[Keyword] = []
    output: list[Keyword] = []


class DetectorSettings(Section):
    """The config's `detectors` section."""

    cooldown: Seconds = 300
    """How long a loop, failure or quality break stands after its last cause."""
    loop: LoopRule = LoopRule()
    failure: FailureRule = FailureRule()
    quality: QualityRule = QualityRule()
    corrections: CorrectionRule = CorrectionRule()
    context: ContextRule = ContextRule()
    learned: LearnedRule = LearnedRule()
    drift: DriftRule = DriftRule()
    confidence: ConfidenceRule = ConfidenceRule()
