"""What each report of a call should be charged, given all that is now known."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..events import Cost, Usage
from ..owner_keys import DEFAULT_MODEL, SESSION, USER
from ..prices.billing import Bill
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .attribution import Attribution
from .duplicates import is_covered_by, rank
from .entries import Charge, LedgerEntry, SessionMerge
from .from_observations import MODEL_CALL
from .records import EMBEDDINGS, METERED, UNMETERED, WAITING, SpanRecord, ToolCharge, TraceRecord
from .traces import LedgerRules, Traces

_MAX_REPORTS = 32
_NO_USAGE = Usage()

_Due = tuple[SpanRecord, CostUpdate | None, ToolCharge | None]
"""A report, and the charges that it should have."""


class Charging:
    def __init__(self, tx: Transaction, traces: Traces, attribution: Attribution, rules: LedgerRules) -> None:
        self._traces, self._attribution, self._rules = traces, attribution, rules
        self._waiting, self._prices = tx[WAITING], rules.prices
        self.now = 0

    def same_call(self, span: SpanRecord, duplicates: list[SpanRecord]) -> list[SpanRecord]:
        """A span's `duplicates`, and any report that covers it but is paired only with one of those.

        A reporter that the span is paired with itself has no second report of the call.
        """
        reporters = {(each.source, each.scope) for each in duplicates}
        return duplicates + [
            far
            for near in duplicates
            for far in self._traces.duplicates(near)
            if (far.source, far.scope) not in reporters and is_covered_by(span, far)
        ]

    def update(self, trace: TraceRecord, span: SpanRecord, entry: LedgerEntry) -> tuple[str, dict[str, str]]:
        """Bring the charges of a span and its duplicates up to date, and add the difference to `entry`.

        Returns the span's session and names. Doing it again changes nothing.
        """
        if span.duplicates:
            return self._update_group(span, entry)
        earlier, names = span.owner is not None, self._attribution.assign(trace, span)
        session = names.get(SESSION) or trace.id
        charge = tool_charge = None
        if span.cost:
            first = span.charge.first_charged if span.charge else self.now
            charge = self._call_charge(trace, span, span.cost, (), session, names, first)
        if span.tool or span.requested or span.logs:
            tool_charge = _tool_charge(span, (), session, names)
        if earlier:
            _replace_charges([(span, charge, tool_charge)], entry)
            return session, names
        if tool_charge:
            span.tool_charge = tool_charge
            entry.charges += (tool_charge,)
        if charge:
            span.charge = charge
            entry.charges += (charge,)
        return session, names

    def _update_group(self, span: SpanRecord, entry: LedgerEntry) -> tuple[str, dict[str, str]]:
        """The call takes whatever any of its reports names."""
        reports, traces = [span], self._traces.records
        for report in reports:
            if len(reports) < _MAX_REPORTS:
                reports += [
                    new for new in self._traces.duplicates(report) if not any(new is old for old in reports)
                ]
        reports.sort(key=rank)
        own = [self._attribution.assign(traces[report.trace], report) for report in reports]
        stated = [
            self._attribution.stated(traces[r.trace], r, names) for r, names in zip(reports, own, strict=True)
        ]
        shared = {key: value for names in (*own, *stated) for key, value in names.items()}
        # A client's span may be in a trace of its own, away from the agent's tools.
        libraries = [r for r in reports if not (r.cost and r.cost.firsthand)]
        homes = [r.trace for r in libraries if r.parent] or [r.trace for r in libraries]
        homes = homes or [next((r for r in reports if r.source == "settlement"), reports[0]).trace]
        first = min((report.charge.first_charged for report in reports if report.charge), default=self.now)
        due: list[_Due] = []
        result = ("", shared)
        for report, its_own, its_stated in zip(reports, own, stated, strict=True):
            home, names = report.trace if report.trace in homes else homes[0], shared | its_stated
            session = names.get(SESSION) or home
            duplicates, charge = self._traces.duplicates(report), None
            better = [other for other in self.same_call(report, duplicates) if rank(other) > rank(report)]
            if report.cost and not better:
                charge = self._call_charge(
                    traces[home], report, report.cost, duplicates, session, names, first
                )
            tool_charge = _tool_charge(report, better, session, names)
            if len(duplicates) < len(report.duplicates):
                # A duplicate's trace has expired. What was charged to it must not be charged here too.
                charge, tool_charge = report.charge and charge, report.tool_charge and tool_charge
            due.append((report, charge, tool_charge))
            if report is span:
                result = (session, names)
            # What the detectors have had from it, or from its check, lies in its own trace's session.
            observed = report.reported & ~MODEL_CALL or report.source == "settlement"
            if observed and session != report.trace and SESSION not in its_own:
                entry.merges += (SessionMerge(report.trace, session, SESSION in names, names.get(USER, "")),)
        _replace_charges(due, entry)
        return result

    def _call_charge(
        self,
        home: TraceRecord,
        span: SpanRecord,
        cost: Cost,
        duplicates: Sequence[SpanRecord],
        session: str,
        names: dict[str, str],
        first_charged: int,
    ) -> CostUpdate | None:
        """The charge for the report of a call that is believed."""
        agent, service = cost.operation == "agent", span.service
        if cost.repeats == "cached" or (span.source == "log" and _is_log_of_cache_hit(span, duplicates)):
            return None
        if (agent or span.covers) and self._is_counted_below(span, cost):
            return None
        if duplicates and not service:
            service = next((other.service for other in duplicates if other.service), "")
        if not cost.model and (named := next((d.cost for d in duplicates if d.cost and d.cost.model), None)):
            # A server may count the tokens of a stream whose model only its client names.
            cost = replace(cost, model=named.model, provider=named.provider, host=named.host)
        if duplicates and cost.guess and not cost.metered and span.source != "settlement":
            cost = replace(cost, guess=_fullest_guess(cost.guess, duplicates))
        if not cost.model and DEFAULT_MODEL in names:
            cost = replace(cost, model=names[DEFAULT_MODEL])
        if (old := span.charge) and old.model == cost.model and not (old.unpriced or old.unmetered):
            # The process that moves a call may have other prices than the one that charged it.
            bill = Bill(old.provider, old.pico, old.estimated_pico, old.saved_pico, False, False)
        else:
            bill = self._prices.bill(cost, span.start)
        usage = cost.usage or _NO_USAGE
        counted = self._prices.guessed(cost) if bill.unmetered else usage
        undecided = self._undecided(home, span, duplicates, names) if self._rules.budget_keys else ()
        return CostUpdate(
            1, span.trace, span.id, span.cause, session, names.get(USER, ""), service, bill.provider,
            cost.model or cost.request_model or "unknown", usage, bill.pico, bill.estimated_pico,
            bill.saved_pico, 0 if agent and span.covers & UNMETERED else 1, bill.unpriced, bill.unmetered,
            cost.error, agent or span.source == "log", span.start, span.end - span.start,
            counted.input_tokens + counted.output_tokens, cost.finish_reason, names, undecided, first_charged,
        )  # fmt: skip

    def _is_counted_below(self, span: SpanRecord, cost: Cost) -> bool:
        """Whether a span's usage only repeats that of the calls beneath it."""
        usage = cost.usage
        if cost.operation == "agent":
            embeds_only = span.covers & EMBEDDINGS and not (usage and usage.output_tokens)
            return bool(span.covers & METERED or span.covers_by_time or embeds_only or not cost.metered)
        if not usage or len(span.below) < 2:
            return False
        below = self._traces.find_all(self._traces.records[span.trace], list(span.below))
        parts = [part for inner in below if not inner.covers and (part := inner.cost and inner.cost.usage)]
        total = (sum(part.input_tokens for part in parts), sum(part.output_tokens for part in parts))
        return len(parts) > 1 and total == (usage.input_tokens, usage.output_tokens)

    def _undecided(
        self, home: TraceRecord, span: SpanRecord, duplicates: Sequence[SpanRecord], names: dict[str, str]
    ) -> tuple[str, ...]:
        """The budget keys that wait until the trace names them, ends or falls silent."""
        trace, undecided = self._traces.records[span.trace], ()
        for key in () if home.ended else self._rules.budget_keys:
            missing = key not in names and key != SESSION
            if missing or (trace.ambiguous and self._attribution.is_guess(trace, span, key)):
                undecided += (key,)
        # A reservation was already held against the shared key, so its cost cannot wait.
        if not undecided or any(each.source in ("settlement", "direct") for each in (span, *duplicates)):
            return ()
        since = home.waiting_since = home.waiting_since or self.now or 1
        self._waiting.overwrite(home.id, max(1, min(self.now, since + self._rules.longest_wait)))
        return undecided


def _is_log_of_cache_hit(logged: SpanRecord, duplicates: Sequence[SpanRecord]) -> bool:
    return any(
        each.id == logged.parent and each.cost and each.cost.repeats == "cached" for each in duplicates
    )


def _fullest_guess(guess: Usage, duplicates: Sequence[SpanRecord]) -> Usage:
    """One span may lack the prompt, and another the answer. A dropped one has no true length of time."""
    for cost in (other.cost for other in duplicates):
        if cost and cost.guess:
            output = max(guess.output_tokens, 0 if cost.unended else cost.guess.output_tokens)
            guess = Usage(max(guess.input_tokens, cost.guess.input_tokens), output)
    return guess


def _tool_charge(
    span: SpanRecord, better: Sequence[SpanRecord], session: str, names: dict[str, str]
) -> ToolCharge | None:
    """What a span adds to the tool counts, where `better` reports of the same call do not."""
    requested = span.requested or (span.logs.requested if span.logs else ())
    if better and any(other.requested or (other.logs and other.logs.requested) for other in better):
        requested = ()
    ran = span.tool_name if span.tool and not better else None
    if ran is None and not requested:
        return None
    call, duration = span.trace + span.id, span.end - span.start
    return ToolCharge(
        1, call, session, span.service, names, span.start, duration, ran, span.tool_failed, requested
    )


def _replace_charges(due: list[_Due], entry: LedgerEntry) -> None:
    """A correction is the withdrawal of the old charge and a new one. All withdrawals go first."""
    withdrawn: tuple[Charge, ...] = ()
    issued: tuple[Charge, ...] = ()
    charged_before = False
    for span, charge, tool_charge in due:
        charged_before = charged_before or span.charge is not None
        for old, new in ((span.tool_charge, tool_charge), (span.charge, charge)):
            if old != new:
                withdrawn += (replace(old, sign=-1),) if old else ()
                issued += (new,) if new else ()
        span.charge, span.tool_charge = charge, tool_charge
    if charged_before:
        entry.corrections += withdrawn + issued
    elif withdrawn:
        # Only tools were charged before, as from log records, so the call's own charge is its first.
        entry.corrections += (*withdrawn, *(each for each in issued if type(each) is ToolCharge))
        entry.charges += tuple(each for each in issued if type(each) is CostUpdate)
    else:
        entry.charges += issued
