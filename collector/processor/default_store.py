"""Each application's own ledger in the user's state directory."""

import logging
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs
from opentelemetry.sdk.resources import Resource
from xxhash import xxh3_64_hexdigest

from ...regulator.stores import Store, StoreError, open_store

_log = logging.getLogger("spanbrake")
_FAILURES = (StoreError, OSError, RuntimeError)
_VERSION = re.compile(r"[0-9a-f]*[0-9][0-9a-f]*(?:[._-][0-9a-f]*[0-9][0-9a-f]*)*")
"""The part of a release folder's name that changes: a number, a version, a date or a commit."""


def open_default(resource: Resource) -> Store:
    """The ledger at `default_path`. If that fails, the error is logged and the next best place is used."""
    try:
        return open_store(f"sqlite:///{default_path(resource)}")
    except _FAILURES as error:
        cause = error
    try:
        path = default_path(resource, _temporary_folder())
        store, kept = open_store(f"sqlite:///{path}"), f"in {path}, which the system may delete"
    except _FAILURES as error:
        cause = f"{cause}; nor a temporary one: {error}"
        store, kept = open_store("memory"), "in memory, so each process grants the whole cap until it ends"
    message = "Cannot use the default ledger (%s). Spend is kept %s. Set SPANBRAKE_STORE to a lasting store."
    _log.error(message, cause, kept)
    return store


def _temporary_folder() -> Path:
    """The same for all of this user's processes, as in a container whose home is read-only."""
    user = os.getuid() if os.name == "posix" else 0
    folder = Path(tempfile.gettempdir(), f"spanbrake-{user}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    is_private = found.st_uid == user and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077
    if os.name == "posix" and not is_private:
        raise PermissionError(f"{folder} is not private to this user")
    return folder


def service_name(resource: Resource) -> str:
    """Empty where the application has given none."""
    name = str(resource.attributes.get("service.name", ""))
    return "" if name.startswith("unknown_service") else name


def default_path(resource: Resource, folder: Path | None = None) -> Path:
    """Named after the service, so that it outlives a release; failing that, after the program."""
    folder = folder or platformdirs.user_state_path("spanbrake")
    if name := service_name(resource):
        more = (
            str(resource.attributes.get(key, ""))
            for key in ("service.namespace", "deployment.environment.name")
        )
        return folder / _ledger(name, *more)
    script = Path(sys.argv[0] if sys.argv else "")
    real = script.resolve()
    # `gunicorn`, `python -m` and `python -c` start many programs, which their folders tell apart.
    program = script if real.suffix == ".py" and real.stem != "__main__" else Path()
    return _program_ledger(folder, program if program.is_absolute() else _working_directory() / program)


def _working_directory() -> Path:
    """Only the shell's variable still has the symlinks through which it was entered."""
    entered = Path(os.environ.get("PWD", ""))
    return entered if entered.is_absolute() and entered.resolve() == Path.cwd() else Path.cwd()


def _program_ledger(folder: Path, program: Path) -> Path:
    """A program behind a symlink keeps its ledger when the symlink moves on to a new release.

    For each such path to a program, a `.link` in the state directory points at the ledger.
    """
    real = program.resolve()
    aliases = [path for path in dict.fromkeys([program, *_aliases(real)]) if path != real]
    links = [folder / _ledger_of(alias).with_suffix(".link") for alias in aliases]
    linked = next((link.parent / link.readlink() for link in links if link.is_symlink()), None)
    ledger = linked or folder / _ledger_of(real)
    if not (linked or ledger.exists()):
        # Version 0.1 made no links, so its ledger goes by the folder of an earlier release.
        earlier = (folder / _ledger_of(other) for alias in aliases for other in _releases(real, alias))
        ledger = max(filter(Path.exists, earlier), key=_last_written, default=ledger)
    for link in links:
        link.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Another process may have made it, and Windows may allow none.
        with suppress(OSError):
            link.symlink_to(ledger.name)
    return ledger


def _aliases(real: Path) -> Iterator[Path]:
    """The paths that lead to `real` through a symlink in a folder above it, such as `current`."""
    for folder in real.parents:
        with suppress(OSError), os.scandir(folder) as entries:
            for link in sorted(entry.path for entry in entries if entry.is_symlink()):
                target = Path(os.path.normpath(folder / os.readlink(link)))
                if target != folder and target.is_relative_to(folder) and real.is_relative_to(target):
                    yield link / real.relative_to(target)


def _releases(real: Path, alias: Path) -> Iterator[Path]:
    """Where the same program lies in the release folders beside the one that `alias` leads to."""
    for release in (real, *real.parents):
        if release.name and release.name not in alias.parts:
            pattern = _VERSION.sub("*", release.name)
            with suppress(OSError):
                for other in release.parent.iterdir():
                    if "current" in alias.parts or _VERSION.sub("*", other.name) == pattern:
                        yield other / real.relative_to(release)


def _last_written(ledger: Path) -> float:
    log = Path(f"{ledger}-wal")
    return max(path.stat().st_mtime for path in (ledger, log) if path.exists())


def _ledger_of(program: Path) -> Path:
    return _ledger(program.stem if program.is_file() else program.name, str(program))


def _ledger(name: str, *more: str) -> Path:
    digest = xxh3_64_hexdigest(ascii([name, *more]).encode())[:8]
    return Path(f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{digest}.sqlite")
