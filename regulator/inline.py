"""The regulator for an application's own threads, where `ingest` and `decide` must never wait for a store."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from .admission import Admission, CallRequest
from .config import ConfigSource
from .decisions import AnyDecision
from .desk import Desk
from .engine import Regulator, T, decide
from .events import Observation
from .ledger.intake import Verdict, take
from .runtime import watch_forks
from .stores import Store, StoreError, Transaction
from .stores.behind import WriteBehind
from .stores.durable import DurableStore
from .updates import DecisionUpdate, Update
from .worker import Worker

_Result = tuple[list[Verdict], list[Update]]
_SWEEP_EVERY = 10.0
_PATIENCE = 0.1


class InlineRegulator(Regulator):
    """Commits from a thread of its own.

    `opener` gives the store at first need, and again if it is read after `close`. `on_error` hears of
    each failure in the background, and `prepare` completes each request before it is checked.
    """

    def __init__(
        self,
        config: ConfigSource,
        opener: Callable[[], Store],
        *,
        on_error: Callable[[Exception], None],
        prepare: Callable[[CallRequest], CallRequest],
    ) -> None:
        super().__init__(config, "memory")
        self._opener, self._prepare = opener, prepare
        self._ready = False
        self._tended = time.monotonic()
        self.worker = Worker(self._chores, on_error)
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._opening = threading.Lock()

    def ingest(self, observations: Sequence[Observation]) -> list[Verdict]:
        store = self._opened()
        self.worker.wake()
        if not isinstance(store, WriteBehind):
            return super().ingest(observations)
        now = self.clock()

        def run(tx: Transaction) -> _Result:
            desk = Desk(tx, self._policy, now, carried=True)
            return take(desk, observations), desk.updates

        return store.defer(run, now, self._committed)[0]

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        behind = self._opened()
        if not isinstance(behind, WriteBehind):
            return super().decide(session, user=user)

        def ask(tx: Transaction) -> AnyDecision:
            return decide(Desk(tx, self._policy, self.clock()), session, user)

        if behind.remote and not self.worker.failing:
            with suppress(StoreError):
                return self.worker.ask(lambda: behind.transact(ask, self.clock()), _PATIENCE)
        with self.worker.inside:
            return behind.glance(ask)

    def flush(self) -> None:
        with self.worker.inside:
            self.worker.catch_up()
            if self._ready and isinstance(self._store, WriteBehind):
                self._store.flush()

    def check(self, request: CallRequest) -> Admission:
        return super().check(self._prepare(request))

    def would_exceed(self, request: CallRequest) -> AnyDecision:
        return super().would_exceed(self._prepare(request))

    def close(self) -> None:
        self.worker.stop()
        if self._ready and isinstance(self._store, WriteBehind):
            self._ready = False
            self._store.close()

    def open(self) -> None:
        with self.worker.inside, self._opening:
            if not self._ready:
                store = self._opener()
                self._store = WriteBehind(store) if isinstance(store, DurableStore) else store
                self._ready = True

    def _opened(self) -> Store:
        if not self._ready:
            self.open()
        return self._store

    def _read(self, work: Callable[[Desk], T]) -> T:
        with self.worker.inside:
            return super()._read(work)

    def _write(self, work: Callable[[Desk], T], *, carried: bool = False) -> T:
        with self.worker.inside:
            return super()._write(work, carried=carried)

    def _tend(self) -> None:
        self.worker.wake()

    def _chores(self) -> None:
        self.flush()
        if self._ready and time.monotonic() - self._tended > _SWEEP_EVERY:
            self._tended = time.monotonic()
            self.sweep()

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


def _identity(decision: AnyDecision) -> tuple[str, str, object]:
    return decision.kind, decision.reason, decision.evidence.get("budget")
