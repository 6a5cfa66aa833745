"""Each library's spans and log records as the regulator's events, and the names of what we emit."""

from . import names
from .config import reader_for
from .conversation import read_prompt, read_reply
from .gaps import GAPS, NO_LOGS, Gap
from .identity import Identity
from .messages import Message, read_message, role_of
from .raw import RawLog, RawSpan
from .reader import Reader

__all__ = [
    "GAPS",
    "NO_LOGS",
    "Gap",
    "Identity",
    "Message",
    "RawLog",
    "RawSpan",
    "Reader",
    "names",
    "read_message",
    "read_prompt",
    "read_reply",
    "reader_for",
    "role_of",
]
