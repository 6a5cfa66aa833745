"""Keeping together the calls of a run that has no session and no trace of its own.

Each call would be a session to itself, which no cap on a session and no loop detector could stop. But a
request that answers a tool call repeats that call's id, and so shows which earlier request it follows.
Where calls have no ids of their own, as with Gemini, the earlier request's messages show it.
"""

import logging
import os
from collections.abc import Sequence

from msgspec.structs import replace

from ..regulator.admission import CallRequest
from ..regulator.events import Event, ToolCall, TurnComplete
from ..regulator.owner_keys import FALLBACK_SESSION
from ..regulator.runtime import log_once
from ..semconv.providers import ProviderRequest
from .allowance import OfflineAllowance
from .graph_runs import graph_run
from .open_spans import crewai_run, is_alone_in_trace
from .recent_replies import RecentReplies

_ALONE = (
    "Nothing shows which run a call belongs to, so it counts as a session of its own. Give the guard a "
    "session, or make the run's calls inside a span, after trace.set_tracer_provider(TracerProvider())."
)
_MAX_ALIKE = 256


class UnnamedRuns:
    """The latest calls that named no session."""

    def __init__(self, allowance: OfflineAllowance) -> None:
        self._allowance = allowance
        self._traces = RecentReplies[bool]()
        self._askers = RecentReplies[str]()
        """By the id of a tool call, the session of the model call that asked for it."""
        self._waiting = RecentReplies[list[str]]()
        """By user and prompt, the sessions that have not yet gone on from it. Any of them will do."""
        self._went_on = RecentReplies[str]()
        """Likewise the session that last did, for a request that is sent again."""

    def join(self, asked: CallRequest, request: ProviderRequest, may_be_capped: bool) -> CallRequest:
        """The call, in the session of the one whose tool calls it answers. Warns if it must stand alone."""
        if asked.trace_id in self._traces or FALLBACK_SESSION in asked.attributes:
            return asked
        if (run := crewai_run()) and is_alone_in_trace():
            return _in_session(asked, run)  # It starts a stopped task afresh, and each try must share a cap.
        if (graph := graph_run()) and is_alone_in_trace():
            # An application may run its graph once for each step, or run the tools itself.
            graph.session = graph.session or self._continued(asked, request) or graph.id
            return _in_session(asked, graph.session)
        if session := self._continued(asked, request):
            return _in_session(asked, session)
        is_bare = not (asked.trace_id or asked.user or asked.attributes)
        misses_a_cap = (is_bare and may_be_capped) or (self._allowance.caps_sessions and is_alone_in_trace())
        if request.prompt.results or (misses_a_cap and not request.has_tools()):
            log_once("no session", logging.WARNING, _ALONE, name="guard")
        if request.has_tools() and is_alone_in_trace():
            # Otherwise an instrumentor's span would take the run's first call away to a trace of its own.
            return _in_session(asked, asked.trace_id or os.urandom(16).hex())
        return asked

    def note(
        self, session: str, asked: CallRequest, request: ProviderRequest, events: Sequence[Event]
    ) -> None:
        """Remember a call that was charged to `session`, with the tool calls among its `events`."""
        if asked.trace_id:
            self._traces.note(asked.trace_id, True)
        if not session:
            return
        for event in events:
            if type(event) is ToolCall and event.call_id:
                # Some servers number their calls, as in `call_0`. An id that two runs have had tells nothing.
                shared = self._askers.pop(event.call_id, session) != session
                self._askers.note(event.call_id, "" if shared else session)
        # A model that is offered no tools may still ask for one in its text.
        is_over = request.has_tools() and any(type(event) is TurnComplete for event in events)
        if events and request.prompt.messages and not is_over:
            prompt = f"{request.prompt.fingerprint()} {asked.user}"
            self._waiting.note(prompt, waiting := self._waiting.setdefault(prompt, []))
            waiting.append(session)
            del waiting[:-_MAX_ALIKE]

    def _continued(self, asked: CallRequest, request: ProviderRequest) -> str:
        """The session of the call whose tool calls this one answers, if any."""
        if not (results := request.prompt.results):
            return ""
        by_prompt = self._take_waiting(f"{request.prompt.earlier_fingerprint()} {asked.user}")
        return next(filter(None, (self._askers.get(result.call_id) for result in results)), by_prompt)

    def _take_waiting(self, prompt: str) -> str:
        try:
            self._went_on.note(prompt, session := self._waiting[prompt].pop())
        except LookupError:
            return self._went_on.get(prompt, "")
        return session


def with_run(asked: CallRequest) -> CallRequest:
    """The call, with what its trace does not show: its graph's run, or that nothing lies around it."""
    if (turn := asked.turn) is None:
        return asked
    run = graph_run()
    may_be_nudge = asked.span_id and turn.opens and turn.index > 1
    if (run or may_be_nudge) and is_alone_in_trace():
        return replace(asked, turn=replace(turn, run=run.id) if run else replace(turn, own_trace=True))
    return asked


def _in_session(asked: CallRequest, session: str) -> CallRequest:
    return replace(asked, attributes=asked.attributes | {FALLBACK_SESSION: session})
