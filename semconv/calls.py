"""A model call's span as a cost and events, by way of its dialect."""

import re
from typing import Final, Literal

from ..regulator.cues import ASKS_FOR_TOOL
from ..regulator.events import Cost, Event, Observation, TurnComplete, TurnStart, Usage
from .conversation import guess_usage, prompt_events, read_reply
from .dialects import Dialect
from .logprobs import read_tokens
from .messages import Message
from .prompts import Prompts
from .raw import RawSpan
from .usage import convert, count
from .values import first_label

# Only the provider's own response holds these two, which some libraries record as JSON or a Python repr.
_TIER: Final = re.compile(r"""["']service_?[tT]ier["']: ?["'](\w{1,32})["']""")
_HOUR_WRITES: Final = re.compile(r"""["']ephemeral_1h_input_tokens["']: ?(\d+)""")
_CACHEABLE: Final = 1024
"""Providers cache no shorter prompt."""


def read_call(
    dialect: Dialect,
    span: RawSpan,
    operation: Literal["chat", "embeddings", "agent"],
    prompts: Prompts,
    seen: Observation,
    faults: list[str],
) -> None:
    """Fill in the cost, events and gaps of `seen`."""
    attributes = span.attributes
    request_model = dialect.requested(span)
    model = first_label(attributes, dialect.response_model) or request_model
    response = attributes.get(dialect.raw_response)
    response = response if type(response) is str and operation != "embeddings" else ""
    counts = dialect.counts(span, faults)
    if counts.cache_write and not counts.cache_write_1h and (hour := _HOUR_WRITES.search(response)):
        counts.cache_write_1h = min(count(hour[1], faults), counts.cache_write)
    usage = convert(counts, cache_apart=dialect.cache_apart(span), model=model)
    if operation == "agent" and usage is None:
        return
    response_id = dialect.response_id(span) if operation == "chat" else ""
    finish_reason = dialect.finish_reason(span)
    error = dialect.error(span)
    tier = first_label(attributes, dialect.service_tier)
    if response and not tier and (named := _TIER.search(response)):
        tier = named[1]

    gaps: list[str] = []
    guess = None
    if operation == "chat":
        asked, answered, instructions = dialect.prompt(span), dialect.reply(span), dialect.instructions(span)
        prompt = prompts.read(asked, span.trace_id) if asked else None
        if asked and prompt is None:
            faults.append("messages")
        reply = read_reply(answered, response_id, faults) if answered else Message()
        events = prompt_events(prompt, instructions) if prompt else []
        events += [call for call in reply.calls if call.name]
        if reply.text and not (reply.calls or error or finish_reason in ASKS_FOR_TOOL):
            events += read_tokens(response or attributes.get("gen_ai.output.messages"))
            events.append(TurnComplete(reply.text))
        seen.events = events
        if not (reply.text or error or dialect.firsthand or any(map(_has_text, events))):
            gaps.append("no_content")
        if usage is None and not error:
            guess = guess_usage(prompt, reply, (instructions, attributes.get("gen_ai.tool.definitions")))
    if operation != "agent" and not error and (gap := _usage_gap(dialect, span, operation, usage)):
        gaps.append(gap)

    seen.gaps = gaps
    seen.cost = Cost(
        model=model,
        usage=usage,
        provider=dialect.provider(span),
        request_model=request_model,
        response_id=response_id,
        operation=operation,
        firsthand=dialect.firsthand and operation != "agent",
        error=error,
        finish_reason=finish_reason,
        service_tier=tier,
        guess=guess,
    )


def _has_text(event: Event) -> bool:
    return bool(event.text if isinstance(event, TurnStart) else getattr(event, "arguments", None))


def _usage_gap(dialect: Dialect, span: RawSpan, operation: str, usage: Usage | None) -> str:
    if usage is None:
        return "no_usage"
    if dialect.estimates(span):
        return "estimated_usage"
    uncached = usage.input_tokens >= _CACHEABLE and not (usage.cache_read_tokens or usage.cache_write_tokens)
    if uncached and operation == "chat" and dialect.cache_keys.isdisjoint(span.attributes):
        return "no_cache_figures"
    return ""
