"""Letting `check` overtake ingestion. An agent waits on every check; nobody waits on a batch of spans."""

import math
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager

_ALERT_SECONDS = 60
_LONGEST_WAIT = 0.005
"""Ingestion must get on under an endless stream of checks too."""
_SHORT_SLICE, _LONG_SLICE = 16, 1024


class RightOfWay:
    def __init__(self) -> None:
        self._urgent = 0
        self._last = -math.inf
        self._clear = threading.Event()
        self._clear.set()

    @contextmanager
    def urgent(self) -> Generator[None]:
        """Only the HTTP port's event loop enters here, so the count needs no lock."""
        self._urgent += 1
        self._last = time.monotonic()
        self._clear.clear()
        try:
            yield
        finally:
            self._urgent -= 1
            if not self._urgent:
                self._clear.set()

    def give_way(self) -> None:
        if self._urgent:
            self._clear.wait(_LONGEST_WAIT)

    @property
    def slice(self) -> int:
        """Spans for one transaction. Short ones cost more commits, so they are used only around checks."""
        return _SHORT_SLICE if time.monotonic() - self._last < _ALERT_SECONDS else _LONG_SLICE
