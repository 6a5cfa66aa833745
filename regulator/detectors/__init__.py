"""How a session is behaving: its turns, tool calls, answers and corrections, and what follows from them."""

from .dispatch import Detectors
from .memory import UserMemory, decode_export, encode_export
from .origin import Origin
from .state import DetectorState
from .text_cache import TextCache

__all__ = [
    "DetectorState",
    "Detectors",
    "Origin",
    "TextCache",
    "UserMemory",
    "decode_export",
    "encode_export",
]
