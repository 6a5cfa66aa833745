"""Whether two reports are of one call, and which of them is believed.

Every rule gives the same answer whichever report came first.
"""

import re
from typing import Literal

from ..events import SECOND, Cost
from ..owner_keys import SESSION, USER, resolved
from ..prices import canonical_model
from .records import ENDED, SpanRecord, Timed

Shared = Literal["response id", "token counts", "parent", "time"]
"""What two reports have in common."""

NEAR = SECOND
"""Two libraries begin their spans for one call, or else end them, within this time of each other."""
_ENDED_APART = SECOND // 20
_CLOCK_ERROR = 2_000_000
"""JavaScript rounds its times to the millisecond."""
_SMALL_PROMPT = 2000
_LITELLM_ID = re.compile(r"chatcmpl-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""LiteLLM gives a reply such an id in place of the provider's own, unless the provider's API is OpenAI's."""
_SOURCE_RANKS = {"log": 0, "transcript": 0, "record": 2}
"""A span ranks between. A record that stands alone is its emitter's fullest report."""


def rank(span: SpanRecord) -> tuple[tuple[bool, ...], int, bool, bool, int, str, str]:
    """Higher is believed: figures over none, the provider's over a library's, the inner over the outer."""
    cost, source, duration = span.cost, _SOURCE_RANKS.get(span.source, 1), span.end - span.start
    if cost is None:
        # Of two spans for one tool, the outer has the name that the model used.
        return ((), source, False, span.tool == "tool", duration, span.trace, span.id)
    settled, billed = span.source == "settlement", bool(cost.billed_usd)
    trust = (cost.metered, settled, cost.firsthand, billed, not (cost.lazy or cost.unended))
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
        return inner.source == "settlement" and (_same_usage(a, b) or _same_model(a, b))
    if _same_usage(a, b):
        return True
    if (a.metered and b.metered and _ids_differ(a, b)) or _was_retried(a, b):
        return False
    return b.firsthand or not a.metered or _same_model(a, b)


def is_duplicate(first: SpanRecord, second: SpanRecord, shared: Shared) -> bool:
    """Whether two reports that are not above one another, and have `shared` in common, can be of one call."""
    if shared == "token counts" and first.match == second.match != "" and first.source != second.source:
        return False  # These are paired in `by_match.py`, which heeds the call's other reports too.
    a, b = first.cost, second.cost
    settlements = (first.source == "settlement") + (second.source == "settlement")
    if not a or not b or _ids_differ(a, b):
        return False
    if settlements == 2:
        # A background response is settled by estimate when it is made, and by usage when it is retrieved.
        return shared == "response id" and a.metered != b.metered and _same_model(a, b)
    same_usage, unsure = _same_usage(a, b), not (a.complete and b.complete)
    if not settlements and a.operation != b.operation:
        return False
    if not (_same_model(a, b) or (settlements and same_usage and shared != "token counts")):
        return False
    spans, alike = first.source == second.source == "span", first.scope == second.scope
    if (
        first.trace != second.trace
        and (shared != "response id" or alike or not spans)
        and _owners_differ(first, second)
    ):
        return False
    if shared == "time":
        if alike and spans:
            return is_batched_with(first, second) or is_batched_with(second, first)
        if a.lazy or b.lazy:
            stream, request = (first, second) if a.lazy else (second, first)
            return a.lazy != b.lazy and _was_sent_for(stream, request) and (unsure or _near_usage(a, b))
        return _ran_together(first, second) and (not settlements or _similar_input(a, b))
    if shared == "parent":
        of_span, settled = (b, a) if first.source == "settlement" else (a, b)
        return not _was_retried(of_span, settled) if unsure else _near_usage(a, b)
    if not overlap(first, second):
        # A settlement or a log record does not have its span's exact times.
        return shared == "response id" and not spans and (unsure or _near_usage(a, b))
    if shared == "response id":
        return not (spans and alike and first.scope) or unsure or _near_usage(a, b)
    if spans and (unsure or not (a.firsthand or b.firsthand or a.lazy or b.lazy)):
        # A framework's instrumentor may not make its span current, so that of the client lies elsewhere.
        near = first.trace == second.trace or _one_is_alone(first, second)
        together = _began_together(first, second) or _encloses(first, second) or _encloses(second, first)
        return near and together and a.operation == "chat"
    if first.trace == second.trace or not any(n.source == "settlement" and n.parent for n in (first, second)):
        return True
    return _one_is_alone(first, second) or _one_is_renamed(a, b)


def is_partial(cost: Cost) -> bool:
    """Whether a report may have only its times in common with the other reports of its call."""
    return cost.lazy or not cost.complete


def is_batched_with(later: SpanRecord, first: SpanRecord) -> bool:
    """LangChain gives each prompt of a batch a span, and puts the usage of them all on the first."""
    a, b = later.cost, first.cost
    if not (a and b and a.repeats == "batch" and b.complete) or later.scope != first.scope:
        return False
    return later.parent == first.parent and first.start <= later.start < min(first.end, first.start + NEAR)


def is_tentative(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether two paired reports have no better proof than their times."""
    a, b = first.cost, second.cost
    if not (a and b) or not (is_partial(a) or is_partial(b)) or first.match or second.match:
        return False
    beneath = first.trace == second.trace and (first.id in second.below or second.id in first.below)
    return not (beneath or a.response_id == b.response_id != "" or _same_usage(a, b))


def distance(span: SpanRecord, other: SpanRecord | Timed) -> tuple[bool, int, str, str]:
    """Less is likelier to be the span's call. The end counts for little, as a stream's span may end early."""
    apart = abs(span.start - other.start) + min(abs(span.end - other.end), _ENDED_APART)
    return (span.trace != other.trace, apart, other.trace, other.id)


def _one_is_alone(first: SpanRecord, second: SpanRecord) -> bool:
    """A client's span has a trace of its own where no span was current, and so has LiteLLM's of a stream."""
    return not (first.parent and second.parent) and first.service == second.service


def is_covered_by(report: SpanRecord, other: SpanRecord) -> bool:
    """Whether a report is of the same call as one that it is paired with only through a third."""
    a, b = report.cost, other.cost
    if not (a and b) or report.source == "settlement" or not overlap(report, other) or _ids_differ(a, b):
        return False
    if other.source == "settlement":
        return not a.complete or _near_usage(a, b)
    return b.metered and not a.complete and other.source == "span" and report.scope != other.scope


def overlap(first: SpanRecord, second: SpanRecord) -> bool:
    start, end = max(first.start, second.start), min(first.end, second.end)
    return start < end or (start == end and (first.start == first.end or second.start == second.end))


def ran_within(agent: SpanRecord, inner: SpanRecord) -> bool:
    """Whether a call with missing ancestors is likely to be part of an agent's usage."""
    whole, part = agent.cost, inner.cost
    if not (whole and part and whole.usage and part.usage and part.metered) or inner is agent:
        return False
    if not (agent.start - _CLOCK_ERROR <= inner.start and inner.end <= agent.end + _CLOCK_ERROR):
        return False
    if part.operation == "agent":
        return _same_usage(whole, part) and rank(inner) > rank(agent)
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
    if b.error and not (b.metered or a.error or a.unended) and (a.complete or not b.guess):
        return False  # An attempt failed, and the call as a whole did not.
    ended_together = abs(outer.end - inner.end) <= NEAR
    if _encloses(outer, inner) and (ended_together or a.unended or outer.parent == inner.parent != ""):
        return True
    return _began_together(outer, inner) or (ended_together and "settlement" in (outer.source, inner.source))


def _began_together(first: SpanRecord, second: SpanRecord) -> bool:
    return abs(first.start - second.start) < NEAR


def _encloses(outer: SpanRecord, inner: SpanRecord) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _was_sent_for(stream: SpanRecord, request: SpanRecord) -> bool:
    """A lazy stream's span ends at its first token, when its request is under way or has failed."""
    may_be_over = request.source == "settlement" or bool(request.cost and request.cost.error)
    return stream.start <= request.start <= stream.end and (may_be_over or stream.end <= request.end)


def _was_retried(call: Cost, attempt: Cost) -> bool:
    """Whether an attempt failed with no usage, while the call as a whole succeeded."""
    return bool(call.complete and not call.error and attempt.error and not attempt.complete)


def _owners_differ(first: SpanRecord, second: SpanRecord) -> bool:
    a, b = resolved(first.names or {}), resolved(second.names or {})
    return any(name in a and name in b and a[name] != b[name] for name in (SESSION, USER))


def _ids_differ(a: Cost, b: Cost) -> bool:
    differ = a.response_id and b.response_id and a.response_id != b.response_id
    return bool(differ) and not _one_is_renamed(a, b)


def _one_is_renamed(a: Cost, b: Cost) -> bool:
    return bool(_LITELLM_ID.fullmatch(a.response_id)) != bool(_LITELLM_ID.fullmatch(b.response_id))


def _same_usage(a: Cost, b: Cost) -> bool:
    x, y = a.usage, b.usage
    return bool(
        x and y and a.metered and (x.input_tokens, x.output_tokens) == (y.input_tokens, y.output_tokens)
    )


def _near_usage(a: Cost, b: Cost) -> bool:
    """Some instrumentors count a stream's tokens one or two out."""
    x, y = a.usage, b.usage
    return (
        not (x and y)
        or max(abs(x.input_tokens - y.input_tokens), abs(x.output_tokens - y.output_tokens)) <= 2
    )


def _similar_input(a: Cost, b: Cost) -> bool:
    """Two estimates of one prompt may differ by its tools, but seldom by much more. 0 is unknown."""
    least, most = sorted(size.input_tokens if (size := c.usage or c.guess) else 0 for c in (a, b))
    return not least or most <= 3 * least + _SMALL_PROMPT


def _same_model(a: Cost, b: Cost) -> bool:
    first, second = ({canonical_model(name) for name in (c.model, c.request_model) if name} for c in (a, b))
    return not first or not second or not first.isdisjoint(second)
