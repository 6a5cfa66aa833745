"""What a span says, in one form for every library. A dialect's table names the attribute for each field."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from .usage import Counts

Kind = Literal["chat", "embeddings", "agent", "tool", "mcp", ""]
"""`agent` suits any span that is no call: its usage is charged only if no call beneath it reports any."""


class Fields(Counts, gc=False):
    """One span's fields. Names and counts are checked already; the fields typed `Any` are as recorded."""

    kind: Kind = ""
    error: str = ""
    faults: list[str] = []
    """The fields that were malformed, as `Observation.faults` names them."""

    # A model call
    model: str = ""
    request_model: str = ""
    provider: str = ""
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
    raw_response: Any = None
    """The provider's own response, or its usage, as JSON or as a Python repr."""

    # What is known of its token counts
    cache_apart: bool = False
    """The input count is known to leave out the cache."""
    cache_reported: bool = False
    """The span has a figure for cache reads, be it zero."""
    estimated: bool = False
    """The counts are the library's guess."""

    # A tool
    tool_name: str = ""
    tool_call_id: Any = None
    tool_arguments: Any = None
    tool_result: Any = None
    tool_failed: bool = False
    """The tool failed, though the span did not."""


class Outline(Struct, frozen=True):
    """What many spans have in common, and so all that a dialect may use to classify one."""

    scope: str
    span_name: str
    labels: Mapping[str, str]
    """Each known attribute that the span has. The value is "" unless the key is among `label_keys`."""
    has_usage: bool
