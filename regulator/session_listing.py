"""Listing sessions: the most expensive, the stopped ones, or those that match a query."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from .decisions import CircuitBreak, strictest
from .events import SECOND
from .ledger.records import ARCHIVE, TRACES
from .owner_keys import SESSION, resolved
from .pipeline import Pipeline
from .session_records import is_stopped, record
from .sessions import search
from .sessions.public import SessionRecord
from .sessions.search import Match, SessionQuery
from .sessions.session import BY_COST, BY_STOP, SESSIONS, STOP_SECONDS, STOPS, Session
from .sessions.stopped import halted, listed

T = TypeVar("T")

_READ_AT_ONCE = 1000
_WRITE_AT_ONCE = 200
_MAX_COUNTED = 5000


class RunsOnPipeline(Protocol):
    """Runs work in a transaction of its own."""

    def __call__(self, work: Callable[[Pipeline], T], /) -> T: ...


class FoundSessions(NamedTuple):
    """What `Regulator.find_sessions` gives."""

    sessions: list[SessionRecord]
    matches: int
    """On all pages."""
    complete: bool
    """False if the store holds more sessions than one search reads."""


def most_expensive(pipeline: Pipeline, offset: int, limit: int, *, steps: bool) -> list[SessionRecord]:
    page = pipeline.tx.top(SESSIONS, BY_COST, offset, limit)
    return [record(pipeline, session, steps=steps) for _, session in page if not session.only_checked]


def stopped(
    pipeline: Pipeline, offset: int, limit: int, *, steps: bool
) -> tuple[list[SessionRecord], list[str]]:
    """A page of the sessions under a circuit break, and the ids of those passed whose break has ended."""
    standing, ended = list[Session](), list[str]()
    for session in listed(pipeline.tx, offset + limit):
        if len(standing) >= offset + limit:
            break
        if session.exists and is_stopped(session, pipeline.active(session)):
            standing.append(session)
        else:
            ended.append(session.id)
    return [record(pipeline, session, steps=steps) for session in standing[offset:]], ended


def unlist(write: RunsOnPipeline, ids: list[str]) -> None:
    """Take sessions whose break has ended unseen, as when a window turns, off the list of stopped ones."""

    def confirm(ids: list[str], pipeline: Pipeline) -> None:
        for session in _prefetched(pipeline, ids):
            pipeline.confirm_break(session)

    for start in range(0, len(ids), _WRITE_AT_ONCE):
        write(partial(confirm, ids[start : start + _WRITE_AT_ONCE]))


def count_stopped(pipeline: Pipeline) -> dict[str, int]:
    """How many sessions are under a circuit break from the past day, or an operator's stop, by reason."""
    stops = pipeline.tx.top(STOPS, BY_STOP, 0, _MAX_COUNTED)
    ids = {id for id, time in stops if time > pipeline.now - STOP_SECONDS * SECOND}
    sessions = _prefetched(pipeline, [*ids.union(halted(pipeline.tx, _MAX_COUNTED))])
    decisions = (strictest(pipeline.active(session)) for session in sessions)
    return dict(Counter(found.reason for found in decisions if isinstance(found, CircuitBreak)))


def find(read: RunsOnPipeline, query: SessionQuery, offset: int, limit: int, *, steps: bool) -> FoundSessions:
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
    return sessions[resolved(tx[ARCHIVE][trace].names | tx[TRACES][trace].names).get(SESSION, id)]


def _matches(keys: list[str], query: SessionQuery, exact: str, pipeline: Pipeline) -> list[Match]:
    found = search.matches(pipeline.tx, keys, query, exact, pipeline.policy.prices.canonical)
    if not query.stopped:
        return found
    sessions = _existing(pipeline, [match.id for match in found])
    stopped = {session.id for session in sessions if is_stopped(session, pipeline.active(session))}
    return [match for match in found if match.id in stopped]


def _prefetched(pipeline: Pipeline, ids: list[str]) -> list[Session]:
    pipeline.tx.prefetch((SESSIONS, ids))
    return [pipeline.sessions.records[id] for id in ids]


def _existing(pipeline: Pipeline, ids: list[str]) -> list[Session]:
    return [session for session in _prefetched(pipeline, ids) if session.exists]
