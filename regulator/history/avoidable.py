"""What was avoidable in a call, judged from token counts and times alone.

A session may hold several conversations, such as an agent's and its sub-agents'. A call continues the one
of the same agent and model whose prompt it extends. A prompt that was compacted starts a new one.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from msgspec import Struct

from ..events import CACHE_SECONDS, LONG_CACHE_SECONDS, SECOND, Usage
from ..prices import TokenRates
from ..updates import CostUpdate
from .finding_kinds import CACHE_EXPIRED, CACHE_MISSED, CACHE_NOT_USED, LARGE_TOOL_RESULT

LARGE_RESULT_TOKENS: Final = 2000
MAX_CONVERSATIONS: Final = 8
_MAX_CARRIED_TOOLS: Final = 8
_MAX_NAMED_TOOLS: Final = 3
_LIFETIME: Final = CACHE_SECONDS * SECOND
_LONG_LIFETIME: Final = LONG_CACHE_SECONDS * SECOND
_CLOCK_ERROR: Final = SECOND // 20
_HIGH_MINIMUM: Final = re.compile(r"haiku|opus-4[-.][5-9]|gemini.*pro")

Saving = tuple[str, str, int]
"""What one fix would have saved on one call: the kind of finding, its tool if any, and picodollars."""


class PromptChain(Struct, array_like=True, gc=False):
    """The latest call of a conversation, and what later calls must know of the earlier ones."""

    agent: str
    model: str
    prompt: int = 0
    answer: int = 0
    earlier: int = 0
    """The prompt of the call before. With `prompt` and `answer`, in tokens."""
    start: int = 0
    end: int = 0
    trace_id: str = ""
    report_id: str = ""
    cached: bool = False
    """Some call has read or written the cache."""
    long_lived: bool = False
    unwritten: int = 0
    """Tokens that caching would have had to write, whose cost no saving has covered yet."""
    carried: dict[str, int] = {}
    """The excess tokens of large results in the prompt, by tool."""
    doubted: list[tuple[str, str, int, int]] = []
    """Calls whose cache finding the next hit may change: ids, the last prompt's size, and their own."""


def continued_by(conversations: list[PromptChain], agent: str, charge: CostUpdate) -> PromptChain | None:
    """The conversation that this call most likely extends. Its `prompt` becomes what is reusable."""
    tokens, latest_end = charge.usage.input_tokens, charge.time + _CLOCK_ERROR
    found, reusable = None, 0
    for each in conversations:
        if each.end <= latest_end and each.model == charge.model and each.agent == agent:
            # A prompt of the same size is a retry or another sample. One that is a little shorter has
            # dropped the last turn's thinking, which is too weak a sign to call anything a miss.
            size = each.earlier if each.prompt > tokens and not each.cached else each.prompt
            if reusable < size < tokens:
                found, reusable = each, size
    if found and reusable < found.prompt:
        found.prompt, found.answer, found.carried = reusable, tokens - reusable, {}
    return found


def cache_saving(conversation: PromptChain, charge: CostUpdate, rates: TokenRates) -> Saving | None:
    """What better use of the cache would have saved on a call that read under half of what it could."""
    usage, reusable = charge.usage, conversation.prompt
    expired = charge.time - conversation.start > (_LONG_LIFETIME if conversation.long_lived else _LIFETIME)
    discount, surcharge = rates.input - rates.cache_read, rates.cache_write - rates.input
    if discount <= 0 or reusable < smallest_cached(charge.model):
        conversation.unwritten = usage.input_tokens
        return None
    if conversation.cached or usage.cache_read_tokens:
        unread = reusable - usage.cache_read_tokens
        pico = unread * discount + min(unread, usage.cache_write_tokens) * surcharge
        return CACHE_EXPIRED if expired else CACHE_MISSED, "", round(pico)
    if usage.cache_write_tokens:
        return None  # Caching starts with this call.
    # Had caching been on, this call would have read the last prompt and written the rest.
    read = 0 if expired else reusable
    saving = read * discount - (conversation.unwritten + usage.input_tokens - read) * surcharge
    conversation.unwritten = round(-saving / surcharge) if saving < 0 else 0
    return (CACHE_NOT_USED, "", round(saving)) if saving > 0 else None


def new_excess(growth: int, tools: Sequence[str], carried: dict[str, int]) -> tuple[str, int]:
    """The tool, and the tokens by which its results are over the size that is taken to be needed.

    Only the sum of parallel results is known, so each is allowed that size and they are named together.
    """
    names = sorted(set(tools))
    name = ", ".join(names[:_MAX_NAMED_TOOLS]) + (", …" if len(names) > _MAX_NAMED_TOOLS else "")
    known = name in carried or len(carried) < _MAX_CARRIED_TOOLS
    return name if known else "", max(0, growth - LARGE_RESULT_TOKENS * len(tools))


def result_savings(
    carried: dict[str, int], new: tuple[str, int], usage: Usage, rates: TokenRates, *, at_read_rate: bool
) -> list[Saving]:
    """What this prompt paid for the excess of large results. The `new` excess then joins the `carried`.

    The earlier ones cost the read rate where they were read, or where a cache finding has claimed the rest.
    """
    costs = {
        tool: size * (rates.cache_read if at_read_rate else rates.input) for tool, size in carried.items()
    }
    tool, size = new
    if size:
        costs[tool] = costs.get(tool, 0) + rates.prompt(size, 0, min(size, usage.cache_write_tokens))
        carried[tool] = carried.get(tool, 0) + size
    return [(LARGE_TOOL_RESULT, tool, round(pico)) for tool, pico in costs.items()]


@lru_cache(maxsize=256)
def smallest_cached(model: str) -> int:
    """The shortest prompt that a model caches. Where a family's versions differ, this is the longest."""
    return 4096 if _HIGH_MINIMUM.search(model.lower()) else 1024
