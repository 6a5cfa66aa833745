"""The requests that wait for the backend, and the order in which they are sent."""

import heapq
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...otlp import SIGNALS, EncodedRequest, Signal
from ..errors import RefusalError
from .files import QueueFile, list_files, size_on_disk, sync_folder, write_request

_SHARES: dict[Signal, float] = {"traces": 1, "logs": 0.5, "metrics": 0.25}
"""How much of the queue each signal may fill. Many backends take only traces, which must always find room."""


class DiskQueue:
    """A queue for each signal, in a folder that the caller has locked. Every method is thread-safe."""

    def __init__(self, folder: Path, capacity: int) -> None:
        self.folder, self.capacity = folder, capacity
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._filled = {signal: threading.Condition(self._lock) for signal in SIGNALS}
        self._waiting: dict[Signal, deque[QueueFile]] = {signal: deque() for signal in SIGNALS}
        self._delayed: dict[Signal, list[tuple[float, QueueFile]]] = {signal: [] for signal in SIGNALS}
        """A heap of the files that are held back, by when they are due on the monotonic clock."""
        self._files = set(files := list_files(folder))
        self._sizes = Counter[Signal](dict.fromkeys(SIGNALS, 0))
        self._latest = files[-1].time if files else 0
        self._closed = False
        for file in files:
            self._waiting[file.signal].append(file)
            self._sizes[file.signal] += file.size

    @property
    def size(self) -> int:
        return self._sizes.total()

    def put(
        self, signal: Signal, parts: Sequence[EncodedRequest], *, replacing: QueueFile | None = None
    ) -> None:
        """Store every part durably, or none. Parts that replace a taken file go first, and always fit."""
        with self._lock:
            first = max(self._latest + 1, time.time_ns())
            files = [
                QueueFile(first + place, part.items, signal, size_on_disk(len(part.data)))
                for place, part in enumerate(parts)
            ]
            size = sum(file.size for file in files)
            if not (replacing or self._has_room(signal, size)):
                raise RefusalError(
                    "queue_full", f"sidecar.queue.size leaves no room for more {signal}; try again"
                )
            self._sizes[signal] += size
            self._files.update(files)
            self._latest = first + len(parts)
        try:
            for file, part in zip(files, parts, strict=True):
                write_request(self.folder / file.name, part.data)
            sync_folder(self.folder)
        except OSError as error:
            for file in files:
                self.remove(file)
            raise RefusalError("disk", f"cannot write to the queue: {error.strerror}; try again") from None
        if replacing:
            self.remove(replacing)
        with self._lock:
            if replacing:
                self._waiting[signal].extendleft(reversed(files))
            else:
                self._waiting[signal].extend(files)
            self._filled[signal].notify(len(files))

    def take(self, signal: Signal, position: int = 0) -> QueueFile | None:
        """Wait for a file, to be removed or put back. None means that the queue has closed."""
        waiting, delayed = self._waiting[signal], self._delayed[signal]
        with self._lock:
            while not self._closed:
                now = time.monotonic()
                while delayed and delayed[0][0] <= now:
                    waiting.append(heapq.heappop(delayed)[1])
                if waiting:
                    file = waiting[position := min(position, len(waiting) - 1)]
                    del waiting[position]
                    return file
                self._filled[signal].wait(delayed[0][0] - now if delayed else None)
        return None

    def put_back(self, file: QueueFile, *, position: int | None = None, delay: float = 0) -> None:
        """Return a taken file to a `position` in the queue, or else to its end after `delay` seconds."""
        with self._lock:
            if position is None:
                heapq.heappush(self._delayed[file.signal], (time.monotonic() + delay, file))
            else:
                self._waiting[file.signal].insert(position, file)
            self._filled[file.signal].notify_all()

    def remove(self, file: QueueFile) -> None:
        with suppress(OSError):
            (self.folder / file.name).unlink()
        with self._lock:
            self._files.remove(file)
            self._sizes[file.signal] -= file.size
            if not self._files:
                self._emptied.notify_all()

    def age(self) -> float:
        """Seconds that the oldest request has waited."""
        with self._lock:
            oldest = min(self._files, default=None)
        return max(0, time.time_ns() - oldest.time) / 1e9 if oldest else 0

    def wait_until_empty(self, seconds: float) -> bool:
        with self._lock:
            return self._emptied.wait_for(lambda: not self._files, seconds)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for filled in self._filled.values():
                filled.notify_all()

    def _has_room(self, signal: Signal, size: int) -> bool:
        used = self._sizes[signal]
        # A signal's only request always fits, or one larger than the queue would be retried for ever.
        return not used or (
            self.size + size <= self.capacity and used + size <= self.capacity * _SHARES[signal]
        )
