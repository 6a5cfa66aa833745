"""How the prompts and replies of two reports compare, by their fingerprints."""

from .compare_times import ended_at_once
from .fingerprints import are_alike, differ, fingerprint
from .records import SpanRecord


def texts_differ(first: SpanRecord, second: SpanRecord) -> bool:
    """Whether the prompts or the replies are visibly those of two calls.

    A framework may record either in another form than its client does, such as a tool's result as the
    user's message. So one difference is overlooked in reports that ended at once, if it is not all they show.
    """
    replies, at_once = (_reply(first), _reply(second)), ended_at_once(first, second)
    if differ(first.asked, second.asked):
        return not (at_once and are_alike(*replies))
    return differ(*replies) and not at_once


def any_text_differs(first: SpanRecord, second: SpanRecord) -> bool:
    return differ(first.asked, second.asked) or differ(_reply(first), _reply(second))


def replies_are_alike(first: SpanRecord, second: SpanRecord) -> bool:
    return are_alike(_reply(first), _reply(second))


def _reply(span: SpanRecord) -> int:
    return fingerprint(min(span.requested)) if span.requested else span.answered
