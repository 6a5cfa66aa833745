"""The calls under way, on disk, so that the next guard charges those of a process that was killed."""

import os
import threading
import weakref
from pathlib import Path

from ..regulator.stores.journal import JournalFile
from ..regulator.stores.table import encode
from .brake import FinishedCall
from .settlement_journal import HEADER, encode_entry

_REWRITE_EVERY = 1000


class OpenCalls:
    """A journal of settlements by estimate, each of which is withdrawn when its call ends."""

    def __init__(self, folder: Path) -> None:
        self._file, self._entries = JournalFile(folder), dict[str, bytes]()
        self._lock = threading.RLock()  # A finaliser may end a call while its thread holds this.
        self._ended = 0
        try:
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._works = os.access(folder if folder.exists() else folder.parent, os.W_OK)
        except OSError:
            self._works = False  # As in a container whose files are read-only.
        weakref.finalize(self, _close, self._file, self._entries, os.getpid())

    def add(self, reservation: str, call: FinishedCall) -> None:
        """`call` has the estimate that is to be charged if it is never removed."""
        with self._lock:
            self._entries[call.id] = entry = encode_entry(reservation, call)
            self._write(entry)

    def remove(self, id: str) -> None:
        """Safe in a finaliser."""
        with self._lock:
            if self._entries.pop(id, None):
                self._ended += 1
                self._write(encode(id))
                if self._ended > _REWRITE_EVERY + len(self._entries):
                    self._ended = 0
                    self._file.clear()
                    for entry in list(self._entries.values()):
                        self._write(entry)

    def _write(self, entry: bytes) -> None:
        if self._works and not self._file.append(HEADER, entry):
            # A file that lacks a withdrawal would charge a call that may have cost nothing.
            self._works = False
            self._file.close(delete=True)


def _close(file: JournalFile, entries: dict[str, bytes], process: int) -> None:
    file.close(delete=not entries and os.getpid() == process)
