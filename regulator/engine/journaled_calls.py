"""Hooks, and guarded calls that are far from every cap, with one small write to the store each.

A check runs on the records in memory. Its holds go to the store at once, on condition that the records
that it went by are still current, so a reservation is as atomic as in a full transaction. All else waits for
the next commit, as a span does. A settlement goes to the journal, and its hold stays in the store until
that commit. To other processes, the call is thus in flight for a moment longer.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from msgspec.structs import replace

from .. import calls, hooks
from ..admission import Admission, CallRequest
from ..budgets import served_models
from ..budgets.accounts import Account, Hold
from ..budgets.grants import GRANTS
from ..budgets.reservations import RESERVATIONS, Reservation, read_accounts
from ..decisions import AnyDecision
from ..events import Cost, Event
from ..ledger import TRACES
from ..owner_keys import SESSION, USER
from ..pipeline import Pipeline, pipeline_for
from ..sessions.session import SESSIONS
from ..stored_corrections import MEMORIES
from ..stores import Transaction
from ..stores.buffered import EarlyWrite
from ..stores.table import Table
from .ingestion import Ingestion
from .runner import Runner


class _UnjournaledJob:
    """A job for `BufferedStore.defer_after_write`. It changes no spend, so it needs no journal entry."""

    def __init__(self, runner: Runner) -> None:
        self._now, self._policy = runner.clock(), runner.policy

    def _pipeline(self, tx: Transaction) -> Pipeline:
        return pipeline_for(tx, self._policy, self._now)

    def journal_entry(self) -> tuple[bytes, bytes]:
        return b"", b""


class JournaledCheck(_UnjournaledJob):
    """A check. It has no `admission` if the records in memory were replaced after it was planned.

    Only if it is `shared` may another process settle it at once, and so need its `Reservation` in the store.
    """

    admission: Admission | None = None
    _planned: calls.PlannedCall

    def __init__(self, runner: Runner, request: CallRequest, shared: bool) -> None:
        super().__init__(runner)
        self._request, self.name, self._shared = request, request.reservation_name(), shared
        self._planned_in: Transaction | None = None

    def prepare(self, tx: Transaction) -> EarlyWrite | None:
        """Plan the call, which changes nothing. None if a cap is near or a decision may be due."""
        request, now, pipeline = self._request, self._now, self._pipeline(tx)
        if calls.names_new_to_trace(pipeline, request):
            return None
        session, reservation, plan = planned = calls.plan_call(pipeline, request, self.name)
        if plan.decisions or plan.wait_for or session.break_at or request.unknown_size:
            return None
        read: list[tuple[Table[Any], str]] = [(SESSIONS, session.id), *plan.call.prices.read]
        read += [(MEMORIES, user)] if (user := reservation.names.get(USER)) and request.turn else ()
        read += [(TRACES, request.trace_id)] if request.trace_id else ()
        due = plan.call.due(lapses := calls.lapses(pipeline))
        writes: list[tuple[Table[Any], str, Any]] = []
        if self._shared:
            read.append((RESERVATIONS, self.name))
            writes.append((RESERVATIONS, self.name, reservation))
        for claim in plan.call.claims:
            rule, terms, account = claim.rule, claim.balance.terms, claim.balance.account
            read.append((GRANTS, rule.identity + claim.balance.key))
            if rule.per != "request":
                key = terms.ranking + claim.balance.key
                stored = tx[rule.table].stored(key)
                _join_holds(stored, stored.holds.keys() - account.holds.keys(), now)
                stored.terms, stored.holds[self.name] = terms, claim.hold(lapses, due)
                used = max(claim.used + claim.amount, stored.spent + stored.reserved(now))
                if rule.budget.learned or _is_near(used, terms.limit):
                    return None
                read.append((rule.table, key))
                writes.append((rule.table, key, stored))
        self._planned, self._planned_in = planned, tx
        return EarlyWrite(read, writes)

    def __call__(self, tx: Transaction) -> None:
        pipeline, (session, reservation, _) = self._pipeline(tx), self._planned
        planned_in, self._planned_in = self._planned_in, None
        tx.size += calls.EVENT_BYTES
        if planned_in is tx:
            self.admission = calls.admit(pipeline, self._request, self.name, self._planned)
        else:  # The store has the holds already.
            tx[RESERVATIONS].overwrite(self.name, reservation)
            calls.note_check(pipeline, self._request, pipeline.sessions.records[session.id], reservation)

    def drop_text(self) -> None:
        self._request = replace(self._request, turn=None)


class JournaledHook(_UnjournaledJob):
    """A coding agent's hook, which has its `verdict` once it has run."""

    verdict: hooks.HookVerdict

    def __init__(self, runner: Runner, report: hooks.HookReport, names: Mapping[str, str]) -> None:
        super().__init__(runner)
        self._report = report
        self._names = self._policy.names(names, report.session, names.get(USER, ""))

    def prepare(self, tx: Transaction) -> EarlyWrite:
        """Nothing is written, but the records that the hook goes by must be current."""
        pipeline, names = self._pipeline(tx), self._names
        pipeline.catch_up()  # The session must know which model ran last.
        session = pipeline.sessions.records[names[SESSION]]
        read: list[tuple[Table[Any], str]] = [(SESSIONS, session.id)]
        read += [(MEMORIES, user)] if (user := names.get(USER) or session.user) else ()
        for rule, key, now in hooks.accounts(pipeline, session, self._report, names):
            read += [(GRANTS, rule.identity + key), (rule.table, rule.ranking(now) + key)]
        return EarlyWrite(read, [])

    def __call__(self, tx: Transaction) -> None:
        tx.size += calls.EVENT_BYTES
        self.verdict = hooks.judge(self._pipeline(tx), self._report, self._names)

    def drop_text(self) -> None:
        """Hooks wait for a commit only while the store works, and so never for long."""


class JournaledSettlement:
    """Each method takes the transaction in memory. `job` is to be deferred between the two."""

    def __init__(self, name: str, cost: Cost, events: Sequence[Event], job: Ingestion) -> None:
        self._name, self._cost, self._events, self.job = name, cost, events, job
        self._reservation = Reservation()
        self._accounts: list[Account] = []

    def prepare(self, tx: Transaction) -> bool:
        """Fill in the job. False if a cap is near, or the reservation is not known here."""
        name, job = self._name, self.job
        held = self._reservation = tx[RESERVATIONS][name]
        self._accounts = read_accounts(tx, held.accounts)
        if not held.time or self.near_a_cap or job.policy.learns_caps:
            return False
        if any(name not in account.holds for account in self._accounts):
            return False  # It was read before the hold was stored, so releasing it here would change nothing.
        cost = served_models.with_known_model(tx, job.policy.prices, held, self._cost)
        job.observations = (calls.settlement(name, held, cost, self._events, job.now),)
        job.settles, job.held, job.journaled = name, held.accounts, True
        return not any(served_models.changes(tx, job.policy.prices, job.policy.needs_model, held, cost))

    def decision(self, tx: Transaction) -> AnyDecision:
        """The decision that stands once the job has run."""
        pipeline = pipeline_for(tx, self.job.policy, self.job.now)
        return calls.after_settlement(pipeline, self._name, self._reservation)

    @property
    def near_a_cap(self) -> bool:
        """True too where an account is not known here."""
        for account in self._accounts:
            if not account.terms or _is_near(
                account.spent + account.reserved(self.job.now), account.terms.limit
            ):
                return True
        return False


def _join_holds(account: Account, settled: set[str], now: int) -> None:
    """Keep the holds of settled calls as one, since each check rewrites them and they must not pile up."""
    holds = {name: hold for name in settled if (hold := account.holds.pop(name)).lapses > now}
    if holds:
        account.holds[max(holds, key=lambda name: holds[name].lapses)] = reduce(Hold.joined, holds.values())


def _is_near(used: int, limit: int) -> bool:
    return 2 * used > limit
