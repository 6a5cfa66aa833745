"""A model call's fields as a cost and events."""

import logging
import re
from typing import Final, Literal

from ...regulator.cues import ASKS_FOR_TOOL, wrote_nothing
from ...regulator.events import Cost, Event, Observation, TurnComplete, Usage
from ...regulator.runtime import log_once
from ..dialects import Dialect
from ..gaps import GAPS, NO_LOGS
from ..messages.conversation import Prompt, guess_usage, read_reply
from ..messages.decoded_prompts import PromptCache
from ..messages.events import read_older_messages
from ..messages.logprobs import read_tokens
from ..messages.message import Message
from ..raw import RawSpan
from ..usage import convert, count, with_extras
from ..values import dollars, label
from .fields import Fields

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
    if span.events or fields.plain_prompt or fields.plain_reply:
        read_older_messages(fields, span.events)
    if dialect.amend_call:
        dialect.amend_call(fields, span)
        if not fields.kind:
            return
    if type(fields.raw_response) is str and fields.usage is None and operation != "embeddings":
        _read_raw_response(fields)
    fields.model = fields.model or fields.request_model
    if fields.reasoning_apart:
        fields.output += fields.reasoning
    usage = fields.usage or convert(fields, cache_apart=fields.cache_apart, model=fields.model)
    if fields.extras and fields.usage is None:
        usage = with_extras(usage, fields.extras)
    if usage is None and operation == "agent":
        observation.gaps = _reported(fields.gap) if fields.gap else ()
        return

    gaps: list[str] = _reported(fields.gap) if fields.gap and fields.gap != NO_LOGS else []
    response_id, guess = "", None
    if operation == "chat":
        response_id = label(fields.response_id) if fields.response_id else ""
        prompt, reply, events = None, _NO_REPLY, []
        if fields.prompt or fields.reply:
            prompt, reply, events = _read_messages(fields, response_id, prompts, span.trace_id)
        if (
            prompt
            and prompt.asked
            and fields.reply
            and not (reply.text or reply.calls)
            and _is_empty(reply, usage, fields)
        ):
            events.append(TurnComplete(""))
        observation.events = events
        has_content = reply.text or (prompt and prompt.asked) or (events and _has_arguments(events))
        if not (has_content or fields.error or dialect.firsthand):
            gaps.append("no_content")
        if usage is None and not fields.error:
            tools = span.attributes.get("gen_ai.tool.definitions")
            guess = guess_usage(prompt, reply, (fields.instructions, tools))
    if operation != "agent" and not fields.error:
        if usage is None or fields.estimated:
            gaps.append("estimated_usage" if usage else "no_usage")
        elif operation == "chat" and not fields.cache_reported and _may_hide_cache(usage):
            gaps.append("no_cache_figures")

    observation.gaps = gaps
    # With over 15 keywords, Python would build a dict for each call.
    observation.cost = Cost(
        fields.model,
        usage,
        fields.provider,
        fields.request_model,
        response_id,
        operation=operation,
        firsthand=dialect.firsthand and operation != "agent",
        error=fields.error,
        finish_reason=fields.finish_reason,
        service_tier=fields.service_tier,
        guess=guess,
        host=fields.host,
        region=fields.region,
        billed_usd=dollars(fields.billed_usd) if fields.billed_usd else None,
        library_usd=dollars(fields.library_usd) if fields.library_usd else None,
        side_calls=fields.side_calls,
        cache_reported=fields.cache_reported,
    )
    if dialect.reports_twice:
        observation.match = f"{dialect.name} {fields.match or (usage.input_tokens if usage else 0)}"


def _reported(gap: str) -> list[str]:
    """A gap that a dialect found leaves spend out, so it is logged. Log records may yet come, however."""
    if gap != NO_LOGS:
        log_once(gap, logging.WARNING, "%s %s", *GAPS[gap])
    return [gap]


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


def _read_messages(
    fields: Fields, response_id: str, prompts: PromptCache, trace_id: str
) -> tuple[Prompt | None, Message, list[Event]]:
    prompt = prompts.read(fields.prompt, trace_id) if fields.prompt else None
    reply = read_reply(fields.reply, response_id) if fields.reply else _NO_REPLY
    if reply.damaged or (prompt is None and fields.prompt):
        fields.faults.append("messages")
    events = prompt.events(fields.instructions) if prompt else []
    for call in reply.calls:
        if call.name:
            events.append(call)
    if reply.text and not (reply.calls or fields.error or fields.finish_reason in ASKS_FOR_TOOL):
        events += read_tokens(fields.raw_response or fields.reply)
        events.append(TurnComplete(reply.text))
    return prompt, reply, events


def _is_empty(reply: Message, usage: Usage | None, fields: Fields) -> bool:
    """Whether a reply with no text or call came whole, and was empty."""
    if reply.damaged or fields.error or fields.finish_reason in ASKS_FOR_TOOL:
        return False
    return wrote_nothing(usage)


def _has_arguments(events: list[Event]) -> bool:
    return any(getattr(event, "arguments", None) for event in events)


def _may_hide_cache(usage: Usage) -> bool:
    return usage.input_tokens >= _CACHEABLE and not (usage.cache_read_tokens or usage.cache_write_tokens)
