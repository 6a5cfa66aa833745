"""Pausing ingestion while a `check` is served. An agent waits for each check, but not for its spans."""

import math
import threading
import time

_RECENT_SECONDS = 60
_LONGEST_WAIT = 0.005
LARGE_CHUNK, _SMALL_CHUNK = 1024, 32


class IngestThrottle:
    """Shared by the threads that ingest and by the event loop, which serves each check in a `with` block."""

    def __init__(self) -> None:
        self._checks = 0
        self._last_check = self._busy_until = -math.inf
        self._no_checks = threading.Event()

    def __enter__(self) -> None:
        # Only the HTTP port's event loop enters here, so the count needs no lock.
        self._checks += 1
        self._last_check = time.monotonic()
        self._no_checks.clear()

    def __exit__(self, *_: object) -> None:
        self._checks -= 1
        if not self._checks:
            self._no_checks.set()

    def yield_to_checks(self) -> None:
        """Wait for checks, then work for as long again, so they take half of ingestion's time at most."""
        if self._checks and (started := time.monotonic()) >= self._busy_until:
            self._no_checks.wait(_LONGEST_WAIT)
            self._busy_until = time.monotonic() + min(time.monotonic() - started, _LONGEST_WAIT)

    @property
    def checked_recently(self) -> bool:
        """Whether checks are to be expected."""
        return time.monotonic() - self._last_check < _RECENT_SECONDS

    @property
    def chunk_size(self) -> int:
        """How many spans to commit at a time. Each commit has its cost, but a check may wait for one."""
        return _SMALL_CHUNK if self.checked_recently else LARGE_CHUNK
