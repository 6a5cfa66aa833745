"""The queue's stored format: one private file for each request, a checksum and then OTLP protobuf."""

import errno
import os
import re
import struct
from pathlib import Path
from typing import Final, NamedTuple, cast

from xxhash import xxh3_64_intdigest

from ...otlp import Signal
from ..errors import StartError

FORMAT: Final = 1
DRAFT_SUFFIX: Final = ".draft"
_NAME = re.compile(r"(\d{20})-(\d+)\.(traces|logs|metrics)\.v(\d+)(?:\.(?!draft$)([\w-]+))?")
_CHECKSUM = struct.Struct("<Q")
_BLOCK = 4096
"""No file takes less of a disk, and counting it so bounds the number of files too."""


class QueueFile(NamedTuple):
    """One request on disk. Its name holds every field but the size."""

    time: int
    items: int
    signal: Signal
    size: int
    reason: str = ""
    """Of a dead letter: the backend's last answer, such as `HTTP-400`."""

    @property
    def name(self) -> str:
        return f"{self.time:020d}-{self.items}.{self.signal}.v{FORMAT}.{self.reason}".rstrip(".")


def size_on_disk(length: int) -> int:
    """What a request of this many bytes counts for."""
    return -(-(length + _CHECKSUM.size) // _BLOCK) * _BLOCK or _BLOCK


def list_files(folder: Path) -> list[QueueFile]:
    """The requests in a folder, oldest first. Raises `StartError` for one in a newer format."""
    files: list[QueueFile] = []
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if found := _NAME.fullmatch(name):
            time, items, signal, version, reason = found.groups("")
            if int(version) != FORMAT:
                raise StartError(f"{folder / name}: queued by a newer spanbrake, and left as it is; upgrade")
            try:
                size = size_on_disk((folder / name).stat().st_size - _CHECKSUM.size)
            except FileNotFoundError:
                continue  # Another process has just sent it.
            files.append(QueueFile(int(time), int(items), cast(Signal, signal), size, reason))
    return files


def read_request(path: Path) -> bytes | None:
    """None if the file is damaged or gone."""
    try:
        with path.open("rb") as file:
            checksum, data = file.read(_CHECKSUM.size), file.read()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EIO):
            return None
        raise
    return data if checksum == _CHECKSUM.pack(xxh3_64_intdigest(data)) else None


def write_request(path: Path, data: bytes) -> None:
    write_whole(path, _CHECKSUM.pack(xxh3_64_intdigest(data)), data)


def write_whole(path: Path, *chunks: bytes) -> None:
    """Write a private file and sync it. A crash leaves a draft at worst, never a file that is cut short."""
    draft = path.with_name(path.name + DRAFT_SUFFIX)
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def move_files(source: Path, target: Path) -> None:
    """Move every request to another folder, overwriting none."""
    for file in list_files(source):
        target.mkdir(0o700, exist_ok=True)
        moved = file
        while (target / moved.name).exists():
            moved = moved._replace(time=moved.time + 1)
        (source / file.name).replace(target / moved.name)


def sync_folder(folder: Path) -> None:
    """Make new names in the folder outlive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
