"""Requests that wait for the backend, one private file each."""

import errno
import os
import re
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Final, NamedTuple

from filelock import FileLock, Timeout
from xxhash import xxh3_64_intdigest

from ..otlp import SIGNALS, Signal
from .errors import RefusalError, StartError

FORMAT: Final = 1
_NAME = re.compile(r"(?P<time>\d{20})-(?P<items>\d+)\.(?P<signal>traces|logs|metrics)\.v(?P<format>\d+)")
_CHECKSUM = struct.Struct("<Q")
_BLOCK = 4096
"""No file takes less of a disk, and counting it so bounds the number of files too."""


class Entry(NamedTuple):
    time: int
    items: int
    signal: Signal
    size: int

    @property
    def name(self) -> str:
        return f"{self.time:020d}-{self.items}.{self.signal}.v{FORMAT}"


class DiskQueue:
    """`root` belongs to one backend. Each running sidecar locks a numbered folder in it."""

    def __init__(self, root: Path, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._filled = {signal: threading.Condition(self._lock) for signal in SIGNALS}
        self._waiting: dict[Signal, deque[Entry]] = {signal: deque() for signal in SIGNALS}
        self._taken: set[Entry] = set()
        self._latest = 0
        self._closed = False
        try:
            with ExitStack() as stack:
                self.folder = self._claim(root, stack)
                self._adopt(root)
                self._release = stack.pop_all().close
        except OSError as error:
            raise StartError(
                f"{root}: cannot keep the queue here: {error.strerror}; set sidecar.queue.directory"
            ) from None

    def put(self, signal: Signal, parts: Sequence[tuple[bytes, int]]) -> None:
        """Store every (request, number of items) durably, or none."""
        with self._lock:
            first = max(self._latest + 1, time.time_ns())
            entries = [
                Entry(first + n, items, signal, _blocks(len(data))) for n, (data, items) in enumerate(parts)
            ]
            size = sum(entry.size for entry in entries)
            # An empty queue takes any request, or one larger than the queue would be retried for ever.
            if self.size and self.size + size > self.capacity:
                raise RefusalError(
                    "queue_full", "the queue for the backend is at sidecar.queue.size; try again"
                )
            self.size += size
            self._latest = first + len(parts)
        try:
            for entry, (data, _) in zip(entries, parts, strict=True):
                self._write(entry, data)
            _sync_folder(self.folder)
        except OSError as error:
            for entry in entries:
                self.remove(entry)
            raise RefusalError("disk", f"cannot write to the queue: {error.strerror}; try again") from None
        with self._lock:
            self._waiting[signal].extend(entries)
            self._filled[signal].notify(len(entries))

    def take(self, signal: Signal) -> Entry | None:
        """Wait for an entry, to be removed or put back. None means that the queue has closed."""
        with self._lock:
            self._filled[signal].wait_for(lambda: self._closed or self._waiting[signal])
            if self._closed:
                return None
            self._taken.add(entry := self._waiting[signal].popleft())
            return entry

    def read(self, entry: Entry) -> bytes | None:
        """None if the file is damaged or gone."""
        try:
            with (self.folder / entry.name).open("rb") as file:
                checksum, data = file.read(_CHECKSUM.size), file.read()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EIO):
                return None
            raise
        return data if checksum == _CHECKSUM.pack(xxh3_64_intdigest(data)) else None

    def put_back(self, entry: Entry, *, first: bool) -> None:
        with self._lock:
            self._taken.discard(entry)
            waiting = self._waiting[entry.signal]
            (waiting.appendleft if first else waiting.append)(entry)
            self._filled[entry.signal].notify()

    def remove(self, entry: Entry) -> None:
        with suppress(OSError):
            (self.folder / entry.name).unlink()
        with self._lock:
            self._taken.discard(entry)
            self.size -= entry.size
            if not self.size:
                self._emptied.notify_all()

    def age(self) -> float:
        """Seconds that the oldest entry has waited."""
        with self._lock:
            oldest = min((min(held) for held in (self._taken, *self._waiting.values()) if held), default=None)
        return max(0, time.time_ns() - oldest.time) / 1e9 if oldest else 0

    def wait_until_empty(self, seconds: float) -> bool:
        with self._lock:
            return self._emptied.wait_for(lambda: not self.size, seconds)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for filled in self._filled.values():
                filled.notify_all()
        self._release()

    def _write(self, entry: Entry, data: bytes) -> None:
        # Renaming tells a request that a crash cut short, and so was never acknowledged, from a damaged one.
        draft = self.folder / f"{entry.name}.draft"
        try:
            with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_CHECKSUM.pack(xxh3_64_intdigest(data)))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.folder / entry.name)
        except OSError:
            draft.unlink(missing_ok=True)
            raise

    def _claim(self, root: Path, stack: ExitStack) -> Path:
        for folder in reversed([root, *root.parents]):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
        numbered = (root / str(number) for number in count())
        folder = next(folder for folder in numbered if _try_lock(folder, stack))
        folder.mkdir(0o700, exist_ok=True)
        return folder

    def _adopt(self, root: Path) -> None:
        """Take over what stopped sidecars left for this backend."""
        with ExitStack() as stack:
            folders = [f for f in root.iterdir() if f.is_dir() and (f == self.folder or _try_lock(f, stack))]
            files = [file for folder in folders for file in folder.iterdir()]
            named = [(file, found) for file in files if (found := _NAME.fullmatch(file.name))]
            for file, found in named:
                if int(found["format"]) != FORMAT:
                    raise StartError(f"{file}: queued by a newer spanbrake, and left as it is; upgrade")
            for file in files:
                if file.suffix == ".draft":
                    file.unlink()
            for file, found in sorted(named, key=lambda pair: pair[0].name):
                signal: Signal = next(signal for signal in SIGNALS if signal == found["signal"])
                size = _blocks(file.stat().st_size - _CHECKSUM.size)
                # Two sidecars can have used one time, and every name here must differ.
                self._latest = max(self._latest + 1, int(found["time"]))
                entry = Entry(self._latest, int(found["items"]), signal, size)
                while (target := self.folder / entry.name) != file and target.exists():
                    self._latest += 1
                    entry = entry._replace(time=self._latest)
                file.replace(target)
                self._waiting[signal].append(entry)
                self.size += size


def stranded(root: Path) -> list[Path]:
    """The folders beside `root` that hold requests for other backends, with no sidecar running on them."""
    with ExitStack() as stack, suppress(OSError):
        others = [folder for folder in root.parent.glob("*/*/") if folder.parent != root and folder.is_dir()]
        return [
            f
            for f in others
            if any(_NAME.fullmatch(file.name) for file in f.iterdir()) and _try_lock(f, stack)
        ]
    return []


def _try_lock(folder: Path, stack: ExitStack) -> bool:
    try:
        stack.enter_context(FileLock(f"{folder}.lock", timeout=0, mode=0o600, thread_local=False))
    except Timeout:
        return False
    return True


def _blocks(size: int) -> int:
    return -(-max(1, size + _CHECKSUM.size) // _BLOCK) * _BLOCK


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
