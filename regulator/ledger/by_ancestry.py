"""Pairing a span with the calls and tools beneath it, whichever comes first."""

from .compare_times import overlap
from .duplicates import ran_within, wraps
from .links import Links
from .records import AWAITED, ENDED, MAX_DEPTH, METERED, SpanRecord, TraceRecord
from .traces import Traces

_MAX_BELOW = 32


class ByAncestry:
    def __init__(self, traces: Traces, links: Links) -> None:
        self._traces, self._links = traces, links

    def pair_with_inner(self, trace: TraceRecord, outer: SpanRecord, below: tuple[str, ...]) -> None:
        if not (outer.cost and outer.cost.operation == "agent"):
            for inner in self._traces.find_all(trace, list(below)):
                if wraps(outer, inner):
                    self._links.link(outer, inner)

    def tell_ancestors(self, trace: TraceRecord, parent: str, below: tuple[str, ...], covers: int) -> None:
        """Pass up the calls and tools in `below`, and the kinds of call in `covers`."""
        depth = 0
        while parent and (depth := depth + 1) <= MAX_DEPTH:
            span = trace.spans.get(parent) or self._traces.placeholder(trace, parent)
            known = span.below
            if len(known) >= _MAX_BELOW:
                below = ()
            elif len(below) > 1 or (below and below[0] in known):
                below = tuple([id for id in below if id not in known])
            if covers & ~span.covers:
                span.covers |= covers
            elif not below:
                break
            span.below = known + below
            if span.state == ENDED:
                if span.cost or span.tool:
                    self._links.affected.append(span)
                    self.pair_with_inner(trace, span, below)
                    below = () if span.tool else below
            elif parent not in trace.unended:
                self._traces.await_end(trace, parent)
            parent = span.parent

    def cover_agents(self, trace: TraceRecord, span: SpanRecord) -> None:
        """Where the spans between an agent and its calls are late or filtered out, their times must tell."""
        agents = self._traces.find_all(trace, list(trace.agents))
        trace.agents = tuple([agent.id for agent in agents if not agent.covers & METERED])
        # A span that was awaited may be the missing link of any agent that was paired by time.
        for agent in agents:
            if agent is span or overlap(agent, span) or (agent.covers_by_time and span.below):
                covered = self._has_detached_call(trace, agent)
                if covered != agent.covers_by_time:
                    agent.covers_by_time = covered
                    self._links.affected.append(agent)

    def _has_detached_call(self, trace: TraceRecord, agent: SpanRecord) -> bool:
        top: SpanRecord | None = agent
        for _ in range(MAX_DEPTH):
            if top and top.parent:
                top = self._traces.find(trace, top.parent)
        for span_id in reversed(trace.unended):
            missing = self._traces.find(trace, span_id)
            if missing and missing is not top and missing.state == AWAITED:
                calls = self._traces.find_all(trace, list(missing.below))
                if any(ran_within(agent, inner) for inner in calls):
                    return True
        return False
