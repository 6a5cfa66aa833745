"""Whether two reports are of one call, and which of them is believed.

Every rule gives the same answer whichever report came first.
"""

import re
from typing import Literal

from ..events import Cost
from ..message_cues import CANCELLATIONS
from ..owner_keys import SESSION, USER, resolved
from .compare_costs import (
    ids_differ,
    is_larger,
    is_partial,
    near_usage,
    one_is_renamed,
    same_id,
    same_model,
    same_usage,
    similar_input,
    size_of,
    was_retried,
    was_turned_down,
)
from .compare_texts import any_text_differs, replies_are_alike, texts_differ
from .compare_times import (
    AT_ONCE,
    NEAR,
    began_together,
    encloses,
    ended_at_once,
    is_detached,
    lies_in_detached,
    overlap,
)
from .records import ENDED, SpanRecord

Shared = Literal["response id", "token counts", "parent", "time"]
"""What two reports have in common."""

_CLOCK_ERROR = 2_000_000
"""JavaScript rounds its times to the millisecond."""
_LIBRARY_KEYS = ("gen_ai.", "spanbrake.")
"""Each library fills in such attributes in its own way."""
_CLIENT_SCOPE = re.compile(
    r"\.(openai|anthropic|bedrock|botocore|(google_)?genai|vertexai|groq|mistralai|cohere|ollama)(?!_agents)"
)
"""Instrumentors are named for the library that they trace."""
_SOURCE_RANKS = {"log": 0, "transcript": 0, "record": 2}
"""A span ranks between. A record that stands alone is its emitter's fullest report."""


def rank(span: SpanRecord) -> tuple[tuple[bool, ...], int, bool, bool, int, str, str]:
    """Higher is believed: figures over none, the provider's over a library's, the inner over the outer."""
    cost, source, duration = span.cost, _SOURCE_RANKS.get(span.source, 1), span.end - span.start
    if cost is None:
        # Of two spans for one tool, the outer has the name that the model used.
        return ((), source, False, span.tool == "tool", duration, span.trace, span.id)
    settled, billed = span.source == "settlement", bool(cost.billed_usd)
    saw_end, is_free = not (cost.lazy or cost.unended), was_turned_down(cost)
    was_sent = cost.repeats != "cached"
    trust = (was_sent, cost.metered, settled, cost.firsthand, billed, cost.complete, saw_end, not is_free)
    return (trust, source, bool(cost.model), not span.covers, -duration, span.trace, span.id)


def wraps(outer: SpanRecord, inner: SpanRecord) -> bool:
    """Whether a span reports the same call as one beneath it, and not a call that it only led to."""
    if inner.state != ENDED or inner is outer:
        return False
    if outer.tool and inner.tool:
        if inner.tool == "mcp":
            return inner.parent == outer.id or outer.tool_name.endswith(inner.tool_name)
        return inner.tool_name == outer.tool_name and inner.scope != outer.scope
    a, b = outer.cost, inner.cost
    if not a or not b or a.operation == "agent":
        return False
    if a.operation != b.operation:
        # A caller of `settle` need not say that its call was an embedding.
        return inner.source == "settlement" and (same_usage(a, b) or same_model(a, b))
    if same_usage(a, b):
        return True
    if (a.metered and b.metered and ids_differ(a, b)) or was_retried(a, b):
        return False
    return b.firsthand or not a.metered or same_model(a, b)


def is_duplicate(first: SpanRecord, second: SpanRecord, shared: Shared) -> bool:
    """Whether two reports that are not above one another, and have `shared` in common, can be of one call."""
    a, b = first.cost, second.cost
    if not (a and b) or ids_differ(a, b):
        return False
    if first.source == second.source == "settlement":
        # A background response is settled by estimate when it is made, and by usage when it is retrieved.
        return shared == "response id" and a.metered != b.metered and same_model(a, b)
    if "settlement" in (first.source, second.source):
        if not (same_model(a, b) or (same_usage(a, b) and shared != "token counts")):
            return False
    elif a.operation != b.operation or not same_model(a, b):
        return False
    return _RULES[shared](first, second, a, b)


def _by_response_id(first: SpanRecord, second: SpanRecord, a: Cost, b: Cost) -> bool:
    spans = first.source == second.source == "span"
    agree = not (a.complete and b.complete) or near_usage(a, b)
    if spans and first.scope != second.scope:
        return overlap(first, second)
    if _owned_apart(first, second):
        return False
    if not overlap(first, second):
        return not spans and agree  # A settlement or a log record does not have its span's exact times.
    return agree or not (spans and first.scope)


def _by_token_counts(first: SpanRecord, second: SpanRecord, a: Cost, b: Cost) -> bool:
    if first.match == second.match != "" and first.source != second.source:
        return False  # These are paired in `by_match.py`, which heeds the call's other reports too.
    if not overlap(first, second) or _owned_apart(first, second):
        return False
    ordinary = not (a.firsthand or b.firsthand or a.lazy or b.lazy)
    if first.source == second.source == "span" and (ordinary or not (a.complete and b.complete)):
        # A framework's instrumentor may not make its span current, so that of the client lies elsewhere.
        near = first.trace == second.trace or _one_is_alone(first, second) or traced_apart(first, second)
        together = began_together(first, second) or encloses(first, second) or encloses(second, first)
        return near and (together or _may_have_sent(first, second)) and a.operation == "chat"
    if first.trace == second.trace or not any(n.source == "settlement" and n.parent for n in (first, second)):
        return True
    return _one_is_alone(first, second) or one_is_renamed(a, b)


def _by_parent(first: SpanRecord, second: SpanRecord, a: Cost, b: Cost) -> bool:
    of_span, settled = (b, a) if first.source == "settlement" else (a, b)
    return near_usage(a, b) if a.complete and b.complete else not was_retried(of_span, settled)


def _by_time(first: SpanRecord, second: SpanRecord, a: Cost, b: Cost) -> bool:
    if _owned_apart(first, second) and not is_span_and_its_settlement(first, second):
        return False
    if first.source == second.source == "span" and first.scope == second.scope:
        return is_batched_with(first, second) or is_batched_with(second, first)
    if texts_differ(first, second):
        return False
    if a.lazy or b.lazy:
        stream, request = (first, second) if a.lazy else (second, first)
        agree = not (a.complete and b.complete) or near_usage(a, b)
        return a.lazy != b.lazy and _was_sent_for(stream, request) and agree
    if "settlement" in (first.source, second.source):
        return _ran_together(first, second) and similar_input(a, b)
    return _ran_together(first, second) and not (is_larger(a, b) or is_larger(b, a))


_RULES = {
    "response id": _by_response_id,
    "token counts": _by_token_counts,
    "parent": _by_parent,
    "time": _by_time,
}


def is_span_and_its_settlement(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether a span and a settlement, in either order, are of one call, whatever owners the two name.

    The guard cannot see every tracer's spans, and may take the session from another setting than they do.
    """
    span, settlement = (second, first) if first.source == "settlement" else (first, second)
    a, b = span.cost, settlement.cost
    if not (a and b and span.source == "span" and settlement.source == "settlement"):
        return False
    ran_inside = span.start - AT_ONCE <= settlement.start and -AT_ONCE <= span.end - settlement.end <= NEAR
    if not (ran_inside and same_model(a, b)) or ids_differ(a, b):
        return False
    same_reply = same_id(a, b) or replies_are_alike(span, settlement)
    if a.metered and b.metered:
        return same_reply and same_usage(a, b)
    return same_reply or bool(a.error and b.error)


def traced_apart(first: SpanRecord, second: SpanRecord) -> bool:
    """Two instrumentors of one framework may each put its run in a trace of their own."""
    a, b = first.cost, second.cost
    if not (a and b and first.source == second.source == "span" and first.service == second.service):
        return False
    if abs(first.end - second.end) > NEAR:
        return False
    same_size = same_usage(a, b) or (
        size_of(a).output_tokens == size_of(b).output_tokens > 0 and similar_input(a, b)
    )
    if a.metered and b.metered and not same_size:
        return False
    at_once = ended_at_once(first, second)
    if _may_have_sent(first, second) and (
        at_once or same_usage(a, b) or (a.error and b.error) or replies_are_alike(first, second)
    ):
        return True
    # An exporter that sends each span as it ends can delay the second's end, and a busy process its start.
    one_framework = _of_one_framework(first, second)
    if abs(first.start - second.start) > AT_ONCE:
        return one_framework and at_once and began_together(first, second)
    return same_size or one_framework or at_once


def _of_one_framework(first: SpanRecord, second: SpanRecord) -> bool:
    """Two instrumentors that are named for one framework both report each of its calls."""
    return first.scope.rpartition(".")[2] == second.scope.rpartition(".")[2]


def _may_have_sent(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether a client's span fits a framework's that was not current, and may have waited for a rate limit.

    Like calls that end together may be paired crosswise, and the two that are left must still fit.
    """
    outer, inner = (first, second) if is_detached(first) else (second, first)
    if not (is_detached(outer) and _is_client_of(inner, outer)):
        return False
    return lies_in_detached(inner, outer) or (ended_at_once(outer, inner) and overlap(outer, inner))


def _is_client_of(span: SpanRecord, framework: SpanRecord) -> bool:
    """A client's instrumentor sees all of a framework's calls to its models. Other libraries see none."""
    is_client = (span.cost and span.cost.firsthand) or _CLIENT_SCOPE.search(span.scope)
    return bool(is_client) and not _of_one_framework(span, framework)


def is_batched_with(later: SpanRecord, first: SpanRecord) -> bool:
    """LangChain gives each prompt of a batch a span, and puts the usage of them all on the first."""
    a, b = later.cost, first.cost
    if not (a and b and a.repeats == "batch" and b.complete) or later.scope != first.scope:
        return False
    return later.parent == first.parent and first.start <= later.start < min(first.end, first.start + NEAR)


def is_proven(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two paired reports have more in common than times and token counts, which like calls share."""
    is_beneath = first.trace == second.trace and (first.id in second.below or second.id in first.below)
    a, b = first.cost, second.cost
    return bool(is_beneath or first.match or second.match or not (a and b) or same_id(a, b))


def is_tentative(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two paired reports have no better proof than their times."""
    a, b = first.cost, second.cost
    if not (a and b) or not (is_partial(a) or is_partial(b)):
        return False
    return not (is_proven(first, second) or (same_usage(a, b) and size_of(a).input_tokens))


def only_counts_agree(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two paired spans have no better proof than their token counts."""
    a, b = first.cost, second.cost
    if not (a and b and first.source == second.source == "span"):
        return False
    return same_usage(a, b) and not is_proven(first, second)


def is_loose(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two reports in different traces may yet prove to be the calls of two owners.

    The guard is left out, since its caller may name a session that the framework does not know of.
    """
    a, b = first.cost, second.cost
    if first.trace == second.trace or "settlement" in (first.source, second.source):
        return False
    if not (a and b) or same_id(a, b) or first.match or second.match or _is_nested(first, second):
        return False
    return is_tentative(first, second) or bool(first.parent and second.parent and traced_apart(first, second))


def is_doubtful(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two paired reports have no proof, and texts that differ."""
    return any_text_differs(first, second) and not is_proven(first, second)


def _is_nested(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether a client's span lies just inside a framework's.

    Their owners may then differ, since the application may name one between the framework and the client.
    Where their texts differ too, they are two calls that only happen to have one size.
    """
    outer, inner = (first, second) if first.start < second.start else (second, first)
    is_close = outer.start < inner.start and 0 < outer.end - inner.end <= AT_ONCE
    fits = (is_close and _is_client_of(inner, outer)) or _may_have_sent(outer, inner)
    return fits and traced_apart(outer, inner) and not texts_differ(outer, inner)


def _one_is_alone(first: SpanRecord, second: SpanRecord) -> bool:
    """A client's span has a trace of its own where no span was current, and so has LiteLLM's of a stream."""
    return not (first.parent and second.parent) and first.service == second.service


def is_covered_by(report: SpanRecord, other: SpanRecord) -> bool:
    """Whether a report is of the same call as one that it is paired with only through a third."""
    a, b = report.cost, other.cost
    if not (a and b) or report.source == "settlement" or not overlap(report, other) or ids_differ(a, b):
        return False
    if other.source == "settlement":
        return not a.complete or near_usage(a, b)
    return b.metered and not a.complete and other.source == "span" and report.scope != other.scope


def ran_within(agent: SpanRecord, inner: SpanRecord) -> bool:
    """Whether a call with missing ancestors is likely to be part of an agent's usage."""
    whole, part = agent.cost, inner.cost
    if not (whole and part and whole.usage and part.usage and part.metered) or inner is agent:
        return False
    if not (agent.start - _CLOCK_ERROR <= inner.start and inner.end <= agent.end + _CLOCK_ERROR):
        return False
    if part.operation == "agent":
        return same_usage(whole, part) and rank(inner) > rank(agent)
    fits = (
        part.usage.input_tokens <= whole.usage.input_tokens
        and part.usage.output_tokens <= whole.usage.output_tokens
    )
    return fits and (part.operation == "chat" or not whole.usage.output_tokens)


def _ran_together(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether the times and outcomes of two reports are those of one call.

    A span may begin long before its request is sent, and may end before its stream is read or long after.
    """
    outer, inner = sorted((first, second), key=lambda span: (span.start, -span.end))
    a, b = outer.cost, inner.cost
    if not (a and b and overlap(outer, inner)):
        return False
    ended_together = abs(outer.end - inner.end) <= NEAR
    left = any(each.error.endswith(CANCELLATIONS) for each in (a, b)) and not (a.complete or b.complete)
    if left and inner.start - outer.start <= AT_ONCE and ended_together:
        return True  # Only some libraries show an error where the caller leaves a stream.
    if b.error and not (b.metered or a.error or a.unended) and (a.complete or not b.guess):
        return False  # An attempt failed, and the call as a whole did not.
    if was_turned_down(a) and not (b.error or b.unended) and b.guess and b.guess.output_tokens:
        return False  # One was turned down, and the other was answered.
    if outer.service and inner.service and outer.service != inner.service and not ended_together:
        return False  # A gateway's span ends with its client's, and a call that only ran beside it need not.
    if inner.end - outer.end > NEAR and _is_finished(outer, a) and _is_finished(inner, b):
        # One had its whole reply while the other still ran, unless that span was only slow to end.
        return began_together(outer, inner) and replies_are_alike(outer, inner)
    if encloses(outer, inner) and (ended_together or a.unended or outer.parent == inner.parent != ""):
        return True
    if ended_together and ("settlement" in (outer.source, inner.source) or _may_have_sent(outer, inner)):
        return True
    return began_together(outer, inner)


def _is_finished(span: SpanRecord, cost: Cost) -> bool:
    """Whether a report holds a reply or its final counts, and so did not end before its stream was read."""
    return not cost.error and bool(cost.complete or span.answered or span.requested)


def same_reporter(first: SpanRecord, second: SpanRecord) -> bool:
    return first.source == second.source and first.scope == second.scope


def _was_sent_for(stream: SpanRecord, request: SpanRecord) -> bool:
    """A lazy stream's span ends at its first token, when its request is under way or has failed."""
    may_be_over = request.source == "settlement" or bool(request.cost and request.cost.error)
    return stream.start <= request.start <= stream.end and (may_be_over or stream.end <= request.end)


def owners_differ(a: dict[str, str], b: dict[str, str]) -> bool:
    """Whether both name a session, a user or an attribute such as a tenant, and disagree."""
    return any(b.get(key, value) != value and not key.startswith(_LIBRARY_KEYS) for key, value in a.items())


def _owned_apart(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether reports in two traces name different owners. Two services may differ in any other name."""
    if first.trace == second.trace or not (first.names and second.names):
        return False
    a, b = resolved(first.names), resolved(second.names)
    if first.service != second.service:
        a = {key: a[key] for key in (SESSION, USER) if key in a}
    return owners_differ(a, b) and not _is_nested(first, second)
