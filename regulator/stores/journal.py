"""The journal: files that hold what a process has counted but not yet committed to its store.

A file is lines of JSON. `#[FORMAT, header]` applies to the entries on the lines after it. The process that
writes a file holds a lock on it, so a file that can be locked belongs to a process that has ended.
"""

import logging
import os
import secrets
import sys
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from ..runtime import log_once, watch_forks
from .backend import StoreUnavailableError
from .table import MIB

FORMAT: Final = 1
_SUFFIX = ".journal"
_UNWRITTEN_BYTES = 16 * MIB
_FLAGS = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)

_decode_first_line = msgspec.json.Decoder(tuple[int, msgspec.Raw]).decode


class JournalFile:
    """One file, made at its first entry. It is not safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = Path()
        self._fd: int | None = None
        self._header: bytes | None = None
        """The header that the latest entries were written under."""
        self._unwritten = bytearray()
        """What could not be written, as when the disk is full."""
        watch_forks(self)

    def after_fork(self) -> None:
        """The file stays the parent's."""
        self.close(delete=False)

    def append(self, header: bytes, entry: bytes) -> bool:
        """Add an entry. False if it is held in memory only, and `StoreUnavailableError` if not even there."""
        # Each line starts with its line break, so that one that was cut short spoils no other.
        data = b"\n" + entry if header is self._header else b"\n#[%d,%b]\n%b" % (FORMAT, header, entry)
        cause = "the disk is full"
        if not self._unwritten:
            try:
                if os.write(self._create() if self._fd is None else self._fd, data) == len(data):
                    self._header = header
                    return True
            except OSError as error:
                cause = error.strerror
            message = "Cannot write the journal in %s (%s), so a crash may lose the latest spend"
            log_once("journal", logging.ERROR, message, self._folder, cause)
        if len(self._unwritten) > _UNWRITTEN_BYTES:
            raise StoreUnavailableError(f"neither the store nor the journal in {self._folder} can be written")
        self._unwritten += data
        self._header = header
        return False

    def sync(self) -> bool:
        """Make the entries survive a power cut. False if that failed."""
        try:
            if self._fd is not None:
                os.fsync(self._fd)
        except OSError:
            return False
        return True

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """Each entry with its header. Raises `NewerJournalError` on a newer format."""
        header = b""
        for line in self._lines():
            if line.startswith(b"#"):
                with suppress(msgspec.DecodeError):  # The entry that came with it was cut off too.
                    version, raw = _decode_first_line(line[1:])
                    if version != FORMAT:
                        raise NewerJournalError(
                            f"{self._path}: written in format {version} by a newer spanbrake"
                        )
                    header = bytes(raw)
            elif header and line.strip():
                yield header, line

    def clear(self) -> None:
        """Forget the entries, which are now in the store."""
        self._header, self._unwritten = None, bytearray()
        if self._fd is not None:
            with suppress(OSError):  # Entries that stay are only found to be known already.
                os.ftruncate(self._fd, 0)

    def close(self, *, delete: bool) -> None:
        """Release the file, so that another process can take it over, or `delete` it."""
        fd, self._fd, self._header, self._unwritten = self._fd, None, None, bytearray()
        if fd is not None:
            with suppress(OSError):
                _close(fd, self._path if delete else None)

    def take_over(self, path: Path) -> bool:
        """Open another process's file. False if that process still runs, or another took the file first."""
        with suppress(OSError):
            self._fd, self._path = _open_abandoned(path), path
        return self._fd is not None

    def _create(self) -> int:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        while self._fd is None:
            self._path = self._folder / f"{os.getpid()}-{secrets.token_hex(6)}{_SUFFIX}"
            # Until it is locked, another process may take the new file for an abandoned one and delete it.
            self._fd = _locked(os.open(self._path, _FLAGS | os.O_CREAT | os.O_EXCL, 0o600))
        return self._fd

    def _lines(self) -> Iterator[bytes]:
        if self._fd is not None:
            os.lseek(self._fd, 0, os.SEEK_SET)
            with open(self._fd, "rb", closefd=False) as file:
                yield from file
        yield from bytes(self._unwritten).splitlines()


class NewerJournalError(Exception):
    """A journal that only a later release can read."""


def abandoned_journals(folder: Path, *, empty_too: bool = False) -> Generator[JournalFile]:
    """The files of processes that have ended, oldest first. Close each one, deleting it once it is stored."""
    found: list[tuple[int, str]] = []
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            with suppress(OSError):
                if file.name.endswith(_SUFFIX) and ((stat := file.stat()).st_size or empty_too):
                    found.append((stat.st_mtime_ns, file.path))
    for _, path in sorted(found):
        if (journal := JournalFile(folder)).take_over(Path(path)):
            yield journal


if sys.platform == "win32":
    # Windows refuses to rename or delete a file that is open, which serves as the lock.

    def _locked(fd: int) -> int | None:
        return fd

    def _open_abandoned(path: Path) -> int | None:
        path.rename(path)
        return os.open(path, _FLAGS)

    def _close(fd: int, delete: Path | None) -> None:
        os.close(fd)
        if delete:
            delete.unlink()

else:
    import fcntl

    def _locked(fd: int) -> int | None:
        """The descriptor, if its file could be locked and still exists. Otherwise it is closed."""
        try:
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(fd).st_nlink:
                    return fd
        except OSError:
            os.close(fd)
            raise
        os.close(fd)
        return None

    def _open_abandoned(path: Path) -> int | None:
        return _locked(os.open(path, _FLAGS))

    def _close(fd: int, delete: Path | None) -> None:
        try:
            if delete:
                delete.unlink()
        finally:
            os.close(fd)
