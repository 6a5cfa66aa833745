"""Hands each event of a session to the part that follows it."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from ..config import Config
from ..decisions import COST_CAP, AnyDecision, CircuitBreak, GuardrailBlock
from ..events import (
    Event,
    QualityFeedback,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    UserCorrection,
)
from ..prices import Prices
from ..updates import Measure, Update
from .corrections.feedback import FeedbackTracker
from .corrections.memory import UserMemory
from .decider import Decider, Raised, end_break
from .guardrail import Guardrail
from .merge import Merger
from .origin import Origin
from .state import DetectorState
from .text_cache import TextCache
from .tracking import hooks, interruptions
from .tracking.answers import AnswerTracker
from .tracking.model_calls import ModelTracker
from .tracking.prompts import PromptTracker
from .tracking.records import Turn
from .tracking.tools import ToolTracker
from .tracking.turns import note_failed_attempt, return_to, skip_failed_attempts


class DetectorSnapshot(TypedDict):
    """The detectors' part of a session's snapshot."""

    turns: int
    confidence: float | None
    logprob_coverage: float
    drift: float | None
    mean_quality: float | None
    implicit_corrections: int
    explicit_corrections: int


class Detectors:
    """Changes nothing but the state and the memories that it is given, and the text cache."""

    def __init__(self, config: Config, prices: Prices, texts: TextCache) -> None:
        guardrail = Guardrail(config.guardrail)
        self._decider = decider = Decider(config, texts)
        self._feedback = FeedbackTracker(config, texts)
        self._prompts = PromptTracker(config, guardrail, self._feedback, decider, texts)
        self._tools = ToolTracker(config.detectors, decider, texts)
        self._models = ModelTracker(config.detectors.context, prices, decider)
        self._answers = AnswerTracker(config, guardrail, decider, texts)
        self._merger = Merger(config.detectors, decider, self._feedback)

    def observe(
        self,
        state: DetectorState,
        origin: Origin,
        events: Sequence[Event],
        memories: Mapping[str, UserMemory],
        updates: list[Update],
    ) -> list[AnyDecision]:
        """Take the events of one span or call, and return the decisions that arise from them."""
        raised: Raised = []
        state.clock = origin.now or origin.end
        state.heard = None if origin.named else (origin.trace_id, origin.span_id)
        if state.stop and state.clock >= state.stop_until:
            end_break(state)
        if origin.hook:
            events = hooks.from_hook(state, events[0], origin)
        elif state.hooks:
            events = hooks.from_telemetry(state.hooks, events, origin)
        if origin.prompt:
            if state.interrupted:
                self._prompts.resume(state, origin.prompt, origin, raised)
            return_to(state, origin.prompt)
            if origin.cost and origin.cost.error:
                note_failed_attempt(state, origin.prompt, origin.start)
            elif state.dialogues and state.dialogues[-1].failed_from:
                skip_failed_attempts(state.dialogues[-1], origin.start)
        calls: list[ToolCall] = []
        tokens: list[Token] = []
        for event in events:
            if type(event) is ToolResult:
                if event.quoted:
                    self._tools.take_quote(state, event, origin, raised)
                else:
                    self._tools.take_result(state, event, origin, raised)
            elif type(event) is TurnStart:
                self._prompts.take(state, event, origin, len(events) == 1, raised)
            elif type(event) is ToolCall:
                calls.append(event)
            elif type(event) is Token:
                tokens.append(event)
            elif type(event) is TurnComplete:
                self._answers.take(state, event.text, tokens, origin, updates, raised)
                tokens = []
            elif type(event) is QualityFeedback:
                if (value := self._feedback.score(state, event, origin.end)) is not None:
                    updates.append(Measure("quality", value, origin.service))
                    self._decider.after_setback(state, origin, raised)
            elif type(event) is UserCorrection:
                self._feedback.explicit(state, event, origin.end)
        if calls:
            self._tools.take_calls(state, calls, origin, raised)
        elif tokens and origin.cost is None:
            self._answers.keep_tokens(state, tokens, origin)
        if (cost := origin.cost) and cost.operation == "chat":
            if cost.error:
                self._models.take_failure(state, cost, origin, raised)
            else:
                self._models.take_reply(state, cost, origin, not events, raised)
        advisable = origin.user and (state.recent or state.pending_feedback)
        if advisable and (warning := self._feedback.consult(state, origin.user, memories)):
            self._decider.activate(state, warning, origin, raised)
        if origin.end > state.latest:
            state.latest = origin.end
        if state.hooks:
            hooks.recount(state, state.hooks)
        return raised

    def merge(
        self,
        into: DetectorState,
        provisional: DetectorState,
        session: str,
        user: str,
        memories: Mapping[str, UserMemory],
    ) -> list[AnyDecision]:
        """Add a provisional session to its real one, and return the decisions that neither had raised."""
        raised: Raised = []
        trace_id, span_id = provisional.heard or ("", "")
        time = provisional.latest or provisional.clock
        origin = Origin(session, user, "", trace_id, span_id, time, time)
        if into.stop and provisional.clock >= into.stop_until:
            end_break(into)
        self._merger.merge(into, provisional, origin, raised)
        if user:
            self._decider.activate(into, self._feedback.consult(into, user, memories), origin, raised)
        return raised

    def restore(
        self,
        state: DetectorState,
        turns: int,
        decisions: Sequence[AnyDecision],
        now: int,
        *,
        nudge: bool = False,
    ) -> None:
        """Take a journalled span, which has no text, from the turns it began and the decisions it raised."""
        state.clock = now
        interruptions.forget(state)
        if state.hooks:
            state.hooks.logged[hooks.PROMPTS] += turns
        elif turns:
            state.turns += turns
            if not nudge:
                state.stop, state.advice, state.model.errors = None, {}, 0
            state.recent, state.dialogues, state.agents = [Turn(0, 0, 0, 0, 0)], [], {}
        elif state.stop and now >= state.stop_until:
            end_break(state)
        for stop in decisions:
            if isinstance(stop, CircuitBreak) and stop.reason != COST_CAP:
                origin = Origin(stop.session, trace_id=stop.trace_id, span_id=stop.span_id, end=stop.time)
                self._decider.activate(state, stop, origin, [])

    def active(
        self, state: DetectorState, now: int, user: str = "", *, asking: bool = False
    ) -> list[AnyDecision]:
        """The active decisions, but for a warning that is meant for someone other than `user`.

        When `asking` before a call, a break for failing model calls lets a probe through after a pause.
        """
        return self._decider.active(state, now, user, asking)

    def lift(self, state: DetectorState) -> bool:
        """End the active break and blocks. False if there were none."""
        found = state.advice.pop(GuardrailBlock.kind, None) or state.stop
        interruptions.forget(state)
        for dialogue in state.dialogues:
            found, dialogue.blocked = found or dialogue.blocked, None
        if state.stop:
            end_break(state)
        return found is not None

    def mean_quality(self, state: DetectorState) -> float | None:
        """The mean of every evaluator's latest scores, from 0 to 1."""
        return state.scores.mean()

    def snapshot(self, state: DetectorState) -> DetectorSnapshot:
        """The session's counts, and the measures of its latest answer."""
        return {
            "turns": state.turns,
            "confidence": state.confidence,
            "logprob_coverage": state.coverage,
            "drift": state.drift,
            "mean_quality": state.scores.mean(),
            "implicit_corrections": state.implicit_corrections,
            "explicit_corrections": state.explicit_corrections,
        }
