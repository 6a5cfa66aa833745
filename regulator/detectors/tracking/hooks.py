"""A coding agent's hooks and its telemetry report the same prompts and tools, often with no id in common.

The hooks are believed, since they come at once and hold the text. While they keep coming, the telemetry's
prompts and tool results are only counted, and each count is the larger of the two sources'.
"""

from collections.abc import Sequence
from typing import Final

from ...events import SECOND, Event, ToolCall, ToolResult, TurnStart
from ..hashes import short
from ..loops.exchanges import hash_call
from ..origin import Origin
from ..state import DetectorState
from .records import HookReports

_SILENCE: Final = 600 * SECOND
"""Telemetry from this long after the latest hook is judged again, as the hooks may have been removed."""
_MAX_CALLS: Final = 16
_FINISHED: Final = 0
PROMPTS: Final = 0
RESULTS: Final = 1
"""The places of the two counts in `HookReports.hooked` and `HookReports.logged`."""


def from_hook(state: DetectorState, event: Event, origin: Origin) -> Sequence[Event]:
    """What the detectors should see of a hook's event. For a result, `origin` is given the tool's start."""
    hooks = state.hooks = state.hooks or HookReports(logged=[state.turns, state.own_results])
    if origin.now >= hooks.heard + _SILENCE:
        # What the telemetry has reported so far may be reported again now.
        state.agents, state.model.wanted_tools = {}, False
    previous, hooks.heard = hooks.heard, origin.now
    if isinstance(event, TurnStart):
        hooks.hooked[PROMPTS] += 1
        return (event,)
    if not isinstance(event, ToolCall | ToolResult):
        return ()
    call = short(event.call_id) or hash_call(event.name, event.arguments)
    started = hooks.started.pop(call, None)
    if len(hooks.started) >= _MAX_CALLS:
        del hooks.started[next(iter(hooks.started))]
    if isinstance(event, ToolCall):
        hooks.started[call] = origin.end
        return ()
    if event.call_id:
        hooks.started[call] = _FINISHED
        if started == _FINISHED:
            return ()  # The hook is in two settings files.
    origin.start = min(started or max(origin.start, previous), origin.end)
    hooks.hooked[RESULTS] += 1
    return (event,)


def from_telemetry(hooks: HookReports, events: Sequence[Event], origin: Origin) -> Sequence[Event]:
    """What the detectors should see of a span's or a log record's events, in a session that has hooks."""
    hooks.logged[PROMPTS] += sum(type(event) is TurnStart for event in events)
    hooks.logged[RESULTS] += sum(type(event) is ToolResult for event in events)
    if min(origin.end, origin.now) >= hooks.heard + _SILENCE:
        hooks.hooked = [*map(max, hooks.hooked, hooks.logged)]
        return events
    return [event for event in events if type(event) not in (TurnStart, ToolResult)]


def recount(state: DetectorState, hooks: HookReports) -> None:
    """Set the session's counts of turns and results from both sources."""
    state.turns, state.own_results = map(max, hooks.hooked, hooks.logged)
