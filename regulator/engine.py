"""The regulator: the one engine behind the processor, the sidecar, `replay` and the guard."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeVar

from . import gate
from .admission import Admission, CallRequest
from .budgets.resets import reset_account, reset_session
from .budgets.state import BudgetState, states
from .config import Config, ConfigSource, load_config
from .decisions import AnyDecision, CircuitBreak, strictest
from .desk import STOP_MEMORY, Desk, StoredMemories
from .detectors import TextCache, decode_export, encode_export
from .direct import tell
from .events import SECOND, Cost, Event, Observation, Usage
from .ids import bounded
from .ledger.intake import Verdict, close_silent, take
from .money import to_usd
from .policy import Policy
from .prices import Prices
from .sessions import report
from .sessions.session import BY_COST, BY_STOP, SESSIONS, STOPS
from .stores import Store, Transaction, open_store
from .updates import Update

T = TypeVar("T")
_log = logging.getLogger("spanbrake")
_EXPIRE_EVERY = 60 * SECOND
_UNTENDED = 300 * SECOND
_MAX_STOPPED = 5000


class Regulator:
    """Safe to use from many threads. A method that needs the store may raise `StoreError`."""

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | Store | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self._texts = TextCache()
        self._policy = Policy(load_config(config), self._texts)
        store = store or self.config.store or "memory"
        self._store = open_store(store) if isinstance(store, str) else store
        self.clock = clock
        self._subscribers: tuple[Callable[[Update], None], ...] = ()
        self._failed: set[int] = set()
        self._swept = self._expired = clock()

    @property
    def config(self) -> Config:
        return self._policy.config

    @property
    def prices(self) -> Prices:
        return self._policy.prices

    def reconfigure(self, config: ConfigSource) -> None:
        """Use new rules on the same store. If they are refused, the old ones stay."""
        self._policy = Policy(load_config(config), self._texts)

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
        seen = Observation(
            trace_id or fresh, fresh[:16], span_id, time, time, names, "direct", service=service
        )
        self._tend()
        return self._write(lambda desk: tell(desk, seen, event, traced=bool(trace_id)))

    def ingest(self, observations: Sequence[Observation]) -> list[Verdict]:
        """Take what spans and log records said, all or nothing. Returns what to add to each."""
        return self._write(lambda desk: take(desk, observations), carried=True)

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """The decision that stands now. Name the `user` to apply their budgets to a session not yet seen."""
        return self._read(lambda desk: decide(desk, session, user))

    def check(self, request: CallRequest) -> Admission:
        """Ask before a model call, and reserve its worst case."""
        name = secrets.token_hex(16)
        self._tend()
        return self._write(lambda desk: gate.check(desk, request, name))

    def would_exceed(self, request: CallRequest) -> AnyDecision:
        """What `check` would say of the budgets and standing breaks. Nothing is reserved or recorded."""
        return self._read(lambda desk: gate.would_exceed(desk, request, secrets.token_hex(16)))

    def settle(self, reservation: str, cost: Cost, events: Sequence[Event] = ()) -> AnyDecision:
        """Replace a reservation with the real cost. Settling again charges nothing more."""
        return self._write(lambda desk: gate.settle(desk, reservation, cost, events))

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
        return self._write(lambda desk: gate.charge(desk, call, request, cost, events, start, end))

    def release(self, reservation: str) -> None:
        """Free the reservation of a call that cost nothing."""
        self._write(lambda desk: gate.release(desk, reservation))

    def estimate(self, model: str, input_tokens: int, output_tokens: int = 0) -> Decimal | None:
        """The price in USD of a call of this size, or None if the model has no known price."""
        quote = self.prices.quote(Cost(model, Usage(input_tokens, output_tokens)), self.clock())
        return to_usd(quote.pico) if quote else None

    def session(self, session: str) -> dict[str, Any] | None:
        return self._read(
            lambda desk: (
                (found := desk.tx.get(SESSIONS, bounded(session))) and report.record(desk, found, steps=True)
            )
        )

    def sessions(self, offset: int = 0, limit: int = 100, *, steps: bool = False) -> list[dict[str, Any]]:
        """Session records, the dearest first."""
        return self._read(
            lambda desk: [
                report.record(desk, found, steps=steps)
                for _, found in desk.tx.top(SESSIONS, BY_COST, offset, limit)
            ]
        )

    def snapshot(self, session: str) -> dict[str, Any] | None:
        return self._read(
            lambda desk: (found := desk.tx.get(SESSIONS, bounded(session))) and report.snapshot(desk, found)
        )

    def stopped(self) -> dict[str, int]:
        """How many sessions are under a circuit break from the past day, by reason."""

        def count(desk: Desk) -> dict[str, int]:
            stops = desk.tx.top(STOPS, BY_STOP, 0, _MAX_STOPPED)
            names = [name for name, when in stops if when > desk.now - STOP_MEMORY * SECOND]
            desk.tx.prefetch((SESSIONS, name) for name in names)
            standing = (decide(desk, name, "") for name in names)
            return dict(Counter(found.reason for found in standing if isinstance(found, CircuitBreak)))

        return self._read(count)

    def budgets(
        self, name: str | None = None, key: str | None = None, *, limit: int = 20
    ) -> list[BudgetState]:
        """Each budget's fullest keys in its current window, or the one `key`."""
        key = key and bounded(key)
        rules = [rule for rule in self._policy.rules if name in (None, rule.name)]
        return self._read(
            lambda desk: [state for rule in rules for state in states(desk.tx, rule, key, limit, desk.now)]
        )

    def lift(self, session: str) -> bool:
        """End a loop, failure or quality break. False if none stood."""

        def lift(desk: Desk) -> bool:
            if desk.tx.get(SESSIONS, bounded(session)) is None:
                return False
            lifted = desk.policy.detectors.lift(desk.session(bounded(session)).conduct)
            desk.save()
            return lifted

        return self._write(lift)

    def reset(self, session: str) -> bool:
        """Lift a session's breaks and start its own budgets from zero. False if it is not known."""
        return self._write(lambda desk: reset_session(desk, bounded(session)))

    def reset_budget(self, name: str, key: str) -> bool:
        """Start one key of a budget from zero in the current window. False if it had spent nothing."""
        return self._write(
            lambda desk: (
                bool(rule := desk.policy.rule_named.get(name)) and reset_account(desk, rule, bounded(key))
            )
        )

    def export_memory(self, user: str | None = None) -> str:
        """The correction memory of one user, or of all, as versioned JSON."""
        return self._read(lambda desk: encode_export(StoredMemories(desk.tx).stored(user and bounded(user))))

    def import_memory(self, text: str) -> int:
        """Take what `export_memory` gave, or raise `ValueError`. Returns how much was imported."""
        users = decode_export(text)
        self._write(lambda desk: StoredMemories(desk.tx, users).save())
        return len(users)

    def forget(self, user: str) -> bool:
        """Erase one user's correction memory."""
        self._texts.forget(bounded(user))
        return self._write(lambda desk: StoredMemories(desk.tx).erase(bounded(user)))

    def subscribe(self, callback: Callable[[Update], None]) -> Callable[[], None]:
        """Hear of each cost and decision once it is committed. Returns the function that unsubscribes."""
        self._subscribers += (callback,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not callback)

        return unsubscribe

    def sweep(self) -> None:
        """Housekeeping: close traces whose root never came, drop what expired, refresh prices if asked to."""
        now = self._swept = self.clock()
        self._close_silent(now - int(self.config.retention.open_traces * SECOND))
        if abs(now - self._expired) >= _EXPIRE_EVERY:
            self._expired = now
            self._store.sweep(now)
        self.prices.refresh_if_due(now)

    def finish(self) -> None:
        """No more spans will come: close every trace that still waits for its root."""
        self._close_silent(2**63)

    def flush(self) -> None:
        """Commit what is waiting. Only the span processor's regulator ever leaves anything waiting."""

    def close(self) -> None:
        self._store.close()

    def _opened(self) -> Store:
        return self._store

    def _tend(self) -> None:
        """A regulator that is used alone has nobody to call `sweep`."""
        if self.clock() - self._swept > _UNTENDED:
            self.sweep()

    def _close_silent(self, before: int) -> None:
        while self._policy.rules and self._write(lambda desk: close_silent(desk, before)):
            pass

    def _read(self, work: Callable[[Desk], T]) -> T:
        return self._opened().view(lambda tx: work(Desk(tx, self._policy, self.clock())))

    def _write(self, work: Callable[[Desk], T], *, carried: bool = False) -> T:
        now = self.clock()

        def run(tx: Transaction) -> tuple[T, list[Update]]:
            desk = Desk(tx, self._policy, now, carried=carried)
            return work(desk), desk.updates

        result, updates = self._opened().transact(run, now)
        self._publish(updates)
        return result

    def _publish(self, updates: list[Update]) -> None:
        for callback in self._subscribers:
            for update in updates:
                try:
                    callback(update)
                except Exception:
                    if id(callback) not in self._failed:
                        self._failed.add(id(callback))
                        _log.exception("A subscriber failed; it stays subscribed, and this is logged once")


def decide(desk: Desk, session: str, user: str) -> AnyDecision:
    return strictest(report.standing(desk, desk.session(bounded(session)), bounded(user)), session)
