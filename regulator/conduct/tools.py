"""Pairing a tool's result with the reply that asked for it, so that each execution is judged once.

One execution may be reported as an ask in a reply, by the tool's own span, and as a quote in the next
prompt. Whichever result comes first answers the ask, in that conversation's lane. A span whose ask is
unknown goes to a lane of its agent, apart from the conversations, so no lane sees an execution twice.
"""

from collections.abc import Sequence

from ..events import ToolCall, ToolResult
from .fingerprints import of_call, short
from .rounds import Rounds
from .state import Ask, Conduct, Lane, Origin
from .turns import add_lane, to_front

NAME_CHARS = 128
TOOL_NAMES = 256
AGENTS = 8
_ASKS = 128
_QUOTES = 12


def ask(conduct: Conduct, calls: Sequence[ToolCall], origin: Origin) -> Lane | None:
    """Take a reply's tool calls. Returns the lane if that closes a round which was left unfinished."""
    lane = conduct.lanes[-1] if conduct.lanes else add_lane(conduct, Lane())
    asks = [
        Ask(
            call.name[:NAME_CHARS],
            short(call.call_id) if call.call_id else 0,
            of_call(call.name, call.arguments),
        )
        for call in calls[:_ASKS]
    ]
    answered = sum([old.ran or old.quoted for old in lane.asks])
    if lane.asked:
        if asks[0].id == lane.asks[0].id and asks[0].call == lane.asks[0].call:
            if origin.start < lane.asked[1] or (asks[0].id and not answered):
                return None  # The guard's settlement and the call's span both report the reply.
        if not answered and origin.cost is None and not origin.span_id:
            # A direct caller reports the calls of one reply one by one.
            lane.asks = (lane.asks + asks)[-_ASKS:]
            return None
    conduct.count("assistant")
    if lane.asked and origin.end < lane.asked[0]:
        return None
    unfinished = 0 < answered < len(lane.asks)
    lane.asks, lane.asked = asks, (origin.start, origin.end)
    return lane if unfinished else None


def answer(conduct: Conduct, rounds: Rounds, result: ToolResult, origin: Origin) -> Lane | None:
    """Take a result. Returns its lane if it was news, and no call of its round is still awaited."""
    call_id = short(result.call_id) if result.call_id else 0
    if result.quoted:
        return _quote(conduct, rounds, result, call_id, origin)
    conduct.own_results += 1
    if found := _find(conduct, result, call_id, origin):
        return _close(conduct, rounds, *found, result, origin)
    name = result.name[:NAME_CHARS]
    if name in conduct.quoted or any(
        old.name == name for lane in conduct.lanes if lane.prompt for old in lane.asks
    ):
        return None  # Its conversation will quote it, and only there are sub-agents told apart.
    agent = short(result.agent)
    lane = conduct.agents.pop(agent, None) or Lane()
    conduct.agents[agent] = lane
    if len(conduct.agents) > AGENTS:
        del conduct.agents[next(iter(conduct.agents))]
    joins = origin.start < lane.until
    return _record(conduct, rounds, lane, result, name, of_call(result.name, result.arguments), origin, joins)


def count_results(conduct: Conduct) -> None:
    if results := max(conduct.own_results, conduct.quoted_results):
        conduct.messages["tool"] = results


def _quote(conduct: Conduct, rounds: Rounds, result: ToolResult, call_id: int, origin: Origin) -> Lane | None:
    mark = call_id or short(result.result or "", short(result.name))
    seen = mark in conduct.quotes
    found = _find(conduct, result, call_id, origin)
    if found and seen and found[0].asked and origin.start < found[0].asked[1]:
        return None  # Some providers give every call the same id, and this prompt is older than the ask.
    lane = conduct.lanes[-1] if conduct.lanes else add_lane(conduct, Lane())
    if not found:
        known = any(old.quoted and old.id == call_id for old in lane.asks)
        # Log records repeat the whole history, of which only the answers to the last reply are news.
        if seen or known or (origin.cost is None and lane.asked and origin.start >= lane.asked[0]):
            return None
    if not seen:
        conduct.quotes.append(mark)
        del conduct.quotes[:-_QUOTES]
    conduct.quoted_results += 1
    name = found[1].name if found else result.name[:NAME_CHARS]
    if name in conduct.quoted or len(conduct.quoted) < TOOL_NAMES:
        counts = conduct.quoted.setdefault(name, [0, 0])
        counts[0] += 1
        counts[1] += result.failed
    if found:
        to_front(conduct, found[0])
        return _close(conduct, rounds, *found, result, origin)
    if lane.asked:
        return None
    lane.joined_late = lane.joined_late or not lane.count
    joins = origin.start <= lane.until
    return _record(conduct, rounds, lane, result, name, of_call(result.name, result.arguments), origin, joins)


def _find(conduct: Conduct, result: ToolResult, call_id: int, origin: Origin) -> tuple[Lane, Ask] | None:
    """The ask that a result answers: by id, else by name, and then by arguments if several fit."""
    fitting = [
        (lane, old)
        for lane in reversed(conduct.lanes)
        if lane.asked and origin.end >= lane.asked[0]
        for old in lane.asks
        if not (old.quoted if result.quoted else old.ran)
        and (old.id == call_id if old.id and call_id else old.name == result.name[:NAME_CHARS])
    ]
    if len(fitting) > 1 and (call := of_call(result.name, result.arguments)):
        return next((pair for pair in fitting if pair[1].call == call), fitting[0])
    return fitting[0] if fitting else None


def _close(
    conduct: Conduct, rounds: Rounds, lane: Lane, asked: Ask, result: ToolResult, origin: Origin
) -> Lane | None:
    news = not (asked.ran or asked.quoted)
    joins = news and len(lane.asks) > 1 and any(old.ran or old.quoted for old in lane.asks)
    if result.quoted:
        asked.quoted = True
    elif result.result is not None or result.failed:
        asked.ran = True
    else:
        return None  # The span was made with content off; the quote may yet tell what came back.
    if not news:
        return None
    call = asked.call or of_call(result.name, result.arguments)
    _record(conduct, rounds, lane, result, asked.name, call, origin, joins)
    return None if len(lane.asks) > 1 and lane.pending else lane


def _record(
    conduct: Conduct,
    rounds: Rounds,
    lane: Lane,
    result: ToolResult,
    name: str,
    call: int,
    origin: Origin,
    joins: bool,
) -> Lane:
    end = origin.start if result.quoted else origin.end
    idle = origin.start - lane.until - conduct.thinking
    rounds.record(lane, result, name, call, (max(0, idle), end - origin.start), joins=joins)
    lane.until = max(lane.until, end)
    return lane
