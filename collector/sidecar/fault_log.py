"""Faults that can come thousands of times a second: each is counted, and each kind is logged once."""

import logging

from ...regulator.runtime import log_once
from ...semconv import metrics as m
from ..metrics import Metrics
from .errors import RefusalError

log = logging.getLogger("spanbrake.sidecar")


class FaultLog:
    """Counts faults in the metrics and logs the first of each kind. Every method is thread-safe."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def warn(self, kind: str, message: str) -> None:
        """`kind` is from a small set, never from a request."""
        printable = "".join(char if char.isprintable() else " " for char in message)
        template = "%s (further cases are counted in /metrics, not logged)"
        log_once(f"sidecar {kind}", logging.WARNING, template, printable, name="sidecar")

    def refused(self, error: Exception) -> RefusalError:
        """Record whatever ended a request, and return what to tell its sender."""
        if not isinstance(error, RefusalError):
            self.internal_error("answering a request", error)
            error = RefusalError("internal", "an internal error, which the sidecar's log describes")
        self._metrics.count(m.REFUSED, reason=error.reason)
        self.warn(error.reason, f"refused a request: {error}")
        return error

    def internal_error(self, doing: str, error: Exception) -> None:
        """Record a bug in spanbrake that the sidecar has survived."""
        self._metrics.count(m.INTERNAL_ERRORS)
        template = "internal error while %s; please report it"
        log_once(f"sidecar {doing}", logging.ERROR, template, doing, error=error, name="sidecar")
