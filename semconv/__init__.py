"""Each library's spans and log records as the regulator's events, and the names of what we emit."""

from . import names
from .gaps import GAPS, Gap
from .raw import RawLog, RawSpan
from .reader import Reader

__all__ = ["GAPS", "Gap", "RawLog", "RawSpan", "Reader", "names"]
