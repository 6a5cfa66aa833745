"""What a call probably used, where its span does not say. An input of 0 means that it is not known."""

from typing import Final

from msgspec.structs import replace

from ...regulator.events import MAX_TOKENS, QUICKEST_REPLY, SECOND, Extras, Usage
from ..dialects import CONVENTIONS
from ..failures import tokens_written_in
from ..messages.conversation import Prompt
from ..messages.message import Message
from ..raw import RawSpan
from ..usage import count
from ..values import first
from .errors import went_unanswered
from .fields import Fields

_LONGEST_UNSEEN_ANSWER: Final = 4096
_LONGEST_SPEECH_SECONDS: Final = 3600
_REPLY_IDS: Final = ("chatcmpl-", "resp_", "msg_")
"""Only a reply has such an id. A request that was turned down may have one of another form."""


def guess_usage(fields: Fields, prompt: Prompt | None, reply: Message, span: RawSpan) -> Usage | None:
    """A cautious count for a call with no usage. None if it was turned down, or nothing shows its size."""
    if fields.error and not (reply.text or reply.calls or _may_be_billed(fields, span)):
        return None
    if fields.completion and not (prompt and prompt.items):
        reply = Message(text=fields.completion[1])
    inputs = guess_input(fields, prompt, span)
    if fields.error or fields.cut_short:
        return with_output_so_far(Usage(inputs), reply, span)
    return Usage(inputs, _tokens(reply)) if inputs or reply.text or reply.calls else None


def guess_input(fields: Fields, prompt: Prompt | None, span: RawSpan) -> int:
    """A cautious count of the prompt's tokens, with its instructions and tools."""
    asked = [prompt.message(place) for place in range(len(prompt.items))] if prompt else []
    if fields.completion and not asked:
        asked = [Message(text=fields.completion[0])]
    if not any(message.text for message in asked):
        return 0
    extras = (fields.instructions, span.attributes.get("gen_ai.tool.definitions"))
    more = sum(len(extra) // 3 for extra in extras if isinstance(extra, str))
    return min(sum(map(_tokens, asked)) + more, MAX_TOKENS)


def with_output_so_far(usage: Usage, reply: Message, span: RawSpan) -> Usage:
    """The usage with the output of a call that did not end well, by its text or else by its time."""
    if reply.text or reply.calls:
        return replace(usage, output_tokens=_tokens(reply))
    limit = count(first(span.attributes, CONVENTIONS.output_limit), []) or _LONGEST_UNSEEN_ANSWER
    by_time = tokens_written_in(span.end - span.start)
    return replace(usage, output_tokens=min(by_time, limit, _LONGEST_UNSEEN_ANSWER))


def guess_speech(span: RawSpan) -> Usage:
    """Live speech is transcribed as it is spoken, so it lasts about as long as its span."""
    seconds = -(-(span.end - span.start) // SECOND)
    return Usage(extras=Extras(audio_seconds=min(max(seconds, 1), _LONGEST_SPEECH_SECONDS)))


def _may_be_billed(fields: Fields, span: RawSpan) -> bool:
    """Whether the model may have worked on a call that failed with none of its answer recorded."""
    error = fields.error
    if str(fields.response_id).startswith(_REPLY_IDS) or error.endswith("FinishReasonError"):
        return True
    # A client rejects a reply that it cannot parse with this error. It rejects a bad request so too, at once.
    is_invalid = error.rpartition(".")[2] == "ValidationError"
    return span.end - span.start > QUICKEST_REPLY and (is_invalid or went_unanswered(error, span))


def _tokens(message: Message) -> int:
    """Three bytes a token is a little over the truth for English, and about right for Chinese."""
    calls = (call.name + (call.arguments or "") for call in message.calls)
    results = (result.result or "" for result in message.results)
    return min(4 + len("".join((message.text, *calls, *results)).encode()) // 3, MAX_TOKENS)
