"""The one `fork` handler. A child has none of its parent's threads, and may inherit a held lock."""

import functools
import logging
import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol


class Forkable(Protocol):
    """Has locks or threads to replace in a child process."""

    def after_fork(self) -> None:
        """Runs in the child."""
        ...


class Pausable(Protocol):
    """Holds something that a child process must not inherit."""

    def paused(self) -> AbstractContextManager[object]:
        """Entered before a fork, and left after it in both the parent and the child."""
        ...


_forkables: weakref.WeakSet[Forkable] = weakref.WeakSet()
_pausables: weakref.WeakKeyDictionary[Pausable, None] = weakref.WeakKeyDictionary()
_lock = threading.Lock()
_pauses = ExitStack()


def watch_forks(owner: Forkable) -> None:
    """Have `owner.after_fork` called in each child process."""
    with _lock:
        _register()
        _forkables.add(owner)


def pause_for_forks(owner: Pausable) -> None:
    """Have each fork happen inside `owner.paused()`. The owner that was added last is paused first."""
    with _lock:
        _register()
        _pausables[owner] = None


@functools.cache
def _register() -> None:
    # Handlers run in reverse. That of `logging` must come after ours, which waits for threads that log.
    logging.getLogger("spanbrake")
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before, after_in_parent=_resume, after_in_child=_in_child)


def _before() -> None:
    _lock.acquire()
    for owner in reversed(list(_pausables)):
        _pauses.enter_context(owner.paused())


def _resume() -> None:
    try:
        _pauses.close()
    finally:
        _lock.release()


def _in_child() -> None:
    _resume()
    for owner in list(_forkables):
        owner.after_fork()
