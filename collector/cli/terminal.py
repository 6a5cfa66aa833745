"""What commands need of the terminal: safe text, output files, progress, errors and the login name."""

import getpass
import json
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from pathlib import Path

_HARMLESS = "\xa0\u3000\u200c\u200d"
"""Spaces and joiners that ordinary text in several scripts needs."""


class CommandError(Exception):
    """A command that cannot go on. The message names the cause and the way out."""


def plain(text: object) -> str:
    """Control and direction characters are spelt out, so that a span cannot drive the terminal."""
    return "".join(
        char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in str(text)
    )


def login_name() -> str:
    """Empty for an account that has none, as in a container."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""


def print_json(value: object) -> None:
    """Print indented JSON."""
    print(json.dumps(value, indent=2))


def warn(lines: Iterable[str]) -> None:
    """Print to standard error."""
    for line in lines:
        print(plain(line), file=sys.stderr)


def refuse_overwriting(output: Path | None, inputs: Iterable[Path | None]) -> None:
    """Raise if `output` is one of the `inputs`."""
    if output and output.resolve() in [path.resolve() for path in inputs if path]:
        raise CommandError(f"{output}: is also an input, and would be overwritten; give another name")


def refuse_existing(output: Path | None) -> None:
    """Raise if `output` exists."""
    if output and output.exists():
        raise CommandError(f"{output}: already exists, and was left as it is; give another name")


def write_file(path: Path, text: str, mode: int = 0o666) -> None:
    """Write UTF-8, or raise `CommandError`. A new file gets `mode`, less the umask."""
    try:
        path.touch(mode)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None


@contextmanager
def progress(label: str, size: int | None) -> Generator[Callable[[int], None]]:
    """A bar of bytes read on standard error, if that is a terminal. It leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=size)
        yield lambda done: bar.advance(task, done)


@contextmanager
def status(label: str) -> Generator[Callable[[str], None]]:
    """A spinner on standard error, if that is a terminal, for work of unknown length."""
    from rich.console import Console

    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Console(stderr=True).status(label) as spinner:
        yield spinner.update
