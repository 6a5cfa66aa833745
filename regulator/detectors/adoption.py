"""Folding a trace's stand-in into the session that a late ancestor names."""

from msgspec.structs import replace

from ..config.detectors import DetectorSettings
from ..decisions import AnyDecision, ProceduralWarning
from . import model_calls, turns
from .feedback import Feedback
from .origin import Origin
from .rounds import Rounds
from .standing import Standing
from .state import DetectorState, Lane, Turn
from .tools import AGENTS


class Adoption:
    def __init__(
        self, rules: DetectorSettings, rounds: Rounds, standing: Standing, feedback: Feedback
    ) -> None:
        self._kept = rules.failure.turns
        self._rounds, self._standing, self._feedback = rounds, standing, feedback

    def fold(
        self, into: DetectorState, stand_in: DetectorState, origin: Origin, arisen: list[AnyDecision]
    ) -> None:
        """Add the stand-in, which is used up, and judge what only the two together show."""
        self._add_counts(into, stand_in)
        if not self._add_turns(into, stand_in):
            return
        _add_standing(into, stand_in, origin.session)
        for lane in self._add_lanes(into, stand_in):
            self._standing.after_round(into, lane, origin, arisen)
        turn = stand_in.turn
        if stand_in.scores or stand_in.model_errors or (turn and turn.failure and turn.answered is not None):
            self._standing.after_setback(into, origin, arisen)

    def _add_counts(self, into: DetectorState, stand_in: DetectorState) -> None:
        if replies := stand_in.messages.get("assistant"):
            into.count("assistant", replies)
        for instructions in stand_in.instructions:
            turns.note_instructions(into, instructions)
        for name, (results, errors) in stand_in.quoted.items():
            into.count_quotes(name, results, errors)
        into.count_results(own=stand_in.own_results)
        into.quotes = stand_in.quotes or into.quotes
        into.implicit_corrections += stand_in.implicit_corrections
        into.explicit_corrections += stand_in.explicit_corrections
        into.clock = max(into.clock, stand_in.clock)
        if stand_in.scored >= into.scored:
            into.scored = stand_in.scored
            for evaluator, (best, scores) in stand_in.scores.items():
                self._feedback.add_scores(into, evaluator, best, scores)
        for lesson in stand_in.unfiled:
            self._feedback.queue(into, lesson)

    def _add_turns(self, into: DetectorState, stand_in: DetectorState) -> bool:
        """Place the stand-in's turns. False if the session has moved on to a later one."""
        if older := stand_in.turns - len(stand_in.recent):
            if any(turn.trace == stand_in.recent[-1].trace for turn in into.recent):
                # `check` has reported turns of this trace already.
                older -= sum(prompt in into.prompts for prompt in stand_in.prompts[: -len(stand_in.recent)])
            into.turns += older
            into.count("user", older)
        current = True
        for turn in stand_in.recent:
            if turn.text == turns.unseen_text(turn.index):
                turns.supply_text(into, turn)
            latest = into.turn
            known = next((old for old in reversed(into.recent) if _same(old, turn)), None)
            where = "same" if known else turns.place(into, turn)
            if where == "new":
                turns.begin(into, turn, self._kept)
                if latest:
                    self._feedback.implicit(into, latest, turn)
            elif where == "earlier":
                turns.remember(into, turn)
            elif where == "same" and (known := known or latest):
                into.implicit_corrections -= known.corrects and turn.corrects
                _complete(known, turn)
            current = where == "new" or known is latest or (latest is not None and turn.start >= latest.start)
        return current

    def _add_lanes(self, into: DetectorState, stand_in: DetectorState) -> list[Lane]:
        """Returns the lanes whose rounds now span both."""
        joined: list[Lane] = []
        prompt = into.turn.text if into.turn else 0
        own = next((lane for lane in reversed(into.lanes) if lane.prompt == prompt), None)
        for lane in stand_in.lanes:
            if own and lane.prompt == prompt:
                into.lanes = [other for other in into.lanes if other is not own]
                lane, own = self._join(own, lane, joined), None
            turns.add_lane(into, lane)
        for agent, lane in stand_in.agents.items():
            if (known := into.agents.get(agent)) and not known.concluded:
                into.agents[agent] = self._join(known, lane, joined)
            elif known or len(into.agents) < AGENTS:
                into.agents[agent] = lane
        return joined

    def _join(self, known: Lane, lane: Lane, joined: list[Lane]) -> Lane:
        if lane.count and lane.until <= known.until:
            return known
        if not known.count:
            return lane
        both = self._rounds.carry_on(known, lane)
        if lane.count:
            joined.append(both)
        return both


def _add_standing(into: DetectorState, stand_in: DetectorState, session: str) -> None:
    stop = stand_in.stop
    if stand_in.model_replied and stand_in.model_until > into.model_until:
        model_calls.end_outage(into)
    if stop and (into.turn is None or stop.time >= into.turn.start):
        into.stop = into.stop or replace(stop, session=session)
        into.stop_until = max(into.stop_until, stand_in.stop_until)
    if stand_in.advised_user not in (0, into.advised_user):
        into.advice.pop(ProceduralWarning.kind, None)
        into.advised_user = stand_in.advised_user
    for kind, decision in stand_in.advice.items():
        into.advice.setdefault(kind, replace(decision, session=session))
    for lane in stand_in.lanes:
        lane.blocked = lane.blocked and replace(lane.blocked, session=session)
    if stand_in.turn and stand_in.turn.answered is not None:
        into.confidence, into.coverage, into.drift = stand_in.confidence, stand_in.coverage, stand_in.drift
    if stand_in.model_until > into.model_until:
        into.model_errors = stand_in.model_errors + (0 if stand_in.model_replied else into.model_errors)
        into.model_error, into.model_until = stand_in.model_error, stand_in.model_until


def _same(one: Turn, other: Turn) -> bool:
    return one.text == other.text and one.trace == other.trace and one.index in (0, other.index)


def _complete(turn: Turn, later: Turn) -> None:
    """Add what the stand-in saw of a turn that the session knew already."""
    if turn.progress is None:
        turn.progress = later.progress
    if later.answered is not None:
        turn.answered, turn.answer = later.answered, later.answer
    if later.failure or later.progress is not None:
        turn.failure = later.failure
    turn.advised = turn.advised or later.advised
