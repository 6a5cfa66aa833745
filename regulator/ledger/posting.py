"""Adding a booking to its session and budgets, or taking it back."""

from msgspec.structs import replace

from ..budgets.accounts import Call
from ..budgets.spending import charge
from ..decisions import AnyDecision
from ..desk import Desk
from ..sessions.session import STEPS, Entry, Session, Step
from ..updates import CostUpdate
from .records import Booking, Node


def post(desk: Desk, node: Node, booking: Booking, sign: int, first: bool) -> list[AnyDecision]:
    """`first` says that no report of this call was charged before. Returns the decisions that arise."""
    entry, key = booking.entry, node.trace + node.span
    session = desk.session(booking.session, booking.named)
    if sign > 0:
        desk.visit(session, booking.user, node.service, node.start, node.end)
    step = None
    if booking.ran:
        tally, duration = session.tool(node.tool_name), node.end - node.start
        tally.ran += sign
        tally.failed += sign * node.tool_failed
        tally.duration += sign * duration
        desk.count_tools(session, (node.tool_name,))
        step = Step(key, "tool", node.tool_name, node.start, duration, node.tool_failed)
    if booking.asked:
        for name in booking.asked:
            session.tool(name).asked += sign
        desk.count_tools(session, booking.asked)
    if entry and (cost := node.cost):
        usage = entry.usage
        session.model(entry.model).add(entry, sign)
        session.pico += sign * entry.pico
        session.duration += sign * entry.duration
        doubtful = node.source == "log" or cost.operation == "agent"
        desk.updates.append(
            CostUpdate(
                sign, key, session.id, booking.user, node.service, entry.provider, entry.model, usage,
                entry.pico, entry.estimated_pico, entry.saved_pico, entry.calls, entry.unpriced,
                entry.unmetered, entry.error, entry.duration / 1e9, doubtful,
            )
        )  # fmt: skip
        step = Step(
            key, "model", entry.model, node.start, entry.duration, bool(entry.error),
            usage.input_tokens, usage.output_tokens, entry.pico, cost.finish_reason,
        )  # fmt: skip
    if step:
        STEPS.append(
            desk.tx, session.id, session.steps, step if sign > 0 else Step(key), desk.policy.session_ttl
        )
    return _charge(desk, node, session, booking, entry, sign, first) if entry and booking.postings else []


def _charge(
    desk: Desk, node: Node, session: Session, booking: Booking, entry: Entry, sign: int, first: bool
) -> list[AnyDecision]:
    decisions: list[AnyDecision] = []
    for posting in booking.postings:
        rule = desk.policy.rule_named.get(posting.budget)
        if rule is None or rule.unit != posting.unit or (rule.per == "request" and not first):
            continue
        estimated = (
            bool(entry.estimated_pico) if rule.unit == "usd" else entry.unmetered and rule.unit == "tokens"
        )
        call = Call(sign, posting.amount, estimated, node.start, entry.model)
        for found in charge(desk, session, rule, posting.key, call):
            decision = replace(
                found, session=session.id, trace_id=node.trace, span_id=node.cause, time=node.end
            )
            desk.announce(session, decision)
            decisions.append(decision)
    return decisions
