"""Faults that can come thousands of times a second: each is counted, and each kind is logged once."""

import logging
import time

from ...semconv import metrics as m
from ..metrics import Metrics
from .errors import RefusalError

log = logging.getLogger("spanbrake.sidecar")

_QUIET_SECONDS = 3600
"""A kind that has not been seen for this long is news again."""


class Faults:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._last_seen: dict[str, float] = {}

    def note(self, kind: str, message: str) -> None:
        """`kind` is from a small set, never from a request."""
        if self._is_news(kind):
            log.warning("%s (further cases are counted in /metrics, not logged)", _printable(message))

    def refused(self, error: Exception) -> RefusalError:
        """Call while handling whatever ended a request. Returns what to tell its sender."""
        if not isinstance(error, RefusalError):
            self.contained("answering a request")
            error = RefusalError("internal", "an internal error, which the sidecar's log describes")
        self._metrics.count(m.REFUSED, reason=error.reason)
        self.note(error.reason, f"refused a request: {error}")
        return error

    def contained(self, doing: str) -> None:
        """Call while handling an exception that is a fault of ours."""
        self._metrics.count(m.INTERNAL_ERRORS)
        if self._is_news(doing):
            log.exception("internal error while %s; please report it", doing)

    def _is_news(self, kind: str) -> bool:
        before = self._last_seen.get(kind)
        self._last_seen[kind] = now = time.monotonic()
        return before is None or now - before > _QUIET_SECONDS


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
