"""What each report of a call should add to the totals, given all that is now known."""

from collections.abc import Sequence

from ..budgets.rule import UNATTRIBUTED
from ..decisions import AnyDecision
from ..desk import Desk
from ..events import SECOND, SERVICE, SESSION, USER, Cost
from ..sessions.session import Entry
from .likeness import rank
from .lineage import Lineage
from .posting import post
from .records import BY_SILENCE, EMBEDDED, METERED, NODES, UNMETERED, WAITING, Booking, Node, Posting

_MAX_REPORTS = 32


class Books:
    def __init__(self, desk: Desk, lineage: Lineage) -> None:
        self._desk, self._lineage = desk, lineage
        self._tx, self._policy = desk.tx, desk.policy

    def twins(self, node: Node) -> list[Node]:
        return [twin for key in node.twins if (twin := self._tx.get(NODES, key))]

    def rebook(self, node: Node, names: dict[str, str] | None = None) -> list[AnyDecision]:
        """Book a span and every other report of its call. Doing so again changes nothing."""
        if node.twins:
            bookings = self._bookings(node)
        else:
            bookings = [
                (node, self._booking(node, (), node.trace, self._names(node) if names is None else names))
            ]
        desk, first = self._desk, True
        for report, booking in bookings:
            if old := report.booked:
                first = first and not old.entry
                if old != booking:
                    post(desk, report, old, -1, first)
        decisions: list[AnyDecision] = []
        for report, booking in bookings:
            if booking != report.booked:
                report.booked = booking
                self._tx.put(NODES, report.trace + report.span, report, self._policy.span_ttl)
                if booking:
                    decisions += post(desk, report, booking, 1, first)
        return decisions

    def _names(self, node: Node) -> dict[str, str]:
        if not node.enrolled:
            self._tx.put(NODES, node.trace + node.span, node, self._policy.span_ttl)
        return self._lineage.resolve(node, self._lineage.trace(node.trace))

    def _bookings(self, node: Node) -> list[tuple[Node, Booking | None]]:
        reports = [node]
        for report in reports:
            if len(reports) < _MAX_REPORTS:
                reports += [twin for twin in self.twins(report) if not any(twin is seen for seen in reports)]
        reports.sort(key=rank)
        own = [self._names(report) for report in reports]
        shared = {name: value for names in own for name, value in names.items()}
        # A provider's SDK may put its span in a trace of its own, away from the agent's tools.
        homes = [r.trace for r in reports if not (r.cost and r.cost.firsthand)] or [reports[0].trace]
        return [
            (r, self._booking(r, self.twins(r), r.trace if r.trace in homes else homes[0], shared | names))
            for r, names in zip(reports, own, strict=True)
        ]

    def _booking(self, node: Node, twins: Sequence[Node], home: str, names: dict[str, str]) -> Booking | None:
        cost, asked, entry, believed = node.cost, node.asked or node.logged_asks, None, True
        if twins:
            own = rank(node)
            better = [twin for twin in twins if rank(twin) > own]
            believed = not better
            if any(twin.asked or twin.logged_asks for twin in better):
                asked = ()
        if cost and believed and not (node.covers and self._repeats(node, cost)):
            if cost.operation != "agent":
                entry = self._policy.entry(cost, node.start, node.end, 1)
            elif cost.metered:
                entry = self._policy.entry(cost, node.start, node.end, 0 if node.covers & UNMETERED else 1)
        ran = believed and bool(node.tool)
        if not (entry or ran or asked):
            return None
        session = names.get(SESSION)
        postings = self._postings(node, twins, entry, home, names) if entry and self._policy.rules else ()
        return Booking(session or home, bool(session), names.get(USER, ""), entry, ran, asked, postings)

    def _repeats(self, node: Node, cost: Cost) -> bool:
        """Whether a span's usage only repeats that of the calls beneath it."""
        usage = cost.usage
        if cost.operation == "agent":
            embeds_only = not (usage and usage.output_tokens)
            return bool(node.covers & METERED or (node.covers & EMBEDDED and embeds_only))
        if not usage or len(node.below) < 2:
            return False
        below = (self._tx.get(NODES, node.trace + span) for span in node.below)
        parts = [
            part
            for inner in below
            if inner and not inner.covers and (part := inner.cost and inner.cost.usage)
        ]
        total = (sum(part.input_tokens for part in parts), sum(part.output_tokens for part in parts))
        return len(parts) > 1 and total == (usage.input_tokens, usage.output_tokens)

    def _postings(
        self, node: Node, twins: Sequence[Node], entry: Entry, home: str, names: dict[str, str]
    ) -> tuple[Posting, ...]:
        service = node.service or next((twin.service for twin in twins if twin.service), UNATTRIBUTED)
        names = {SESSION: home, **names, SERVICE: service, "model": entry.model, "provider": entry.provider}
        usage = (node.cost and node.cost.guess) or self._policy.assumed if entry.unmetered else entry.usage
        postings: list[Posting] = []
        for rule in self._policy.rules:
            if rule.covers(names):
                key = rule.key(names)
                unsure = key is None or self._lineage.is_guess(node, rule.per)
                if not (unsure and self._wait(node, twins, home)):
                    amount = rule.amount(entry.pico + entry.estimated_pico, usage, entry.calls)
                    postings.append(Posting(rule.name, rule.unit, key or UNATTRIBUTED, amount))
        return tuple(postings)

    def _wait(self, node: Node, twins: Sequence[Node], home: str) -> bool:
        """Hold a charge back until its trace names the key, ends or falls silent, if it can wait."""
        trace, now, retention = self._lineage.trace(home), self._desk.now or 1, self._policy.config.retention
        # A reservation was already held against the shared key, so its cost cannot wait.
        if trace.ended or any(report.source in ("settlement", "direct") for report in (node, *twins)):
            return False
        trace.waiting = trace.waiting or now
        # A trace that never falls silent is closed while its first spans are still remembered.
        heard = max(1, min(now, trace.waiting + int((retention.spans / 2 - retention.open_traces) * SECOND)))
        self._tx.put(WAITING, home, heard, None, BY_SILENCE, -heard / SECOND)
        return True
