"""Work away from the caller: blocking calls for coroutines, and settlements that must be retried."""

import atexit
import contextvars
import logging
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol, TypeVar

from ..regulator.runtime import Worker, log_once, watch_forks
from .brake import OUTAGE_ERRORS, RejectedError

log = logging.getLogger("spanbrake.guard")
_T = TypeVar("_T")
_RETRY_SECONDS = 0.5
_CATCH_UP_SECONDS = 1.0
_MAX_WAITING = 100_000


class Backlog:
    """What one brake has yet to receive, oldest first."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """A child starts empty, since its parent still delivers what was waiting."""
        self._waiting: deque[Callable[[], object]] = deque()
        self._failing = False
        self._probe: Callable[[], object] | None = None

    @property
    def size(self) -> int:
        return len(self._waiting)

    @property
    def hung(self) -> bool:
        """The brake let a request time out, and has not answered since. Callers must not wait for it."""
        return self._probe is not None

    def note_hang(self, probe: Callable[[], object]) -> None:
        """Try `probe` in the background until the brake answers it."""
        self._probe = probe
        background.retry(self, at_once=True)

    def add(self, send: Callable[[], object]) -> None:
        """Try `send` in the background until it meets no outage. Safe in a finaliser."""
        if len(self._waiting) >= _MAX_WAITING:
            log_once(
                "backlog full",
                logging.ERROR,
                "Settlements are lost: %d already wait",
                self.size,
                name="guard",
            )
            return
        self._waiting.append(send)
        background.retry(self, at_once=not (self._failing or self.hung))

    def catch_up(self) -> None:
        """Give what waits a moment to arrive."""
        self._failing, deadline = False, time.monotonic() + _CATCH_UP_SECONDS
        background.retry(self, at_once=True)
        while self._waiting and not self._failing and time.monotonic() < deadline:
            time.sleep(0.001)

    def deliver(self) -> None:
        """Send all that waits, or until the brake fails again."""
        try:
            if probe := self._probe:
                with suppress(RejectedError):
                    probe()
                self._probe = None
            while self._waiting:
                self._waiting[0]()
                self._waiting.popleft()
            self._failing = False
        except OUTAGE_ERRORS:
            self._waiting.rotate(-1)  # One that always fails must not hold up the rest.
            self._failing = True


class _Stream(Protocol):
    def abandon(self) -> None: ...


class _Background:
    """The guard's threads: a pool for blocking calls, and one worker that delivers the backlogs."""

    def __init__(self) -> None:
        self._worker = Worker(self._deliver, self._report, _RETRY_SECONDS, "spanbrake-guard")
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        # Not the loop's own pool, which the application may have filled.
        self._pool = ThreadPoolExecutor(32, "spanbrake-guard")
        self._backlogs: set[Backlog] = set()
        self._streams = weakref.WeakSet[_Stream]()
        self._exit_hooked = False

    def run(self, work: Callable[[], _T]) -> Future[_T]:
        """Run blocking work on another thread, in the caller's context."""
        try:
            return self._pool.submit(contextvars.copy_context().run, work)
        except RuntimeError:
            # Pools shut down when the main thread ends, though other threads may work on for long.
            done = Future[_T]()
            done.set_result(work())
            return done

    def watch(self, holder: object, stream: _Stream) -> None:
        """Abandon the stream when the caller's `holder` of it is collected, or at exit."""
        self._start()
        self._streams.add(stream)
        weakref.finalize(holder, stream.abandon).atexit = False

    def retry(self, backlog: Backlog, *, at_once: bool) -> None:
        """Have the worker deliver a backlog, now or at its next round."""
        self._backlogs.add(backlog)
        self._start()
        if at_once:
            self._worker.submit(self._deliver)

    def _start(self) -> None:
        if not self._exit_hooked:
            # Exit hooks run last to first, so this one runs before the hook that shuts the brake down.
            self._exit_hooked = True
            atexit.register(self._at_exit)
        self._worker.start()

    def _deliver(self) -> None:
        for backlog in self._backlogs.copy():
            self._backlogs.discard(backlog)
            try:
                backlog.deliver()
            finally:
                if backlog.size or backlog.hung:
                    self._backlogs.add(backlog)

    def _report(self, error: Exception) -> None:
        log_once(
            "guard background", logging.ERROR, "The guard's background work failed", error=error, name="guard"
        )

    def _at_exit(self) -> None:
        self._worker.stop()
        for stream in list(self._streams):
            stream.abandon()
        self._deliver()
        if lost := sum(backlog.size for backlog in self._backlogs):
            log.error("Exiting before the brake has received every settlement; %d will be lost", lost)


background = _Background()
