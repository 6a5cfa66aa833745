"""Following a session's events, and running the detectors at the right moments."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ..config import Config
from ..decisions import COST_CAP, AnyDecision, CircuitBreak, GuardrailBlock, LoopWarn
from ..events import (
    Cost,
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
from ..updates import Measure
from . import model_calls, tools
from .adoption import Adoption
from .answers import Answers, drop_answer
from .feedback import Feedback
from .fingerprints import short
from .guardrail import Guardrail
from .loop import FAILURES, NEW
from .memory import UserMemory
from .origin import Origin
from .prompts import Prompts
from .rounds import Rounds
from .standing import Standing, end_stop
from .state import DetectorState, Lane, Turn
from .text_cache import TextCache


class Detectors:
    """Changes nothing but the `DetectorState` and the memories that it is given, and the text cache."""

    def __init__(self, config: Config, prices: Prices, texts: TextCache) -> None:
        self._rules, self._prices = config.detectors, prices
        self._notes, guardrail = texts, Guardrail(config.guardrail)
        self._grounds = config.detectors.drift.enabled
        self._rounds = Rounds(config.detectors)
        self._standing = Standing(config, self._notes)
        self._feedback = Feedback(config.detectors, self._notes)
        self._prompts = Prompts(config, guardrail, self._feedback, self._notes)
        self._answers = Answers(config, guardrail, self._notes)
        self._adoption = Adoption(config.detectors, self._rounds, self._standing, self._feedback)

    def observe(
        self,
        conduct: DetectorState,
        origin: Origin,
        events: Sequence[Event],
        memories: Mapping[str, UserMemory],
        measures: list[Measure],
    ) -> list[AnyDecision]:
        """Take the events of one span or call, and return the decisions that arise from them."""
        arisen: list[AnyDecision] = []
        conduct.clock = origin.now or origin.end
        conduct.heard = (origin.trace_id, origin.span_id, origin.end) if not origin.named else None
        if conduct.stop and conduct.clock >= conduct.stop_until:
            end_stop(conduct)
        calls: list[ToolCall] = []
        tokens: list[Token] = []
        for event in events:
            if type(event) is ToolResult:
                if event.result and conduct.recent and self._grounds:
                    self._notes.ground(conduct.recent[-1].key, event.result)
                if lane := tools.answer(conduct, self._rounds, event, origin):
                    self._round(conduct, lane, origin, arisen)
            elif type(event) is TurnStart:
                if blocked := self._prompts.take(conduct, event, origin, alone=len(events) == 1):
                    self._standing.block(conduct.lanes[-1], blocked, origin, arisen)
            elif type(event) is ToolCall:
                calls.append(event)
            elif type(event) is Token:
                tokens.append(event)
            elif type(event) is TurnComplete:
                self._answer(conduct, event.text, tokens, origin, measures, arisen)
                tokens = []
            elif type(event) is QualityFeedback:
                if (value := self._feedback.score(conduct, event, origin.end)) is not None:
                    measures.append(Measure("quality", value, origin.service))
                    self._standing.after_setback(conduct, origin, arisen)
            elif type(event) is UserCorrection:
                self._feedback.explicit(conduct, event, origin.end)
        if calls:
            self._calls(conduct, calls, origin, arisen)
        elif tokens and origin.cost is None:
            self._answers.keep(conduct, tokens, origin)
        if origin.cost and origin.cost.operation == "chat":
            self._model_call(conduct, origin.cost, origin, arisen, silent=not events)
        if origin.user:
            self._standing.hold(
                conduct, self._feedback.consult(memories, conduct, origin.user), origin, arisen
            )
        return arisen

    def merge(
        self,
        into: DetectorState,
        stand_in: DetectorState,
        session: str,
        user: str,
        memories: Mapping[str, UserMemory],
    ) -> list[AnyDecision]:
        """Fold a stand-in into its session, and return the decisions that neither had raised."""
        arisen: list[AnyDecision] = []
        trace_id, span_id, time = stand_in.heard or ("", "", stand_in.clock)
        origin = Origin(session, user, "", trace_id, span_id, time, time)
        if into.stop and stand_in.clock >= into.stop_until:
            end_stop(into)
        self._adoption.fold(into, stand_in, origin, arisen)
        if user:
            self._standing.hold(into, self._feedback.consult(memories, into, user), origin, arisen)
        return arisen

    def restore(self, conduct: DetectorState, turns: int, decisions: Sequence[AnyDecision], now: int) -> None:
        """Take a journalled span, which has no text, from the turns it began and the decisions it raised."""
        conduct.clock = now
        if turns:
            conduct.turns += turns
            conduct.count("user", turns)
            end_stop(conduct)
            conduct.advice, conduct.lanes, conduct.agents = {}, [], {}
            conduct.recent = [Turn(0, 0, 0, 0, 0)]
        for decision in decisions:
            if isinstance(decision, CircuitBreak) and decision.reason != COST_CAP:
                origin = Origin(
                    decision.session, "", "", decision.trace_id, decision.span_id, 0, decision.time
                )
                self._standing.hold(conduct, decision, origin, [])

    def active(self, conduct: DetectorState, now: int, user: str = "") -> list[AnyDecision]:
        """What stands, but for a warning that is meant for someone other than `user`."""
        return self._standing.at(conduct, now, user)

    def lift(self, conduct: DetectorState) -> bool:
        """End the break and the blocks that stand. False if there were none."""
        stood = conduct.advice.pop(GuardrailBlock.kind, None) or conduct.stop
        for lane in conduct.lanes:
            stood, lane.blocked = stood or lane.blocked, None
        if conduct.stop:
            end_stop(conduct)
        return stood is not None

    def mean_quality(self, conduct: DetectorState) -> float | None:
        recent = [score for _, scores in conduct.scores.values() for score in scores]
        return round(fmean(recent), 4) if recent else None

    def snapshot(self, conduct: DetectorState) -> dict[str, Any]:
        return {
            "turns": conduct.turns,
            "confidence": conduct.confidence,
            "logprob_coverage": conduct.coverage,
            "drift": conduct.drift,
            "mean_quality": self.mean_quality(conduct),
            "implicit_corrections": conduct.implicit_corrections,
            "explicit_corrections": conduct.explicit_corrections,
        }

    def _calls(
        self, conduct: DetectorState, calls: list[ToolCall], origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        conduct.tokens = 0
        if lane := tools.ask(conduct, self._rounds, calls, origin):
            self._round(conduct, lane, origin, arisen)
        if conduct.recent:
            turn = conduct.recent[-1]
            if turn.progress is None and origin.end >= turn.start:
                turn.progress = origin.end
            for call in calls:
                if call.arguments and self._grounds:
                    self._notes.ground(turn.key, call.arguments)

    def _round(self, conduct: DetectorState, lane: Lane, origin: Origin, arisen: list[AnyDecision]) -> None:
        if not lane.rounds:
            return
        outcome, turn = lane.rounds[-1], conduct.turn
        if turn and lane.prompt in (0, turn.text) and origin.end >= turn.start:
            turn.failure = "tool" if outcome in FAILURES else ""
        if outcome != NEW or conduct.advice:
            self._standing.after_round(conduct, lane, origin, arisen)

    def _answer(
        self,
        conduct: DetectorState,
        text: str,
        tokens: list[Token],
        origin: Origin,
        measures: list[Measure],
        arisen: list[AnyDecision],
    ) -> None:
        turn, answer = conduct.turn, short(text) or 1
        if turn and turn.answer == answer:
            return  # An agent's span, or the guard's settlement, repeats the answer.
        conduct.count("assistant")
        drop_answer(conduct, origin.end)
        for decision in self._answers.judge(conduct, text, tokens, origin, measures):
            self._standing.hold(conduct, decision, origin, arisen)
        if not conduct.in_user_turn:
            conduct.lanes.pop()
        elif turn and origin.end >= turn.start:
            turn.answered, turn.answer = origin.end, answer
            turn.progress = origin.end if turn.progress is None else turn.progress
            turn.failure = "" if turn.failure == "model" else turn.failure
            conduct.advice.pop(LoopWarn.kind, None)
            if turn.failure:
                self._standing.after_setback(conduct, origin, arisen)

    def _model_call(
        self, conduct: DetectorState, cost: Cost, origin: Origin, arisen: list[AnyDecision], *, silent: bool
    ) -> None:
        if not cost.error:
            model_calls.replied(conduct, cost, origin, silent=silent)
            if large := model_calls.too_large(conduct, cost, self._prices, self._rules.context):
                self._standing.hold(conduct, large, origin, arisen)
        elif model_calls.failed(conduct, cost, origin):
            self._standing.after_setback(conduct, origin, arisen)
