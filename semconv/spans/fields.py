"""What a span says, in one form for every library. A dialect's table names the attribute for each field."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from ...regulator.events import Repeats, SideCall, Usage
from ..usage import COUNT_FIELDS, Counts, count
from ..values import is_map

Kind = Literal["chat", "embeddings", "agent", "tool", "mcp", "turn", ""]
"""`agent` suits any span that is no call: its usage is charged only if no call beneath it reports any.

`embeddings` suits any call that is no part of a conversation, such as one for speech.
"""


class Fields(Counts, gc=False):
    """One span's fields. Names and counts are checked already; the fields typed `Any` are as recorded."""

    kind: Kind = ""
    error: str = ""
    faults: list[str] = []
    """The fields that were malformed, as `Observation.faults` names them."""
    match: str = ""
    """What the span and the log record of one call have in common, where that is not the input count."""
    integration: str = ""
    """Which part of its library made the span, where two parts with one scope may report the same call."""
    not_name: str = ""
    """An attribute that names nothing on this span, though it does on others."""
    gap: str = ""
    """The entry of `GAPS` that the span shows."""
    needs_amending: bool = False
    """Its call cannot be read from the dialect's table alone."""
    user_message: Any = None
    """The text of a `turn`."""

    # A model call
    model: str = ""
    request_model: str = ""
    provider: str = ""
    host: str = ""
    region: str = ""
    service_tier: str = ""
    finish_reason: str = ""
    response_id: Any = None
    instructions: Any = None
    prompt: Any = None
    """The input messages, as a list or as JSON."""
    reply: Any = None
    """The output messages, as a list or as JSON."""
    plain_prompt: Any = None
    """As the first conventions allowed: plain text, or a list of messages."""
    plain_reply: Any = None
    completion: tuple[str, str] | None = None
    """A prompt and an answer that are no messages, and serve only to guess the call's size."""
    raw_response: Any = None
    """The provider's own response, or its usage, as JSON or as a Python repr."""
    billed_usd: Any = None
    library_usd: Any = None
    reported_after: int = 0
    """How many nanoseconds the call took, where its span is only a log record that was written afterwards."""
    read_at: int = 0
    """When a stream was first read, where its span ends before its request was sent."""
    created_at: int = 0
    """When the call began, for a span that only fetched its response later."""
    side_calls: tuple[SideCall, ...] = ()
    extras: dict[str, int] | None = None
    """The counts of `Extras`, by its names."""
    usage: Usage | None = None
    """From the provider's own usage object. It overrules the counts."""

    # What is known of its token counts
    cache_apart: bool = False
    """The input count is known to leave out the cache."""
    reasoning_apart: bool = False
    """The output count is known to leave out reasoning."""
    cache_reported: bool = False
    """The span has a figure for cache reads, be it zero."""
    estimated: bool = False
    """The counts are the library's guess."""
    cut_short: bool = False
    """As `Cost.cut_short`."""
    repeats: Repeats = ""
    """As `Cost.repeats`."""
    detached: bool = False
    """As `Cost.detached`."""

    # A tool
    tool_name: str = ""
    tool_call_id: Any = None
    tool_arguments: Any = None
    tool_result: Any = None
    tool_failed: bool = False
    """The tool failed, though the span did not."""

    def add_counts(self, given: Any, table: Mapping[str, str]) -> None:
        """Take the counts of a JSON object. `table` gives the field of `Counts` or `Extras` for each key."""
        for key in table.keys() & given.keys() if is_map(given) else ():
            field, amount = table[key], count(given[key], self.faults)
            self.cache_reported |= field == "cache_read"
            if field in COUNT_FIELDS:
                setattr(self, field, max(amount, getattr(self, field)))
            elif amount:
                extras = self.extras or {}
                self.extras = extras | {field: max(amount, extras.get(field, 0))}


class Outline(Struct, frozen=True):
    """What many spans have in common, and so all that a dialect may use to classify one."""

    scope: str
    span_name: str
    labels: Mapping[str, str]
    """Each known attribute that the span has. The value is "" unless the key is among `label_keys`."""
    has_usage: bool
