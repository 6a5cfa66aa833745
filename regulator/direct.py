"""Events that come from the caller, with no span."""

from msgspec.structs import replace

from .decisions import AnyDecision, strictest
from .desk import Desk
from .detectors import Origin
from .events import SESSION, USER, Cost, Event, Observation, ToolCall, ToolResult
from .ledger.intake import take
from .sessions.report import standing


def tell(desk: Desk, seen: Observation, event: Event, *, traced: bool) -> AnyDecision:
    """`seen` holds the names, the time, fresh ids and, where `traced`, the span that the event is about."""
    names = seen.names or {}
    session = desk.session(names[SESSION])
    desk.visit(session, names.get(USER, ""), seen.service, seen.start, seen.end)
    if isinstance(event, Cost):
        # A session's user need be given only once.
        take(desk, [replace(seen, cost=event, names={USER: session.user} | names if session.user else names)])
    else:
        trace_id = seen.trace_id if traced else ""
        where = (trace_id, seen.parent_id, seen.start, seen.end)
        desk.observe(session, Origin(session.id, session.user, seen.service, *where, now=desk.now), (event,))
        if isinstance(event, ToolCall | ToolResult) and event.name:
            tally = session.tool(event.name)
            if isinstance(event, ToolCall):
                tally.asked += 1
            elif not event.quoted:
                tally.ran += 1
                tally.failed += event.failed
            desk.count_tools(session, (event.name,))
        desk.save()
    return strictest(standing(desk, session), session.id)
