"""The regulator: the one engine behind the processor, the sidecar, `replay` and the guard."""

import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from . import calls, hooks, session_listing, session_records
from .admission import Admission, CallRequest
from .budgets.shared import SHARED, BudgetSharing
from .budgets.state import BudgetState, states
from .config import Config, ConfigError, ConfigSource, load_config
from .corrections import MEMORIES, stored_memories
from .decisions import AnyDecision, CircuitBreak, strictest
from .detectors import TextCache, UserMemory, decode_export, encode_export
from .events import SECOND, USER, Cost, Event, Observation, Usage
from .history import compaction, forgetting
from .history.query import read_names
from .history.reading import HistoryReader
from .history.report import SpendQuery, SpendReport, report
from .ids import bounded
from .ingestion import Ingestion
from .ledger import silent_traces
from .migrations import migrated
from .money import to_usd
from .notifications.notifier import Notifier
from .operations import Amount, AuditEntry, Operator, audit_trail
from .pipeline import Pipeline, Verdict
from .policy import Policy
from .prices import Prices
from .runtime import log_once
from .session_listing import FoundSessions
from .sessions.search import SessionQuery
from .sessions.session import BY_COST, BY_STOP, SESSIONS, STOP_SECONDS, STOPS, Session
from .sessions.stopped import halted
from .stores import Store, StoreError, StoreUnavailableError, Transaction, open_store
from .stores.buffered import replay
from .stores.journal import NewerJournalError, abandoned_journals
from .stores.table import DamagedRecordError
from .takeover import catch_up, take_over
from .updates import Update

T = TypeVar("T")

_EXPIRE_EVERY = 60 * SECOND
_SWEEP_AT_LEAST_EVERY = 300 * SECOND
_COMPACT_EVERY = 30 * SECOND
_SHARE_SECONDS = 0.4
_MAX_STOPPED = 5000
_UNLIST_AT_ONCE = 200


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
        shared_budgets: Literal["publish", "follow", "ignore"] = "publish",
    ) -> None:
        self._texts = TextCache()
        self._policy = Policy(load_config(config), self._texts)
        self._shared_budgets = shared_budgets
        self._share(None if config is None else self.config)
        self._notifier = Notifier(self._view, self._transact, clock)
        self._configure_notifier(self.config)
        store = store or self.config.store or "memory"
        self._store = migrated(open_store(store) if isinstance(store, str) else store, self._policy, clock)
        self.clock = clock
        self._subscribers: tuple[Callable[[Sequence[Update]], None], ...] = ()
        self._reconfigured: tuple[Callable[[Config], None], ...] = ()
        # Housekeeping is due at once, or a store that only short runs use would grow for ever.
        self._swept = self._expired = self._compacted = 0
        self._latest_pipeline: Pipeline | None = None
        self._journal_policy = (b"", self._policy)
        if self.config.budgets or shared_budgets == "follow":
            self._share_budgets_now()
        self._send_what_waits()

    @property
    def config(self) -> Config:
        """The config in force."""
        return self._policy.config

    @property
    def prices(self) -> Prices:
        """The prices in force."""
        return self._policy.prices

    def reconfigure(self, config: ConfigSource) -> None:
        """Use new rules on the same store. If they are refused, the old ones stay."""
        before = self.config.budgets
        config = load_config(config)
        self._configure_notifier(config)
        self._use(config)
        if not self._store.journals:
            take_over(self._store, self._policy, before, [budget.name for budget in before], self.clock())
        self._share(self.config)
        self._share_budgets_now()
        self._send_what_waits()

    def on_reconfigure(self, callback: Callable[[Config], None]) -> None:
        """Hear of each new config, once it is in force."""
        self._reconfigured += (callback,)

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
        names = self._policy.names(attributes or {}, session, user)
        fresh, time = secrets.token_hex(16), time or self.clock()
        where = Observation(trace_id or fresh, fresh[:16], span_id, time, time, names, "direct", service)
        self._sweep_if_due()
        return self._write(lambda pipeline: calls.record_event(pipeline, where, event, traced=bool(trace_id)))

    def ingest(self, observations: Sequence[Observation]) -> Sequence[Verdict]:
        """Take what spans and log records said, all or nothing. Returns what to add to each."""
        store = self._ready_store()
        job = Ingestion(observations, self.clock(), self._policy, self._pipeline_for, self._publish)
        store.transact(job.run)
        self._publish(job.updates)
        return job.verdicts

    def on_hook(self, report: hooks.HookReport, names: Mapping[str, str]) -> hooks.HookVerdict:
        """Answer a coding agent's hook. `names` has its `user` and any attribute that a budget goes by."""
        names = self._policy.names(names, report.session, names.get(USER, ""))
        self._sweep_if_due()
        return self._write(lambda pipeline: hooks.judge(pipeline, report, names))

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """The decision that stands now. Name the `user` to apply their budgets to a session not yet seen."""
        return self._read(lambda pipeline: decide(pipeline, session, user), ranked=False)

    def check(self, request: CallRequest) -> Admission:
        """Ask before a model call, and reserve its worst case."""
        name = secrets.token_hex(16)
        self._sweep_if_due()
        return self._write(lambda pipeline: calls.check(pipeline, request, name))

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

    def session(self, session: str, *, follow: bool = False) -> dict[str, Any] | None:
        """A session's record with its latest steps, or None if it is not known.

        With `follow`, a trace's id gives the session that the trace has named.
        """
        if follow:
            session = self._read(
                lambda each: session_listing.followed(each, bounded(session)).id, ranked=False
            )
        return self._read_session(
            session, lambda pipeline, found: session_records.record(pipeline, found, steps=True)
        )

    def sessions(
        self, offset: int = 0, limit: int = 100, *, steps: bool = False, stopped: bool = False
    ) -> list[dict[str, Any]]:
        """Session records, the most expensive first. `stopped` keeps those whose own circuit break stands."""
        if stopped:
            page, lapsed = self._read(lambda each: session_records.stopped(each, offset, limit, steps=steps))
            self._unlist(lapsed)
            return page
        return self._read(
            lambda pipeline: [
                session_records.record(pipeline, found, steps=steps)
                for _, found in pipeline.tx.top(SESSIONS, BY_COST, offset, limit)
                if not found.only_checked
            ]
        )

    def find_sessions(
        self, query: SessionQuery, offset: int = 0, limit: int = 100, *, steps: bool = False
    ) -> FoundSessions:
        """A page of the sessions that match, exact matches first. It reads every session."""
        return session_listing.find(self._read, query, offset, limit, steps=steps)

    def snapshot(self, session: str) -> dict[str, Any] | None:
        """A session's main figures in one flat mapping, or None if it is not known."""
        return self._read_session(session, session_records.snapshot)

    def stopped(self) -> dict[str, int]:
        """How many sessions are under a circuit break from the past day, or an operator's stop, by reason."""

        def count(pipeline: Pipeline) -> dict[str, int]:
            stops = pipeline.tx.top(STOPS, BY_STOP, 0, _MAX_STOPPED)
            names = {name for name, when in stops if when > pipeline.now - STOP_SECONDS * SECOND}
            names.update(halted(pipeline.tx, _MAX_STOPPED))
            pipeline.tx.prefetch((SESSIONS, names))
            decisions = (decide(pipeline, name, "") for name in names)
            return dict(Counter(found.reason for found in decisions if isinstance(found, CircuitBreak)))

        return self._read(count)

    def budgets(
        self, name: str | None = None, key: str | None = None, *, offset: int = 0, limit: int = 20
    ) -> list[BudgetState]:
        """A page of each budget's fullest keys in its current window, or the one `key`."""

        def read(pipeline: Pipeline) -> list[BudgetState]:
            rules = [rule for rule in pipeline.policy.rules if name in (None, rule.name)]
            where = (key and bounded(key), offset, limit, pipeline.now)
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
        kept = (*self.config.attributes, *self.config.history.attributes)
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
        count = len(decode_export(text))

        def replace_memories(pipeline: Pipeline) -> None:
            for user, memory in decode_export(text).items():
                pipeline.tx[MEMORIES].overwrite(user, memory)

        self._write(replace_memories)
        return count

    def forget(self, user: str, *, history: bool = False) -> bool:
        """Erase one user's correction memory, and their text in this process. False if none was stored.

        With `history`, their spend in the history also moves to the user `forgotten`.
        """
        self._texts.forget(user := bounded(user))

        def forget(pipeline: Pipeline) -> bool:
            memories = pipeline.tx[MEMORIES]
            stored, memories[user] = memories[user].kinds, UserMemory()
            return bool(stored)

        def detach(day: int, pending: list[str], pipeline: Pipeline) -> bool:
            return forgetting.detach(pipeline.tx, day, pending, user)

        days = self._read(lambda pipeline: HistoryReader(pipeline.tx).days) if history and user else {}
        detached = [self._write(partial(detach, day, pending)) for day, pending in days.items()]
        return self._write(forget) or any(detached)

    def subscribe(self, callback: Callable[[Update], None]) -> Callable[[], None]:
        """Hear of each update once it is committed, on any thread. Returns the function that unsubscribes."""

        def one_by_one(updates: Sequence[Update]) -> None:
            for update in updates:
                try:
                    callback(update)
                except Exception as error:
                    _log_failure(callback, error)

        return self.subscribe_to_batches(one_by_one)

    def subscribe_to_batches(self, callback: Callable[[Sequence[Update]], None]) -> Callable[[], None]:
        """As `subscribe`, with one call for all the updates of a span or a batch."""
        self._subscribers += (callback,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not callback)

        return unsubscribe

    def sweep(self) -> None:
        """Housekeeping: close traces whose root never came, drop what expired, refresh prices if asked to."""
        now = self._swept = self.clock()
        self._close_silent(now - int(self.config.retention.open_traces * SECOND))
        if abs(now - self._compacted) >= _COMPACT_EVERY:
            self._compacted = now
            self._compact_history()
            self._catch_up(now)
        if abs(now - self._expired) >= _EXPIRE_EVERY:
            self._expired = now
            self._take_over_journals(self._store, empty_too=True)
            self._store.sweep(now)
        self.prices.refresh_if_due(now)

    def finish(self) -> None:
        """No more spans will come: close every trace that still waits for its root."""
        self._close_silent(2**63)

    def flush(self) -> None:
        """Commit what is waiting. Only a `JournaledRegulator` ever leaves anything waiting."""

    def close(self) -> None:
        """Send the notifications that are due, and let go of the store."""
        self._notifier.close()
        self._share_services()
        self._store.close()

    def _ready_store(self) -> Store:
        """The store, once ended processes' journals are in it and its budgets are in force here."""
        if self._store.journals:
            # What cannot be stored now stays in its journal, and must not fail a caller who only reads.
            with suppress(StoreUnavailableError):
                self._take_over_journals(self._store)
                if time.monotonic() - self._shared_at > _SHARE_SECONDS:
                    self._share_budgets()
        return self._store

    def _configure_notifier(self, config: Config) -> None:
        self._notifier.configure(config.notify if self._shared_budgets == "publish" else ())

    def _send_what_waits(self) -> None:
        """A durable store may hold notifications from before a restart, or from other processes."""
        if self._store.journals:
            self._notifier.start()

    def _share(self, config: Config | None) -> None:
        publishes = self._shared_budgets == "publish"
        self._sharing = BudgetSharing(config and config.budgets, publishes=publishes)
        self._shared_at = math.inf if self._shared_budgets == "ignore" else -math.inf

    def _share_budgets_now(self) -> None:
        """If the store is out of reach, this is done when it is next used."""
        if self._store.journals:
            with suppress(StoreError):
                self._ready_store()

    def _share_services(self) -> None:
        """A short run may end before it has said whose calls its budgets counted."""
        if self._policy.services and self._policy.rules and self._shared_budgets == "publish":
            self._shared_at = -math.inf
            self._share_budgets_now()

    def _catch_up(self, now: int) -> None:
        """During a rolling deploy, the old processes spend on and do not count it under a new budget."""
        names = self._sharing.due_to_catch_up(now)
        if names and (scope := self._store.transact(lambda tx: self._sharing.catch_up(tx, now))):
            catch_up(self._store, self._policy, names, scope, now)

    def _share_budgets(self) -> None:
        sharing, now, self._shared_at = self._sharing, self.clock(), time.monotonic()
        shared, services = self._store.view(lambda tx: tx[SHARED][""]), self._policy.services.copy()
        if sharing.must_write(shared, services, now):
            started: list[str] = []
            if sharing.unpublished:
                known, scope = sharing.known(shared), sharing.scope(shared)
                started = take_over(self._store, self._policy, known, shared.in_use(now), now, scope)
            shared = self._store.transact(lambda tx: sharing.write(tx, started, services, now))
        if (budgets := sharing.changed_budgets(shared, now)) is not None and sharing is self._sharing:
            self._use(self.config.model_copy(update={"budgets": budgets}))

    def _use(self, config: Config) -> None:
        self._policy = Policy(config, self._texts)
        for callback in self._reconfigured:
            callback(config)

    def _take_over_journals(self, store: Store, *, empty_too: bool = False) -> None:
        for journal in abandoned_journals(store.journals, empty_too=empty_too) if store.journals else ():
            stored = False
            try:
                replay(journal, self._restore, store.transact, self._dropped)
                stored = True
            except (NewerJournalError, ConfigError) as error:
                log_once(
                    "journal format",
                    logging.ERROR,
                    "A journal cannot be read, and was left as it is: %s",
                    error,
                )
            finally:
                journal.close(delete=stored)

    def _restore(self, header: bytes, entry: bytes) -> Ingestion | None:
        """A journal is charged under the budgets and prices of the process that wrote it."""
        known, policy = self._journal_policy
        if header == self._policy.journal_header:
            policy = self._policy
        elif header != known:
            policy = Policy(load_config(msgspec.json.decode(header)), self._texts)
            self._journal_policy = (header, policy)
        job = Ingestion((), 0, policy, self._pipeline_for, self._publish)
        return job if job.restore(entry) else None

    def _dropped(self, error: Exception) -> None:
        """Some spans can never be stored."""
        log_once("dropped spans", logging.ERROR, "Some spans could not be counted", error=error)

    def _unlist(self, lapsed: list[str]) -> None:
        """Breaks end unseen, as when a window turns. The next reader is spared those that were found so."""

        def unlist(ids: list[str], pipeline: Pipeline) -> None:
            pipeline.tx.prefetch((SESSIONS, ids))
            for id in ids:
                pipeline.confirm_break(pipeline.sessions.records[id])

        # Without the config that holds them, a break can seem to have ended when it has not.
        with suppress(StoreUnavailableError):
            for start in range(0, len(lapsed) if self._shared_budgets == "publish" else 0, _UNLIST_AT_ONCE):
                self._write(partial(unlist, lapsed[start : start + _UNLIST_AT_ONCE]))

    def _sweep_if_due(self) -> None:
        """A regulator that is used alone has nobody to call `sweep`."""
        if self.clock() - self._swept > _SWEEP_AT_LEAST_EVERY:
            try:
                self.sweep()
            except DamagedRecordError as error:
                log_once("sweep", logging.ERROR, "Housekeeping was cut short: %s", error)

    def _close_silent(self, before: int) -> None:
        def close(silent: list[str], pipeline: Pipeline) -> None:
            for trace_id in silent:
                pipeline.apply_corrections(pipeline.ledger.close(trace_id, pipeline.now))

        while self._policy.rules and (
            silent := self._read(lambda pipeline: silent_traces(pipeline.tx, before))
        ):
            self._write(partial(close, silent))

    def _compact_history(self) -> None:
        def compact(day: int, keys: list[str], pipeline: Pipeline) -> None:
            compaction.compact(pipeline.tx, day, keys, pipeline.policy.config.history)

        for day, keys in self._read(lambda pipeline: compaction.due(pipeline.tx, pipeline.now)):
            self._write(partial(compact, day, keys))

    def _pipeline_for(self, tx: Transaction, policy: Policy, now: int) -> Pipeline:
        """The transaction's pipeline, ready for one piece of work."""
        pipeline = self._latest_pipeline
        if pipeline is None or pipeline.tx is not tx or pipeline.policy is not policy:
            pipeline = self._latest_pipeline = Pipeline(tx, policy)
        pipeline.now = tx.now = now
        pipeline.updates = []
        return pipeline

    def _bound(self, work: Callable[[Pipeline], T]) -> Callable[[Transaction], tuple[T, list[Update]]]:
        """Work as a store runs it. It keeps its time and its rules if it is run again."""
        now, policy = self.clock(), self._policy

        def run(tx: Transaction) -> tuple[T, list[Update]]:
            pipeline = self._pipeline_for(tx, policy, now)
            pipeline.carried, tx.size = False, tx.size + calls.EVENT_BYTES
            return work(pipeline), pipeline.updates

        return run

    def _read(self, work: Callable[[Pipeline], T], *, ranked: bool = True) -> T:
        store = self._ready_store()
        return (store.view if ranked else store.peek)(self._bound(work))[0]

    def _read_session(self, id: str, read: Callable[[Pipeline, Session], T]) -> T | None:
        def run(pipeline: Pipeline) -> T | None:
            session = pipeline.sessions.records[bounded(id)]
            return read(pipeline, session) if session.exists else None

        return self._read(run, ranked=False)

    def _write(self, work: Callable[[Pipeline], T]) -> T:
        result, updates = self._ready_store().transact(self._bound(work))
        self._publish(updates)
        return result

    def _view(self, work: Callable[[Transaction], T]) -> T:
        return self._read(lambda pipeline: work(pipeline.tx))

    def _transact(self, work: Callable[[Transaction], T]) -> T:
        return self._write(lambda pipeline: work(pipeline.tx))

    def _publish(self, updates: Sequence[Update]) -> None:
        if self._policy.webhooks:
            self._notifier.start()
        for callback in self._subscribers if updates else ():
            try:
                callback(updates)
            except Exception as error:
                _log_failure(callback, error)


def _log_failure(subscriber: object, error: Exception) -> None:
    message = "A subscriber failed; it stays subscribed, and this is logged once"
    log_once(f"subscriber {id(subscriber)}", logging.ERROR, message, error=error)


def decide(pipeline: Pipeline, session: str, user: str) -> AnyDecision:
    return strictest(pipeline.active(pipeline.sessions.records[bounded(session)], bounded(user)), session)
