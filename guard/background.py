"""Work away from the caller: blocking calls for coroutines, and deliveries that must be retried."""

import atexit
import contextvars
import logging
import os
import threading
import time
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol, TypeVar

from .link import Link, UnreachableError

log = logging.getLogger("spanbrake.guard")
_T = TypeVar("_T")
RETRY_SECONDS = 0.5
EXIT_SECONDS = 10
MAX_WAITING = 10_000


class _Delivery(NamedTuple):
    link: Link
    send: Callable[[], object]


class _Stream(Protocol):
    def abandon(self) -> None: ...


class Background:
    def __init__(self) -> None:
        # Not the loop's own pool, which the application may have filled.
        self._pool = ThreadPoolExecutor(32, "spanbrake-guard")
        self._lock = threading.Lock()
        self._unchecked = Counter[Link]()
        self._inbox: SimpleQueue[_Delivery | threading.Event] = SimpleQueue()
        self._courier: threading.Thread | None = None
        self._streams = weakref.WeakSet[_Stream]()

    def run(self, work: Callable[[], _T]) -> Future[_T]:
        try:
            return self._pool.submit(contextvars.copy_context().run, work)
        except RuntimeError:
            # Pools shut down when the main thread ends, though other threads may work on for long.
            done = Future[_T]()
            done.set_result(work())
            return done

    def borrow(self, link: Link, allowance: int) -> bool:
        """Count one more call that the engine does not know of, if there is room. Guards share the count."""
        with self._lock:
            if self._unchecked[link] >= allowance:
                return False
            self._unchecked[link] += 1
            return True

    def repay(self, link: Link) -> None:
        with self._lock:
            self._unchecked -= Counter([link])

    def watch(self, body: object, stream: _Stream) -> None:
        """Abandon the stream when its body is collected, or at exit."""
        self.start()
        with self._lock:
            self._streams.add(stream)
        weakref.finalize(body, stream.abandon).atexit = False

    def later(self, link: Link, send: Callable[[], object]) -> None:
        """Try until it is delivered. Takes no lock, as the garbage collector may call this anywhere."""
        self._inbox.put(_Delivery(link, send))

    def start(self) -> None:
        with self._lock:
            if self._courier is None:
                self._courier = threading.Thread(target=self._carry, name="spanbrake-courier", daemon=True)
                self._courier.start()
                atexit.register(self._at_exit)

    def _carry(self) -> None:
        waiting: defaultdict[Link, deque[Callable[[], object]]] = defaultdict(deque)
        retry_at: dict[Link, float] = {}
        while True:
            item = None
            with suppress(Empty):
                item = self._inbox.get(timeout=RETRY_SECONDS if waiting else None)
            if isinstance(item, _Delivery):
                if len(waiting[item.link]) < MAX_WAITING:
                    waiting[item.link].append(item.send)
                else:
                    log.error("a settlement is lost: %d already wait for the regulator", MAX_WAITING)
            exiting = item if isinstance(item, threading.Event) else None
            for link in [link for link in waiting if exiting or retry_at.get(link, 0) <= time.monotonic()]:
                retry_at.pop(link, None)
                try:
                    while waiting[link]:
                        waiting[link][0]()
                        waiting[link].popleft()
                    del waiting[link]
                except UnreachableError:
                    waiting[link].rotate(-1)  # One that always fails must not hold up the rest.
                    retry_at[link] = time.monotonic() + RETRY_SECONDS
            if exiting:
                if lost := sum(map(len, waiting.values())):
                    log.error("exiting with %d settlements that the regulator never received", lost)
                exiting.set()

    def _at_exit(self) -> None:
        if self is background():
            for stream in list(self._streams):
                stream.abandon()
            self._inbox.put(done := threading.Event())
            done.wait(EXIT_SECONDS)


_by_process: dict[int, Background] = {}


def background() -> Background:
    """A forked child starts afresh: its parent's threads are gone, and the parent delivers its own debts."""
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), Background())
