"""The sessions whose circuit break may still stand, so that listing them reads no others."""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from ..events import SECOND
from ..money import PICO
from ..stores.table import MIB, Lifetimes, Placement, Table
from ..stores.transaction import Transaction
from .session import SESSIONS, Session

_BY_COST: Final = "stopped"
_BY_TIME: Final = "halted"
_LARGEST_PAGE = 1000


class StoppedSession(Struct, frozen=True, array_like=True, gc=False):
    break_at: int = 0
    pico: int = 0
    by_operator: bool = False


def _place(stopped: StoppedSession, lifetimes: Lifetimes) -> Placement:
    ttl = 0 if not stopped.break_at else None if stopped.by_operator else lifetimes.sessions
    return ttl, _BY_COST, stopped.pico / PICO


def _place_halt(time: int, _: Lifetimes) -> Placement:
    return None if time else 0, _BY_TIME, time / SECOND


STOPPED = Table("sx", StoppedSession, lambda _: StoppedSession(), _place, capacity=4 * MIB)
HALTED = Table("sh", int, lambda _: 0, _place_halt, capacity=None)


def set_break(tx: Transaction, session: Session, time: int) -> None:
    """List a session at its present cost as stopped since `time`, or with 0 take it off the list."""
    session.break_at = time
    tx[STOPPED].overwrite(session.id, StoppedSession(time, session.pico, session.halt is not None))
    tx[HALTED].overwrite(session.id, time if session.halt else 0)


def halted(tx: Transaction, limit: int) -> list[str]:
    """The sessions that an operator has stopped, the latest first."""
    return [id for id, _ in tx.top(HALTED, _BY_TIME, 0, limit)]


def listed(tx: Transaction, expected: int) -> Iterator[Session]:
    """The most expensive first. About `expected` of them will be asked for."""
    offset, size = 0, min(max(expected, 1), _LARGEST_PAGE)
    while page := [id for id, _ in tx.top(STOPPED, _BY_COST, offset, size)]:
        tx.prefetch((SESSIONS, page))
        yield from (tx[SESSIONS][id] for id in page)
        offset, size = offset + size, min(2 * size, _LARGEST_PAGE)
