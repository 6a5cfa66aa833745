"""Which decisions stand, and when each ends."""

from typing import TypeVar

from msgspec.structs import replace

from ..config import Config
from ..decisions import (
    QUALITY_DECLINE,
    AnyDecision,
    CircuitBreak,
    GuardrailBlock,
    LoopWarn,
    ProceduralWarning,
)
from ..events import SECOND
from .failure import failing_model, failing_turns
from .fingerprints import short
from .loop import NEW, tool_loop
from .origin import Origin
from .quality import quality_decline
from .state import DetectorState, Lane
from .text_cache import TextCache

AFTER_A_ROUND = (tool_loop,)
AFTER_A_SETBACK = (failing_model, quality_decline, failing_turns)
D = TypeVar("D", bound=AnyDecision)


class Standing:
    """Each method that takes `arisen` appends to it the decisions that did not stand already."""

    def __init__(self, config: Config, notes: TextCache) -> None:
        self._rules, self._emit, self._notes = config.detectors, config.content.emit, notes
        self._cooldown = int(config.detectors.cooldown * SECOND)

    def after_round(
        self, conduct: DetectorState, lane: Lane, origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        if lane.rounds[-1:] in (NEW, ""):
            warning = conduct.advice.get(LoopWarn.kind)
            if warning and not any(other.fruitless for other in (*conduct.lanes, *conduct.agents.values())):
                del conduct.advice[LoopWarn.kind]
            return
        for detector in AFTER_A_ROUND:
            self.hold(conduct, detector(lane, self._rules), origin, arisen)

    def after_setback(self, conduct: DetectorState, origin: Origin, arisen: list[AnyDecision]) -> None:
        if conduct.stop and conduct.stop.reason == QUALITY_DECLINE:
            _, scores = conduct.scores.get(str(conduct.stop.evidence["evaluator"]), (0, [0]))
            if scores[-1] >= self._rules.quality.floor:
                conduct.stop = None  # It has recovered after all.
        for detector in AFTER_A_SETBACK:
            self.hold(conduct, detector(conduct, self._rules), origin, arisen)

    def hold(
        self, conduct: DetectorState, decision: AnyDecision | None, origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        if decision is None:
            return
        if isinstance(decision, CircuitBreak):
            conduct.stop_until = conduct.clock + self._cooldown
            if conduct.stop is None:
                conduct.stop = decision = _placed(decision, origin)
                conduct.advice.pop(LoopWarn.kind, None)
                arisen.append(decision)
        elif decision.kind not in conduct.advice and not (conduct.stop and isinstance(decision, LoopWarn)):
            arisen.append(decision := _placed(decision, origin))
            if decision.content and not self._emit:
                if turn := conduct.turn:
                    self._notes.content(turn.key, decision.kind, decision.content)
                    self._notes.claim(origin.user, turn.key)
                decision = replace(decision, content={})
            conduct.advice[decision.kind] = decision

    def block(self, lane: Lane, decision: GuardrailBlock, origin: Origin, arisen: list[AnyDecision]) -> None:
        """Hold a block against one conversation's prompt."""
        arisen.append(decision := _placed(decision, origin))
        lane.blocked = decision if self._emit else replace(decision, content={})

    def at(self, conduct: DetectorState, now: int, user: str) -> list[AnyDecision]:
        found: list[AnyDecision] = [conduct.stop] if conduct.stop and now < conduct.stop_until else []
        if conduct.lanes and (blocked := conduct.lanes[-1].blocked):
            found.append(blocked)
        if conduct.advice:
            content = self._notes.read(conduct.recent[-1].key).content if conduct.recent else {}
            found += [
                replace(decision, content=content[kind]) if kind in content else decision
                for kind, decision in conduct.advice.items()
                if kind != ProceduralWarning.kind or short(user) in (0, conduct.advised_user)
            ]
        return found


def end_stop(conduct: DetectorState) -> None:
    """End a break, so that it takes fresh evidence to raise another."""
    conduct.stop, conduct.model_errors = None, 0
    for lane in (*conduct.lanes, *conduct.agents.values()):
        lane.forget_rounds()
    for turn in conduct.recent:
        turn.failure = ""
    conduct.scores = {evaluator: (0.0, scores) for evaluator, (_, scores) in conduct.scores.items()}


def _placed(decision: D, origin: Origin) -> D:
    return replace(
        decision, session=origin.session, trace_id=origin.trace_id, span_id=origin.span_id, time=origin.end
    )
