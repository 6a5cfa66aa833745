"""Leaving the committing thread time to work while spans end in a tight loop.

A write to the journal frees the GIL too briefly for another thread to take it, and yet restarts that
thread's wait for it. One thread that does nothing but end spans would starve all the others.
"""

import time

_BACKLOG = 1000
JOBS_BETWEEN_PAUSES = 32
_TIGHT_LOOP_SECONDS = 0.03
"""Jobs that take longer than this from one pause to the next leave other threads time enough."""
_PAUSE_PER_JOB, _LONGEST_PAUSE = 1e-6, 0.005


class Backpressure:
    """Threads share it unlocked, since a race costs only one pause."""

    def __init__(self) -> None:
        self._resumed_at = 0.0

    def pause_if_due(self, waiting: int) -> None:
        """Called after each `JOBS_BETWEEN_PAUSES` jobs. The more are `waiting`, the longer the pause."""
        if waiting > _BACKLOG and time.monotonic() - self._resumed_at < _TIGHT_LOOP_SECONDS:
            time.sleep(min(waiting * _PAUSE_PER_JOB, _LONGEST_PAUSE))
        self._resumed_at = time.monotonic()
