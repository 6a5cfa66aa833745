"""A spend report for other programs: as CSV, or in the FinOps Foundation's FOCUS format."""

from .focus import focus_grouping, write_focus
from .spreadsheet import write_csv

__all__ = ["focus_grouping", "write_csv", "write_focus"]
