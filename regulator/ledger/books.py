"""Bringing the totals in line with what is now known of a call."""

from msgspec.structs import replace

from ..budgets.rule import UNATTRIBUTED
from ..budgets.spending import charge
from ..decisions import AnyDecision
from ..desk import Desk
from ..events import SERVICE, SESSION, USER
from ..sessions.session import STEPS, Entry, Session, Step
from ..updates import CostUpdate
from .lineage import Lineage
from .pairing import UNMETERED, is_covered, rank
from .records import BY_SILENCE, NODES, WAITING, Booking, Node, Posting

_MAX_REPORTS = 32


class Books:
    def __init__(self, desk: Desk, lineage: Lineage) -> None:
        self._desk, self._lineage = desk, lineage
        self._tx, self._policy = desk.tx, desk.policy

    def twins(self, node: Node) -> list[Node]:
        return [twin for key in node.twins if (twin := self._tx.get(NODES, key))]

    def rebook(self, node: Node) -> list[AnyDecision]:
        """Book a span and every other report of its call. Doing so again changes nothing."""
        if not node.twins:
            changes = [(node, self._booking(node, [], node.trace, self._names(node)))]
        else:
            reports = self._reports(node)
            shared: dict[str, str] = {}
            for report in reports:
                shared.update(self._names(report))
            # A provider's SDK may put its span in a trace of its own, away from the agent's tools.
            home = min(reports, key=lambda report: bool(report.cost and report.cost.firsthand)).trace
            changes = [
                (report, self._booking(report, self.twins(report), home, shared)) for report in reports
            ]
        changes = [(report, booking) for report, booking in changes if booking != report.booked]
        for report, _ in changes:
            if report.booked:
                self._post(report, report.booked, -1)
        decisions: list[AnyDecision] = []
        for report, booking in changes:
            if booking:
                decisions += self._post(report, booking, 1)
            report.booked = booking
            self._tx.put(NODES, report.trace + report.span, report, self._policy.span_ttl)
        return decisions

    def _names(self, node: Node) -> dict[str, str]:
        if not node.enrolled:
            self._lineage.enrol(node)
        names = self._lineage.resolve(node)
        if node.service:
            names[SERVICE] = node.service
        return names

    def _reports(self, node: Node) -> list[Node]:
        """All reports of one call, the most believed last."""
        found = [node]
        for report in found:
            if len(found) < _MAX_REPORTS:
                found += [twin for twin in self.twins(report) if not any(twin is seen for seen in found)]
        return sorted(found, key=rank)

    def _booking(self, node: Node, twins: list[Node], home: str, names: dict[str, str]) -> Booking | None:
        cost, asked, entry = node.cost, _asked(node), None
        believed = True
        if twins:
            own = rank(node)
            believed = all(own > rank(twin) for twin in twins)
            if asked and any(_asked(twin) and rank(twin) > own for twin in twins):
                asked = ()
        if cost and believed:
            if cost.operation != "agent":
                entry = self._policy.entry(cost, node.start, node.end, 1)
            elif cost.metered and not is_covered(node, cost):
                entry = self._policy.entry(cost, node.start, node.end, 0 if node.covers & UNMETERED else 1)
        ran = believed and bool(node.tool)
        if not (entry or ran or asked):
            return None
        session = names.get(SESSION)
        postings = self._postings(node, twins, entry, home, names) if entry and self._policy.rules else ()
        return Booking(session or home, bool(session), names.get(USER, ""), entry, ran, asked, postings)

    def _postings(
        self, node: Node, twins: list[Node], entry: Entry, home: str, names: dict[str, str]
    ) -> tuple[Posting, ...]:
        names = {SESSION: home, **names, "model": entry.model, "provider": entry.provider}
        usage = (node.cost and node.cost.guess) or self._policy.assumed if entry.unmetered else entry.usage
        postings: list[Posting] = []
        for rule in self._policy.rules:
            if not rule.covers(names):
                continue
            key = rule.key(names)
            if key is None:
                trace = self._lineage.trace(home)
                # A reservation was already held against the shared key, so its cost cannot wait.
                settled = any(report.source in ("settlement", "direct") for report in (node, *twins))
                if not (trace.ended or settled or rule.per == SERVICE):
                    trace.waiting = True
                    self._tx.put(WAITING, home, self._desk.now or 1, None, BY_SILENCE, -self._desk.now / 1e9)
                    continue
            amount = rule.amount(entry.pico + entry.estimated_pico, usage, entry.calls)
            postings.append(Posting(rule.name, rule.unit, key or UNATTRIBUTED, amount))
        return tuple(postings)

    def _post(self, node: Node, booking: Booking, sign: int) -> list[AnyDecision]:
        desk, entry, key = self._desk, booking.entry, node.trace + node.span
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
        for name in booking.asked:
            session.tool(name).asked += sign
        desk.count_tools(session, booking.asked)
        if entry:
            step = self._post_call(node, session, booking, entry, sign)
        if step:
            STEPS.append(
                self._tx, session.id, session.steps, step if sign > 0 else Step(key), self._policy.session_ttl
            )
        return self._post_budgets(node, session, booking, entry, sign) if entry and booking.postings else []

    def _post_call(self, node: Node, session: Session, booking: Booking, entry: Entry, sign: int) -> Step:
        key, usage, cost = node.trace + node.span, entry.usage, node.cost
        session.model(entry.model).add(entry, sign)
        session.pico += sign * entry.pico
        session.duration += sign * entry.duration
        doubtful = node.source == "log" or (cost is not None and cost.operation == "agent")
        self._desk.updates.append(
            CostUpdate(
                *(sign, key, session.id, booking.user, node.service, entry.provider, entry.model, usage),
                *(entry.pico, entry.estimated_pico, entry.saved_pico, entry.calls, entry.unpriced),
                *(entry.unmetered, entry.error, entry.duration / 1e9, doubtful),
            )
        )
        finish = cost.finish_reason if cost else ""
        tokens = (usage.input_tokens, usage.output_tokens)
        return Step(
            key,
            "model",
            entry.model,
            node.start,
            entry.duration,
            bool(entry.error),
            *tokens,
            entry.pico,
            finish,
        )

    def _post_budgets(
        self, node: Node, session: Session, booking: Booking, entry: Entry, sign: int
    ) -> list[AnyDecision]:
        decisions: list[AnyDecision] = []
        for posting in booking.postings:
            rule = self._policy.rule_named.get(posting.budget)
            if rule is None or rule.unit != posting.unit or (rule.per == "request" and node.booked):
                continue
            estimated = (
                bool(entry.estimated_pico)
                if rule.unit == "usd"
                else entry.unmetered and rule.unit == "tokens"
            )
            arisen = charge(
                self._desk,
                session,
                rule,
                posting.key,
                posting.amount,
                sign,
                estimated,
                node.start,
                entry.model,
            )
            for decision in arisen:
                span = node.span if node.source == "span" else node.parent or node.span
                decision = replace(
                    decision, session=session.id, trace_id=node.trace, span_id=span, time=node.end
                )
                self._desk.announce(session, decision)
                decisions.append(decision)
        return decisions


def _asked(node: Node) -> tuple[str, ...]:
    return node.asked or node.logged_asks
