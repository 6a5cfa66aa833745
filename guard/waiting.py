"""How long a call waits for other calls to leave it room under a cap. `node/waiting.js` does the same."""

import asyncio
import functools
import logging
import math
import os
import random
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

from ..regulator.runtime import log_once

_SHORTEST_PAUSE: Final = 0.02
_LONGEST_PAUSE: Final = 1.0
_IDLE_SECONDS: Final = 1.0
"""A stream that is unread, or an event loop that is blocked, for so long may be waiting for the caller."""
_PATIENCE_SECONDS: Final = 60.0
"""For a call in another process, which may have been killed, or may be waiting for this one."""
_LONGEST_WAIT_SECONDS: Final = 600.0


@dataclass(slots=True)
class Activity:
    """What shows whether a call that has a reservation is on its way to an end."""

    process: int
    thread: int = field(default_factory=threading.get_ident)
    loop: asyncio.AbstractEventLoop | None = None
    idle_since: float | None = None
    """Since when it has been up to the application to go on with it. None while it is up to the provider."""
    _probed: float | None = None
    """When its loop was given a callback that it has not run yet."""

    def go_idle(self) -> None:
        """The application has been handed a reply, or a piece of one."""
        self.thread, self.idle_since = threading.get_ident(), self.idle_since or time.monotonic()

    def presume_stuck(self) -> None:
        """For a stream that is opened beside unread ones. Otherwise each would hold up the next in turn."""
        self.idle_since = -math.inf

    def is_stuck(self, now: float, blocked_thread: int | None) -> bool:
        """Whether the call may never end while another waits for it. After a fork it is only a copy."""
        if self.thread == blocked_thread or self.process != os.getpid():
            return True
        if self.loop and self._probed is None:
            self._probed = now
            with suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(self._note_loop_runs)
        return now - min(self.idle_since or now, self._probed or now) > _IDLE_SECONDS

    def _note_loop_runs(self) -> None:
        self._probed = None


@functools.lru_cache(maxsize=10_000)
def _first_waited_for(_name: str) -> float:
    """The whole process shares this time, so a call that never ends is waited for only once."""
    return time.monotonic()


class Wait:
    """One call's wait. `under_way` has this process's calls, by their short names."""

    def __init__(self, under_way: Mapping[str, Activity], *, blocks_thread: bool) -> None:
        self._under_way = under_way
        self._blocked_thread = threading.get_ident() if blocks_thread else None
        self._began = time.monotonic()
        message = (
            "A call waits for others to end, since their answers could use up a budget. To run more at once, "
            "raise the cap, or give requests a lower output limit."
        )
        log_once("waiting", logging.WARNING, message, name="guard")

    @property
    def seconds(self) -> float:
        """How long it has lasted."""
        return time.monotonic() - self._began

    def pause(self, in_the_way: Sequence[str]) -> float | None:
        """The seconds until the brake is to be asked again, or None if these calls may never end."""
        now = time.monotonic()
        waited, stuck = self.seconds, [self._is_stuck(name, now) for name in in_the_way]
        if all(stuck) or waited > _LONGEST_WAIT_SECONDS:
            return None
        # Calls that began together ask at different times, so room that comes free is soon taken.
        return min(max(waited / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE) * random.uniform(0.5, 1)

    def _is_stuck(self, name: str, now: float) -> bool:
        if activity := self._under_way.get(name):
            return activity.is_stuck(now, self._blocked_thread)
        return now - _first_waited_for(name) > _PATIENCE_SECONDS
