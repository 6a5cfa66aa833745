"""The path from a span to a decision.

    observation ─► ledger ─► signed charges ─► sessions, budgets, history, subscribers
                      └────► new events ─────► detectors ─► decisions ─► sessions, outbox, subscribers, span

Each stage knows nothing of those after it. This file alone passes one's results to the next.
"""

import logging
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from .budgets.learned import LearnedLimits
from .budgets.spending import Budgets
from .counters import counters_of, later_counters
from .decisions import AnyDecision, BudgetAlert, CircuitBreak
from .detectors import Origin
from .detectors.hashes import short
from .events import SECOND, Event, ToolCall, ToolResult, TurnComplete
from .history.recording import Recorder
from .ledger import Charge, Ledger, LedgerEntry, SpanRecord
from .notifications import outbox
from .owner_keys import SERVICE, SESSION, USER
from .policy import Policy
from .runtime import log_once
from .sessions.findings import Findings
from .sessions.merging import SessionMerger
from .sessions.session import SESSIONS, Session
from .sessions.stopped import set_break
from .sessions.tracking import Sessions
from .stored_corrections import MEMORIES
from .stores import StoreError, Transaction
from .updates import CostUpdate, DecisionUpdate


class Verdict(Struct, frozen=True, gc=False):
    """What to add to one span."""

    pico: int | None = None
    """Its cost, unless it is unknown or another span of the same call shows it."""
    decisions: Sequence[AnyDecision] = ()
    turns: int = 0
    """How many user turns it began."""
    nudge: bool = False
    """Its turn is a program's way to carry the conversation on, and so ends no break."""


NOTHING = Verdict()
_EXPORT_DELAY = 2 * SECOND
"""A coding agent's hooks can stop it only once the record of the call that passed its cap has come."""


class Pipeline:
    """The stages, joined for one transaction. `pipeline_for` makes it ready for each piece of work.

    Budgets get each charge at once, since it may raise a decision. Sessions, findings and the history get
    theirs later and many together, in `catch_up`, which is faster.
    """

    def __init__(self, tx: Transaction, policy: Policy) -> None:
        self.tx, self.policy = tx, policy
        self.ledger = Ledger(tx, policy.ledger)
        self.sessions = Sessions(tx)
        self.budgets = Budgets(tx, policy.rules)
        self._learned = LearnedLimits(tx, self.budgets, policy.config.detectors.learned)
        self._history = Recorder(tx, policy.services, policy.history_attributes)
        self._findings = Findings(tx, self.ledger, policy.prices, self._history)
        self._memories = tx[MEMORIES]
        self._waiting: list[tuple[Session, Charge, bool]] = []
        """The charges for `catch_up`, each with whether it is its call's first."""
        self.now = 0
        self.carried = False
        """Whether the present work has spans on which to put its decisions."""
        tx.lifetimes = policy.lifetimes

    def ingest(
        self, spans: Sequence[SpanRecord], events: Sequence[Sequence[Event]], earlier: Sequence[Verdict] = ()
    ) -> list[Verdict]:
        """Take spans, each with its events, and return what to add to each.

        Spans from a journal have no events. In their place come the `earlier` verdicts on them.
        """
        return self._process(self.ledger.place(spans, events), len(spans), earlier)

    def estimate_overdue(self, conversations: Sequence[str], heard_by: int) -> None:
        """Charge the requests in these coding agents' conversations that have had no answer for too long."""
        self._process(self.ledger.place_overdue(conversations, heard_by, self.now), len(conversations), ())

    def _process(self, entries: list[LedgerEntry], count: int, earlier: Sequence[Verdict]) -> list[Verdict]:
        """Charge what the ledger has just placed, and show its events to the detectors."""
        if corrects := self.ledger.may_correct:
            self.catch_up()  # Findings read a charge's span, which a correction is about to change.
        entries = self.ledger.charge(entries, self.now)
        if corrects:
            self._findings.expect(charge for entry in entries for charge in entry.corrections)
        if self.tx.source is not None:
            self._prefetch(entries)
        verdicts, pause = [NOTHING] * count, self.tx.pause
        for entry in entries:
            if pause:
                pause()
            given, index, session, turns = entry.given, entry.index, None, 0
            decisions = self.apply_corrections(entry) if entry.corrections or entry.merges else []
            if (names := entry.names) is not None and (entry.events or entry.call or earlier):
                user, named = names.get(USER, ""), SESSION in names
                session = self.sessions.visit(
                    entry.session, named, user, given.service, given.start, given.end
                )
                turns = session.detectors.turns
                if earlier:
                    decisions += self._restore(session, earlier[index])
                else:
                    decisions += self.observe(session, self._origin(session, entry), entry.events)
                turns = session.detectors.turns - turns
            if given.conversation or given.match or (session and session.detectors.hooks):
                self._note_report(entry)
            for charge in entry.charges:
                self._apply(charge, True, session, decisions)
            if decisions or turns or verdicts[index] is not NOTHING or not entry.new:
                verdicts[index] = self._verdict(entry, verdicts[index], decisions, turns, session)
            elif given.cost and given.source != "log":
                verdicts[index] = Verdict(entry.span.shown_pico)
        return verdicts

    def apply_corrections(self, entry: LedgerEntry) -> list[AnyDecision]:
        """Move sessions and charges as a late span or a better report requires."""
        decisions: list[AnyDecision] = []
        for merge in entry.merges:
            self.catch_up()
            merger = SessionMerger(self.tx, self.sessions, self._learned, self.policy.detectors)
            for decision in merger.merge(merge, entry.corrections):
                self.announce(self.sessions.records[merge.session], decision)
                decisions.append(decision)
        for charge in entry.corrections:
            self._apply(charge, False, None, decisions)
        return decisions

    def catch_up(self) -> None:
        """Pass the waiting charges to their sessions, the findings and the history."""
        waiting, self._waiting = self._waiting, []
        for session, charge, first in waiting:
            if type(charge) is CostUpdate:
                counters = counters_of(charge)
                self.sessions.add_call(session, charge, counters)
                reusable = self._findings.add(session, charge, first)
                self._history.add(charge, counters + later_counters(charge, reusable))
            else:
                self.sessions.add_tools(session, charge)

    def finish(self) -> None:
        """Complete the records, which are about to be stored."""
        self.catch_up()
        self._history.store()
        self.ledger.finish()
        self.sessions.drop_steps_of_merged()

    def observe(self, session: Session, origin: Origin, events: Sequence[Event]) -> list[AnyDecision]:
        """Show events to the detectors, and announce what they decide."""
        try:
            decisions = self.policy.detectors.observe(
                session.detectors, origin, events, self._memories, self.tx.updates
            )
        except StoreError:
            raise
        except Exception as error:
            message = "A detector failed with %s and was skipped; spend is still counted"
            log_once(f"detector {type(error)}", logging.ERROR, message, type(error).__name__, error=error)
            decisions = []
        for event in events:
            if type(event) is ToolResult:
                if event.quoted and (event.failed or not session.has_replies):
                    self.catch_up()
                    self.sessions.add_quotes(session, origin.start)
            elif not session.has_replies and type(event) in (ToolCall, TurnComplete):
                session.has_replies = True
                self.sessions.recount_tools(session, session.detectors.quoted)
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def count_tool(self, session: Session, event: ToolCall | ToolResult, time: int) -> None:
        """Count a tool that a caller reports with no span, and so outside the ledger."""
        if isinstance(event, ToolCall):
            self.sessions.add_reported_tool(session, event.name, time, failed=None)
        elif not event.quoted:
            self.sessions.add_reported_tool(session, event.name, time, failed=event.failed)

    def announce(self, session: Session, decision: AnyDecision) -> None:
        """Record a decision that has just arisen, and pass it to webhooks and subscribers."""
        self.sessions.add_decision(session, self.policy.storable(decision), self.now)
        if isinstance(decision, CircuitBreak):
            self._learned.stopped(session.budgets.run, decision)
        outbox.add(self.tx, self.policy.webhooks, decision, session.service, session.user, self.now)
        self.tx.updates.append(DecisionUpdate(decision, session.service, session.user, self.carried))

    def active(self, session: Session, user: str = "") -> list[AnyDecision]:
        """Every decision that stands for a session now. `user` is who asks, if not the session's user."""
        user, now = user or session.user, self.now
        decisions = self.policy.detectors.active(session.detectors, now, user)
        decisions = [session.halt, *decisions] if session.halt else decisions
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
        decisions += [alert] if (alert := session.budgets.run.alert) else []
        return [
            each if each.session == session.id else replace(each, session=session.id) for each in decisions
        ]

    def alerts(self, session: Session) -> list[AnyDecision]:
        """The budgets' alerts that stand for a session now."""
        if not (self.policy.has_alerts or session.budgets.run.alert):
            return []
        return [decision for decision in self.active(session) if isinstance(decision, BudgetAlert)]

    def confirm_break(self, session: Session) -> bool:
        """Whether a session is still stopped. If it is not, it leaves the list of those that are."""
        if not (stands := any(decision.stops for decision in self.active(session))):
            set_break(self.tx, session, 0)
        return stands

    def placed(
        self, decision: AnyDecision, session: Session, trace_id: str, span_id: str, time: int
    ) -> AnyDecision:
        """A budget's decision with its cause. A break also says how good the recent answers were."""
        quality = self.policy.detectors.mean_quality(session.detectors) if decision.stops else None
        evidence = decision.evidence if quality is None else decision.evidence | {"mean_quality": quality}
        return replace(
            decision, evidence=evidence, session=session.id, trace_id=trace_id, span_id=span_id, time=time
        )

    def _apply(
        self, charge: Charge, first: bool, session: Session | None, decisions: list[AnyDecision]
    ) -> None:
        """Pass one signed charge to its budgets and subscribers, and add to `decisions` what arises."""
        if session is None or session.id != charge.session:
            session = self.sessions.charged_by(charge)
        if type(charge) is not CostUpdate:
            self._waiting.append((session, charge, first))
            return
        if session.break_at and first and self._ignored_break(charge, session):
            charge = replace(charge, after_break=True)
        self._waiting.append((session, charge, first))
        self.tx.updates.append(charge)
        alert = self._learned.add(charge, session.budgets.run)
        passed = self.budgets.add(charge, session.budgets, first) if self.policy.rules else ()
        for found in (*passed, alert) if alert else passed:
            decision = self.placed(
                found, session, charge.trace_id, charge.span_id, charge.time + charge.duration
            )
            if found is alert:
                session.budgets.run.alert = decision
            self.announce(session, decision)
            decisions.append(decision)

    def _ignored_break(self, charge: CostUpdate, session: Session) -> bool:
        """A settled call was allowed, and one from a transcript was made when no hook could be answered."""
        if not (_began_after_break(charge, session) and self.confirm_break(session)):
            return False
        report = self.ledger.find_span((charge.trace_id, charge.report_id))
        return not (report and report.source in ("settlement", "transcript"))

    def _note_report(self, entry: LedgerEntry) -> None:
        """Hooks go by the agent's own session id, even where the config names sessions by another."""
        given = entry.given
        if entry.names is not None and given.source != "transcript":
            session = self.sessions.records[given.conversation or entry.session]
            session.has_telemetry = True
            if given.cost:
                session.reported_user = short(entry.names.get(USER, ""))

    def _origin(self, session: Session, entry: LedgerEntry) -> Origin:
        span, given = entry.span, entry.given
        cause = span.id if given.source in ("span", "log") else span.cause
        return Origin(
            session.id, session.user, given.service, span.trace, cause, given.start, given.end,
            SESSION in entry.trace.names, entry.call, False, self.now, span.parent,
            given.match != "" or given.source == "record", given.prompt,
        )  # fmt: skip

    def _verdict(
        self,
        entry: LedgerEntry,
        so_far: Verdict,
        decisions: list[AnyDecision],
        turns: int,
        session: Session | None,
    ) -> Verdict:
        """The decisions are kept with the span, so that a resend gets what the span got the first time."""
        span, source = entry.span, entry.given.source
        kept, pico = (span.logs or span, None) if source == "log" else (span, span.shown_pico)
        if not entry.new:
            return Verdict(pico, kept.decisions)
        if source != "open":
            kept.decisions += tuple(map(self.policy.storable, decisions))
        nudge = bool(turns and session and (turn := session.detectors.turn) and turn.nudge)
        return Verdict(pico, (*so_far.decisions, *decisions), turns, nudge)

    def _restore(self, session: Session, earlier: Verdict) -> list[AnyDecision]:
        """Restore a journalled span's turns and decisions, but not its budgets', which arise afresh."""
        decisions = [
            replace(old, session=session.id) for old in earlier.decisions if "per" not in old.evidence
        ]
        self.policy.detectors.restore(
            session.detectors, earlier.turns, decisions, self.now, nudge=earlier.nudge
        )
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def _prefetch(self, entries: list[LedgerEntry]) -> None:
        """Read in bulk what the entries will change."""
        charges = [charge for entry in entries for charge in (*entry.corrections, *entry.charges)]
        sessions = {charge.session for charge in charges} | {
            entry.session for entry in entries if entry.session
        }
        users = {user for entry in entries if entry.events and (user := (entry.names or {}).get(USER))}
        self.budgets.prefetch(self.budgets.keys_charged(charges), (SESSIONS, sessions), (MEMORIES, users))


def _began_after_break(charge: CostUpdate, session: Session) -> bool:
    return session.break_at + (_EXPORT_DELAY if session.detectors.hooks else 0) <= charge.time


def pipeline_for(tx: Transaction, policy: Policy, now: int, carried: bool = False) -> Pipeline:
    """A transaction's pipeline, ready for one piece of work."""
    pipeline = tx.stages
    if type(pipeline) is not Pipeline or pipeline.policy is not policy:
        if pipeline is not None:
            pipeline.finish()
        pipeline = tx.stages = Pipeline(tx, policy)
    pipeline.now = tx.now = now
    pipeline.carried = carried
    return pipeline
