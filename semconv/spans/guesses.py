"""What a call probably used, where its span does not say. An input of 0 means that it is not known."""

from typing import Final

from msgspec.structs import replace

from ...regulator.events import MAX_TOKENS, SECOND, Usage
from ..messages.conversation import Prompt
from ..messages.message import Message
from ..raw import RawSpan
from .fields import Fields

_TOKENS_A_SECOND: Final = 200
"""Few models write faster."""
_LONGEST_UNSEEN_ANSWER: Final = 4096
_REPLY_IDS: Final = ("chatcmpl-", "resp_", "msg_")
"""Only a reply has such an id. A request that was turned down may have one of another form."""
_ERRORS_IN_A_REPLY: Final = ("ValidationError", "FinishReasonError")
"""A client raises these when it cannot parse a reply, which was billed all the same."""


def guess_usage(fields: Fields, prompt: Prompt | None, reply: Message, span: RawSpan) -> Usage | None:
    """A cautious count for a call with no usage. None if it was turned down, or nothing shows its size."""
    asked = [prompt.message(place) for place in range(len(prompt.items))] if prompt else []
    if fields.completion and not asked:
        asked, reply = [Message(text=fields.completion[0])], Message(text=fields.completion[1])
    inputs, has_reply = 0, bool(reply.text or reply.calls)
    if any(message.text for message in asked):
        extras = (fields.instructions, span.attributes.get("gen_ai.tool.definitions"))
        inputs = sum(map(_tokens, asked)) + sum(len(extra) // 3 for extra in extras if isinstance(extra, str))
    if not fields.error:
        return Usage(min(inputs, MAX_TOKENS), _tokens(reply)) if inputs or has_reply else None
    if (
        has_reply
        or str(fields.response_id).startswith(_REPLY_IDS)
        or fields.error.endswith(_ERRORS_IN_A_REPLY)
    ):
        return with_output_so_far(Usage(min(inputs, MAX_TOKENS)), reply, span)
    return None


def with_output_so_far(usage: Usage, reply: Message, span: RawSpan) -> Usage:
    """The usage with the output of a call that did not end well, by its text or else by its time."""
    by_time = min(max(span.end - span.start, 0) * _TOKENS_A_SECOND // SECOND + 1, _LONGEST_UNSEEN_ANSWER)
    return replace(usage, output_tokens=_tokens(reply) if reply.text or reply.calls else by_time)


def _tokens(message: Message) -> int:
    """Three bytes a token is a little over the truth for English, and about right for Chinese."""
    calls = (call.name + (call.arguments or "") for call in message.calls)
    results = (result.result or "" for result in message.results)
    return min(4 + len("".join((message.text, *calls, *results)).encode()) // 3, MAX_TOKENS)
