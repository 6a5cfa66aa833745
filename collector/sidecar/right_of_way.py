"""Letting `check` overtake ingestion. An agent waits on every check; nobody waits on a batch of spans."""

import math
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager

from ...regulator import Observation

_ALERT_SECONDS = 60
_LONGEST_WAIT = 0.005
_LONG_SLICE = 1024
_SHORTEST, _LONGEST = 0.002, 0.02
_GENAI_SPAN, _PLAIN_SPAN = 100e-6, 5e-6
"""Roughly the seconds that the engine computes for."""


class RightOfWay:
    def __init__(self) -> None:
        self._urgent = 0
        self._last = self._busy_until = -math.inf
        self._durations = deque([0.0], 64)
        self._clear = threading.Event()
        self._clear.set()

    @contextmanager
    def urgent(self) -> Generator[None]:
        """Only the HTTP port's event loop enters here, so the count needs no lock."""
        self._urgent += 1
        self._last = started = time.monotonic()
        self._clear.clear()
        try:
            yield
        finally:
            self._durations.append(time.monotonic() - started)
            self._urgent -= 1
            if not self._urgent:
                self._clear.set()

    def give_way(self) -> None:
        """Ingestion then works for as long as it waited, so endless checks take half its time at most."""
        if self._urgent and (started := time.monotonic()) >= self._busy_until:
            self._clear.wait(_LONGEST_WAIT)
            self._busy_until = time.monotonic() + min(time.monotonic() - started, _LONGEST_WAIT)

    def slices(self, found: Sequence[Observation]) -> Iterator[Sequence[Observation]]:
        """A batch in parts, each to be committed before the next is asked for.

        A check may have to wait out one part, but every part costs a commit. So while checks are about,
        a part takes half as long to compute as a quick check takes, which is longer on a slower store.
        """
        start = 0
        while start < len(found):
            self.give_way()
            end = start + _LONG_SLICE
            if time.monotonic() - self._last < _ALERT_SECONDS:
                recent = sorted(self._durations.copy())
                seconds, end = min(max(recent[len(recent) // 4] / 2, _SHORTEST), _LONGEST), start
                while seconds > 0 and end < len(found):
                    seconds -= _GENAI_SPAN if found[end].cost or found[end].events else _PLAIN_SPAN
                    end += 1
            yield found[start:end]
            start = end
