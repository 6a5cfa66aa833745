"""Noticing a coding agent whose hooks run while its usage does not arrive, which leaves every cap off."""

import logging
from typing import Final

from .detectors.hashes import short
from .events import SECOND, Event, ToolResult, TurnComplete, TurnStart
from .runtime import log_once
from .sessions.session import AwaitedUsage, Session

PATIENCE: Final = 30 * SECOND
"""The agents export their log records every few seconds at most."""


def note_hook(session: Session, event: Event, user: str, now: int) -> bool:
    """Start waiting for usage if the hook shows that some is due. True if a wait began."""
    if _is_reported(session, short(user)):
        session.awaited = None
        return False
    if not (awaited := session.awaited) or awaited.user != short(user):
        awaited = session.awaited = AwaitedUsage(short(user))
    if isinstance(event, TurnComplete) and not awaited.turn_ended:
        awaited.turn_ended = now
    elif isinstance(event, ToolResult) and not awaited.tool_ran:
        awaited.tool_ran = now
    else:
        return False
    return True


def is_overdue(session: Session, now: int) -> bool:
    """Whether the session has had none of the usage that its hooks showed to be due."""
    if not (awaited := session.awaited) or _is_reported(session, awaited.user):
        return False
    # A tool can run while its reply is still being written, so only its own record is due by then.
    due = (awaited.turn_ended, 0 if session.has_telemetry else awaited.tool_ran)
    return any(0 < time <= now - PATIENCE for time in due)


def must_tell(session: Session, event: Event, now: int) -> bool:
    """The person is told as soon as usage is overdue, and then at each prompt."""
    if not ((awaited := session.awaited) and is_overdue(session, now)):
        return False
    told, awaited.told = awaited.told, True
    return isinstance(event, TurnStart) or not told


def warn_operator(session: str, agent: str, user: str) -> None:
    """Log it once for each agent and user."""
    message = (
        "The hooks of %s show work in session %r, but no usage has arrived for it as user %r, so no cap "
        "applies. The agent may still run with its old telemetry settings, or send its telemetry elsewhere."
    )
    log_once(f"missing usage {agent} {user}", logging.WARNING, message, agent, session, user)


def _is_reported(session: Session, user: int) -> bool:
    return session.reported_user is not None and user in (0, session.reported_user)
