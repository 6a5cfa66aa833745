"""The regulator's public methods, which the processor, the sidecar, `replay` and the guard all use."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from .. import calls, hooks, session_listing, session_records
from ..admission import Admission, CallRequest
from ..budgets.state import BudgetState, states
from ..config import Config, ConfigSource, load_config
from ..decisions import AnyDecision
from ..detectors import decode_export, encode_export
from ..events import Cost, Event, Observation, Usage
from ..history import forgetting
from ..history.query import read_names
from ..history.reading import HistoryReader
from ..history.report import SpendQuery, SpendReport, report
from ..ids import bounded
from ..migrations import migrated
from ..money import to_usd
from ..notifications.notifier import Notifier
from ..operations import Amount, AuditEntry, Operator, audit_trail
from ..owner_keys import USER
from ..pipeline import Pipeline, Verdict
from ..prices import Prices
from ..runtime import forget_text
from ..session_listing import FoundSessions
from ..sessions.public import SessionRecord
from ..sessions.search import SessionQuery
from ..stored_corrections import erase_memory, replace_memories, stored_memories
from ..stores import Store, StoreUnavailableError, open_store
from ..updates import Update
from .budget_sync import BudgetSync, SharingMode
from .housekeeping import Housekeeping
from .ingestion import Ingestion
from .recovery import JournalRecovery
from .runner import Runner, T, log_subscriber_failure


class Regulator:
    """Counts calls, holds budgets and runs the detectors.

    Safe to use from many threads. A method that needs the store may raise `StoreError`.

    All that share a store go by the same settings for a budget. `shared_budgets` says whether this one's
    become everyone's, give way to the store's, or stay apart. With no config, it takes all of the store's.
    Only one that publishes its budgets sends notifications.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | Store | None = None,
        clock: Callable[[], int] = time.time_ns,
        *,
        shared_budgets: SharingMode = "publish",
    ) -> None:
        self._runner = runner = Runner(load_config(config), clock, self._prepare_store)
        self._read, self._write = runner.read, runner.write
        self._recovery = JournalRecovery(runner)
        self._budget_sync = BudgetSync(runner, shared_budgets, None if config is None else self.config)
        self._housekeeping = Housekeeping(runner, self._budget_sync, self._recovery)
        self._notifier = Notifier(
            lambda work: runner.read(lambda pipeline: work(pipeline.tx)),
            lambda work: runner.write(lambda pipeline: work(pipeline.tx)),
            clock,
        )
        self._configure_notifier(self.config)
        store = store or self.config.store or "memory"
        runner.store = migrated(open_store(store) if isinstance(store, str) else store, runner.policy, clock)
        if config is None or self.config.budgets or shared_budgets == "follow":
            self._budget_sync.try_now()
        self._send_what_waits()

    @property
    def config(self) -> Config:
        """The config in force."""
        return self._runner.policy.config

    @property
    def prices(self) -> Prices:
        """The prices in force."""
        return self._runner.policy.prices

    @property
    def journals(self) -> Path | None:
        """The folder of the store's journals. None for the memory store."""
        return self._runner.store.journals

    @property
    def clock(self) -> Callable[[], int]:
        """Gives the present time, in nanoseconds since the Unix epoch."""
        return self._runner.clock

    @clock.setter
    def clock(self, clock: Callable[[], int]) -> None:
        self._runner.clock = clock

    @property
    def may_have_budgets(self) -> bool:
        """True too while a store whose budgets this one takes has not been reached."""
        return bool(self.config.budgets) or self._budget_sync.is_uninformed

    def reconfigure(self, config: ConfigSource) -> None:
        """Use new rules on the same store. If they are refused, the old ones stay."""
        self._use(load_config(config))
        self._budget_sync.try_now()

    def on_reconfigure(self, callback: Callable[[Config], None]) -> None:
        """Hear of each new config, once it is in force."""
        self._runner.on_reconfigure += (callback,)

    def on_webhook_failure(self, callback: Callable[[bool], None]) -> None:
        """Hear, on a background thread, of each failed attempt and whether its message was given up."""
        self._notifier.on_failure += (callback,)

    def on_event(
        self,
        session: str,
        event: Event,
        *,
        user: str = "",
        service: str = "",
        attributes: Mapping[str, str] | None = None,
        time: int | None = None,
        trace_id: str = "",
        span_id: str = "",
    ) -> AnyDecision:
        """Tell the regulator of one event. Returns the decision that stands afterwards."""
        if not session:
            raise ValueError("session must not be empty")
        if not isinstance(event, Event):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise TypeError(f"{type(event).__name__} is not one of the regulator's events")
        names = self._runner.policy.names(attributes or {}, session, user)
        fresh, time = secrets.token_hex(16), time or self.clock()
        where = Observation(trace_id or fresh, fresh[:16], span_id, time, time, names, "direct", service)
        self._sweep_if_due()
        return self._write(lambda pipeline: calls.record_event(pipeline, where, event, traced=bool(trace_id)))

    def ingest(self, observations: Sequence[Observation]) -> Sequence[Verdict]:
        """Take what spans and log records said, all or nothing. Returns what to add to each."""
        runner = self._runner
        runner.prepare()
        return runner.commit(Ingestion(tuple(observations), runner.clock(), runner.policy))

    def on_hook(self, report: hooks.HookReport, names: Mapping[str, str]) -> hooks.HookVerdict:
        """Answer a coding agent's hook. `names` has its `user` and any attribute that a budget goes by."""
        verdict = self._judge_hook(report, names)
        if verdict.awaits_usage:
            self._housekeeping.await_usage(report.session, report.service, names.get(USER, ""))
        return verdict

    def _judge_hook(self, report: hooks.HookReport, names: Mapping[str, str]) -> hooks.HookVerdict:
        names = self._runner.policy.names(names, report.session, names.get(USER, ""))
        self._sweep_if_due()
        return self._write(lambda pipeline: hooks.judge(pipeline, report, names))

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """The decision that stands now. Name the `user` to apply their budgets to a session not yet seen."""
        return self._read(lambda pipeline: calls.decide(pipeline, session, user), ranked=False)

    def check(self, request: CallRequest) -> Admission:
        """Ask before a model call, and reserve its worst case."""
        name = request.reservation_name()
        self._sweep_if_due()
        return self._write(lambda pipeline: calls.check(pipeline, request, name))

    def at_once(self, work: Callable[[], T]) -> T | Callable[[], T]:
        """For an event loop: do `work`, which is one check, settlement or hook, if the store need not be
        waited for. Otherwise give a function that does the rest, to call on another thread.
        """
        return work

    def would_exceed(self, request: CallRequest) -> AnyDecision:
        """What `check` would say of the budgets and standing breaks. Nothing is reserved or recorded."""
        name = secrets.token_hex(16)
        return self._read(lambda pipeline: calls.would_exceed(pipeline, request, name), ranked=False)

    def settle(self, reservation: str, cost: Cost, events: Sequence[Event] = ()) -> AnyDecision:
        """Replace a reservation with the real cost. Settling again charges nothing more."""
        return self._write(lambda pipeline: calls.settle(pipeline, reservation, cost, events))

    def charge(
        self,
        call: str,
        request: CallRequest,
        cost: Cost,
        events: Sequence[Event] = (),
        *,
        start: int,
        end: int,
    ) -> AnyDecision:
        """Settle a call that was made with no reservation. `call` is the caller's own id for it."""
        return self._write(lambda pipeline: calls.charge(pipeline, call, request, cost, events, start, end))

    def release(self, reservation: str) -> None:
        """Free the reservation of a call that cost nothing."""
        self._write(lambda pipeline: calls.release(pipeline, reservation))

    def estimate(self, model: str, input_tokens: int, output_tokens: int = 0) -> Decimal | None:
        """The price in USD of a call of this size, or None if the model has no known price."""
        quote = self.prices.quote(Cost(model, Usage(input_tokens, output_tokens)), self.clock())
        return to_usd(quote.pico) if quote else None

    def session(self, session: str, *, follow: bool = False) -> SessionRecord | None:
        """A session's record with its latest steps, or None if it is not known.

        With `follow`, a trace's id gives the session that the trace has named.
        """

        def read(pipeline: Pipeline) -> SessionRecord | None:
            id = bounded(session)
            found = session_listing.followed(pipeline, id) if follow else pipeline.sessions.records[id]
            return session_records.record(pipeline, found, steps=True) if found.exists else None

        return self._read(read, ranked=False)

    def sessions(
        self,
        offset: int = 0,
        limit: int = 100,
        *,
        steps: bool = False,
        stopped: bool = False,
        since: int = 0,
        until: int = 0,
    ) -> list[SessionRecord]:
        """Session records, the most expensive first. `stopped` keeps those whose own circuit break stands.

        `since` and `until`, in nanoseconds, keep those that were active in between.
        """
        if since or until:
            query = SessionQuery(since=since, until=until, stopped=stopped)
            return self.find_sessions(query, offset, limit, steps=steps).sessions
        if not stopped:
            return self._read(lambda each: session_listing.most_expensive(each, offset, limit, steps=steps))
        page, ended = self._read(lambda each: session_listing.stopped(each, offset, limit, steps=steps))
        # Without the config that holds its budget, a break can seem to have ended when it has not.
        if self._budget_sync.publishes:
            with suppress(StoreUnavailableError):
                session_listing.unlist(self._write, ended)
        return page

    def find_sessions(
        self, query: SessionQuery, offset: int = 0, limit: int = 100, *, steps: bool = False
    ) -> FoundSessions:
        """A page of the sessions that match, exact matches first. It reads every session."""
        return session_listing.find(self._read, query, offset, limit, steps=steps)

    def snapshot(self, session: str) -> dict[str, Any] | None:
        """A session's main figures in one flat mapping, or None if it is not known."""
        return self._read(lambda each: session_records.snapshot(each, bounded(session)), ranked=False)

    def stopped(self) -> dict[str, int]:
        """How many sessions are under a circuit break from the past day, or an operator's stop, by reason."""
        return self._read(session_listing.count_stopped)

    def budgets(
        self, name: str | None = None, key: str | None = None, *, offset: int = 0, limit: int = 20
    ) -> list[BudgetState]:
        """A page of each budget's fullest keys in its current window, or the one `key`."""

        def read(pipeline: Pipeline) -> list[BudgetState]:
            rules = [rule for rule in pipeline.policy.rules if name in (None, rule.name)]
            where = (key, offset, limit, pipeline.now)
            return [state for rule in rules for state in states(pipeline.tx, pipeline.budgets, rule, *where)]

        return self._read(read)

    def spend(
        self,
        since: str | datetime | None = None,
        until: str | datetime | None = None,
        *,
        by: str | Sequence[str] = (),
        where: Mapping[str, str | Sequence[str]] | None = None,
        timezone: str = "UTC",
        compare: bool = False,
        limit: int | None = None,
    ) -> SpendReport:
        """Where the money went, by default in the last 30 days, and how much of it was avoidable.

        `since` and `until` take forms such as `2026-07-01`, `7d` and `last month`. `by` and `where` take
        `service`, `agent`, `provider`, `model`, `user` and the attributes that the history keeps, and `by`
        also `hour`, `day`, `week` and `month`. `limit` keeps that many of the most expensive rows.
        A bad argument raises `QueryError`.
        """
        names = read_names([by] if isinstance(by, str) else by)
        query = SpendQuery(since, until, names, where or {}, timezone, compare, limit)
        kept = self.config.history_attributes
        return self._read(lambda pipeline: report(pipeline.tx, query, kept, self.prices, pipeline.now))

    def set_limit(self, budget: str, key: str, limit: Amount | None, *, by: str = "") -> bool:
        """Give one key a cap of its own, or with None the config's again. False if it had that already.

        This and the other operator's calls raise `ValueError` on bad input. `by` goes in the audit trail.
        """
        return self._write(lambda pipeline: Operator(pipeline, by).set_limit(budget, key, limit))

    def credit(self, budget: str, key: str, amount: Amount, *, id: str, by: str = "") -> bool:
        """Let one key spend more than its cap, in this window or later ones. False if `id` was credited."""
        return self._write(lambda pipeline: Operator(pipeline, by).credit(budget, key, amount, id))

    def stop(self, session: str, *, by: str = "") -> bool:
        """Halt a session until it is lifted, even one that is yet to be seen. False if it was halted."""
        return self._write(lambda pipeline: Operator(pipeline, by).stop(session))

    def lift(self, session: str, *, by: str = "") -> bool:
        """End an operator's stop, or a loop, failure or quality break. False if none stood."""
        return self._write(lambda pipeline: Operator(pipeline, by).lift(session))

    def reset(self, session: str, *, by: str = "") -> bool:
        """Lift a session's breaks and start its own budgets from zero. False if it is not known."""
        return self._write(lambda pipeline: Operator(pipeline, by).reset_session(session))

    def reset_budget(self, name: str, key: str, *, by: str = "") -> bool:
        """Start one key of a budget from zero in the current window. False if it had spent nothing."""
        return self._write(lambda pipeline: Operator(pipeline, by).reset_budget(name, key))

    def audit(self, offset: int = 0, limit: int = 100) -> list[AuditEntry]:
        """The operators' changes of the past 400 days, the latest first."""
        return self._read(lambda pipeline: audit_trail(pipeline.tx, offset, limit))

    def export_memory(self, user: str | None = None) -> str:
        """The correction memory of one user, or of all, as versioned JSON."""
        return self._read(
            lambda pipeline: encode_export(stored_memories(pipeline.tx, user and bounded(user)))
        )

    def import_memory(self, text: str) -> int:
        """Take what `export_memory` gave, or raise `ValueError`. Returns how many users were imported."""
        return self._write(lambda pipeline: replace_memories(pipeline.tx, decode_export(text)))

    def forget(self, user: str, *, history: bool = False) -> bool:
        """Erase one user's correction memory, and their text in this process. False if none was stored.

        With `history`, their spend in the history also moves to the user `forgotten`. Their id stays in
        sessions and budgets until those records expire.
        """
        given, user = user, bounded(user)

        def list_days(pipeline: Pipeline) -> dict[int, Sequence[str]]:
            return forgetting.days_to_detach(HistoryReader(pipeline.tx).days, pipeline.now)

        def detach(day: int, pending: Sequence[str], pipeline: Pipeline) -> bool:
            return forgetting.detach(pipeline.tx, day, pending, user, pipeline.policy.config.history)

        try:
            # Reading commits the work that waits in memory with its text, so it is done in any case.
            days = self._read(lambda pipeline: list_days(pipeline) if history and user else {})
        finally:
            self._runner.texts.forget(user)
            forget_text(given)
        detached = [self._write(partial(detach, day, pending)) for day, pending in days.items()]
        return self._write(lambda pipeline: erase_memory(pipeline.tx, user)) or any(detached)

    def subscribe(self, callback: Callable[[Update], None]) -> Callable[[], None]:
        """Hear of each update once it is committed, on any thread. Returns the function that unsubscribes."""

        def one_by_one(updates: Sequence[Update]) -> None:
            for update in updates:
                try:
                    callback(update)
                except Exception as error:
                    log_subscriber_failure(callback, error)

        return self.subscribe_to_batches(one_by_one)

    def subscribe_to_batches(self, callback: Callable[[Sequence[Update]], None]) -> Callable[[], None]:
        """As `subscribe`, with one call for all the updates of a span or a batch."""
        runner = self._runner
        runner.subscribers += (callback,)

        def unsubscribe() -> None:
            runner.subscribers = tuple(other for other in runner.subscribers if other is not callback)

        return unsubscribe

    def sweep(self) -> None:
        """Housekeeping: close traces whose root never came, drop what expired, refresh prices if asked to."""
        self._housekeeping.run()

    def finish(self) -> None:
        """No more spans will come: estimate overdue requests, and close each trace that lacks its root."""
        self._housekeeping.estimate_unanswered()
        self._housekeeping.close_traces(2**63)

    def flush(self) -> None:
        """Commit what is waiting. Only a `JournaledRegulator` ever leaves anything waiting."""

    def close(self) -> None:
        """Send the notifications that are due, and let go of the store."""
        self._notifier.close()
        self._budget_sync.before_closing()
        self._runner.store.close()

    def _use(self, config: Config) -> None:
        """Put a config in force in this process, which waits for no store."""
        self._configure_notifier(config)
        self._budget_sync.use(config)
        self._send_what_waits()

    def _prepare_store(self) -> None:
        """Put ended processes' journals in the store, and its budgets in force here."""
        if self._runner.store.journals:
            # What cannot be stored now stays in its journal, and must not fail a caller who only reads.
            with suppress(StoreUnavailableError):
                self._recovery.recover()
                self._budget_sync.sync_if_due()

    def _sweep_if_due(self) -> None:
        self._housekeeping.run_if_overdue()

    def _configure_notifier(self, config: Config) -> None:
        self._notifier.configure(config.notify if self._budget_sync.publishes else ())
        if config.notify and self._start_notifier not in self._runner.subscribers:
            self._runner.subscribers += (self._start_notifier,)

    def _start_notifier(self, _: object) -> None:
        self._notifier.start()

    def _send_what_waits(self) -> None:
        """A durable store may hold notifications from before a restart, or from other processes."""
        if self._runner.store.journals:
            self._notifier.start()
