"""The bound on requests, and on their bytes, that are in memory at once."""

import threading
from collections.abc import Generator
from contextlib import contextmanager

from pydantic import ByteSize

from .config import RequestLimits
from .errors import RefusalError


class Allocation:
    """The bytes that one request holds."""

    def __init__(self, limiter: "InFlightLimiter") -> None:
        self._limiter = limiter
        self.size = 0

    def grow(self, size: int) -> None:
        self._limiter.take(0, size)
        self.size += size


class InFlightLimiter:
    """Raises `RefusalError` at a limit. Every method is thread-safe."""

    def __init__(self, limits: RequestLimits) -> None:
        self.limits = limits
        self._lock = threading.Lock()
        self._requests = self._bytes = 0

    @contextmanager
    def allocate(self) -> Generator[Allocation]:
        """Count one request, and the bytes that it adds, until the block ends."""
        self.take(1, 0)
        allocation = Allocation(self)
        try:
            yield allocation
        finally:
            self.take(-1, -allocation.size)

    def take(self, requests: int, size: int) -> None:
        """Add to the counts, or with negative numbers give back."""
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
                f"over the limit of {ByteSize(limit).human_readable()} before or after decompression; "
                "send smaller batches, or raise sidecar.limits.request_size",
            )
