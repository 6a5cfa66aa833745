"""Estimating the calls that a coding agent began and never reported, as when the person interrupts one.

An agent makes one call at a time, so a request that is followed by another, or by a long silence, was given
up. Its answer may only be late, and then the estimate is withdrawn.
"""

from bisect import insort
from collections.abc import Set
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from ..events import QUICKEST_REPLY, SECOND, Cost, Progress, Usage
from ..ids import bounded
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table
from ..stores.transaction import Transaction
from .records import SpanRecord

SILENCE: Final = 600 * SECOND
_TIMING_ERROR: Final = SECOND
_NEVER: Final = 2**63 - 1
_MAX_STEPS, _MAX_UNANSWERED, _MAX_ANSWERED = 24, 32, 2
_MAX_OVERDUE: Final = 1000
_BY_DEADLINE: Final = "unanswered"


class _Step(Struct, frozen=True, array_like=True, gc=False):
    """What one record said of its conversation's calls."""

    time: int
    start: int
    progress: Progress
    sub_agent: int
    model: str
    usage: Usage | None
    from_transcript: bool = False


class _Request(Struct, array_like=True, gc=False):
    report: SpanRecord
    """As it came, with its estimate as its cost."""
    followed_at: int = _NEVER
    """When its agent made another request, or quit."""
    answered_at: int = _NEVER
    """By when the earliest call had begun that ended after it."""
    estimated: bool = False
    heard_at: int = 0
    """When it came, by the regulator's clock. The agent's may be behind, or its records may be delayed."""
    timed_out: bool = False
    has_spare_answer: bool = False
    """The later requests have had their answers, and one more has come."""

    @property
    def is_answered(self) -> bool:
        """A call outlasts the next request only where two programs have resumed one conversation."""
        return self.has_spare_answer or self.has_own_answer

    @property
    def has_own_answer(self) -> bool:
        return self.answered_at <= min(self.followed_at, _NEVER - 1)

    @property
    def deadline(self) -> int:
        return max(self.report.end, self.heard_at) + SILENCE


class Conversation(Struct, array_like=True, gc=False):
    """A coding agent's latest steps and requests, in the order of their own times."""

    steps: list[_Step] = []
    requests: list[_Request] = []
    forgotten: int = 0
    """The time of the latest step that has been dropped. A request up to then is taken to be known."""


def _place(known: Conversation, lifetimes: Lifetimes) -> Placement:
    if deadlines := [each.deadline for each in known.requests if not (each.estimated or each.is_answered)]:
        return lifetimes.resends, _BY_DEADLINE, min(deadlines) // SECOND
    return (lifetimes.resends, None, 0) if known.steps else NOT_STORED


CONVERSATIONS = Table("rn", Conversation, lambda _: Conversation(), _place, capacity=8 * MIB)
"""By the emitter's id for the session."""


def follow(tx: Transaction, span: SpanRecord) -> list[SpanRecord]:
    """Take note of a record that has `progress`. One that was cut short gets the size of an earlier call.

    Returns the requests that are to be charged from now on, and with no cost those that no longer are.
    """
    known = tx[CONVERSATIONS][span.conversation]
    _add_step(known, span, tx.now)
    return _update_estimates(known)


def time_out(tx: Transaction, conversation: str, heard_by: int, now: int) -> list[SpanRecord]:
    """Stop waiting for the answers that are overdue. Returns the same as `follow`."""
    known = tx[CONVERSATIONS][conversation]
    for request in known.requests:
        request.timed_out |= request.heard_at <= heard_by and request.report.end + SILENCE <= now
    return _update_estimates(known)


def overdue_conversations(tx: Transaction, heard_by: int, others: Set[str]) -> list[str]:
    """Those with a request that came by `heard_by` and has waited too long.

    The services in `others` are left for their own application's budgets.
    """
    overdue = tx.ranked_keys(
        CONVERSATIONS, _BY_DEADLINE, up_to=(heard_by + SILENCE) // SECOND, limit=_MAX_OVERDUE
    )
    tx.prefetch((CONVERSATIONS, overdue))
    return [
        key
        for key in overdue
        if any(bounded(each.report.service) not in others for each in tx[CONVERSATIONS][key].requests)
    ]


def _update_estimates(known: Conversation) -> list[SpanRecord]:
    changed: list[SpanRecord] = []
    for request in known.requests:
        is_over = request.followed_at != _NEVER or request.timed_out
        if request.estimated != (is_due := is_over and not request.is_answered):
            request.estimated = is_due
            changed.append(replace(request.report, cost=request.report.cost if is_due else None))
    _drop_oldest(known)
    return changed


def _add_step(known: Conversation, span: SpanRecord, now: int) -> None:
    if cost := span.cost:
        earlier = [each for each in known.steps if each.time <= span.end and each.sub_agent == span.sub_agent]
        span.cost = cost = _sized(cost, earlier)
    model = cost.model if cost and span.progress == "sent" else ""
    usage, from_transcript = cost and cost.usage, span.source == "transcript"
    step = _Step(span.end, span.start, span.progress, span.sub_agent, model, usage, from_transcript)
    if step in known.steps:
        return
    insort(known.steps, step, key=lambda each: each.time)
    for request in known.requests:
        _note(request, step)
    if step.progress == "sent" and step.time > known.forgotten:
        request = _Request(span, heard_at=now)
        for other in known.steps:
            _note(request, other)
        insort(known.requests, request, key=lambda each: each.report.end)
    for request in known.requests:
        if request.followed_at != _NEVER and request.report.end > known.forgotten:
            request.has_spare_answer = _has_spare_answer(request.report, known.steps)


def _note(request: _Request, step: _Step) -> None:
    """Only the earliest times are kept, so the order of the steps does not matter."""
    waited = step.time - request.report.end
    if waited < 0 or (step.sub_agent != request.report.sub_agent and step.progress != "quit"):
        return
    if step.progress == "ended" or (step.progress == "closed" and waited <= QUICKEST_REPLY):
        request.answered_at = min(request.answered_at, step.time, step.start + _TIMING_ERROR)
    elif waited:
        request.followed_at = min(request.followed_at, step.time)


def _has_spare_answer(request: SpanRecord, steps: list[_Step]) -> bool:
    """Codex's answers do not say when their calls began, so each is taken to be the latest open request's.

    Transcripts are left out. They repeat answers, and have calls whose requests were lost in an outage.
    """
    later = 0
    for step in steps:
        is_soon_after = 0 < step.time - request.end <= SILENCE
        if step.from_transcript or step.sub_agent != request.sub_agent or not is_soon_after:
            continue
        if step.progress == "sent":
            later += 1
        elif step.progress == "ended" and later:
            later -= 1
        elif step.usage and step.start == step.time:  # One that states its start has been dealt with.
            return True
    return False


def _drop_oldest(known: Conversation) -> None:
    if len(known.steps) > _MAX_STEPS:
        known.forgotten = max(known.forgotten, known.steps.pop(0).time)
    # An answer may yet prove to be that of a request that comes late.
    unanswered = [each for each in known.requests if not each.has_own_answer][-_MAX_UNANSWERED:]
    answered = [each for each in known.requests if each.has_own_answer][-_MAX_ANSWERED:]
    known.requests = sorted(unanswered + answered, key=lambda each: each.report.end)


def _sized(cost: Cost, earlier: list[_Step]) -> Cost:
    """A call that was cut short has no size, and may name no model. Earlier steps have both."""
    if cost.metered or not cost.guess:
        return cost
    model = cost.model or next((step.model for step in reversed(earlier) if step.model), "")
    usage = next((step.usage for step in reversed(earlier) if step.usage), cost.guess)
    output = max(usage.output_tokens, cost.guess.output_tokens)
    return replace(cost, model=model, guess=replace(usage, output_tokens=output))
