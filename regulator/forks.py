"""Locks and threads that survive `fork`."""

import functools
import os
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Runs in the child."""
        ...


_watched: weakref.WeakSet[Forkable] = weakref.WeakSet()
_guard = threading.Lock()


def watch_forks(owner: Forkable) -> None:
    with _guard:
        _register()
        _watched.add(owner)


@functools.cache
def _register() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_in_child)


def _in_child() -> None:
    _guard.release()
    for owner in list(_watched):
        owner.after_fork()
