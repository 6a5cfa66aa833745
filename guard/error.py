"""The guard's refusal."""

from typing import final

from ..regulator.decisions import Decision


@final  # Spans name an error by its class, and only this name is known not to be a failure.
class BrakeError(Exception):
    """The call was refused, and nothing was sent to the model."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"{self.decision.kind} ({self.decision.reason}): {self.decision.suggestion}"
