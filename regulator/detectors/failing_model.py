"""Whether a program keeps retrying a failing model call without backing off."""

from typing import Final

from msgspec import Struct

from ..config.detectors import FailureRule
from ..decisions import REPEATED_FAILURE, CircuitBreak
from ..events import SECOND

PROBE_AFTER: Final = SECOND
"""Under this detector's break, a call is let through so long after the last one failed."""
_MAX_FALLBACKS = 16
_BACK_OFF = SECOND // 5
_SHORTEST_BACK_OFF = SECOND // 20
"""A pause this long counts too if it has grown, since some back-offs start very small."""


class ModelCalls(Struct, omit_defaults=True, gc=False):
    """How a session's latest model calls went."""

    until: int = 0
    """When the latest ended."""
    thinking: int = 0
    """How long the latest successful one took."""
    replied: bool = False
    errors: int = 0
    error: str = ""
    prompt: int = 0
    """The hash of the user message in the latest failed call."""
    failed_from: int = 0
    """When that call began."""
    pause: int = 0
    """The pause before it."""
    wanted_tools: bool = False
    task_ended: int = 0
    """Without messages: when a call last began after another that led to no tool."""
    failed_models: list[int] = []
    """The hashes of the models that have failed since the count began."""

    def add_failure(self, error: str, model: int, prompt: int, start: int, end: int) -> None:
        """Count a failed call. A back-off, or another conversation's call, starts the count afresh."""
        pause = start - self.until if self.errors else 0
        if pause >= _BACK_OFF or prompt != self.prompt or not self.errors:
            self.errors, self.failed_models = 1, [model]
        elif model not in self.failed_models and len(self.failed_models) < _MAX_FALLBACKS:
            self.failed_models.append(model)  # Falling back to another model is no retry.
        elif not (self.errors > 1 and pause >= max(_SHORTEST_BACK_OFF, 1.5 * self.pause)):
            self.errors += 1
        self.error, self.prompt, self.pause = error, prompt, pause
        self.failed_from, self.until = start, end


def failing_model(calls: ModelCalls, rule: FailureRule) -> CircuitBreak | None:
    """Break when one model call after another fails."""
    if not rule.enabled or calls.errors < rule.model_errors:
        return None
    return CircuitBreak(
        reason=REPEATED_FAILURE,
        suggestion=f"{calls.errors} model calls in a row failed. Fix the cause, or pause between retries.",
        evidence={"failed_model_calls": calls.errors, "error": calls.error},
    )


def is_outage(stop: CircuitBreak | None) -> bool:
    """Whether a break is for failing model calls."""
    return stop is not None and "failed_model_calls" in stop.evidence
