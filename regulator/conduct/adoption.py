"""Folding a trace's stand-in into the session that a late ancestor names."""

from msgspec.structs import replace

from ..decisions import AnyDecision
from . import turns
from .feedback import Feedback
from .rounds import Rounds
from .standing import Standing
from .state import Conduct, Lane, Origin, Turn
from .tools import AGENTS, TOOL_NAMES


def add_counts(into: Conduct, stand_in: Conduct, feedback: Feedback) -> None:
    if replies := stand_in.messages.get("assistant"):
        into.count("assistant", replies)
    for instructions in stand_in.instructions:
        turns.note_instructions(into, instructions)
    for name, (results, errors) in stand_in.quoted.items():
        if name in into.quoted or len(into.quoted) < TOOL_NAMES:
            before = into.quoted.get(name, (0, 0))
            into.quoted[name] = [before[0] + results, before[1] + errors]
    into.quotes = stand_in.quotes or into.quotes
    into.quoted_results += stand_in.quoted_results
    into.own_results += stand_in.own_results
    into.implicit_corrections += stand_in.implicit_corrections
    into.explicit_corrections += stand_in.explicit_corrections
    into.clock = max(into.clock, stand_in.clock)
    for evaluator, (best, scores) in stand_in.scores.items():
        feedback.add_scores(into, evaluator, best, scores)
    for lesson in stand_in.unfiled:
        feedback.queue(into, lesson)


def add_turns(into: Conduct, stand_in: Conduct, feedback: Feedback, kept: int) -> bool:
    """Place the stand-in's turns. True if it ends in the session's current turn."""
    if dropped := stand_in.turns - len(stand_in.recent):
        # `check` may have reported these too, though only the latest messages are remembered.
        older = stand_in.prompts[: -len(stand_in.recent)]
        dropped -= sum(prompt in into.prompts for prompt in older) if _has_trace(into, stand_in) else 0
        into.turns += dropped
        into.count("user", dropped)
    current = True
    for turn in stand_in.recent:
        turn = replace(turn)
        known = next((old for old in reversed(into.recent) if _same(old, turn)), None)
        where = "same" if known else turns.place(into, turn)
        earlier = into.turn
        if where == "new":
            turns.begin(into, turn, kept)
            if earlier:
                feedback.implicit(into, earlier, turn)
        elif where == "earlier":
            turns.remember(into, turn)
        elif where == "same" and (known := known or earlier):
            into.implicit_corrections -= known.corrects and turn.corrects
            _complete(known, turn)
        current = where == "new" or known is earlier or (earlier is not None and turn.start >= earlier.start)
    return current


def add_present(
    into: Conduct,
    stand_in: Conduct,
    parts: tuple[Rounds, Standing],
    origin: Origin,
    arisen: list[AnyDecision],
) -> None:
    """Carry over the lanes and what stands, and judge what only the two together show."""
    rounds, standing = parts
    stop = stand_in.stop
    if stop and (into.turn is None or stop.time >= into.turn.start):
        into.stop = into.stop or replace(stop, session=origin.session)
        into.stop_until = max(into.stop_until, stand_in.stop_until)
    for kind, decision in stand_in.advice.items():
        into.advice.setdefault(kind, replace(decision, session=origin.session))
    if stand_in.recent and stand_in.recent[-1].answered is not None:
        into.confidence, into.coverage, into.drift = stand_in.confidence, stand_in.coverage, stand_in.drift
    if stand_in.model_until >= into.model_until and stand_in.model_until:
        alone = stand_in.model_replied
        into.model_errors = stand_in.model_errors + (0 if alone else into.model_errors)
        into.model_error, into.model_until = stand_in.model_error, stand_in.model_until

    continued: list[Lane] = []
    for lane in stand_in.lanes:
        lane = _copy(lane)
        if lane.blocked:
            lane.blocked = replace(lane.blocked, session=origin.session)
        known = next((old for old in into.lanes if old.prompt == lane.prompt), None)
        if known and _carries_on(known, lane) and into.turn and lane.prompt == into.turn.text:
            rounds.replay(known, lane)
            known.asks, known.asked = lane.asks, lane.asked
            turns.to_front(into, known)
            continued += [known] if lane.count else []
        else:
            turns.add_lane(into, lane)
    for agent, lane in stand_in.agents.items():
        if (known := into.agents.get(agent)) and _carries_on(known, lane):
            rounds.replay(known, _copy(lane))
            continued.append(known)
        elif known or len(into.agents) < AGENTS:
            into.agents[agent] = _copy(lane)
    for lane in continued:
        standing.after_round(into, lane, origin, arisen)
    turn = stand_in.turn
    if stand_in.scores or stand_in.model_errors or (turn and turn.failure and turn.answered is not None):
        standing.after_setback(into, origin, arisen)


def _same(one: Turn, other: Turn) -> bool:
    return one.text == other.text and one.trace == other.trace and one.index in (0, other.index)


def _has_trace(into: Conduct, stand_in: Conduct) -> bool:
    return any(turn.trace == stand_in.recent[-1].trace for turn in into.recent)


def _complete(turn: Turn, later: Turn) -> None:
    """Add what the stand-in saw of a turn that the session knew already."""
    if turn.progress is None:
        turn.progress = later.progress
    if later.answered is not None:
        turn.answered, turn.answer = later.answered, later.answer
    turn.failure = later.failure or turn.failure
    turn.advised = turn.advised or later.advised


def _carries_on(lane: Lane, later: Lane) -> bool:
    return not later.count or later.until > lane.until


def _copy(lane: Lane) -> Lane:
    asks = [replace(ask) for ask in lane.asks]
    return replace(lane, asks=asks, calls=list(lane.calls), errors=list(lane.errors))
