"""An agent's settings file: reading it, working out its new text, and saving that with a backup."""

import codecs
import os
import stat
import tempfile
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from json import JSONDecodeError
from pathlib import Path
from typing import Any, NamedTuple

from ...semconv.values import dig, is_map
from .syntaxes import SYNTAXES, Edit

_PRIVATE = 0o600


class SettingsError(Exception):
    """A file cannot be used. The message names it and the cause."""


@dataclass(frozen=True)
class SettingsFile:
    """A file that need not exist yet. `syntax` is a key of `SYNTAXES`."""

    path: Path
    syntax: str

    @cached_property
    def data(self) -> bytes | None:
        """Its bytes, or None if there is no such file."""
        with _as_settings_error(self.path):
            return self.path.read_bytes() if self.path.exists() else None

    @cached_property
    def values(self) -> dict[str, Any]:
        """What it says now."""
        with _as_settings_error(self.path):
            values = SYNTAXES[self.syntax].read((self.data or b"").decode("utf-8-sig"))
            if not is_map(values):
                raise ValueError("expected an object with settings")
            return values

    def edited(self, edits: Sequence[Edit]) -> "FileChange | None":
        """The file with these values set, or None if it has them all."""
        if not (edits := [edit for edit in edits if dig(self.values, *edit.path) != edit.value]):
            return None
        data = self.data or b""
        newline = "\r\n" if data.count(b"\r\n") * 2 > data.count(b"\n") else "\n"
        with _as_settings_error(self.path):
            text = self._applied(data.decode("utf-8-sig").replace(newline, "\n"), edits)
            if self.data is not None and not (
                self.path.stat().st_mode & stat.S_IWUSR and os.access(self.path, os.W_OK)
            ):
                raise ValueError("it is read-only")
        encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
        return FileChange(self, text.replace("\n", newline).encode(encoding))

    def alone(self, edits: Sequence[Edit]) -> str:
        """The text of a file that has nothing but these values."""
        return self._applied("", edits)

    def _applied(self, text: str, edits: Sequence[Edit]) -> str:
        syntax = SYNTAXES[self.syntax]
        for edit in edits:
            text = syntax.edit(text, edit)
        syntax.read(text)
        return text


class FileChange(NamedTuple):
    """A file's new content."""

    file: SettingsFile
    data: bytes

    def save(self, *, private: bool) -> Path | None:
        """Replace the file at one stroke, and return its backup. A `private` one is for its owner alone."""
        path, backup = self.file.path, None
        with _as_settings_error(path):
            target = path.resolve()  # A link into a folder of dotfiles stays a link.
            target.parent.mkdir(parents=True, exist_ok=True)
            mode = _PRIVATE if private or self.file.data is None else stat.S_IMODE(target.stat().st_mode)
            if self.file.data is not None:
                names = (path.with_name(f"{path.name}.backup-{number}") for number in count(1))
                backup = next(name for name in names if not os.path.lexists(name))
                _write(backup, self.file.data, _PRIVATE)
            _write(target, self.data, mode)
        return backup


def _write(path: Path, data: bytes, mode: int) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(path)


@contextmanager
def _as_settings_error(path: Path) -> Generator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        cause = "save it as UTF-8" if isinstance(error, UnicodeError) else cause
        cause = f"not valid JSON ({error})" if isinstance(error, JSONDecodeError) else cause
        raise SettingsError(f"{path}: {cause}. The file was left as it is.") from None
