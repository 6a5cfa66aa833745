"""Model calls whose spans OpenLIT fills in, but then neither ends nor drops.

Its handler for LangChain fails just before it ends the span of an async call.
"""

from collections.abc import Callable
from typing import Final

from ...regulator.events import SECOND
from ...semconv.values import number
from .open_spans import StartedSpan

SCOPE: Final = "openlit.instrumentation.langchain"
_LAST_COUNT: Final = "gen_ai.usage.cache_creation.input_tokens"
_MAX_CALLS: Final = 1024

Waiting = dict[int, tuple[StartedSpan, Callable[[int], None]]]
"""Open calls by their span ids, each with the function that counts it, given the end of its reply or 0."""


def count_abandoned(waiting: Waiting) -> None:
    """Count the calls that are over. Should a span still be ended, the ledger pairs the two reports."""
    for id, (span, count) in waiting.copy().items():
        attributes = span.attributes
        if attributes is None or len(waiting) > _MAX_CALLS:
            waiting.pop(id, None)
        elif _LAST_COUNT in attributes and waiting.pop(id, None):
            seconds = number(attributes.get("gen_ai.client.operation.duration")) or 0
            count(span.start + int(seconds * SECOND))
        elif "error.type" in attributes and waiting.pop(id, None):
            count(0)
