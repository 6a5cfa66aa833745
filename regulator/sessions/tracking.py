"""Keeping each session's totals, steps and decisions."""

from collections.abc import Iterable, Sequence
from operator import add

from msgspec.structs import replace

from ..counters import Counters
from ..decisions import AnyDecision, CircuitBreak
from ..ledger import Charge, ToolCharge
from ..owner_keys import SESSION, USER
from ..stores.transaction import Transaction
from ..updates import CostUpdate, ToolUpdate
from .session import (
    DECISIONS,
    FAILURE,
    MAX_NAMES,
    MAX_STOPS,
    OTHER,
    QUOTED,
    REQUESTED,
    SESSIONS,
    STEPS,
    STOPS,
    Caller,
    PastStop,
    Session,
    Step,
    ToolTotals,
)
from .stopped import set_break
from .timeline import Timeline

_MAX_CALLERS = 64
_NO_CALLS = Counters()


class Sessions:
    """The sessions within one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self._tx, self.records = tx, tx[SESSIONS]

    def visit(self, id: str, named: bool, user: str, service: str, start: int, end: int) -> Session:
        """A session in which something happened from `start` to `end`. It is made if it is new."""
        session = self.records[id]
        if end > session.updated:
            session.updated = end
        if not 0 < session.started <= start or session.only_checked or named > session.named:
            session.started = min(filter(None, (session.started, start)), default=0)
            session.named, session.only_checked = session.named or named, False
        if user != session.user and user:
            session.user = user
        if not session.service and service:
            session.service = service
        return session

    def charged_by(self, charge: Charge) -> Session:
        """The session that a charge goes to, or is withdrawn from."""
        if charge.sign < 0:
            return self.records[charge.session]
        names, end = charge.names, charge.time + charge.duration
        return self.visit(
            charge.session, SESSION in names, names.get(USER, ""), charge.service, charge.time, end
        )

    def add_call(self, session: Session, charge: CostUpdate, counters: Sequence[int]) -> None:
        """Add a charge for a model call, or take one back. `counters` is what `counters_of` gives for it."""
        sign, usage, models = charge.sign, charge.usage, session.models
        model = charge.model if charge.model in models else _bounded(models, charge.model)
        models[model] = Counters(*map(add, models.get(model, _NO_CALLS), counters))
        session.last_model = charge.model if sign > 0 else session.last_model
        session.pico += sign * charge.pico
        session.duration += sign * charge.duration
        for caller in session.callers:
            if caller.names == charge.names and caller.service == charge.service:
                caller.charges += sign
                break
        else:
            kept = [caller for caller in session.callers if caller.charges > 0] if session.callers else []
            session.callers = [*kept[1 - _MAX_CALLERS :], Caller(charge.names, charge.service, sign)]
        if session.break_at:
            set_break(self._tx, session, session.break_at)
        step = Step(
            charge.trace_id + charge.report_id, "model", charge.model, charge.time, charge.duration,
            bool(charge.error), usage.input_tokens, usage.output_tokens, charge.pico, charge.finish_reason,
            charge.estimated_pico,
        )  # fmt: skip
        self._add_step(session, step, sign)

    def add_tools(self, session: Session, charge: ToolCharge) -> None:
        """Add the tool that a span ran and those that it asked for, or take them back."""
        sign = charge.sign
        for place, name in enumerate(charge.requested):
            totals = _tool(session, name)
            totals.requested += sign
            self._count(session, name, totals)
            if not totals.ran:
                time = charge.time + charge.duration or session.updated
                self._add_step(session, Step(f"{place} {charge.call}", REQUESTED, name, time), sign)
        if (name := charge.ran) is not None:
            self._add_run(
                session, Step(charge.call, "tool", name, charge.time, charge.duration, charge.failed), sign
            )

    def add_reported_tool(self, session: Session, name: str, time: int, *, failed: bool | None) -> None:
        """Add a tool's result that a caller reports with no span, or with `failed` None the call for it."""
        totals = _tool(session, name)
        if failed is not None:
            self._add_run(session, Step(f"{name}:ran:{totals.ran + 1} ", "tool", name, time, 0, failed), 1)
            return
        totals.requested += 1
        self._count(session, name, totals)
        if not totals.ran:
            self._add_step(session, Step(f"{name}:asked:{totals.requested} ", REQUESTED, name, time), 1)

    def add_quotes(self, session: Session, time: int) -> None:
        """Count the results that a prompt has just quoted. For a tool with no spans, they are steps too."""
        for name in session.detectors.quoted:
            totals = _tool(session, name)
            calls, errors = totals.calls, totals.errors
            self.recount_tools(session, (name,))
            if not totals.ran and name in session.tools:
                for kind, before, after in ((QUOTED, calls, totals.calls), (FAILURE, errors, totals.errors)):
                    for number in range(before, after):
                        self._add_step(session, Step(f"{name}:{kind}:{time}:{number} ", kind, name, time), 1)

    def move_quotes(self, provisional: Session, session: Session) -> None:
        """Hand over the steps that prompts showed. The others move with their charges."""
        for step in STEPS.read(self._tx, provisional.id, provisional.steps):
            if step.kind in (QUOTED, FAILURE):
                self._add_step(session, step, 1)

    def recount_tools(self, session: Session, names: Iterable[str]) -> None:
        """Take over the detectors' counts of the results that prompts quoted."""
        for name in names:
            totals = _tool(session, name)
            totals.quoted, totals.quoted_errors = session.detectors.quoted.get(name) or (0, 0)
            self._count(session, name, totals)

    def add_decision(self, session: Session, decision: AnyDecision, now: int) -> None:
        DECISIONS.append(self._tx, session.id, session.decisions, decision)
        session.only_checked = False
        if (decision.kind, decision.reason) not in session.decided:
            session.decided.append((decision.kind, decision.reason))
        if isinstance(decision, CircuitBreak):
            session.stops.append(PastStop(decision))
            del session.stops[1 : 1 - MAX_STOPS]
            set_break(self._tx, session, session.break_at or decision.time or 1)
            self._tx[STOPS].overwrite(session.id, now or 1)

    def move_decisions(self, provisional: Session, session: Session, now: int, trace: str = "") -> None:
        """Hand a provisional session's decisions to the session that it turned out to be part of.

        With `trace`, only what the detectors decided in that trace is handed over.
        """
        if decisions := DECISIONS.read(self._tx, provisional.id, provisional.decisions):
            DECISIONS.clear(self._tx, provisional.id, provisional.decisions)
            self._tx[STOPS].overwrite(provisional.id, 0)
            set_break(self._tx, provisional, 0)
            provisional.decided, provisional.stops = [], []
        for decision in decisions:
            stays = trace and (decision.trace_id != trace or "per" in decision.evidence)
            owner = provisional if stays else session
            self.add_decision(owner, replace(decision, session=owner.id), now)
        if not trace:
            session.halt, provisional.halt = session.halt or provisional.halt, None
            announced = session.budgets.announced
            announced += [mark for mark in provisional.budgets.announced if mark not in announced]

    def drop_steps_of_merged(self) -> None:
        """Delete the pages of provisional sessions that have moved to named ones."""
        for session in self.records.values():
            if session.steps.pages and not session.exists:
                STEPS.clear(self._tx, session.id, session.steps)

    def _add_run(self, session: Session, step: Step, sign: int) -> None:
        totals = _tool(session, step.name)
        totals.ran += sign
        totals.failed += sign * step.error
        totals.duration += sign * step.duration
        self._count(session, step.name, totals)
        self._add_step(session, step, sign)

    def _count(self, session: Session, name: str, totals: ToolTotals) -> None:
        """Bring a tool's best counts up to date.

        A call may show in a reply, in its own span and in later prompts, often with no id to match by.
        The source that saw the most calls is right, so the order of arrival cannot matter.
        """
        calls = totals.ran if totals.ran > totals.requested else totals.requested
        if totals.quoted > calls and not session.has_replies:
            calls = totals.quoted
        errors = totals.quoted_errors if totals.quoted_errors > totals.failed else totals.failed
        if calls != totals.calls or errors != totals.errors:
            update = ToolUpdate(session.service, name, calls - totals.calls, errors - totals.errors)
            self._tx.updates.append(update)
            totals.calls, totals.errors = calls, errors

    def _add_step(self, session: Session, step: Step, sign: int) -> None:
        head = session.steps.head
        if head and head[-1].key == step.key:
            head.pop()  # A correction follows its withdrawal at once, and takes its place.
        STEPS.append(self._tx, session.id, session.steps, step if sign > 0 else Step(step.key))
        if session.stops and STEPS.is_full(session.steps):
            self._place_stops(session)

    def _place_stops(self, session: Session) -> None:
        """Note where each stop lies, before the oldest steps are dropped."""
        if unplaced := [stop for stop in session.stops if stop.position is None]:
            timeline = Timeline(self._tx, session)
            for stop in unplaced:
                if timeline.steps and stop.decision.time < timeline.steps[-1].time:
                    stop.position = timeline.position(stop.decision)


def _tool(session: Session, name: str) -> ToolTotals:
    tools = session.tools
    return tools.get(name) or tools.setdefault(_bounded(tools, name), ToolTotals())


def _bounded(counted: dict[str, Counters] | dict[str, ToolTotals], name: str) -> str:
    return name if len(counted) < MAX_NAMES else OTHER
