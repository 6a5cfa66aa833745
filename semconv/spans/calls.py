"""A model call's fields as a cost and events."""

import re
from typing import Final, Literal

from msgspec.structs import replace

from ...regulator.events import Cost, Event, Observation, TurnComplete, Usage
from ...regulator.message_cues import ASKS_FOR_TOOL, wrote_nothing
from ..dialects import Dialect
from ..gaps import NO_LOGS, NO_SPEECH_USAGE, report_gap
from ..messages.conversation import Prompt, read_reply
from ..messages.decoded_prompts import PromptCache
from ..messages.events import read_older_messages
from ..messages.logprobs import read_tokens
from ..messages.message import Message
from ..names import REFUSED
from ..raw import RawSpan
from ..usage import convert, count, with_extras
from ..values import dollars, label
from .fields import Fields
from .guesses import guess_input, guess_speech, guess_usage, with_output_so_far

# Only the provider's own response holds these, which some libraries record as JSON or a Python repr.
_TIER: Final = re.compile(r"""service(?<=["']service)_?[tT]ier["']: ?["'](\w{1,32})["']""")
_HOUR_WRITES: Final = re.compile(r"""ephemeral_1h_input_tokens["']: ?(\d+)""")
_FAST: Final = re.compile(r"""speed(?<=["']speed)["']: ?["']fast["']""")
_REGION: Final = re.compile(r"""inference_geo["']: ?["'](?!global|not_available)([\w-]{1,32})["']""")
_SEARCHES: Final = re.compile(r"""web_search_requests["']: ?(\d+)""")
_CACHEABLE: Final = 1024
"""Providers cache no shorter prompt."""
_NO_REPLY: Final = Message()


def read_call(
    operation: Literal["chat", "embeddings", "agent"],
    fields: Fields,
    dialect: Dialect,
    span: RawSpan,
    prompts: PromptCache,
    observation: Observation,
) -> None:
    """Fill in the cost, events and gaps of `observation`."""
    if fields.needs_amending or span.events:
        _amend(operation, fields, dialect, span)
        if not fields.kind:
            return
        if fields.reported_after:
            observation.source = "record"
            observation.start = max(0, observation.end - fields.reported_after)
        observation.start = fields.created_at or observation.start
        observation.end = max(observation.end, fields.read_at)
    model = fields.model or fields.request_model
    usage = fields.usage or convert(fields, model, fields.cache_apart)
    if fields.extras and fields.usage is None:
        usage = with_extras(usage, fields.extras)
    if usage is None and operation == "agent":
        observation.gaps = report_gap(fields.gap) if fields.gap else ()
        return
    if usage is None and span.attributes.get(REFUSED) is True:
        return  # Some libraries show no error on the span of a call that was cancelled before it was sent.

    gaps: list[str] = report_gap(fields.gap) if fields.gap and fields.gap != NO_LOGS else []
    response_id, guess, has_content = "", None, operation != "chat"
    if operation == "chat":
        response_id = label(fields.response_id) if fields.response_id else ""
        prompt = prompts.read(fields.prompt, span.trace_id) if fields.prompt else None
        reply = read_reply(fields.reply, response_id) if fields.reply else _NO_REPLY
        if fields.prompt or fields.reply:
            observation.events = events = _events(fields, prompt, reply, usage)
            has_content = reply.text or (prompt and prompt.asked) or _has_arguments(events)
        if usage is None:
            fields.cut_short |= span.unended
            guess = guess_usage(fields, prompt, reply, span)
        elif usage.input_tokens:
            guess = with_output_so_far(usage, reply, span) if fields.cut_short else None
        elif fields.cut_short or not (usage.extras or fields.billed_usd):
            # LangChain reads a stream's input count from its last event, where not every server repeats it.
            guess, fields.cut_short = replace(usage, input_tokens=guess_input(fields, prompt, span)), True
    if fields.gap == NO_SPEECH_USAGE:
        guess = None if usage or fields.error else guess_speech(span)
    elif operation != "agent" and not fields.error and fields.gap != "attribute_limit":
        if not (has_content or dialect.firsthand):
            gaps.append("no_content")
        if usage is None or fields.estimated:
            gaps.append("estimated_usage" if usage else "no_usage")
        elif not fields.cache_reported and operation == "chat" and _may_hide_cache(usage):
            gaps.append("no_cache_figures")

    observation.gaps = gaps
    observation.cost = Cost(
        model, usage, fields.provider, fields.request_model, response_id, None, operation,
        dialect.firsthand and operation != "agent", fields.error, fields.finish_reason, fields.service_tier,
        guess, fields.host, fields.region, None if fields.billed_usd is None else dollars(fields.billed_usd),
        None if fields.library_usd is None else dollars(fields.library_usd), fields.side_calls,
        fields.cache_reported, fields.read_at > 0, fields.cut_short, fields.repeats, fields.detached,
    )  # fmt: skip
    if dialect.reports_twice:
        observation.match = f"{dialect.name} {fields.match or (usage.input_tokens if usage else 0)}"


def _amend(operation: str, fields: Fields, dialect: Dialect, span: RawSpan) -> None:
    """Add what a dialect's table cannot give."""
    if span.events or fields.plain_prompt or fields.plain_reply:
        read_older_messages(fields, span.events)
    if dialect.amend_call:
        dialect.amend_call(fields, span)
    if span.dropped and type(fields.prompt) is Prompt:
        _leave_out_cut_fields(fields)
    if type(fields.raw_response) is str and fields.usage is None and operation != "embeddings":
        _read_raw_response(fields)
    if fields.reasoning_apart:
        fields.output += fields.reasoning


def _leave_out_cut_fields(fields: Fields) -> None:
    """Most SDKs drop whatever is set once a span is full: the prompt's end, the reply and the usage."""
    if not (fields.output or fields.total or fields.usage or fields.error) and (
        fields.input or not fields.reply
    ):
        fields.gap, fields.input = "attribute_limit", 0
    if not fields.reply:
        fields.prompt = None


def _read_raw_response(fields: Fields) -> None:
    response = fields.raw_response
    if fields.cache_write and not fields.cache_write_1h and (hour := _HOUR_WRITES.search(response)):
        fields.cache_write_1h = min(count(hour[1], fields.faults), fields.cache_write)
    if not fields.service_tier and (tier := _TIER.search(response)):
        fields.service_tier = tier[1]
    if _FAST.search(response):
        fields.service_tier = "fast"
    if region := _REGION.search(response):
        fields.region = region[1]
    if searches := _SEARCHES.search(response):
        fields.add_counts({"searches": searches[1]}, {"searches": "web_searches"})


def _events(fields: Fields, prompt: Prompt | None, reply: Message, usage: Usage | None) -> list[Event]:
    """What the prompt adds, then the reply's tool calls or its final answer."""
    if reply.damaged or (prompt is None and fields.prompt):
        fields.faults.append("messages")
    events = [] if prompt is None else prompt.events(fields.instructions)
    for call in reply.calls:
        if call.name:
            events.append(call)
    if reply.calls or fields.error or fields.finish_reason in ASKS_FOR_TOOL:
        return events
    if reply.text:
        events += [*read_tokens(fields.raw_response or fields.reply), TurnComplete(reply.text)]
    elif prompt and prompt.asked and fields.reply and not reply.damaged and wrote_nothing(usage):
        events.append(TurnComplete(""))
    return events


def _has_arguments(events: list[Event]) -> bool:
    return any(getattr(event, "arguments", None) for event in events)


def _may_hide_cache(usage: Usage) -> bool:
    return usage.input_tokens >= _CACHEABLE and not (usage.cache_read_tokens or usage.cache_write_tokens)
