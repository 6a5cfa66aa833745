"""Calling the regulator from an event loop, which must not wait for a store.

Handing a call to another thread and back takes nearly as long as a check that is answered from memory. So
the call is tried where it is, and only what would have to wait is handed over.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")


class _MustWait(BaseException):
    """Leaves work that would block. It is no `Exception`, so that error handlers let it pass."""


class AtOnce(threading.local):
    """Whether the present thread may wait for the store."""

    may_wait = True
    _postponed: list[Callable[[], object]]

    def run(self, work: Callable[[], T]) -> T | Callable[[], T]:
        """The result of `work`, or a function that gives it and may block. That may start `work` again."""
        self.may_wait, self._postponed = False, []
        try:
            result = work()
        except _MustWait:
            return partial(_finish, self._postponed, work)
        finally:
            self.may_wait = True
        return partial(_finish, self._postponed, lambda: result) if self._postponed else result

    def before_waiting(self) -> None:
        """Within `run`, leave the work. All that it has done so far must be safe to do again."""
        if not self.may_wait:
            raise _MustWait

    def before_answering(self, step: Callable[[], object]) -> None:
        """Take a step that waits: now, or within `run` once the work is done."""
        if self.may_wait:
            step()
        else:
            self._postponed.append(step)


def _finish(postponed: list[Callable[[], object]], answer: Callable[[], T]) -> T:
    for step in postponed:
        step()
    return answer()
