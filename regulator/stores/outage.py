"""Failing fast while a store hangs, so that only the first caller waits for its timeout."""

import threading
import time
from collections.abc import Callable

from ..runtime import Worker, watch_forks
from .backend import StoreError, StoreUnavailableError
from .store import T

_SLOW_SECONDS = 0.5
"""A failure that comes sooner, such as a refused connection, costs the next caller nothing."""
_GRACE_SECONDS = 0.02
"""A store that has just come back answers the probe that is under way within this time."""


class OutageDetector:
    """After a slow failure, refuses at once until `probe` succeeds in the background."""

    def __init__(self, probe: Callable[[], None]) -> None:
        self._probe = probe
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._outage: tuple[str, threading.Event, Worker] | None = None

    def run(self, work: Callable[[], T]) -> T:
        """Do `work`, or during an outage raise `StoreUnavailableError` without trying."""
        if outage := self._outage:
            cause, ended, worker = outage
            worker.start()
            if not ended.wait(_GRACE_SECONDS):
                raise StoreUnavailableError(cause)
        started = time.monotonic()
        try:
            return work()
        except StoreUnavailableError as error:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._begin(str(error))
            raise

    def close(self) -> None:
        """End the outage, and the probing."""
        with self._lock:
            outage, self._outage = self._outage, None
        if outage:
            outage[1].set()
            outage[2].stop(0)

    def _begin(self, cause: str) -> None:
        with self._lock:
            if self._outage is None:
                worker = Worker(self._try_again, lambda _: None, _GRACE_SECONDS / 2, "spanbrake-probe")
                self._outage = (cause, threading.Event(), worker)
                worker.start()

    def _try_again(self) -> None:
        """The outage ends when the store answers, or at least fails quickly."""
        started = time.monotonic()
        try:
            self._probe()
        except StoreError:
            if time.monotonic() - started > _SLOW_SECONDS:
                return
        self.close()
