"""Work away from the caller: blocking calls for coroutines, and settlements that must be retried."""

import atexit
import contextvars
import logging
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

from ..regulator.runtime import Worker, log_once, watch_forks

log = logging.getLogger("spanbrake.guard")
_T = TypeVar("_T")
_RETRY_SECONDS = 0.5


class _Backlog(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def hung(self) -> bool: ...

    def deliver(self) -> None: ...

    def report_at_exit(self) -> None: ...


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
        self._backlogs: set[_Backlog] = set()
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

    def retry(self, backlog: _Backlog, *, at_once: bool) -> None:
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
        for backlog in self._backlogs.copy():
            backlog.report_at_exit()


background = _Background()
