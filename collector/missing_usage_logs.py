"""Noticing coding agents whose spans come without the log records that hold their usage."""

import logging
from typing import Final

from ..regulator import Observation, Regulator
from ..regulator.events import SECOND
from ..regulator.owner_keys import SESSION
from ..regulator.runtime import log_once
from ..semconv import GAPS, NO_LOGS

_WAIT: Final = 60 * SECOND
"""Spans and log records are exported apart, each every few seconds."""
_MAX_SESSIONS: Final = 10_000


class AwaitedLogs:
    """The sessions with spans that have the gap `NO_LOGS`. Safe to share between threads."""

    def __init__(self, regulator: Regulator) -> None:
        self._regulator = regulator
        self._sessions: dict[str, tuple[int, int]] = {}
        """When the first such span came, and how many have."""

    def add(self, observation: Observation) -> None:
        """Take note of a span that has the gap."""
        session = (observation.names or {}).get(SESSION, observation.trace_id)
        if session in self._sessions or len(self._sessions) < _MAX_SESSIONS:
            since, spans = self._sessions.get(session) or (self._regulator.clock(), 0)
            self._sessions[session] = (since, spans + 1)

    def missing(self, *, wait: bool = True) -> int:
        """How many more spans turned out to be of sessions with no call. Blocks on the store.

        Without `wait`, no more log records are expected.
        """
        found, now = 0, self._regulator.clock()
        for session, (since, _) in self._sessions.copy().items():
            if not wait or now - since >= _WAIT:
                # The store is asked, as another sidecar may have taken the log records.
                record = self._regulator.session(session)
                _, spans = self._sessions.pop(session, (0, 0))
                found += 0 if record and record["llm_calls"] else spans
        if found:
            log_once(NO_LOGS, logging.WARNING, "%s %s", *GAPS[NO_LOGS])
        return found
