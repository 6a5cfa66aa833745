"""Pausing ingestion while a `check` is served. An agent waits for each check, but not for its spans."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

from ...regulator import Observation, TurnComplete

_RECENT_SECONDS = 60
"""How long after a check batches are still cut into short chunks."""
_LONGEST_WAIT = 0.005
_MAX_CHUNK = 1024
_MIN_CHUNK_SECONDS, _MAX_CHUNK_SECONDS = 0.002, 0.02


class IngestThrottle:
    """Shared by the threads that ingest and by the event loop that serves checks."""

    def __init__(self) -> None:
        self._checks = 0
        self._last_check = self._busy_until = -math.inf
        self._durations = deque([0.0], 64)
        self._no_checks = threading.Event()
        self._no_checks.set()

    @contextmanager
    def serving_check(self) -> Generator[None]:
        """Only the HTTP port's event loop enters here, so the count needs no lock."""
        self._checks += 1
        self._last_check = started = time.monotonic()
        self._no_checks.clear()
        try:
            yield
        finally:
            self._durations.append(time.monotonic() - started)
            self._checks -= 1
            if not self._checks:
                self._no_checks.set()

    def yield_to_checks(self) -> None:
        """Wait for checks, then work for as long again, so they take half of ingestion's time at most."""
        if self._checks and (started := time.monotonic()) >= self._busy_until:
            self._no_checks.wait(_LONGEST_WAIT)
            self._busy_until = time.monotonic() + min(time.monotonic() - started, _LONGEST_WAIT)

    def needs_chunks(self, spans: int) -> bool:
        """Whether a batch of this size would hold up checks if it were committed whole."""
        return spans > _MAX_CHUNK or self._checked_recently()

    def chunks(self, found: Sequence[Observation]) -> Iterator[Sequence[Observation]]:
        """A batch in chunks, each to be committed before the next is asked for.

        A check may have to wait for one chunk, but every chunk costs a commit. So while checks keep coming,
        a chunk takes half as long to compute as a quick check takes, which is longer on a slower store.
        """
        start = 0
        while start < len(found):
            self.yield_to_checks()
            end = start + _MAX_CHUNK
            if self._checked_recently():
                recent = sorted(self._durations.copy())
                quick_check, end = recent[len(recent) // 4], start
                seconds = min(max(quick_check / 2, _MIN_CHUNK_SECONDS), _MAX_CHUNK_SECONDS)
                while seconds > 0 and end < len(found):
                    seconds -= _seconds_for(found[end])
                    end += 1
            yield found[start:end]
            start = end

    def _checked_recently(self) -> bool:
        return time.monotonic() - self._last_check < _RECENT_SECONDS


def _seconds_for(span: Observation) -> float:
    """Roughly how long the engine computes for. Judging a final answer takes far longer than all else."""
    if TurnComplete in map(type, span.events):
        return 400e-6
    return 60e-6 if span.cost or span.events else 3e-6
