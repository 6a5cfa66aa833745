"""What telemetry can leave out, and how its owner can put it in."""

import logging
from typing import Final, NamedTuple

from ..regulator.runtime import log_once


class Gap(NamedTuple):
    """Something that the telemetry lacks, and what to do about it."""

    what: str
    fix: str


NO_LOGS: Final = "no_logs"
"""On an observation it is only a suspicion, which holds if the session still has no call a while later."""
NO_SPEECH_USAGE: Final = "no_speech_usage"

GAPS: Final = {
    "no_session": Gap(
        "No session id, so each trace is a session of its own.",
        "Set gen_ai.conversation.id or session.id on the root span, or list your own attribute under "
        "identity.session.",
    ),
    "unread_usage": Gap(
        "Token counts in attributes that no dialect reads, so left out unless another span has them.",
        "Map them under emitters in the config (docs/reference/libraries.md).",
    ),
    "no_usage": Gap(
        "Calls with no token counts, whose cost is left out of the total.",
        'On OpenAI streams, pass stream_options={"include_usage": True}. With Haystack, trace content.',
    ),
    NO_LOGS: Gap(
        "A coding agent's spans without the log records that hold its usage, so its cost is left out.",
        "Export the agent's logs too. spanbrake connect AGENT shows the settings.",
    ),
    NO_SPEECH_USAGE: Gap(
        "Speech-to-text with no length of audio, whose cost is estimated from the span's duration.",
        "Compare the estimate with your invoice, since a provider may bill the silences too.",
    ),
    "attribute_limit": Gap(
        "Calls whose long prompts left their spans no room for token counts, so their cost is left out.",
        "Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000 for the application.",
    ),
    "overwritten_calls": Gap(
        "LiteLLM wrote its calls on a span of yours, so only the last on each span is in the total.",
        "Set USE_OTEL_LITELLM_REQUEST_SPAN=true for the application.",
    ),
    "hidden_requests": Gap(
        "Gemini's automatic function calling, whose span has the usage of only its last request.",
        "Use the guard, which counts each request, or call the model through client.chats.",
    ),
    "hidden_cache": Gap(
        "Claude's streams for which OpenLIT lost the cached input, so their cost is too low.",
        "Use the guard, or turn on the Anthropic client's own tracing.",
    ),
    "estimated_usage": Gap(
        "Streams whose token counts are the library's own estimate, which is often far too low.",
        'Pass stream_options={"include_usage": True}.',
    ),
    "no_cache_figures": Gap(
        "No cache figures, so all input is priced in full and the cost is an upper bound.",
        "Use an instrumentor that records cached tokens, such as opentelemetry-instrumentation-genai-openai.",
    ),
    "unpriced": Gap(
        "Models with no known price, whose cost is left out of the total.",
        "Add each under prices in the config.",
    ),
    "no_content": Gap(
        "No message content. Cost and budgets work, but loops, drift and corrections may go unseen.",
        "Turn on the library's content capture (docs/reference/libraries.md). "
        "If it writes content to log records, send those too.",
    ),
    "sampled": Gap(
        "The spans are a sample, so totals and budgets fall short of the real spend.",
        "In process, wrap the sampler in RecordAllSampler. With the sidecar, sample after it.",
    ),
}
IN_FIGURES: Final = frozenset(
    (
        NO_SPEECH_USAGE,
        "attribute_limit",
        "overwritten_calls",
        "hidden_cache",
        "estimated_usage",
        "no_cache_figures",
    )
)
"""The gaps in a report's figures, which do no harm if another report of its call is the one charged."""
_UNLESS: Final = "Ignore this if the guard or another instrumentor reports the same calls."


def report_gap(gap: str) -> list[str]:
    """A gap that a dialect found leaves spend out, so it is logged. Log records may yet come, however."""
    if gap != NO_LOGS:
        log_once(gap, logging.WARNING, "%s %s %s", *GAPS[gap], _UNLESS)
    return [gap]
