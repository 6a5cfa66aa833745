"""The causes of avoidable spend, and a finding as users read it."""

import re
from typing import Annotated, Final, TypedDict

from msgspec import Meta

from ..money import usd_text
from .records import Avoidable

CACHE_NOT_USED: Final = "cache_not_used"
CACHE_MISSED: Final = "cache_missed"
CACHE_EXPIRED: Final = "cache_expired"
LARGE_TOOL_RESULT: Final = "large_tool_result"
SPENT_AFTER_BREAK: Final = "spent_after_break"

_SAME_START: Final = (
    "Keep the start of the prompt the same from call to call: no timestamp in the system prompt, "
    "tools in a fixed order, and no edits to earlier messages."
)
FIXES: Final = {
    CACHE_NOT_USED: "Turn on prompt caching. Claude needs cache_control in the request, which "
    "guard_all(brake, cache_prompts=True) adds. Where caching is automatic, "
    "keep the start of the prompt the same from call to call.",
    CACHE_MISSED: _SAME_START,
    CACHE_EXPIRED: "The cache expired between calls. Ask for a longer lifetime, such as Anthropic's "
    "ttl of 1h or OpenAI's prompt_cache_retention, or shorten the wait.",
    LARGE_TOOL_RESULT: "Have the tool return less, by paging, filtering or summarising its result before it "
    "enters the prompt. Do not trim old results later, as that breaks the cache.",
    SPENT_AFTER_BREAK: "Calls went on after a circuit break. Guard the model client, or act on the decision. "
    "For a coding agent, check that its hooks run. Codex may go on even if they do.",
}
_ALREADY_ON: Final = f"This model caches prompts without being asked, but nothing was read. {_SAME_START}"
# Prices alone do not tell: newer GPT models charge for a write, and Nova, which must be asked, does not.
CACHES_UNASKED: Final = re.compile(r"\b(gpt-(?!oss)|o\d\b|codex|gemini|deepseek|grok)", re.IGNORECASE)
_MEASURED: Final = {SPENT_AFTER_BREAK}


class Finding(TypedDict):
    """Spend that one fix would have avoided. No dollar is in two findings."""

    kind: str
    usd: str
    estimate: bool
    """The amount is worked out from token counts and rates. If false, it is what the calls cost."""
    service: str | None
    agent: str | None
    model: str | None
    tool: str | None
    calls: int
    session: Annotated[str | None, Meta(description="An example.")]
    fix: str


def finding(cause: str, service: str, agent: str, model: str, avoidable: Avoidable) -> Finding:
    """A stored sum as users read it. `cause` is `kind:tool`."""
    kind, _, tool = cause.partition(":")
    return Finding(
        kind=kind,
        usd=usd_text(avoidable.pico),
        estimate=kind not in _MEASURED,
        service=service or None,
        agent=agent or None,
        model=model or None,
        tool=tool or None,
        calls=avoidable.calls,
        session=avoidable.session or None,
        fix=_ALREADY_ON if kind == CACHE_NOT_USED and CACHES_UNASKED.search(model) else FIXES.get(kind, ""),
    )
