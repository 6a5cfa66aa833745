"""Tables and colour. Rich reads no markup here, so users' text stays text."""

import sys

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from .terminal import plain

_STYLES = {"circuit_break": "bold red", "guardrail_block": "bold red", "continue": "green"}


def cell(text: object, style: str = "") -> Text:
    """Any value as text that is safe to print."""
    return Text(plain(text), style)


def kind(name: str) -> Text:
    """A decision's kind, in its colour."""
    return cell(name, _STYLES.get(name, "yellow"))


def indented(text: Text, depth: int = 1) -> Padding:
    return Padding(text, (0, 0, 0, 2 * depth), expand=False)


def console() -> Console:
    """Standard output, with no markup."""
    # A pipe or a file has no width of its own, and 80 columns would fold the ids that people search for.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def table(*headings: str) -> Table:
    """A heading that ends in `>` is a column of figures."""
    columns = (
        Column(name[:-1], justify="right", no_wrap=True)
        if name.endswith(">")
        else Column(name, overflow="fold")
        for name in headings
    )
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
