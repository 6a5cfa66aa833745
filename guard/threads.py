"""The context of the code that handed the current thread its work.

A thread starts with an empty context, so a tool that calls a model from a pool would escape its run's caps.
The context is only noted. The thread does not run in it, and so the application's traces stay as they are.
"""

import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from typing import Any, NamedTuple, TypeVar

from .context_wrappers import Method, wrap_on_import

_T = TypeVar("_T")
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")
_ORIGINS = "_spanbrake_origins"
_MAX_DEPTH = 8
"""A job may submit the next job for ever."""


class Origin(NamedTuple):
    """A context in which a thread was started, or a job was given to a pool."""

    context: Context
    is_job: bool
    """False for a whole thread, which may go on to work for others once its starter is done."""

    def run(self, read: Callable[[], _T]) -> _T:
        """Read something in that context. Several threads may do so at once."""
        return self.context.copy().run(read)


def origins() -> tuple[Origin, ...]:
    """Where this thread's work came from, nearest first."""
    return getattr(threading.current_thread(), _ORIGINS, ())


@functools.cache
def track_threads() -> None:
    """From now on, note the origin of each thread and of each job in a pool of threads."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @functools.wraps(start)
    def noting_start(self: threading.Thread) -> None:
        if not _is_pool_worker(self):
            setattr(self, _ORIGINS, _from_here(is_job=False))
        start(self)

    @functools.wraps(submit)
    def noting_submit(self: ThreadPoolExecutor, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _pickles_jobs(self):
            job = functools.partial(_run_job, _from_here(is_job=True), job)
        return submit(self, job, *args, **kwargs)

    threading.Thread.start = noting_start
    ThreadPoolExecutor.submit = noting_submit
    wrap_on_import("multiprocessing.pool", "ThreadPool", dict.fromkeys(_POOL_METHODS, _noting_jobs))


def _noting_jobs(original: Method) -> Method:
    def noting(self: object, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(self, functools.partial(_run_job, _from_here(is_job=True), func), *args, **kwargs)

    return noting


def _is_pool_worker(thread: threading.Thread) -> bool:
    """Each of its jobs has an origin. One of its own would keep a finished run in memory while it is idle."""
    return getattr(getattr(thread, "_target", None), "__module__", "") == ThreadPoolExecutor.__module__


def _pickles_jobs(pool: ThreadPoolExecutor) -> bool:
    module = sys.modules.get("concurrent.futures.interpreter")
    return isinstance(pool, getattr(module, "InterpreterPoolExecutor", ()))


def _from_here(*, is_job: bool) -> tuple[Origin, ...]:
    return (Origin(copy_context(), is_job), *origins())[:_MAX_DEPTH]


def _run_job(of_job: tuple[Origin, ...], job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    thread = threading.current_thread()
    setattr(thread, _ORIGINS, of_job)
    try:
        return job(*args, **kwargs)
    finally:
        setattr(thread, _ORIGINS, ())
