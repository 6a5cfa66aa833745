"""The queue directory: which folder a sidecar uses, which it takes over, and which are left behind.

DIRECTORY/HOST-PORT-DIGEST/     one backend and key
    0/                          one sidecar's requests
    0/dead-letters/
    0.lock                      held while that sidecar runs
    0.owner                     who used the folder last
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Final, Literal, NamedTuple

import msgspec
from filelock import FileLock, Timeout

from .files import DRAFT_SUFFIX, QueueFile, list_files, move_files, sync_folder, write_whole

DEAD_LETTERS: Final = "dead-letters"


class QueueOwner(msgspec.Struct, frozen=True):
    """What a sidecar knows its own queue by after its key has changed."""

    identity: str
    """A digest of the backend's address and the store, and for the default store the working directory."""
    listener: str
    """Its HTTP address, which tells apart sidecars that have the same `identity`."""
    format: Literal[1] = 1


class FolderContents(NamedTuple):
    """The requests in one folder, and whether a sidecar is running on it."""

    path: Path
    running: bool
    queued: list[QueueFile]
    dead_letters: list[QueueFile]

    @property
    def name(self) -> str:
        """What `spanbrake queue` calls it."""
        return f"{self.path.parent.name}/{self.path.name}"


def claim_folder(root: Path, owner: QueueOwner, stack: ExitStack) -> Path:
    """Lock a folder under `root` until `stack` closes, and move into it all that this sidecar should send.

    That is what stopped sidecars left for the same backend and key, or its own queue under its last key.
    """
    for parent in reversed([root, *root.parents]):
        if not parent.exists():
            parent.mkdir(0o700, exist_ok=True)
    with _directory_lock(root.parent), ExitStack() as others:
        previous = _under_previous_key(root, owner, others)
        folder = next(each for each in (root / str(n) for n in count()) if try_lock(each, stack))
        folder.mkdir(0o700, exist_ok=True)
        stopped = [each for each in _folders(root) if each != folder and try_lock(each, others)]
        for source in (folder, *stopped, *previous):
            list_files(source)  # A newer format is refused before anything is changed.
            for draft in source.glob(f"*{DRAFT_SUFFIX}"):
                draft.unlink()
        for source in (*stopped, *previous):
            move_files(source, folder)
            move_files(source / DEAD_LETTERS, folder / DEAD_LETTERS)
        write_whole(_owner_file(folder), msgspec.json.encode(owner))
        for source in previous:
            _owner_file(source).unlink()
        for changed in (folder, root, root.parent):
            sync_folder(changed)
    return folder


def _under_previous_key(root: Path, owner: QueueOwner, stack: ExitStack) -> list[Path]:
    """A key can select an account, so where a folder might be another sidecar's, it stays where it is."""
    alike = {
        folder: last.listener
        for folder in _all_folders(root.parent)
        if (last := _read_owner(folder)) and last.identity == owner.identity
    }
    if any(folder.parent == root for folder in alike):
        return []  # The key is not a new one.
    stopped = [folder for folder in alike if try_lock(folder, stack)]
    if len({folder.parent for folder in stopped}) > 1:
        stopped = [folder for folder in stopped if alike[folder] == owner.listener]
    return stopped if len({folder.parent for folder in stopped}) == 1 else []


def survey(directory: Path, *, skip: Path | None = None) -> list[FolderContents]:
    """Every folder that holds requests."""
    found: list[FolderContents] = []
    for folder in _all_folders(directory):
        if folder == skip:
            continue
        queued, dead_letters = list_files(folder), list_files(folder / DEAD_LETTERS)
        if queued or dead_letters:
            with _directory_lock(directory), ExitStack() as stack:
                found.append(FolderContents(folder, not try_lock(folder, stack), queued, dead_letters))
    return found


def try_lock(folder: Path, stack: ExitStack) -> bool:
    """Lock a folder until `stack` closes. False if a running sidecar has it."""
    try:
        stack.enter_context(FileLock(f"{folder}.lock", timeout=0, mode=0o600, thread_local=False))
    except Timeout:
        return False
    return True


def _directory_lock(directory: Path) -> FileLock:
    """Held while folders' locks are tried, or a starting sidecar could take its own folder for one in use."""
    return FileLock(directory / "folders.lock", mode=0o600)


def _folders(root: Path) -> list[Path]:
    return sorted(folder for folder in root.glob("*/") if folder.name.isdecimal())


def _all_folders(directory: Path) -> Iterator[Path]:
    for root in sorted(directory.glob("*/")):
        yield from _folders(root)


def _owner_file(folder: Path) -> Path:
    return folder.with_suffix(".owner")


def _read_owner(folder: Path) -> QueueOwner | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_owner_file(folder).read_bytes(), type=QueueOwner)
    return None
