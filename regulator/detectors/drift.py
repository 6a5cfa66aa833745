"""Whether a final answer left the task."""

from collections.abc import Sequence

from ..config.text import DriftRule
from ..decisions import ScopeDriftWarn
from ..text import terms


def scope_drift(
    task: str,
    history: Sequence[str],
    answer: str,
    rule: DriftRule,
    *,
    instructions: str = "",
    grounding: Sequence[str] = (),
) -> tuple[float | None, ScopeDriftWarn | None]:
    said, asked = set(terms(answer)), set(terms(" ".join((task, *history, *grounding))))
    if not rule.enabled or len(said) < 20 or len(asked) < 3:
        return None, None
    score = max(0.0, 1 - 10 * len(said & asked) / min(len(said), len(asked)))
    if score <= rule.threshold:
        return score, None
    return score, ScopeDriftWarn(
        reason="off_task",
        suggestion="The answer left the task. Answer what was asked.",
        evidence={"score": score},
    )
