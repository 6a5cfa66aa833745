"""Pairing a tool's result with the reply that asked for it, so that each run of a tool is judged once.

One run may be reported as an ask in a reply, by the tool's own span, and as a quote in the next prompt.
Whichever result comes first answers the ask, in that conversation's lane. A span whose ask is unknown goes
to a lane of its agent, apart from the conversations, so no lane sees a run twice.
"""

from collections.abc import Sequence
from typing import Final

from ..events import ToolCall, ToolResult
from .fingerprints import gist, of_call, of_result, short
from .origin import Origin
from .rounds import Rounds
from .state import NAME_CHARS, Ask, DetectorState, Lane, Run
from .turns import add_lane, to_front

AGENTS: Final = 8
_ASKS = 128
_QUOTES = 8
_EARLY = 4


def ask(conduct: DetectorState, rounds: Rounds, calls: Sequence[ToolCall], origin: Origin) -> Lane | None:
    """Take a reply's tool calls. Returns the lane if it now has a round to judge."""
    lane = conduct.lanes[-1] if conduct.lanes else add_lane(conduct, Lane())
    asks = [
        Ask(call.name[:NAME_CHARS], short(call.call_id), of_call(call.name, call.arguments))
        for call in calls[:_ASKS]
    ]
    unfinished = False
    if lane.asked:
        answered = len([old for old in lane.asks if old.ran or old.quoted])
        first, before = asks[0], lane.asks[0]
        same = first.id == before.id and first.call == before.call
        if same and (origin.start < lane.asked[1] or (first.id and not answered)):
            return None  # The guard's settlement and the call's span both report the reply.
        if not answered and origin.cost is None and not origin.span_id:
            # A direct caller reports the calls of one reply one by one.
            lane.asks = (lane.asks + asks)[-_ASKS:]
            return None
        unfinished = 0 < answered < len(lane.asks)
    conduct.count("assistant")
    if lane.asked and origin.end < lane.asked[0]:
        return None
    lane.asks, lane.asked = asks, (origin.start, origin.end)
    if conduct.early and _claim_early(conduct, rounds, lane, origin):
        return None if lane.pending else lane
    return lane if unfinished else None


def _claim_early(conduct: DetectorState, rounds: Rounds, lane: Lane, origin: Origin) -> bool:
    """A tool can finish before the streamed reply that asked for it does."""
    early, conduct.early = conduct.early, []
    claimed = False
    for run in early:
        asked = next((old for old in lane.asks if old.id == run.id and not old.ran), None)
        if asked and run.start >= origin.start:
            asked.ran = True
            rounds.add(lane, run, run.start - origin.start, joins=claimed)
            claimed = True
    return claimed


def answer(conduct: DetectorState, rounds: Rounds, result: ToolResult, origin: Origin) -> Lane | None:
    """Take a result. Returns its lane if it was news, and no call of its round is still awaited."""
    call_id = short(result.call_id)
    found = _find(conduct, result, call_id, origin)
    if result.quoted:
        return _quote(conduct, rounds, found, result, call_id, origin)
    conduct.count_results(own=1)
    if found:
        return _close(conduct, rounds, found, result, origin)
    run = _run(result, call_id, origin)
    if call_id and run.whole:
        conduct.early = [*conduct.early[1 - _EARLY :], run]
    conversations = (lane for lane in conduct.lanes if lane.prompt)
    if run.name in conduct.quoted or any(old.name == run.name for lane in conversations for old in lane.asks):
        return None  # Its conversation will quote it, and only there are sub-agents told apart.
    agent, trace = short(result.agent), short(origin.trace_id)
    lane = conduct.agents.pop(agent, None)
    if (
        lane is None
        or (lane.concluded and lane.trace != trace)
        or lane.until <= conduct.task_ended <= run.start
    ):
        lane = Lane()
    parent = short(origin.parent_id)
    if lane.trace == trace and lane.parent != parent:
        lane.inherited = len(lane.calls)
    lane.trace, lane.parent, lane.concluded = trace, parent, False
    conduct.agents[agent] = lane
    if len(conduct.agents) > AGENTS:
        del conduct.agents[next(iter(conduct.agents))]
    # The calls of one reply may run one after another.
    same_reply = conduct.wanted_tools and conduct.model_until < lane.until and run.whole not in lane.calls
    rounds.add(lane, run, conduct.thinking, joins=origin.start < lane.until or same_reply)
    return lane


def _quote(
    conduct: DetectorState,
    rounds: Rounds,
    found: tuple[Lane, Ask] | None,
    result: ToolResult,
    call_id: int,
    origin: Origin,
) -> Lane | None:
    mark = call_id or short(result.result or "", short(result.name))
    seen = mark in conduct.quotes
    if found:
        lane = found[0]
        if seen and lane.asked and origin.start < lane.asked[1]:
            return None  # Some providers give every call the same id, and this prompt is older than the ask.
    else:
        lane = conduct.lanes[-1] if conduct.lanes else add_lane(conduct, Lane())
        # Log records repeat the whole history, of which only the answers to the last reply are news.
        old_history = origin.cost is None and lane.asked and origin.start >= lane.asked[0]
        if (
            seen
            or old_history
            or not result.name
            or any(old.quoted and old.id == call_id for old in lane.asks)
        ):
            return None
    if not seen:
        conduct.quotes.append(mark)
        del conduct.quotes[:-_QUOTES]
    conduct.count_quotes(found[1].name if found else result.name[:NAME_CHARS], 1, result.failed)
    if found:
        to_front(conduct, lane)
        return _close(conduct, rounds, found, result, origin)
    if lane.asked:
        return None
    lane.joined_late = lane.joined_late or not lane.count
    rounds.add(lane, _run(result, call_id, origin), conduct.thinking, joins=origin.start <= lane.until)
    return lane


def _find(
    conduct: DetectorState, result: ToolResult, call_id: int, origin: Origin
) -> tuple[Lane, Ask] | None:
    """The ask that a result answers: by id, else by name, and then by arguments if several fit."""
    first, call = None, None
    for lane in reversed(conduct.lanes):
        if not lane.asked or origin.end < lane.asked[0]:
            continue
        for old in lane.asks:
            if old.quoted if result.quoted else old.ran:
                continue
            if old.id != call_id if old.id and call_id else old.name != result.name[:NAME_CHARS]:
                continue
            if first is None:
                first = lane, old
                continue
            call = of_call(result.name, result.arguments) if call is None else call
            if call in (0, first[1].call):
                return first
            if old.call == call:
                return lane, old
    return first


def _close(
    conduct: DetectorState, rounds: Rounds, found: tuple[Lane, Ask], result: ToolResult, origin: Origin
) -> Lane | None:
    lane, asked = found
    if asked.ran or asked.quoted:
        asked.ran = asked.quoted = True
        return None
    if not (result.quoted or result.failed) and result.result is None:
        return None  # The span was made with content off; the quote may yet tell what came back.
    parallel = len(lane.asks) > 1
    joins = parallel and any(old.ran or old.quoted for old in lane.asks)
    asked.ran, asked.quoted = not result.quoted, result.quoted
    rounds.add(lane, _run(result, asked.id, origin, asked), conduct.thinking, joins=joins)
    return None if parallel and lane.pending else lane


def _run(result: ToolResult, call_id: int, origin: Origin, asked: Ask | None = None) -> Run:
    name = asked.name if asked else result.name[:NAME_CHARS]
    call = (asked and asked.call) or of_call(result.name, result.arguments)
    whole, error = of_result(result, name, call)
    end = origin.start if result.quoted else origin.end
    return Run(
        name, call_id, whole, error, origin.start, end, call or short(name), gist(result, failed=bool(error))
    )
