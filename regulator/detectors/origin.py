"""Where some events came from."""

from msgspec import Struct

from ..events import Cost


class Origin(Struct):
    session: str
    user: str = ""
    service: str = ""
    trace_id: str = ""
    span_id: str = ""
    start: int = 0
    end: int = 0
    named: bool = True
    """False where the session stands in for a trace that has named none yet."""
    cost: Cost | None = None
    asking: bool = False
    """From `check`, before the call."""
    now: int = 0
    """The engine's clock, by which a break cools down. Where 0, `end` serves."""
    parent_id: str = ""
