"""The thread that does what an application's own threads must not wait for."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from .runtime import watch_forks
from .stores import StoreUnavailableError

T = TypeVar("T")
_EVERY = 0.25


class Inside(threading.local):
    """Marks a thread that may hold our locks.

    The garbage collector can end an abandoned stream's span at any moment, and so call us from within.
    """

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


class Worker:
    """Does `chores` four times a second, from when it is first woken."""

    def __init__(self, chores: Callable[[], None], on_error: Callable[[Exception], None]) -> None:
        self._chores, self._on_error = chores, on_error
        self.inside = Inside()
        self.failing = self._stopped = self._woken = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._errands: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._postponed: deque[Callable[[], None]] = deque()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def wake(self) -> None:
        # A daemon thread that never stops must not keep the process alive through this one.
        self._woken = self._woken or not threading.current_thread().daemon
        if self._thread is None and not self._stopped and self._starting.acquire(blocking=False):
            # Not a daemon: a `multiprocessing` worker runs no exit hooks, but does wait for its threads.
            thread = self._thread = self._thread or threading.Thread(
                target=self._run, name="spanbrake", daemon=False
            )
            try:
                if thread.ident is None:
                    thread.start()
            except RuntimeError:
                # No thread can start while the interpreter exits; the exit hook commits what is left.
                self._thread = None
            finally:
                self._starting.release()

    def postpone(self, work: Callable[[], None]) -> None:
        """Takes no lock, so it is safe from `inside`."""
        self._postponed.append(work)
        self.wake()

    def catch_up(self) -> None:
        for _ in range(len(self._postponed)):
            with suppress(IndexError):
                self._postponed.popleft()()

    def ask(self, work: Callable[[], T], seconds: float) -> T:
        """Have the thread do what may be slow, and wait no longer than `seconds` for it."""
        if (
            self._stopped
            or not threading.main_thread().is_alive()
            or self._thread is threading.current_thread()
        ):
            with self.inside:
                return work()
        answer: Future[T] = Future()
        self._errands.put((work, answer))
        self.wake()
        try:
            return answer.result(seconds)
        except TimeoutError:
            self.failing = True
            raise StoreUnavailableError(f"the store did not answer in {seconds:g} s") from None

    def stop(self) -> None:
        self._stopped = True
        self._errands.put(None)
        if (thread := self._thread) and thread.is_alive() and thread is not threading.current_thread():
            thread.join(10)

    def _run(self) -> None:
        with self.inside:
            while not self._stopped:
                self._woken = False
                self._run_errands(time.monotonic() + _EVERY)
                # Once the main thread has ended, this one must too, or the process could not exit.
                last = not (self._woken or threading.main_thread().is_alive())
                if last:
                    self._thread = None
                try:
                    if not self._stopped:
                        self._chores()
                    self.failing = False
                except Exception as error:
                    self.failing = True
                    self._on_error(error)
                if last:
                    return

    def _run_errands(self, until: float) -> None:
        with suppress(queue.Empty):
            while (left := until - time.monotonic()) > 0 and (errand := self._errands.get(timeout=left)):
                work, answer = errand
                try:
                    answer.set_result(work())
                except Exception as error:
                    answer.set_exception(error)
