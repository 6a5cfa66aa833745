"""The resource of each recent caller. A decision's span takes it, so that a backend files them together."""

import threading
from collections.abc import Mapping
from typing import Any

from cachetools import LRUCache

_MAX_REMEMBERED = 10_000


class CallerResources:
    """A bounded, thread-safe map from traces and services to resources."""

    def __init__(self) -> None:
        self._known = LRUCache[str, Mapping[str, Any]](_MAX_REMEMBERED)
        self._lock = threading.Lock()

    def note(self, trace_id: str, service: str, resource: Mapping[str, Any]) -> None:
        """Remember a resource for its trace, and as its service's latest."""
        with self._lock:
            self._known[trace_id] = self._known[f"service {service}"] = resource

    def find(self, trace_id: str, service: str) -> Mapping[str, Any]:
        """The trace's resource, else the service's latest, else one with the service's name alone."""
        with self._lock:
            found = (trace_id and self._known.get(trace_id)) or self._known.get(f"service {service}")
        return {**(found or {}), "service.name": service or "spanbrake"}


caller_resources = CallerResources()
