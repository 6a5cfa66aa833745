"""Keeping together the calls of a run that has no session and no trace of its own.

Each call would be a session to itself, which no cap on a session and no loop detector could stop. But a
request that answers a tool call repeats that call's id, and so shows which earlier request it follows.
"""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from ..regulator.admission import CallRequest
from ..regulator.events import FALLBACK_SESSION, Event, ToolCall
from ..regulator.runtime import log_once
from ..semconv.providers import ProviderRequest
from .recent_replies import RecentReplies

_ALONE = (
    "Nothing shows which run a call belongs to, so it counts as a session of its own. Give the guard a "
    "session, or make the run's calls inside a span, after trace.set_tracer_provider(TracerProvider())."
)


class UnnamedRuns:
    """The latest calls that named no session."""

    def __init__(self) -> None:
        self._traces = RecentReplies[bool]()
        self._askers = RecentReplies[str]()
        """By the id of a tool call, the session of the model call that asked for it."""

    def join(self, asked: CallRequest, request: ProviderRequest, may_be_capped: bool) -> CallRequest:
        """The call, in the session of the one whose tool calls it answers. Warns if it must stand alone."""
        if asked.trace_id in self._traces or FALLBACK_SESSION in asked.attributes:
            return asked
        for result in request.prompt.results:
            if session := self._askers.get(result.call_id):
                return replace(asked, attributes=asked.attributes | {FALLBACK_SESSION: session})
        is_bare = not (asked.trace_id or asked.user or asked.attributes or request.has_tools())
        if request.prompt.results or (is_bare and may_be_capped):
            log_once("no session", logging.WARNING, _ALONE, name="guard")
        return asked

    def note(self, session: str, trace_id: str, events: Sequence[Event]) -> None:
        """Remember a call that was charged to `session`, with the tool calls among its `events`."""
        if trace_id:
            self._traces.note(trace_id, True)
        for event in events if session else ():
            if type(event) is ToolCall and event.call_id:
                # Some servers number their calls, as in `call_0`. An id that two runs have had tells nothing.
                shared = self._askers.pop(event.call_id, session) != session
                self._askers.note(event.call_id, "" if shared else session)
