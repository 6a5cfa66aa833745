"""Requests that the backend will not take, kept for `spanbrake queue send`."""

import re
import threading
import time
from collections import deque
from pathlib import Path

from .files import QueueFile, list_files
from .folders import DEAD_LETTERS

_SCAN_SHARE = 0.02
"""The most of its time that a sidecar spends on listing the folder."""


class DeadLetters:
    """The bounded folder of one queue. An operator may send or delete its files at any time."""

    def __init__(self, queue_folder: Path, capacity: int) -> None:
        self._queue_folder, self._capacity = queue_folder, capacity
        self.folder = queue_folder / DEAD_LETTERS
        self._lock = threading.Lock()
        self._files = deque[QueueFile]()
        self._size = 0
        self._next_scan = 0.0

    def size(self) -> int:
        with self._lock:
            self._scan()
            return self._size

    def has_room(self, file: QueueFile) -> bool:
        size = self.size()
        return not size or size + file.size <= self._capacity

    def add(self, file: QueueFile, reason: str) -> list[QueueFile]:
        """Move a queued file here. Returns the oldest dead letters, if they were deleted to make room."""
        letter = file._replace(reason=re.sub(r"\W", "-", reason))
        evicted: list[QueueFile] = []
        with self._lock:
            self._scan()
            self.folder.mkdir(0o700, exist_ok=True)
            (self._queue_folder / file.name).replace(self.folder / letter.name)
            self._files.append(letter)
            self._size += letter.size
            while self._size > self._capacity and len(self._files) > 1:
                evicted.append(oldest := self._files.popleft())
                self._size -= oldest.size
                (self.folder / oldest.name).unlink(missing_ok=True)
        return evicted

    def _scan(self) -> None:
        if (started := time.monotonic()) >= self._next_scan:
            self._files = deque(list_files(self.folder))
            self._size = sum(file.size for file in self._files)
            self._next_scan = started + (time.monotonic() - started) / _SCAN_SHARE
