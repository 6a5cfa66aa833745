"""A report's rows as CSV that a spreadsheet neither runs nor alters."""

import csv
import re
from typing import TextIO

from ...regulator import SpendReport
from ...regulator.history.periods import CALENDAR

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|(?:t?em|o)ber)?"
_NOT_READ_AS_TEXT = re.compile(
    rf"""
      [\s'=+\-@\#\uff1d\uff0b\uff0d\uff20].*   # A formula, an error value, or a quote like ours.
    | (?![1-9]\d{{0,10}}\Z) (?=.*\d)           # Unless it is a short whole number, which stays as it is,
      (?: {_MONTH} | [ap]m | (?<=\d)[etz] | [\d\s.,:/%+\-()$€£¥] )++  # a number, amount, date or time.
    | true | false
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def as_text(value: str | None) -> str:
    """A user's text, with a quote in front if a spreadsheet would take it for anything else."""
    return f"'{value}" if value and _NOT_READ_AS_TEXT.fullmatch(value) else value or ""


def write_csv(report: SpendReport, out: TextIO) -> None:
    """Write a line for each row. In a comparison, the rows are those that account for the change."""
    change, writer = report.get("compare"), csv.writer(out)
    names = change["by"] if change else report["by"]
    figures = ["before_usd", "cost_usd", "change_usd"] if change else list(report["totals"])
    writer.writerow([*map(as_text, names), *figures])
    for row in change["rows"] if change else report["rows"]:
        keys = [row[name] if name in CALENDAR else as_text(row[name]) for name in names]
        writer.writerow([*keys, *(row[figure] for figure in figures)])
