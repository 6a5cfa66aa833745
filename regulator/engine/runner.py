"""Running work on the pipeline inside a store's transaction, and telling subscribers what it changed."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple

from ..calls import EVENT_BYTES
from ..config import Config
from ..detectors import TextCache
from ..pipeline import Pipeline, pipeline_for
from ..policy import Policy
from ..runtime import log_once
from ..stores import Store, Transaction
from ..updates import Update

T = TypeVar("T")
_Arguments = TypeVarTuple("_Arguments")
Subscriber = Callable[[Sequence[Update]], None]


class ThreadState(threading.local):
    """Marks a thread that may hold one of the regulator's locks.

    The garbage collector can end an abandoned stream's span at any moment, and so call us from within.
    """

    busy = False

    def run(self, work: Callable[[*_Arguments], T], *arguments: *_Arguments) -> T:
        """Do `work` with this thread marked."""
        was_busy, self.busy = self.busy, True
        try:
            return work(*arguments)
        finally:
            self.busy = was_busy


class Runner:
    """One regulator's config, store, clock and subscribers. `prepare` is called before the store is used."""

    store: Store

    def __init__(self, config: Config, clock: Callable[[], int], prepare: Callable[[], None]) -> None:
        self.texts, self.thread = TextCache(), ThreadState()
        self.policy, self.clock, self.prepare = Policy(config, self.texts), clock, prepare
        self.subscribers: tuple[Subscriber, ...] = ()
        self.on_reconfigure: tuple[Callable[[Config], None], ...] = ()

    def use(self, config: Config) -> None:
        """Put a config in force."""
        self.policy = Policy(config, self.texts)
        for callback in self.on_reconfigure:
            callback(config)

    def read(self, work: Callable[[Pipeline], T], *, ranked: bool = True) -> T:
        """Run work that changes nothing. It is quicker where it is known to read no ranking."""

        def run() -> T:
            self.prepare()
            return (self.store.view if ranked else self.store.peek)(self.bind(work))

        return self.thread.run(run)

    def write(self, work: Callable[[Pipeline], T]) -> T:
        """Run work all or nothing, and publish its updates."""

        def run() -> T:
            self.prepare()
            return self.commit(self.bind(work))

        return self.thread.run(run)

    def commit(self, work: Callable[[Transaction], T], transact: Callable[..., Any] | None = None) -> T:
        """As `write`, for work on the records themselves."""

        def with_updates(tx: Transaction) -> tuple[T, list[Update]]:
            return work(tx), tx.take_updates()

        result, updates = (transact or self.store.transact)(with_updates)
        self.publish(updates)
        return result

    def bind(self, work: Callable[[Pipeline], T]) -> Callable[[Transaction], T]:
        """Work as a store runs it. It keeps its time and its rules if it is run again."""
        now, policy = self.clock(), self.policy

        def run(tx: Transaction) -> T:
            tx.catch_up()
            tx.size += EVENT_BYTES
            return work(pipeline_for(tx, policy, now))

        return run

    def publish(self, updates: Sequence[Update]) -> None:
        """Tell subscribers of updates that are committed."""
        for subscriber in self.subscribers if updates else ():
            try:
                subscriber(updates)
            except Exception as error:
                log_subscriber_failure(subscriber, error)


def log_subscriber_failure(subscriber: object, error: Exception) -> None:
    message = "A subscriber failed; it stays subscribed, and this is logged once"
    log_once(f"subscriber {id(subscriber)}", logging.ERROR, message, error=error)
