"""The regulator for an application's own threads, where `ingest` and `decide` must never wait for a store."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, cast

from msgspec.structs import replace

from .admission import Admission, CallRequest
from .config import ConfigSource
from .decisions import AnyDecision
from .desk import Desk
from .engine import Regulator, T, decide, take
from .events import Observation
from .forks import watch_forks
from .ledger.intake import Verdict
from .stores import Store, StoreError, StoreUnavailableError, Transaction
from .stores.behind import WriteBehind
from .stores.durable import DurableStore
from .updates import DecisionUpdate, Update

_Result = tuple[list[Verdict], list[Update]]
_COMMIT_EVERY = 0.25
_SWEEP_EVERY = 10.0
_PATIENCE = 0.1


class InlineRegulator(Regulator):
    """Commits from a thread of its own, four times a second.

    `store` may be a function that opens it at first need. `on_error` hears of each failure in the
    background, and `prepare` completes each request before it is checked.
    """

    def __init__(
        self,
        config: ConfigSource,
        store: Store | Callable[[], Store],
        *,
        on_error: Callable[[Exception], None],
        prepare: Callable[[CallRequest], CallRequest],
    ) -> None:
        super().__init__(config, "memory")
        self._unopened: Callable[[], Store] | None = store if callable(store) else lambda: store
        self._on_error, self._prepare = on_error, prepare
        self._closed = self._down = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._errands: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def ingest(self, observations: Sequence[Observation]) -> list[Verdict]:
        store = self._opened()
        if not isinstance(store, WriteBehind):
            verdicts = super().ingest(observations)
        else:
            now = self.clock()

            def run(tx: Transaction) -> _Result:
                desk = Desk(tx, self._policy, now, carried=True)
                return take(desk, observations), desk.updates

            verdicts = store.defer(run, now, self._committed)[0]
        if self._thread is None:
            self._start()
        return verdicts

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        behind = self._opened()
        if not isinstance(behind, WriteBehind):
            return super().decide(session, user=user)

        def ask(tx: Transaction) -> AnyDecision:
            return decide(Desk(tx, self._policy, self.clock()), session, user)

        if behind.remote and not self._down:
            with suppress(StoreError):
                return self._ask(lambda: behind.transact(ask, self.clock()), _PATIENCE)
        return behind.glance(ask)

    def flush(self) -> None:
        if isinstance(self._store, WriteBehind):
            self._store.flush()

    def flush_within(self, seconds: float) -> None:
        self._ask(self.flush, seconds)

    def check(self, request: CallRequest) -> Admission:
        return super().check(self._prepare(request))

    def would_exceed(self, request: CallRequest) -> AnyDecision:
        return super().would_exceed(self._prepare(request))

    def close(self) -> None:
        self._closed = True
        self._errands.put(None)
        super().close()

    def _opened(self) -> Store:
        if self._unopened:
            with self._starting:
                if unopened := cast("Callable[[], Store] | None", self._unopened):
                    store = unopened()
                    self._store = WriteBehind(store) if isinstance(store, DurableStore) else store
                    self._unopened = None
        return self._store

    def _tend(self) -> None:
        self._start()

    def _ask(self, work: Callable[[], T], seconds: float) -> T:
        """Have the thread do what may be slow, and wait no longer than `seconds` for it."""
        thread = self._thread
        if thread is None and threading.main_thread().is_alive():
            self._start()
            thread = self._thread
        if thread in (None, threading.current_thread()) or not threading.main_thread().is_alive():
            return work()
        answer: Future[T] = Future()
        self._errands.put((work, answer))
        try:
            return answer.result(seconds)
        except TimeoutError:
            self._down = True
            raise StoreUnavailableError(f"the store did not answer in {seconds:g} s") from None

    def _committed(self, told: _Result, true: _Result) -> None:
        """A decision that arose only on the true records missed its span."""
        updates = true[1]
        if told is not true:
            shown = {_identity(found) for verdict in told[0] for found in verdict.decisions}
            updates = [
                replace(update, carried=False)
                if isinstance(update, DecisionUpdate) and _identity(update.decision) not in shown
                else update
                for update in updates
            ]
        self._publish(updates)

    def _start(self) -> None:
        with self._starting:
            if self._thread or self._closed:
                return
            # Not a daemon: a `multiprocessing` worker runs no exit hooks, but does wait for its threads.
            thread = threading.Thread(target=self._run, name="spanbrake", daemon=False)
            # No thread can start while the interpreter exits; the exit hook commits what is left.
            with suppress(RuntimeError):
                thread.start()
                self._thread = thread

    def _run(self) -> None:
        swept = time.monotonic()
        while not self._closed:
            last = not threading.main_thread().is_alive()
            if last:
                with self._starting:
                    self._thread = None
            try:
                self.flush()
                if time.monotonic() - swept > _SWEEP_EVERY and not last:
                    swept = time.monotonic()
                    self.sweep()
                self._down = False
            except Exception as error:
                self._down = True
                self._on_error(error)
            if last:
                return
            self._run_errands(time.monotonic() + _COMMIT_EVERY)

    def _run_errands(self, until: float) -> None:
        with suppress(queue.Empty):
            while (left := until - time.monotonic()) > 0 and (errand := self._errands.get(timeout=left)):
                work, answer = errand
                try:
                    answer.set_result(work())
                except Exception as error:
                    answer.set_exception(error)


def _identity(decision: AnyDecision) -> tuple[str, str, object]:
    return decision.kind, decision.reason, decision.evidence.get("budget")
