"""The one kind of background thread, for work that an application's own threads must not wait for."""

import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from .forks import watch_forks

T = TypeVar("T")

_POLL_SECONDS = 0.25


class Worker:
    """Runs `task` every `interval` seconds once started, and submitted jobs in between.

    It runs `task` a last time when the main thread has ended. A forked child must `start` it again.
    """

    def __init__(
        self,
        task: Callable[[], object],
        on_error: Callable[[Exception], None],
        interval: float = 0.25,
        name: str = "spanbrake",
    ) -> None:
        self._task, self._on_error, self._interval, self._name = task, on_error, interval, name
        self._stopped = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """Start with no thread and no jobs."""
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self.started = False
        """A thread that the process waits for has called `start` in this interval, so it need not again."""

    def start(self) -> None:
        """Start the thread unless it runs. Cheap and never blocking, so it is safe in a finaliser."""
        # A daemon thread that never stops must not keep the process alive through this one.
        self.started = self.started or not threading.current_thread().daemon
        if self._thread is None and not self._stopped and self._starting.acquire(blocking=False):
            # Not a daemon: a `multiprocessing` child runs no exit hooks, but does wait for its threads.
            thread = self._thread = self._thread or threading.Thread(
                target=self._run, name=self._name, daemon=False
            )
            try:
                # Python 3.11 would wait for ever for a thread that can no longer run.
                if thread.ident is None and not sys.is_finalizing():
                    thread.start()
            except RuntimeError:
                self._thread, self.started = None, False  # No thread can start while the interpreter exits.
            finally:
                self._starting.release()

    def submit(self, job: Callable[[], object]) -> None:
        """Run `job` on the thread as soon as it is free. Safe in a finaliser."""
        self._jobs.put(job)
        self.start()

    def call(self, job: Callable[[], T], timeout: float) -> T:
        """Run `job` on the thread and return its result, or raise `TimeoutError` while it goes on."""
        if (
            self._stopped
            or not threading.main_thread().is_alive()
            or self._thread is threading.current_thread()
        ):
            return job()
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(job())
            except Exception as error:
                result.set_exception(error)

        self.submit(run)
        return result.result(timeout)

    def stop(self, timeout: float = 10) -> None:
        """End the thread after the jobs that were submitted. `task` is not run again."""
        self._stopped = True
        self._jobs.put(None)
        if (thread := self._thread) and thread.is_alive() and thread is not threading.current_thread():
            thread.join(timeout)

    def _run(self) -> None:
        while not self._stopped:
            self.started = False
            deadline = time.monotonic() + self._interval
            with suppress(queue.Empty):
                while (left := deadline - time.monotonic()) > 0 and (job := self._next(left)):
                    self._attempt(job)
            # Once the main thread has ended, this one must too, or the process could not exit.
            last = not (self.started or threading.main_thread().is_alive())
            if last:
                self._thread, self.started = None, False
            if not self._stopped:
                self._attempt(self._task)
            if last:
                return

    def _next(self, seconds: float) -> Callable[[], object] | None:
        """The next job within `seconds`. A long wait is cut short when the main thread ends."""
        while seconds > _POLL_SECONDS and threading.main_thread().is_alive():
            with suppress(queue.Empty):
                return self._jobs.get(timeout=_POLL_SECONDS)
            seconds -= _POLL_SECONDS
        return self._jobs.get(timeout=min(seconds, _POLL_SECONDS))

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            job()
        except Exception as error:
            self._on_error(error)
