"""One page of the sessions that match a query."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from .events import SESSION
from .ledger.records import ARCHIVE, TRACES
from .pipeline import Pipeline
from .session_records import is_stopped, record
from .sessions import search
from .sessions.search import Match, SessionQuery
from .sessions.session import SESSIONS, Session

T = TypeVar("T")

_READ_AT_ONCE = 1000


class Reader(Protocol):
    """Runs work that only reads the store."""

    def __call__(self, work: Callable[[Pipeline], T], /) -> T: ...


class FoundSessions(NamedTuple):
    """What `Regulator.find_sessions` gives."""

    sessions: list[dict[str, Any]]
    matches: int
    """On all pages."""
    complete: bool
    """False if the store holds more sessions than one search reads."""


def find(read: Reader, query: SessionQuery, offset: int, limit: int, *, steps: bool) -> FoundSessions:
    """It reads in many short steps, so that spans are taken in between."""
    keys = read(lambda pipeline: search.session_keys(pipeline.tx))
    complete = len(keys) <= search.MAX_SEARCHED
    exact = query.text and read(lambda pipeline: followed(pipeline, query.text).id)
    keys = list(dict.fromkeys([SESSIONS.prefix + exact, *keys[: search.MAX_SEARCHED]]))
    found: list[Match] = []
    for start in range(0, len(keys), _READ_AT_ONCE):
        found += read(partial(_matches, keys[start : start + _READ_AT_ONCE], query, exact))
    found.sort()
    ids = [match.id for match in found[offset : offset + limit]]
    records = read(lambda each: [record(each, session, steps=steps) for session in _existing(each, ids)])
    return FoundSessions(records, len(found), complete)


def followed(pipeline: Pipeline, id: str) -> Session:
    """The session with this id, or else the one that the trace with this id has named."""
    sessions, tx = pipeline.sessions.records, pipeline.tx
    if sessions[id].exists:
        return sessions[id]
    trace = id.lower()
    return sessions[tx[TRACES][trace].names.get(SESSION) or tx[ARCHIVE][trace].names.get(SESSION) or id]


def _matches(keys: list[str], query: SessionQuery, exact: str, pipeline: Pipeline) -> list[Match]:
    found = search.matches(pipeline.tx, keys, query, exact)
    if not query.stopped:
        return found
    sessions = _existing(pipeline, [match.id for match in found])
    stopped = {session.id for session in sessions if is_stopped(session, pipeline.active(session))}
    return [match for match in found if match.id in stopped]


def _existing(pipeline: Pipeline, ids: list[str]) -> list[Session]:
    pipeline.tx.prefetch((SESSIONS, ids))
    return [session for id in ids if (session := pipeline.sessions.records[id]).exists]
