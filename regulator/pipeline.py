"""The path from a span to a decision.

    observation ─► ledger ─► signed charges ─► sessions, budgets, subscribers
                      └────► new events ─────► detectors ─► decisions ─► sessions, subscribers, the span

Each stage knows nothing of those after it. This file alone passes one's results to the next.
"""

import logging
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from .budgets.spending import Budgets
from .corrections import MEMORIES
from .decisions import AnyDecision
from .detectors import DetectorState, Origin
from .events import SECOND, SERVICE, SESSION, USER, Event, ToolCall, ToolResult, TurnComplete
from .ledger import Charge, Ledger, LedgerEntry, SessionMerge, SpanRecord
from .policy import Policy
from .runtime import log_once
from .sessions.session import SESSIONS, Session
from .sessions.tracking import Sessions
from .stores import StoreError, Transaction
from .updates import CostUpdate, DecisionUpdate, Measure, Update


class Verdict(Struct, gc=False):
    """What to add to one span."""

    pico: int | None = None
    """Its cost, unless it is unknown or another span of the same call shows it."""
    decisions: Sequence[AnyDecision] = ()
    turns: int = 0
    """How many user turns it began."""


class Pipeline:
    """The stages, joined for one transaction. Call `begin` before each piece of work."""

    def __init__(self, tx: Transaction, policy: Policy) -> None:
        self.tx, self.policy = tx, policy
        self.ledger = Ledger(tx, policy.ledger)
        self.sessions = Sessions(tx)
        self.budgets = Budgets(tx, policy.rules)
        self._memories = tx[MEMORIES]
        self._lifetimes = replace(policy.lifetimes)
        self.begin(0)

    def begin(self, now: int, *, carried: bool = False) -> list[Update]:
        """Returns the list that collects what subscribers will hear. `carried` is as in `DecisionUpdate`."""
        self.now, self._carried = now, carried
        self._lifetimes.now, self.tx.lifetimes = -(-now // SECOND), self._lifetimes
        self._updates: list[Update] = []
        return self._updates

    def ingest(
        self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]], earlier: Sequence[Verdict] = ()
    ) -> list[Verdict]:
        """Take spans, each with its events, and return what to add to each.

        Spans from a journal have no events. In their place come the `earlier` verdicts on them.
        """
        verdicts = [Verdict() for _ in spans]
        entries = self.ledger.record(spans, events, self.now)
        if self.tx.source:
            self._prefetch(entries)
        for entry in entries:
            given, span, verdict = spans[entry.index], entry.span, verdicts[entry.index]
            logs = span.logs if given.source == "log" else None
            if not entry.new:
                verdict.pico, verdict.decisions = (
                    (None, logs.decisions) if logs else (span.shown_pico, span.decisions)
                )
                continue
            decisions = self.apply_corrections(entry) if entry.merges or entry.corrections else []
            if entry.events or entry.call or (earlier and entry.session):
                decisions += self._detect(entry, given, verdict, earlier[entry.index] if earlier else None)
            for charge in entry.charges:
                decisions += self._apply(charge, first=True)
            if given.cost and not logs:
                verdict.pico = span.shown_pico
            if decisions:
                verdict.decisions = (*verdict.decisions, *decisions)
                # A resend gets the same decisions.
                if logs:
                    logs.decisions += tuple(map(self.policy.storable, decisions))
                elif given.source != "open":
                    span.decisions += tuple(map(self.policy.storable, decisions))
        return verdicts

    def apply_corrections(self, entry: LedgerEntry) -> list[AnyDecision]:
        """Move sessions and charges as a late span or a better report requires."""
        decisions = [decision for merge in entry.merges for decision in self._merge(merge)]
        return decisions + [
            decision for charge in entry.corrections for decision in self._apply(charge, first=False)
        ]

    def observe(self, session: Session, origin: Origin, events: Sequence[Event]) -> list[AnyDecision]:
        """Show events to the detectors, and announce what they decide."""
        measures: list[Measure] = []
        try:
            decisions = self.policy.detectors.observe(
                session.detectors, origin, events, self._memories, measures
            )
        except StoreError:
            raise
        except Exception as error:
            kind = type(error).__name__
            log_once(
                f"detector {kind}",
                logging.ERROR,
                "A detector failed with %s and was skipped; spend is still counted",
                kind,
                error=error,
            )
            decisions = []
        self._updates += measures
        for event in events:
            if type(event) is ToolResult:
                if event.quoted and (event.failed or not session.has_replies):
                    self.sessions.recount_tools(session, session.detectors.quoted, self._updates)
            elif not session.has_replies and type(event) in (ToolCall, TurnComplete):
                session.has_replies = True
                self.sessions.recount_tools(session, session.detectors.quoted, self._updates)
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def count_tool(self, session: Session, event: ToolCall | ToolResult) -> None:
        """Count a tool that a caller reports with no span, and so outside the ledger."""
        if isinstance(event, ToolCall):
            self.sessions.count_tool(session, event.name, self._updates, requested=1)
        elif not event.quoted:
            self.sessions.count_tool(session, event.name, self._updates, ran=1, failed=event.failed)

    def announce(self, session: Session, decision: AnyDecision) -> None:
        """Record a decision that has just arisen, and pass it to subscribers."""
        self.sessions.add_decision(session, self.policy.storable(decision), self.now)
        self._updates.append(DecisionUpdate(decision, session.service, session.user, self._carried))

    def active(self, session: Session, user: str = "") -> list[AnyDecision]:
        """Every decision that stands for a session now. `user` is who asks, if not the session's user."""
        user, now = user or session.user, self.now
        decisions = self.policy.detectors.active(session.detectors, now, user)
        known = {SESSION: session.id, USER: user, SERVICE: session.service}
        lately = now - self.policy.config.detectors.cooldown * SECOND
        for found in self.budgets.active(session.budgets, known, now, lately) if self.policy.rules else ():
            same = (found.kind, found.evidence["budget"])
            recorded = (
                old
                for old in reversed(session.decisions.head)
                if (old.kind, old.evidence.get("budget")) == same
            )
            first = next(recorded, found)
            decisions.append(self.placed(found, session, first.trace_id, first.span_id, first.time))
        return [
            each if each.session == session.id else replace(each, session=session.id) for each in decisions
        ]

    def placed(
        self, decision: AnyDecision, session: Session, trace_id: str, span_id: str, time: int
    ) -> AnyDecision:
        """A budget's decision with its cause. A break also says how good the recent answers were."""
        quality = self.policy.detectors.mean_quality(session.detectors) if decision.stops else None
        evidence = decision.evidence if quality is None else decision.evidence | {"mean_quality": quality}
        return replace(
            decision, evidence=evidence, session=session.id, trace_id=trace_id, span_id=span_id, time=time
        )

    def _apply(self, charge: Charge, *, first: bool) -> list[AnyDecision]:
        """Pass one signed charge to its session, its budgets and subscribers."""
        names, start = charge.names, charge.time
        if charge.sign > 0:
            user, end = names.get(USER, ""), start + charge.duration
            session = self.sessions.visit(charge.session, SESSION in names, user, charge.service, start, end)
        else:
            session = self.sessions.records[charge.session]
        if not isinstance(charge, CostUpdate):
            self.sessions.add_tools(session, charge, self._updates)
            return []
        if first and 0 < session.break_at <= start and self._is_stopped(session):
            charge = replace(charge, after_break=True)
        self.sessions.add_call(session, charge)
        self._updates.append(charge)
        decisions = self.budgets.add(charge, session.budgets, first=first) if self.policy.rules else []
        for place, found in enumerate(decisions):
            decisions[place] = self.placed(
                found, session, charge.trace_id, charge.span_id, start + charge.duration
            )
            self.announce(session, decisions[place])
        return decisions

    def _detect(
        self, entry: LedgerEntry, given: SpanRecord, verdict: Verdict, earlier: Verdict | None
    ) -> list[AnyDecision]:
        span, names = entry.span, entry.names
        user, start, end = names.get(USER, ""), given.start, given.end
        session = self.sessions.visit(entry.session, SESSION in names, user, given.service, start, end)
        if earlier:
            return self._restore(session, earlier)
        cause, turns = span.id if given.source == "log" else span.cause, session.detectors.turns
        origin = Origin(
            session.id, session.user, given.service, span.trace, cause, start, end,
            session.named, entry.call, False, self.now, span.parent,
        )  # fmt: skip
        decisions = self.observe(session, origin, entry.events)
        verdict.turns = session.detectors.turns - turns
        return decisions

    def _restore(self, session: Session, earlier: Verdict) -> list[AnyDecision]:
        """Keep what the detectors made of a span whose text is gone. Budgets decide afresh."""
        decisions = [
            replace(old, session=session.id) for old in earlier.decisions if "budget" not in old.evidence
        ]
        self.policy.detectors.restore(session.detectors, earlier.turns, decisions, self.now)
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def _merge(self, merge: SessionMerge) -> list[AnyDecision]:
        """Moves the detectors' state and the decisions. The spend moves with the corrections that follow."""
        provisional, sessions = self.sessions.records[merge.provisional], self.sessions
        provisional.named |= merge.session == merge.provisional
        if provisional.named or not provisional.updated:
            return []
        times = (provisional.started, provisional.updated)
        session = sessions.visit(
            merge.session, merge.named, merge.user or provisional.user, provisional.service, *times
        )
        sessions.move_decisions(provisional, session, self.now)
        session.has_replies |= provisional.has_replies
        state, provisional.detectors = provisional.detectors, DetectorState()
        decisions = self.policy.detectors.merge(
            session.detectors, state, session.id, session.user, self._memories
        )
        sessions.recount_tools(provisional, state.quoted, self._updates)
        sessions.recount_tools(session, session.detectors.quoted, self._updates)
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def _is_stopped(self, session: Session) -> bool:
        if not any(decision.stops for decision in self.active(session)):
            session.break_at = 0
            return False
        message = "Session %r was stopped and goes on spending. Guard its model client, or act on `decide`."
        log_once("spending after a break", logging.WARNING, message, session.id)
        return True

    def _prefetch(self, entries: list[LedgerEntry]) -> None:
        """Read in bulk what the entries will change."""
        charges = [charge for entry in entries for charge in (*entry.corrections, *entry.charges)]
        sessions = {charge.session for charge in charges} | {
            entry.session for entry in entries if entry.session
        }
        users = {user for entry in entries if entry.events and (user := entry.names.get(USER))}
        self.tx.prefetch((SESSIONS, sessions), (MEMORIES, users), *self.budgets.accounts_for(charges))
