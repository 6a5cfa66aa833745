"""Where some events came from."""

from msgspec import Struct

from ..events import Cost


class Origin(Struct, gc=False):
    """The span or call that the events came from, and the session that it belongs to."""

    session: str
    user: str = ""
    service: str = ""
    trace_id: str = ""
    span_id: str = ""
    start: int = 0
    end: int = 0
    named: bool = True
    """False for a provisional or a fallback session, which holds a trace until it names its real one."""
    cost: Cost | None = None
    asking: bool = False
    """From `check`, before the call."""
    now: int = 0
    """The engine's clock, by which a break cools down. Where 0, `end` serves."""
    parent_id: str = ""
    coding_agent: bool = False
    """Such an agent waits only inside a tool. A short gap between tools is its model's time or its own."""
    prompt: int = 0
    """The hash of the user's message in the call's prompt, where no event shows that message."""
    hook: bool = False
    """From a coding agent's hook, not from its telemetry."""
