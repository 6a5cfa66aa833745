"""Putting users' text and figures on a terminal."""

import json
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from decimal import Decimal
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


def dollars(amount: Decimal | str) -> str:
    usd = Decimal(amount)
    if usd == round(usd, 2) or abs(usd) >= 100:
        return f"${usd:,.2f}"
    return (
        f"${usd:,.4f}"
        if abs(usd) >= Decimal("0.001")
        else f"${usd:.2g}"
        if abs(usd) >= 1e-6
        else "<$0.000001"
    )


def counted(number: int | Decimal, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: Decimal | str, unit: str) -> str:
    return dollars(value) if unit == "usd" else counted(int(Decimal(value)), unit.removesuffix("s"))


def duration(seconds: float) -> str:
    for size, noun in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size), noun)
    return counted(round(seconds), "second")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def refuse_overwriting(output: Path | None, inputs: Iterable[Path | None]) -> None:
    if output and output.resolve() in [path.resolve() for path in inputs if path]:
        raise CommandError(f"{output}: is also an input, and would be overwritten; give another name")


def write_file(path: Path, text: str, *, overwrite: bool = True) -> None:
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{path}: already exists, and was left as it is; give another name") from None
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
