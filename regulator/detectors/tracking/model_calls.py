"""Taking in how each model call went: whether it failed, how long it took and how large its prompt was."""

from ...config.detectors import ContextRule
from ...decisions import CompressContext
from ...events import Cost
from ...message_cues import ASKS_FOR_TOOL, CANCELLATIONS
from ...prices import Prices
from ..decider import Decider, Raised
from ..failing_model import PROBE_AFTER, is_outage
from ..hashes import short
from ..large_context import large_context
from ..origin import Origin
from ..state import DetectorState
from .records import NAME_CHARS
from .turns import note_failed_attempt

_NOT_FAILURES = ("BrakeError", *CANCELLATIONS)


class ModelTracker:
    """Follows a session's model calls, and has failures and large prompts judged."""

    def __init__(self, context: ContextRule, prices: Prices, decider: Decider) -> None:
        self._context, self._prices, self._decider = context, prices, decider

    def take_failure(self, state: DetectorState, cost: Cost, origin: Origin, raised: Raised) -> None:
        """Count a failed call, unless it was refused, was called off or ran beside one that is counted."""
        model, dialogue = state.model, state.dialogues[-1] if state.dialogues else None
        if (
            cost.error.endswith(_NOT_FAILURES)
            or origin.start < model.until
            or (dialogue and dialogue.blocked)
        ):
            return
        if state.stop:
            # Some clients wrap a refusal in an error of their own, so only a probe can be a real failure.
            if is_outage(state.stop) and origin.start - model.until >= PROBE_AFTER:
                model.until = origin.end
            return
        failed, prompt = short(cost.request_model or cost.model), dialogue.prompt if dialogue else 0
        model.add_failure(cost.error[:NAME_CHARS], failed, prompt, origin.start, origin.end)
        if len(state.dialogues) == 1:
            note_failed_attempt(state, prompt, origin.start)
        if (turn := state.turn) and origin.end >= turn.start:
            turn.failure = turn.failure or "model"
        self._decider.after_setback(state, origin, raised)

    def take_reply(
        self, state: DetectorState, cost: Cost, origin: Origin, silent: bool, raised: Raised
    ) -> None:
        """Take a call that succeeded. It is `silent` where its messages were not captured."""
        model = state.model
        if silent and not state.hooks:  # A hook reports where each task begins.
            if state.agents:
                _look_for_task_end(state, cost, origin)
            model.wanted_tools = cost.finish_reason in ASKS_FOR_TOOL
        if state.stop and origin.start >= model.until and is_outage(state.stop):
            state.stop = None
        model.errors, model.replied, model.thinking = 0, True, origin.end - origin.start
        if origin.end > model.until:
            model.until = origin.end
        if state.recent and origin.end >= (turn := state.recent[-1]).start:
            if turn.failure == "model":
                turn.failure = ""
            if turn.progress is None:
                turn.progress = origin.end
        if not (cost.usage and (tokens := cost.usage.input_tokens)):
            return
        if state.dialogues and not silent:
            dialogue = state.dialogues[-1]
            dialogue.growth, dialogue.prompt_tokens = tokens - (dialogue.prompt_tokens or tokens), tokens
        if self._context.enabled:
            window = self._prices.context_window(cost.model, cost.provider)
            if large := large_context(tokens, cost.model[:NAME_CHARS], window, self._context):
                self._decider.activate(state, large, origin, raised)
            elif state.advice:
                _end_context_advice(state, cost.model[:NAME_CHARS])


def _end_context_advice(state: DetectorState, model: str) -> None:
    """A smaller prompt to the same model, in the user's conversation, ends the advice to compress."""
    held = state.advice.get(CompressContext.kind)
    if held and held.evidence["model"] == model and state.in_user_turn:
        del state.advice[CompressContext.kind]


def _look_for_task_end(state: DetectorState, cost: Cost, origin: Origin) -> None:
    """With no messages, a reply that leads to no tool is the only sign that a task has ended."""
    model = state.model
    if model.wanted_tools and cost.finish_reason and cost.finish_reason not in ASKS_FOR_TOOL:
        state.agents = {}
    unexplained = not (cost.finish_reason or model.errors) and origin.start >= model.until
    if unexplained and all(agent.history.until < model.until for agent in state.agents.values()):
        model.task_ended = origin.start
    trace = short(origin.trace_id)
    for agent in state.agents.values():
        agent.concluded = agent.concluded or agent.trace == trace
