"""Runs the detectors that can stop a run, and keeps each decision active until it ends."""

from typing import TypeVar

from msgspec.structs import replace

from ..config import Config
from ..decisions import AnyDecision, CircuitBreak, GuardrailBlock, LoopWarn, ProceduralWarning
from ..events import SECOND
from .failing_model import PROBE_AFTER, failing_model, is_outage
from .failing_turns import failing_turns
from .hashes import short
from .loops.history import NEW, RoundHistory
from .loops.rule import endless_delegation, stuck
from .origin import Origin
from .quality import has_recovered, quality_decline
from .state import DetectorState
from .text_cache import TextCache
from .tracking.records import Dialogue

D = TypeVar("D", bound=AnyDecision)
Raised = list[AnyDecision]
"""Collects the decisions that were not active already."""


class Decider:
    """Each `after_` method is one moment at which detectors run."""

    def __init__(self, config: Config, texts: TextCache) -> None:
        self._rules, self._emit, self._texts = config.detectors, config.content.emit, texts
        self._cooldown = int(config.detectors.cooldown * SECOND)

    def after_round(
        self, state: DetectorState, history: RoundHistory, origin: Origin, raised: Raised
    ) -> None:
        """Judge a conversation whose latest round is complete."""
        if (turn := state.turn) and turn.follows(origin) and not turn.nudge:
            return  # Spans lag behind the guard's checks, and a new turn has ended any loop before it.
        if history.outcomes not in (NEW, ""):
            self.activate(state, stuck(history, self._rules), origin, raised)
        elif LoopWarn.kind in state.advice and all(each.outcomes in (NEW, "") for each in state.histories):
            del state.advice[LoopWarn.kind]

    def after_handoff(self, state: DetectorState, depth: int, origin: Origin, raised: Raised) -> None:
        """Judge a sub-agent that has handed its task on unchanged."""
        handoffs = max(state.handoffs, depth - 1)
        self.activate(state, endless_delegation(handoffs, self._rules.loop), origin, raised)

    def after_setback(self, state: DetectorState, origin: Origin, raised: Raised) -> None:
        """Judge a failed model call, a score, or the answer of a failed turn."""
        rules = self._rules
        if state.stop and has_recovered(state.scores, state.stop, rules.quality):
            state.stop = None
        for decision in (
            failing_model(state.model, rules.failure),
            quality_decline(state.scores, rules.quality),
            failing_turns(state.recent, rules.failure),
        ):
            self.activate(state, decision, origin, raised)

    def activate(
        self, state: DetectorState, decision: AnyDecision | None, origin: Origin, raised: Raised
    ) -> None:
        """Make a decision active, unless one of its kind is. A further cause prolongs a break."""
        if decision is None:
            return
        if isinstance(decision, CircuitBreak):
            state.stop_until = state.clock + self._cooldown
            if state.stop is None:
                state.stop = decision = _placed(decision, origin)
                state.advice.pop(LoopWarn.kind, None)
                raised.append(decision)
        elif decision.kind not in state.advice and not (state.stop and isinstance(decision, LoopWarn)):
            raised.append(decision := _placed(decision, origin))
            if decision.content and not self._emit:
                if turn := state.turn:
                    self._texts.keep_content(turn.key, decision.kind, decision.content)
                    self._texts.claim(origin.user, turn.key)
                decision = replace(decision, content={})
            state.advice[decision.kind] = decision

    def block(self, dialogue: Dialogue, decision: GuardrailBlock, origin: Origin, raised: Raised) -> None:
        """Make a block active against one conversation's prompt."""
        raised.append(decision := _placed(decision, origin))
        dialogue.blocked = decision if self._emit else replace(decision, content={})

    def active(self, state: DetectorState, now: int, user: str, asking: bool) -> list[AnyDecision]:
        """The active decisions, with the text that was kept out of the store."""
        found: list[AnyDecision] = []
        if state.stop and now < state.stop_until:
            probe = asking and is_outage(state.stop) and abs(now - state.model.until) >= PROBE_AFTER
            found += () if probe else (state.stop,)
        if state.dialogues and (blocked := state.dialogues[-1].blocked):
            found.append(blocked)
        if state.advice:
            content = self._texts.read(state.recent[-1].key).content if state.recent else {}
            found += [
                replace(decision, content=content[kind]) if kind in content else decision
                for kind, decision in state.advice.items()
                if kind != ProceduralWarning.kind or short(user) in (0, state.advised_user)
            ]
        return found


def end_break(state: DetectorState) -> None:
    """End a break, so that it takes fresh evidence to raise another."""
    state.stop, state.model.errors, state.handoffs, state.finished = None, 0, 0, None
    for each in (*state.dialogues, *state.agents.values()):
        each.history = RoundHistory()
    for turn in state.recent:
        turn.failure = ""
    state.scores.forget_best()


def _placed(decision: D, origin: Origin) -> D:
    return replace(
        decision, session=origin.session, trace_id=origin.trace_id, span_id=origin.span_id, time=origin.end
    )
