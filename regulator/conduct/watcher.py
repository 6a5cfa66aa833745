"""Following a session's events, and running the detectors at the right moments."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from ..config import Config
from ..decisions import AnyDecision, CompressContext, GuardrailBlock, LoopWarn
from ..detectors.context import large_context
from ..detectors.correction import moves_on, objects
from ..detectors.guardrail import Guardrail
from ..detectors.loop import FAILURES
from ..detectors.tasks import task_of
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
from ..stores.table import Table, Transaction
from ..updates import Measure
from . import adoption, tools, turns
from .answers import Answers, drop_answer
from .feedback import Feedback
from .fingerprints import digest, short
from .memory import MEMORY
from .notes import Notes
from .rounds import Rounds
from .standing import Standing, end_stop
from .state import Conduct, Origin, Turn

if TYPE_CHECKING:
    from ..prices import Prices

_HISTORY = 6
_WANTS_TOOLS = frozenset({"tool_call", "tool_calls", "tool-calls", "tool_use", "function_call"})
_NOT_FAILURES = ("CancelledError", "GeneratorExit", "KeyboardInterrupt", "AbortError")


class Watcher:
    """Changes nothing but the `Conduct` and the transaction that it is given, and its own notes."""

    def __init__(self, config: Config, prices: Prices) -> None:
        self._rules, self._prices = config.detectors, prices
        self._max_chars = config.content.max_chars
        self._notes = Notes()
        self._guardrail = Guardrail(config.guardrail)
        self._rounds = Rounds(config.detectors)
        self._standing = Standing(config, self._notes)
        self._feedback = Feedback(config.detectors, self._notes)
        self._answers = Answers(config, self._guardrail, self._notes)

    def observe(
        self,
        tx: Transaction,
        conduct: Conduct,
        origin: Origin,
        events: Sequence[Event],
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
                self._result(conduct, event, origin, arisen)
            elif type(event) is TurnStart:
                self._prompt(conduct, event, origin, arisen, alone=len(events) == 1)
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
        if origin.user and (conduct.unfiled or (conduct.recent and not conduct.recent[-1].advised)):
            self._standing.hold(conduct, self._feedback.consult(tx, conduct, origin.user), origin, arisen)
        return arisen

    def adopt(
        self, tx: Transaction, into: Conduct, stand_in: Conduct, session: str, user: str
    ) -> list[AnyDecision]:
        """Fold a stand-in into its session, and return the decisions that neither had raised."""
        arisen: list[AnyDecision] = []
        trace_id, span_id, time = stand_in.heard or ("", "", stand_in.clock)
        origin = Origin(session, user, "", trace_id, span_id, time, time)
        if into.stop and stand_in.clock >= into.stop_until:
            end_stop(into)
        adoption.add_counts(into, stand_in, self._feedback)
        tools.count_results(into)
        if adoption.add_turns(into, stand_in, self._feedback, self._rules.failure.turns):
            adoption.add_present(into, stand_in, (self._rounds, self._standing), origin, arisen)
        if user:
            self._standing.hold(into, self._feedback.consult(tx, into, user), origin, arisen)
        return arisen

    def standing(self, conduct: Conduct, now: int) -> list[AnyDecision]:
        return self._standing.at(conduct, now)

    def lift(self, conduct: Conduct) -> bool:
        """End the break and the blocks that stand. False if there were none."""
        stood = conduct.advice.pop(GuardrailBlock.kind, None) or conduct.stop
        for lane in conduct.lanes:
            stood, lane.blocked = stood or lane.blocked, None
        if conduct.stop:
            end_stop(conduct)
        return stood is not None

    def mean_quality(self, conduct: Conduct) -> float | None:
        recent = [score for _, scores in conduct.scores.values() for score in scores]
        return round(fmean(recent), 4) if recent else None

    def snapshot(self, conduct: Conduct) -> dict[str, Any]:
        return {
            "turns": conduct.turns,
            "confidence": conduct.confidence,
            "logprob_coverage": conduct.coverage,
            "drift": conduct.drift,
            "mean_quality": self.mean_quality(conduct),
            "implicit_corrections": conduct.implicit_corrections,
            "explicit_corrections": conduct.explicit_corrections,
        }

    def prefetch(self, user: str) -> list[tuple[Table[Any], str]]:
        return [(MEMORY, user)] if user and self._rules.corrections.enabled else []

    def _prompt(
        self, conduct: Conduct, event: TurnStart, origin: Origin, arisen: list[AnyDecision], *, alone: bool
    ) -> None:
        turn = turns.turn_of(event, origin)
        # A log record that comes by itself may be any old message of the history.
        stray = alone and origin.span_id and origin.cost is None and not origin.asking and event.index
        if stray and turn.text >> 32 in conduct.prompts:
            turn.opens = False
        where = turns.place(conduct, turn)
        if where == "new":
            self._begin(conduct, turn, event, origin)
        elif where == "earlier":
            turns.remember(conduct, turn)
        elif where == "same":
            current = conduct.recent[-1]
            current.trace = current.trace or turn.trace
            if not current.index:
                current.index, current.instructions = turn.index, turn.instructions
            if not self._notes.read(current.key).text:
                self._note(current, event)
        if turn.instructions:
            turns.note_instructions(conduct, turn.instructions)
        if not stray:
            drop_answer(conduct, origin.start)
        unseen = turns.enter_lane(conduct, turn.text, opens=turn.opens)
        if unseen and (blocked := self._guardrail.judge(event.text, "input")):
            self._standing.block(conduct.lanes[-1], blocked, origin, arisen)

    def _begin(self, conduct: Conduct, turn: Turn, event: TurnStart, origin: Origin) -> None:
        earlier = conduct.turn
        turn.subject = turn.key = digest(f"{origin.session} {conduct.turns} {turn.start} {turn.text}")
        turn.task = task_of(event.text)
        if earlier or event.history or not origin.named:
            turn.objects, turn.moves_on = objects(event.text), moves_on(event.text)
        self._note(turn, event, earlier)
        turns.begin(conduct, turn, self._rules.failure.turns)
        conduct.tokens = 0
        if earlier is None and turn.objects and len(event.history) > 1:
            # Where each turn is a session to itself, only the prompt tells what is being corrected.
            asked = next((text for text in event.history[-2::-2] if not objects(text)), event.history[-2])
            earlier = Turn(0, 0, 0, 0, 0, task=task_of(asked), subject=digest(asked))
            self._notes.prompt(earlier.subject, asked[: self._max_chars])
        if earlier:
            self._feedback.implicit(conduct, earlier, turn)

    def _note(self, turn: Turn, event: TurnStart, earlier: Turn | None = None) -> None:
        history, most = event.history, self._max_chars
        if earlier and not event.index and not history:
            before = self._notes.read(earlier.key)
            history = [*before.history, *filter(None, (before.text, before.answer))][-_HISTORY:]
        self._notes.prompt(
            turn.key, event.text[:most], [text[:most] for text in history], event.instructions[:most]
        )

    def _calls(
        self, conduct: Conduct, calls: list[ToolCall], origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        conduct.tokens = 0
        if lane := tools.ask(conduct, calls, origin):
            self._standing.after_round(conduct, lane, origin, arisen)
        if turn := conduct.turn:
            if turn.progress is None:
                turn.progress = origin.end
            for call in calls:
                if call.arguments and self._rules.drift.enabled:
                    self._notes.ground(turn.key, call.arguments)

    def _result(
        self, conduct: Conduct, result: ToolResult, origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        lane = tools.answer(conduct, self._rounds, result, origin)
        tools.count_results(conduct)
        turn = conduct.turn
        if turn and result.result and self._rules.drift.enabled:
            self._notes.ground(turn.key, result.result)
        if lane:
            if turn and lane.prompt in (0, turn.text) and origin.end >= turn.start:
                turn.failure = "tool" if lane.rounds[-1] in FAILURES else ""
            self._standing.after_round(conduct, lane, origin, arisen)

    def _answer(
        self,
        conduct: Conduct,
        text: str,
        tokens: list[Token],
        origin: Origin,
        measures: list[Measure],
        arisen: list[AnyDecision],
    ) -> None:
        turn, answer = conduct.turn, short(text)
        if turn and turn.answer == answer:
            return  # An agent's span, or the guard's settlement, repeats the answer.
        conduct.count("assistant")
        drop_answer(conduct, origin.end)
        for decision in self._answers.judge(conduct, text, tokens, origin, measures):
            self._standing.hold(conduct, decision, origin, arisen)
        if not conduct.in_user_turn:
            conduct.lanes.pop()
        elif turn:
            turn.answered, turn.answer = origin.end, answer
            turn.progress = origin.end if turn.progress is None else turn.progress
            turn.failure = "" if turn.failure == "model" else turn.failure
            conduct.advice.pop(LoopWarn.kind, None)
            if turn.failure:
                self._standing.after_setback(conduct, origin, arisen)

    def _model_call(
        self, conduct: Conduct, cost: Cost, origin: Origin, arisen: list[AnyDecision], *, silent: bool
    ) -> None:
        turn = conduct.turn
        if cost.error:
            # While a stop stands, the errors are the guard's own refusals.
            refused = conduct.stop or (conduct.lanes and conduct.lanes[-1].blocked)
            if refused or cost.error.endswith(_NOT_FAILURES) or origin.start < conduct.model_until:
                return
            conduct.model_errors += 1
            conduct.model_error, conduct.model_until = cost.error[:128], origin.end
            if turn:
                turn.failure = turn.failure or "model"
            self._standing.after_setback(conduct, origin, arisen)
            return
        conduct.model_errors, conduct.model_replied = 0, True
        conduct.model_until = max(conduct.model_until, origin.end)
        conduct.thinking = origin.end - origin.start
        if turn and turn.failure == "model":
            turn.failure = ""
        if turn and turn.progress is None:
            turn.progress = origin.end
        wants_tools = cost.finish_reason in _WANTS_TOOLS
        if conduct.wanted_tools and cost.finish_reason and not wants_tools and silent:
            # With content off, this is the only sign that a task has ended.
            conduct.agents = {}
        conduct.wanted_tools = wants_tools
        if tokens := cost.usage.input_tokens if cost.usage else 0:
            if conduct.lanes:
                lane = conduct.lanes[-1]
                lane.growth, lane.prompt_tokens = tokens - (lane.prompt_tokens or tokens), tokens
            if self._rules.context.enabled:
                self._context(conduct, cost, tokens, origin, arisen)

    def _context(
        self, conduct: Conduct, cost: Cost, tokens: int, origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        window = self._prices.context_window(cost.model, cost.provider)
        if large := large_context(tokens, cost.model[:128], window, self._rules.context):
            self._standing.hold(conduct, large, origin, arisen)
        elif (held := conduct.advice.get(CompressContext.kind)) and conduct.in_user_turn:
            if held.evidence["model"] == cost.model[:128]:
                del conduct.advice[CompressContext.kind]
