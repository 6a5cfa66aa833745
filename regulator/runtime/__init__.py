"""What every part needs of its process: a background thread, safety across `fork`, and a quiet log."""

from .forks import pause_for_forks, watch_forks
from .imports import late_import
from .log import log_once
from .user_caches import TextMemo, forget_text, watch_forgetting
from .worker import Worker

__all__ = [
    "TextMemo",
    "Worker",
    "forget_text",
    "late_import",
    "log_once",
    "pause_for_forks",
    "watch_forgetting",
    "watch_forks",
]
