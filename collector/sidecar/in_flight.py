"""The bound on requests, and on their bytes, that are in memory at once."""

import threading
from collections.abc import Generator
from contextlib import contextmanager

from ...regulator.config.sidecar import Limits
from .errors import RefusalError


class Hold:
    """One request's share."""

    def __init__(self, flight: "InFlight") -> None:
        self._flight = flight
        self.size = 0

    def grow(self, size: int) -> None:
        self._flight.take(0, size)
        self.size += size


class InFlight:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._lock = threading.Lock()
        self._requests = self._bytes = 0

    @contextmanager
    def hold(self) -> Generator[Hold]:
        self.take(1, 0)
        hold = Hold(self)
        try:
            yield hold
        finally:
            self.take(-1, -hold.size)

    def take(self, requests: int, size: int) -> None:
        with self._lock:
            if self._requests + requests > self.limits.requests_in_flight:
                raise RefusalError("busy", "at sidecar.limits.requests_in_flight; try again")
            if self._bytes + size > self.limits.bytes_in_flight:
                raise RefusalError("busy", "at sidecar.limits.bytes_in_flight; try again")
            self._requests += requests
            self._bytes += size

    def check_size(self, size: int) -> None:
        if size > (limit := self.limits.request_size):
            raise RefusalError(
                "too_large",
                f"over the limit of {limit.human_readable()} before or after decompression; "
                "send smaller batches, or raise sidecar.limits.request_size",
            )
