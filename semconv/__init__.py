"""Every outside shape as the regulator's events, and the names of what spanbrake emits.

`reader` is the way in for telemetry. It reads `spans` and `logs` by the table of their library, in
`dialects`. `providers` holds the shapes of model APIs, `hooks` and `transcripts` those of coding agents,
and `api` our own.
"""

from . import names
from .config import reader_for
from .gaps import GAPS, IN_FIGURES, NO_LOGS, Gap
from .identity import Identity
from .messages.conversation import read_prompt, read_reply
from .messages.message import Message, read_message, role_of
from .raw import RawLog, RawSpan
from .reader import Reader

__all__ = [
    "GAPS",
    "IN_FIGURES",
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
