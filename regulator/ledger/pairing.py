"""Finding the other reports of a span's call: above it, beneath it, or by what they have in common."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from msgspec.structs import replace
from xxhash import xxh32_intdigest

from ..events import Cost
from ..owner_keys import SESSION, USER, resolved
from ..stores.table import Table
from ..stores.transaction import Transaction
from .duplicates import (
    MATCH_DELAY,
    Shared,
    distance,
    is_batched_with,
    is_duplicate,
    is_match,
    is_tentative,
    overlap,
    ran_within,
    rank,
    wraps,
)
from .records import (
    AWAITED,
    BY_MATCH,
    BY_PARENT,
    BY_RESPONSE_ID,
    BY_TIME,
    BY_TOKEN_COUNTS,
    EMBEDDINGS,
    ENDED,
    FIRST_RETRIEVALS,
    MAX_DEPTH,
    MAX_MENTIONS,
    METERED,
    SEVERAL,
    TRACES,
    UNMETERED,
    Match,
    Mention,
    ReportIndex,
    SpanKey,
    SpanRecord,
    TraceRecord,
)
from .time_index import MINUTE, TimeIndex, for_each_minute, short_hash, time_keys
from .traces import Traces

_MAX_BELOW = 32
_MAX_DUPLICATES = 8
_end_of = itemgetter(3)
_MAX_AUTHORITATIVE = 512
"""An exporter's whole batch of calls may be settled before the first of their spans comes."""
_MAX_MATCHES = 3 * _MAX_AUTHORITATIVE
_MAX_TRIES = 32
_MAX_DISPLACED = 6
"""In a burst of like calls, each report that is paired anew may displace another."""
_MAX_AGENTS = 256
_HOUR = 60 * MINUTE


def token_count_keys(span: SpanRecord, cost: Cost) -> list[str]:
    """Reports with the same counts share one of these keys if they overlap in time."""
    usage = cost.usage
    if span.source == "direct" or not (usage and usage.input_tokens):
        return []
    if span.start // MINUTE == (minute := span.end // MINUTE):
        return [f"{usage.input_tokens}:{usage.output_tokens}:{minute}"]
    return for_each_minute(f"{usage.input_tokens}:{usage.output_tokens}", span)


def match_keys(span: SpanRecord) -> list[str]:
    """A span, its log record and its line in a transcript share one of these keys."""
    hours = {span.end // _HOUR, (span.end + MATCH_DELAY) // _HOUR}
    return [f"{span.match} @{hour}" for hour in sorted(hours)]


def _as_match(span: SpanRecord) -> Match:
    """The report as the only one of its call."""
    names, usage = resolved(span.names or {}), span.cost and span.cost.usage
    given = (span.conversation, names.get(SESSION), names.get(USER))
    owners = tuple(short_hash(name) if name else 0 for name in given)
    output, reasoning = (usage.output_tokens, usage.reasoning_tokens) if usage else (None, 0)
    call = xxh32_intdigest((span.trace + span.id).encode(errors="replace"))
    return Match((span.trace, span.id), call, span.source, span.end, owners, output, reasoning)


def index_keys(
    spans: Sequence[SpanRecord], in_timed_traces: bool = False
) -> list[tuple[Table[Any], list[str]]]:
    """The index records that pairing these spans will read."""
    calls = [(span, span.cost) for span in spans if span.cost and span.cost.operation != "agent"]
    return [
        (BY_RESPONSE_ID, [cost.response_id for _, cost in calls if cost.response_id]),
        (BY_MATCH, [key for span in spans if span.match for key in match_keys(span)]),
        (BY_TIME, [key for span, cost in calls for key in time_keys(span, cost, in_timed_traces)]),
        (BY_TOKEN_COUNTS, [key for span, cost in calls for key in token_count_keys(span, cost)]),
    ]


class Pairing:
    def __init__(self, tx: Transaction, traces: Traces) -> None:
        self._tx, self._traces = tx, traces
        self._by_id, self._by_counts, self._by_parent = tx[BY_RESPONSE_ID], tx[BY_TOKEN_COUNTS], tx[BY_PARENT]
        self._times = TimeIndex(tx, traces)
        self._affected: list[SpanRecord] = []

    def place(self, trace: TraceRecord, span: SpanRecord) -> Sequence[SpanRecord]:
        """Relate a span that has just come to the others. Returns those whose charges may now differ."""
        cost, covers, below = span.cost, span.covers, span.below
        if below and (cost or span.tool):
            self._pair_with_inner(trace, span, below)
        if span.match:
            self._pair_by_match(span)
        if cost is None:
            if span.tool:
                below = (span.id,)
        elif cost.operation == "agent":
            if not covers & METERED and cost.metered:
                trace.agents = (*trace.agents[-_MAX_AGENTS:], span.id)
                below += (span.id,)
            covers |= METERED
        else:
            below += (span.id,)
            covers |= EMBEDDINGS if cost.operation == "embeddings" else METERED if cost.metered else UNMETERED
            self._pair_by_indexes(trace, span, cost)
        if span.parent and (below or covers):
            self._tell_ancestors(trace, span.parent, below, covers)
        if covers and trace.agents:
            self._pair_agents_by_time(trace, span)
        if affected := self._affected:
            self._affected = []
            return affected
        return ()

    def _pair_by_match(self, span: SpanRecord) -> None:
        """Add a report to the nearest call whose every report agrees with it, even one that has expired."""
        new, indexes = _as_match(span), [self._tx[BY_MATCH][key] for key in match_keys(span)]
        known = {each.key: each for index in indexes for each in index if each.key != new.key}.values()
        ruled_out = {each.call for each in known if not is_match(new, each)}
        if fitting := [each for each in known if each.call not in ruled_out]:
            new = replace(new, call=min(fitting, key=lambda each: (abs(each.end - new.end), each.key)).call)
            self._join(span, [each.key for each in fitting if each.call == new.call])
        for index in indexes:
            index[:] = [*index[1 - _MAX_MATCHES :], new]

    def _join(self, span: SpanRecord, reports: list[SpanKey]) -> None:
        self._tx.prefetch((TRACES, [trace for trace, _ in reports]))
        others = {key: self._traces.find_anywhere(key) for key in reports}
        for other in filter(None, others.values()):
            self._link(span, other)
        if not any(other and other.charge for other in others.values()):
            # The charge lies with a report that has expired, if any, and a duplicate of that gets none.
            span.duplicates += tuple(key for key, other in others.items() if other is None)

    def _pair_by_indexes(self, trace: TraceRecord, span: SpanRecord, cost: Cost) -> None:
        if (
            cost.repeats == "retrieval"
            and cost.response_id
            and self._was_retrieved_long_ago(span, cost.response_id)
        ):
            return
        mention = ((span.trace, span.id, span.start, span.end),)
        authoritative = cost.firsthand or cost.lazy or span.source != "span"
        if cost.response_id:
            self._index(self._by_id[cost.response_id], span, mention, "response id", authoritative)
        if (trace.guarded or span.source == "settlement") and span.parent:
            trace.guarded, settled = True, span.source == "settlement"
            self._index(self._by_parent[f"{trace.id}:{span.parent}"], span, mention, "parent", settled)
        for key in token_count_keys(span, cost):
            index = self._by_counts[key]
            if authoritative and cost.metered:
                self._index(index, span, mention, "token counts", True)
            else:
                reporter = short_hash(span.scope)
                index.reporter = SEVERAL if index.spans and index.reporter != reporter else reporter
                self._index(index, span, mention, "token counts", False)
        # This spares the common call: one that has a parent and all of its figures, in an ordinary trace.
        is_plain = (
            span.parent and cost.usage and cost.usage.input_tokens and not (cost.cut_short or cost.lazy)
        )
        wanted = not is_plain or trace.timed or (trace.overflows and cost.firsthand)
        if wanted and self._times.add(trace, span, cost):
            self._pair_by_time(span)

    def _was_retrieved_long_ago(self, span: SpanRecord, response_id: str) -> bool:
        """Pair a response's retrieval with its first. If that has expired, its duplicate is not charged."""
        first = self._tx[FIRST_RETRIEVALS][response_id]
        if not all(first):
            self._tx[FIRST_RETRIEVALS][response_id] = (span.trace, span.id)
        elif other := self._traces.find_anywhere(first):
            self._link(span, other)
        else:
            span.duplicates += (first,)
            return True
        return False

    def _pair_by_time(self, span: SpanRecord, depth: int = 0) -> None:
        """Pair a report with the nearest one of each other reporter that has no nearer partner.

        A farther partner gives way, so the pairs are the same in any order of arrival.
        """
        for keys in self._times.candidates(span, span.cost) if span.cost else ():
            for other in self._read(keys):
                if not self._is_nearest(span, other, True):
                    break
                if self._is_nearest(other, span, depth < _MAX_DISPLACED) and is_duplicate(
                    span, other, "time"
                ):
                    self._link(span, other, depth)
                    if not is_batched_with(other, span):
                        break
                    self._affected.append(other)

    def _read(self, keys: list[SpanKey]) -> Iterator[SpanRecord]:
        """These reports, a few at a time, since the first is usually the one that is wanted."""
        for first in range(0, len(keys), _MAX_DUPLICATES):
            self._tx.prefetch((TRACES, [trace for trace, _ in keys[first : first + _MAX_DUPLICATES]]))
            yield from filter(None, map(self._traces.find_anywhere, keys[first : first + _MAX_DUPLICATES]))

    def _is_nearest(self, span: SpanRecord, other: SpanRecord, may_displace: bool) -> bool:
        return all(
            may_displace and is_tentative(span, rival) and distance(span, other) < distance(span, rival)
            for rival in self._rivals(span, other)
        )

    def _rivals(self, span: SpanRecord, other: SpanRecord) -> list[SpanRecord]:
        """A span's duplicates that have the same reporter as `other`. A batch has any number of prompts."""
        if is_batched_with(other, span):
            return []
        known = map(self._traces.find_anywhere, span.duplicates)
        return [each for each in known if each and each.source == other.source and each.scope == other.scope]

    def _pair_with_inner(self, trace: TraceRecord, outer: SpanRecord, below: tuple[str, ...]) -> None:
        if not (outer.cost and outer.cost.operation == "agent"):
            for inner in self._traces.find_all(trace, list(below)):
                if wraps(outer, inner):
                    self._link(outer, inner)

    def _tell_ancestors(self, trace: TraceRecord, parent: str, below: tuple[str, ...], covers: int) -> None:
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
                    self._affected.append(span)
                    self._pair_with_inner(trace, span, below)
                    below = () if span.tool else below
            elif parent not in trace.unended:
                self._traces.await_end(trace, parent)
            parent = span.parent

    def _pair_agents_by_time(self, trace: TraceRecord, span: SpanRecord) -> None:
        """Where the spans between an agent and its calls are late or filtered out, their times must tell."""
        agents = self._traces.find_all(trace, list(trace.agents))
        trace.agents = tuple([agent.id for agent in agents if not agent.covers & METERED])
        # A span that was awaited may be the missing link of any agent that was paired by time.
        for agent in agents:
            if agent is span or overlap(agent, span) or (agent.covers_by_time and span.below):
                covered = self._has_detached_call(trace, agent)
                if covered != agent.covers_by_time:
                    agent.covers_by_time = covered
                    self._affected.append(agent)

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

    def _index(
        self,
        index: ReportIndex,
        span: SpanRecord,
        mention: tuple[Mention],
        shared: Shared,
        authoritative: bool,
    ) -> None:
        """Pair a report with those in an index, and add it.

        Two ordinary spans are paired only by an id, or by their token counts if their scopes differ.
        """
        if authoritative and shared == "parent":
            if index.spans:  # Two settlements beneath one span are two calls.
                self._match(span, index.spans, shared)
        elif index.spans and (authoritative or shared == "response id" or index.reporter == SEVERAL):
            self._match(span, index.authoritative + index.spans, shared)
        elif index.authoritative and (
            shared != "token counts" or span.start <= max(map(_end_of, index.authoritative))
        ):
            self._match(span, index.authoritative, shared)
        if authoritative:
            index.authoritative = (index.authoritative + mention)[-_MAX_AUTHORITATIVE:]
        else:
            index.spans = (index.spans + mention)[-MAX_MENTIONS:] if index.spans else mention

    def _match(self, span: SpanRecord, candidates: tuple[Mention, ...], shared: Shared) -> None:
        """Try the nearest in time first."""
        near = sorted(
            (abs(start - span.start) + abs(end - span.end), (trace, id))
            for trace, id, start, end in candidates
            if shared != "token counts" or (start <= span.end and span.start <= end)
        )
        for first in range(0, min(len(near), _MAX_TRIES), _MAX_DUPLICATES):
            for other in self._read([key for _, key in near[first : first + _MAX_DUPLICATES]]):
                # One response id at one time is proof. On less evidence, a report pairs with no second
                # report from the same source, since equal calls may well run side by side.
                if is_duplicate(span, other, shared) and (
                    (
                        shared == "response id"
                        and (overlap(span, other) or span.source == other.source == "settlement")
                    )
                    or (self._is_free(span, other) and self._is_free(other, span))
                ):
                    self._link(span, other)
            if span.duplicates or span.source != "span":
                break

    def _is_free(self, span: SpanRecord, other: SpanRecord) -> bool:
        if span.source == other.source and span.scope == other.scope:
            return False
        return not any(
            known
            and known.source == other.source
            and (known.scope == other.scope or not overlap(span, other))
            and (is_tentative(span, other) or not is_tentative(span, known))
            for known in map(self._traces.find_anywhere, span.duplicates)
        )

    def _link(self, first: SpanRecord, second: SpanRecord, depth: int = 0) -> None:
        """Pair two reports. Any that either was paired with only by time looks for another partner."""
        displaced = (
            self._displace(first, second) + self._displace(second, first)
            if first.duplicates or second.duplicates
            else ()
        )
        loser, winner = sorted((first, second), key=rank)
        for span, other in ((loser, winner), (winner, loser)):
            key = (other.trace, other.id)
            # However many duplicates there are, a loser must know of one that beats it.
            if key not in span.duplicates and (span is loser or len(span.duplicates) < _MAX_DUPLICATES):
                span.duplicates = (*span.duplicates[: _MAX_DUPLICATES - 1], key)
        if loser.cost and winner.cost and winner.cost.metered and not loser.cost.metered:
            self._tell_ancestors(self._traces.records[loser.trace], loser.parent, (), METERED)
        for rival in displaced:
            self._affected.append(rival)
            self._pair_by_time(rival, depth + 1)

    def _displace(self, span: SpanRecord, other: SpanRecord) -> list[SpanRecord]:
        rivals = [
            each for each in self._rivals(span, other) if each is not other and is_tentative(span, each)
        ]
        for rival in rivals:
            for one, gone in ((span, rival), (rival, span)):
                one.duplicates = tuple(key for key in one.duplicates if key != (gone.trace, gone.id))
        return rivals
