"""How long a call waits for other calls to leave it room under a cap. `node/waiting.js` does the same."""

import logging
import math
import random
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from ..regulator.runtime import log_once

_SHORTEST_PAUSE: Final = 0.02
_LONGEST_PAUSE: Final = 1.0
_IDLE_SECONDS: Final = 1.0
"""A stream that nobody has read for so long is taken to be waiting for the call that waits for it."""
_PATIENCE_SECONDS: Final = 60.0
"""For calls in other processes, which may have been killed, or may be waiting for this one."""
_LONGEST_WAIT_SECONDS: Final = 600.0


@dataclass(slots=True)
class Activity:
    """Whether a call that has a reservation is on its way to an end."""

    thread: int = field(default_factory=threading.get_ident)
    idle_since: float | None = None
    """Since when it has been up to the application to go on with it. None while it is up to the provider."""

    def go_idle(self) -> None:
        """The application has been handed a reply, or a piece of one."""
        self.thread, self.idle_since = threading.get_ident(), self.idle_since or time.monotonic()

    def presume_stuck(self) -> None:
        """For a stream that is opened beside unread ones. Otherwise each would hold up the next in turn."""
        self.idle_since = -math.inf


class Wait:
    """One call's wait. `under_way` has this process's calls, by the short names of their reservations."""

    def __init__(self, under_way: Mapping[str, Activity], *, blocks_thread: bool) -> None:
        self._under_way = under_way
        self._blocked_thread = threading.get_ident() if blocks_thread else None
        self._began = self._progressed = time.monotonic()
        self._in_the_way: Sequence[str] = ()
        message = (
            "A call waits for others to end, since their answers could use up a budget. "
            "Give requests an output limit or raise the cap, so that more can run at once."
        )
        log_once("waiting", logging.WARNING, message, name="guard")

    def pause(self, in_the_way: Sequence[str]) -> float | None:
        """The seconds until the brake is to be asked again, or None if these calls may never end."""
        now = time.monotonic()
        own = [activity for name in in_the_way if (activity := self._under_way.get(name))]
        running = [activity for activity in own if not self._is_stuck(activity, now)]
        if len(own) == len(in_the_way) and not running:
            return None
        if running or not set(in_the_way).issuperset(self._in_the_way):
            self._progressed = now
        self._in_the_way = in_the_way
        if now - self._progressed > _PATIENCE_SECONDS or now - self._began > _LONGEST_WAIT_SECONDS:
            return None
        # Calls that began together ask at different times, so room that comes free is soon taken.
        return min(max((now - self._began) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE) * random.uniform(0.5, 1)

    def _is_stuck(self, activity: Activity, now: float) -> bool:
        since = activity.idle_since
        return activity.thread == self._blocked_thread or (since is not None and now - since > _IDLE_SECONDS)
