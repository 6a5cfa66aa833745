"""Handing what was made of a trace to the session that it names late."""

from msgspec.structs import replace

from ..decisions import AnyDecision
from ..desk import Desk
from ..detectors import DetectorState
from ..sessions.session import BY_STOP, DECISIONS, STOPS


def adopt(desk: Desk, trace_id: str, name: str, user: str) -> list[AnyDecision]:
    """Moves the detectors' state and the decisions. The spend moves when its spans are booked again."""
    tx, stand_in = desk.tx, desk.session(trace_id, named=False)
    stand_in.named |= name == trace_id
    if stand_in.named or not stand_in.updated:
        return []
    session = desk.session(name)
    desk.visit(session, user or stand_in.user, stand_in.service, stand_in.started, stand_in.updated)
    for decision in DECISIONS.read(tx, trace_id, stand_in.decisions):
        desk.record(session, replace(decision, session=name))
    DECISIONS.clear(tx, trace_id, stand_in.decisions)
    if tx.get(STOPS, trace_id):
        tx.delete(STOPS, trace_id, BY_STOP)
    session.raised += [mark for mark in stand_in.raised if mark not in session.raised]
    session.has_replies |= stand_in.has_replies
    conduct, stand_in.conduct = stand_in.conduct, DetectorState()
    decisions = desk.policy.detectors.merge(session.conduct, conduct, name, session.user, desk.memories)
    desk.count_tools(stand_in, conduct.quoted)
    desk.count_tools(session, session.conduct.quoted)
    for decision in decisions:
        desk.announce(session, decision)
    return decisions
