"""What a model call shows apart from its messages: that it failed, how it ended, and its size."""

from ..config.detectors import ContextRule
from ..cues import ASKS_FOR_TOOL
from ..decisions import CompressContext
from ..events import Cost
from ..prices import Prices
from .context import large_context
from .fingerprints import short
from .origin import Origin
from .state import NAME_CHARS, DetectorState

_NOT_FAILURES = ("BrakeError", "CancelledError", "GeneratorExit", "KeyboardInterrupt", "AbortError")


def failed(conduct: DetectorState, cost: Cost, origin: Origin) -> bool:
    """Count a failed call, unless it was refused, was called off or ran beside one that is counted."""
    refused = conduct.stop or (conduct.lanes and conduct.lanes[-1].blocked)
    if refused or cost.error.endswith(_NOT_FAILURES) or origin.start < conduct.model_until:
        return False
    conduct.model_errors += 1
    conduct.model_error, conduct.model_until = cost.error[:NAME_CHARS], origin.end
    if (turn := conduct.turn) and origin.end >= turn.start:
        turn.failure = turn.failure or "model"
    return True


def replied(conduct: DetectorState, cost: Cost, origin: Origin, *, silent: bool) -> None:
    """Take a call that succeeded. It is `silent` where its messages were not captured."""
    retried, conduct.model_errors, conduct.model_replied = conduct.model_errors, 0, True
    conduct.thinking, follows = origin.end - origin.start, origin.start >= conduct.model_until
    if follows:
        end_outage(conduct)
        unexplained = silent and not (cost.finish_reason or retried)
        if unexplained and all(lane.until < conduct.model_until for lane in conduct.agents.values()):
            conduct.task_ended = origin.start
    if origin.end > conduct.model_until:
        conduct.model_until = origin.end
    if (turn := conduct.turn) and origin.end >= turn.start:
        if turn.failure == "model":
            turn.failure = ""
        if turn.progress is None:
            turn.progress = origin.end
    if silent:
        # Without messages, these are the only signs that a task has ended and its calls may come again.
        wants_tools = cost.finish_reason in ASKS_FOR_TOOL
        if conduct.wanted_tools and cost.finish_reason and not wants_tools:
            conduct.agents = {}
        conduct.wanted_tools = wants_tools
        for lane in conduct.agents.values():
            lane.concluded = lane.concluded or lane.trace == short(origin.trace_id)
    elif cost.usage and conduct.lanes:
        lane, tokens = conduct.lanes[-1], cost.usage.input_tokens
        lane.growth, lane.prompt_tokens = tokens - (lane.prompt_tokens or tokens), tokens


def end_outage(conduct: DetectorState) -> None:
    """A break for failing model calls has lost its cause once one succeeds."""
    if conduct.stop and "failed_model_calls" in conduct.stop.evidence:
        conduct.stop = None


def too_large(
    conduct: DetectorState, cost: Cost, prices: Prices, rule: ContextRule
) -> CompressContext | None:
    """The advice for a large prompt. A smaller one to the same model, in the user's conversation, ends it."""
    if not (rule.enabled and cost.usage and cost.usage.input_tokens):
        return None
    model, window = cost.model[:NAME_CHARS], prices.context_window(cost.model, cost.provider)
    if large := large_context(cost.usage.input_tokens, model, window, rule):
        return large
    held = conduct.advice.get(CompressContext.kind)
    if held and held.evidence["model"] == model and conduct.in_user_turn:
        del conduct.advice[CompressContext.kind]
    return None
