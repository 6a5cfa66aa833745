"""The regulator for the span processor and the sidecar, which must go on when the store does not."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..admission import Admission, CallRequest
from ..budgets.accounts import ACCOUNTS, SESSION_ACCOUNTS
from ..budgets.grants import BY_UPDATE, GRANTS
from ..calls import decide
from ..config import Config, ConfigSource
from ..config.watch import WatchedFile
from ..decisions import AnyDecision
from ..events import Cost, Event, Observation
from ..hooks import HookReport, HookVerdict
from ..migrations import migrated
from ..pipeline import Verdict
from ..runtime import Worker, log_once, watch_forks
from ..sessions.session import SESSIONS
from ..stores import Store, StoreError, StoreUnavailableError, Transaction
from ..stores.buffered import BufferedStore
from ..stores.durable import DurableStore
from ..stores.table import DamagedRecordError
from ..stores.transaction import Pause
from ..updates import CostUpdate, DecisionUpdate, Update
from .ingestion import Ingestion
from .journaled_calls import JournaledCheck, JournaledHook, JournaledSettlement
from .nonblocking import AtOnce, T
from .regulator import Regulator

_SWEEP_SECONDS = 2.0
_REFRESH_SECONDS = 0.45
_READY_SECONDS = 1.0
"""For how long a guarded call relies on the last look for other processes' journals and budgets."""
_REFRESHED_RECORDS = 100
_DECIDE_SECONDS = 0.1
_Job = TypeVar("_Job", JournaledCheck, JournaledHook)


class JournaledRegulator(Regulator):
    """Keeps live state in memory over a journal, and commits from a thread of its own.

    With `wait`, `ingest` commits before it returns and uses the journal only in an outage. Without it,
    `ingest` and `decide` never wait for the store. `opener` gives the store at first need, and again
    after `close`. `on_error` hears of each failure in the background, and `prepare` completes each
    request before it is checked. `find_service` names the one service that this process counts.
    """

    watched_config: WatchedFile | None = None
    """A config file whose changes are put in force."""

    def __init__(
        self,
        config: ConfigSource,
        opener: Callable[[], Store],
        *,
        on_error: Callable[[Exception], None],
        wait: bool = False,
        prepare: Callable[[CallRequest], CallRequest] = lambda request: request,
        find_service: Callable[[bool], str] | None = None,
    ) -> None:
        super().__init__(config, "memory")
        self._opener, self._on_error, self._wait, self._prepare = opener, on_error, wait, prepare
        self._budget_sync.find_service = find_service
        self._is_open, self._ready_at = False, -math.inf
        self._buffered: BufferedStore | None = None
        self._at_once = AtOnce()
        self._swept_at = self._refreshed_at = -math.inf
        self.thread, self._recovery.on_error = self._runner.thread, on_error
        self.worker = Worker(self._maintain, on_error)
        self.subscribe_to_batches(_warn_of_spending_after_a_break)
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._opening = threading.Lock()

    @property
    def config(self) -> Config:
        self.notice_config()
        return super().config

    def notice_config(self) -> None:
        """Put a changed config file in force now, as the worker may not be running. Waits for no store."""
        if (watched := self.watched_config) and time.monotonic() > watched.due and not self.thread.busy:
            self.thread.run(watched.look, self._reload)

    def open(self) -> None:
        """Open the store now, if it is not open."""
        if self.watched_config and not self._is_open:  # Outdated budgets must not be published.
            self.thread.run(self.watched_config.look, self._reload)
        with self._opening:
            if not self._is_open:
                runner, recovery = self._runner, self._recovery
                store = runner.store = migrated(self._opener(), runner.policy, runner.clock)
                if isinstance(store, DurableStore):
                    runner.store = self._buffered = BufferedStore(
                        store, recovery.restore, runner.publish, recovery.dropped
                    )
                    if self._budget_sync.follows_all:
                        with suppress(StoreError):  # The first span must be charged to the store's budgets.
                            self._budget_sync.sync_if_due()
                    if not (self._wait or store.backend.remote):
                        with suppress(StoreError):
                            self._refresh(self._buffered)
                self._is_open = True
                self._notifier.start()
                if self._buffered:
                    self.worker.submit(lambda: self.thread.run(self._budget_sync.try_at_start))

    @property
    def journals(self) -> Path | None:
        self.thread.run(self.open)
        return super().journals

    def ingest(self, observations: Sequence[Observation], pause: Pause = None) -> Sequence[Verdict]:
        """Raises `StoreError` only if the spans are neither in the store nor held for it.

        With `wait`, a batch calls any `pause` between its spans, and then locks the store only to commit.
        """
        if not (self._is_open and self.worker.started):
            self._start()
        runner, buffered = self._runner, self._buffered
        job = Ingestion(tuple(observations), runner.clock(), runner.policy)
        if buffered is None:
            return runner.commit(job) if self._wait else runner.store.transact(job)
        if self._wait and not buffered.behind:
            try:
                runner.prepare()
                attempt = Ingestion(job.observations, job.now, runner.policy)
                return runner.commit(attempt, partial(buffered.transact, pause=pause))
            except DamagedRecordError:
                raise
            except StoreError as error:
                buffered.behind = True
                self._on_error(error)
        job.journaled = True
        if not buffered.defer(job, sync=self._wait) and self._wait:
            raise StoreUnavailableError("neither the store nor the journal can be written")
        return job.shown

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """If the store does not answer within a tenth of a second, this goes by what the process knows."""
        self.notice_config()
        self._start()
        if (buffered := self._buffered) is None:
            return super().decide(session, user=user)
        work = partial(decide, session=session, user=user)
        with suppress(StoreError, TimeoutError):
            if self._wait:
                return super().decide(session, user=user)
            may_wait = buffered.remote or buffered.waiting or self._budget_sync.must_confirm
            if not (may_wait or self._recovery.is_due()):
                self.thread.run(self._budget_sync.sync_if_due)
                return self.thread.run(buffered.peek, self._runner.bind(work))
            if not buffered.behind:
                return self.worker.call(lambda: Regulator.decide(self, session, user=user), _DECIDE_SECONDS)
        return self.thread.run(buffered.peek_cached, self._runner.bind(work))

    def at_once(self, work: Callable[[], T]) -> T | Callable[[], T]:
        return self._at_once.run(work)

    def check(self, request: CallRequest) -> Admission:
        self.notice_config()
        request = self._prepare(request)
        # A guard names its reservation, and settles it here unless this is one of a sidecar's replicas.
        shared = self._wait or not request.reservation
        job = self.thread.run(self._in_memory, self._run_job, JournaledCheck, request, shared)
        if job and not (job.admission and job.admission.reservation):
            self._at_once.before_answering(partial(self._survive, partial(self.release, job.name)))
        return (job and job.admission) or super().check(request)

    def _judge_hook(self, report: HookReport, names: Mapping[str, str]) -> HookVerdict:
        job = self.thread.run(self._in_memory, self._run_job, JournaledHook, report, names)
        return job.verdict if job else super()._judge_hook(report, names)

    def release(self, reservation: str) -> None:
        self._at_once.before_answering(partial(super().release, reservation))

    def settle(self, reservation: str, cost: Cost, events: Sequence[Event] = ()) -> AnyDecision:
        decision = self.thread.run(self._in_memory, self._settle, reservation, cost, events)
        return decision or super().settle(reservation, cost, events)

    def would_exceed(self, request: CallRequest) -> AnyDecision:
        self.notice_config()
        return super().would_exceed(self._prepare(request))

    def flush(self) -> None:
        if self._buffered and self._is_open:
            self.thread.run(self._buffered.flush)
        elif self._is_open:
            self.thread.run(lambda: self._runner.commit(Transaction.catch_up))

    def probe(self) -> None:
        """Raise `StoreError` unless a write to the store works."""
        if not self._is_open:
            self.open()
        if self._buffered:
            self._buffered.probe()

    def close(self) -> None:
        self._notifier.close(send=self._is_open)
        self.worker.stop()
        if self._buffered and self._is_open:
            if not self._buffered.behind:
                self.thread.run(self._budget_sync.before_closing)
            self._is_open = False
            self.thread.run(self._buffered.close)
        else:
            self.flush()

    def _start(self) -> None:
        if not self._is_open:
            self.open()
        self.worker.start()

    def _reload(self, config: Config) -> None:
        self._use(config)
        self._ready_at = -math.inf
        if self._is_open:
            self.worker.submit(lambda: self.thread.run(self._budget_sync.try_now))

    def _prepare_store(self) -> None:
        self._at_once.before_waiting()
        if not self._is_open:
            self.open()
        super()._prepare_store()
        self._ready_at = time.monotonic()

    def _in_memory(self, attempt: Callable[..., T | None], *arguments: object) -> T | None:
        """What `attempt` makes of the records in memory. None if the call needs a full transaction."""
        if not self._is_open or time.monotonic() - self._ready_at > _READY_SECONDS:
            self._prepare_store()
        self.worker.start()
        buffered = self._buffered
        if buffered is None or buffered.remote or buffered.behind:
            return None  # The replicas on a server must see each call at once.
        if (result := attempt(buffered, *arguments)) is None:
            # Another thread's transaction outdates these records, and ours would outdate the next call's.
            self._at_once.before_waiting()
            buffered.flush()
            result = attempt(buffered, *arguments)
        return result

    def _run_job(self, buffered: BufferedStore, kind: Callable[..., _Job], *arguments: object) -> _Job | None:
        job = kind(self._runner, *arguments)
        if not buffered.defer_after_write(job.prepare, job, self._at_once.may_wait):
            return None
        if buffered.peek_cached(_has_decision):
            self._at_once.before_answering(partial(self._survive, self.flush))
        return job

    def _settle(
        self, buffered: BufferedStore, name: str, cost: Cost, events: Sequence[Event]
    ) -> AnyDecision | None:
        runner = self._runner
        job = Ingestion((), runner.clock(), runner.policy)
        settlement = JournaledSettlement(name, cost, events, job)
        if not buffered.peek_cached(settlement.prepare):
            return None
        if not buffered.defer(job):
            self._at_once.before_answering(self.flush)
        elif settlement.near_a_cap or buffered.peek_cached(_has_decision):
            self._at_once.before_answering(partial(self._survive, self.flush))
            self._at_once.before_waiting()  # The decision must go by the true records.
        return buffered.peek_cached(settlement.decision)

    def _survive(self, work: Callable[[], None]) -> None:
        try:
            work()
        except StoreError as error:
            self._on_error(error)

    def _sweep_if_due(self) -> None:
        self.worker.start()

    def _maintain(self) -> None:
        if self.watched_config:
            self.thread.run(self.watched_config.poll, self._reload)
        self.flush()
        now = time.monotonic()
        if self._buffered and self._is_open and now - self._refreshed_at > _REFRESH_SECONDS:
            self._refreshed_at = now
            self.thread.run(self._prepare_store)
            if not self._wait:
                self.thread.run(lambda: self._buffered and self._refresh(self._buffered))
        if self._is_open and now - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = now
            self.thread.run(self.sweep)

    def _refresh(self, buffered: BufferedStore) -> None:
        """Learn of other processes' spend and of operators' changes, so that decisions reach their spans."""
        rules, now = self._runner.policy.rules, self.clock()

        def read_likely_records(tx: Transaction) -> None:
            tx.top(GRANTS, BY_UPDATE, 0, _REFRESHED_RECORDS)
            for rule in rules:
                ranking = rule.ranking(now)
                fullest = tx.top(rule.table, ranking, 0, _REFRESHED_RECORDS)
                tx.prefetch((GRANTS, [rule.identity + key.removeprefix(ranking) for key, _ in fullest]))

        buffered.refresh(
            read_likely_records, (ACCOUNTS, SESSION_ACCOUNTS, GRANTS, SESSIONS), _REFRESHED_RECORDS
        )


def _has_decision(tx: Transaction) -> bool:
    """Subscribers hear of an update once it is committed, and a decision must not wait for that."""
    return DecisionUpdate in map(type, tx.updates)


def _warn_of_spending_after_a_break(updates: Sequence[Update]) -> None:
    for update in updates:
        if type(update) is CostUpdate and update.after_break:
            message = (
                "Session %r was stopped and goes on spending. Guard its client, or act on `decide`. "
                "For a coding agent, check that its hooks run. Codex may go on even if they do."
            )
            log_once("spending after a break", logging.WARNING, message, update.session)
