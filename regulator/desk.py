"""One transaction's work on sessions, and the updates that it will publish."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from .decisions import AnyDecision, CircuitBreak
from .detectors import DetectorState, Origin, UserMemory
from .events import SECOND, Event, ToolCall, ToolResult, TurnComplete
from .policy import Policy
from .sessions.session import BY_COST, BY_STOP, DECISIONS, SESSIONS, STEPS, STOPS, Session
from .stores import StoreError, Table, Transaction
from .stores.roll import Roll
from .updates import DecisionUpdate, Measure, ToolUpdate, Update

_log = logging.getLogger("spanbrake")
STOP_MEMORY = 86400


@cache
def _warn_once(fault: str) -> None:
    _log.exception("A detector failed with %s and was skipped; spend is still counted", fault)


MEMORY = Table("memory", UserMemory, capacity=10_000)


class StoredMemories(dict[str, UserMemory]):
    """Users' memories, read from the store on first use."""

    def __init__(self, tx: Transaction, users: dict[str, UserMemory] | None = None) -> None:
        super().__init__(users or {})
        self._tx = tx

    def __missing__(self, user: str) -> UserMemory:
        return self.setdefault(user, self._tx.get(MEMORY, user) or UserMemory())

    def stored(self, user: str | None) -> dict[str, UserMemory]:
        if user is not None:
            return {user: self[user]} if self[user].kinds else {}
        while page := self._tx.top(MEMORY, "memory", len(self), 500):
            self.update(page)
        return dict(self)

    def save(self) -> None:
        for user, memory in self.items():
            if memory.kinds:
                self._tx.put(MEMORY, user, memory, memory.keep_seconds, "memory", memory.updated // SECOND)
            else:
                self.erase(user)

    def erase(self, user: str) -> bool:
        if known := self._tx.get(MEMORY, user) is not None:
            self._tx.delete(MEMORY, user, "memory")
        return known


class Desk:
    def __init__(self, tx: Transaction, policy: Policy, now: int, *, carried: bool = False) -> None:
        self.tx, self.policy, self.now = tx, policy, now
        self.updates: list[Update] = []
        self._carried = carried
        self.memories = StoredMemories(tx)
        self._sessions: dict[str, Session] = {}

    def session(self, name: str, named: bool = True) -> Session:
        """The session, which is created if it is new and stored by `save`."""
        session = self._sessions.get(name)
        if session is None:
            session = self.tx.get(SESSIONS, name) or Session(name, named, DetectorState(), Roll(), Roll())
            self._sessions[name] = session
        return session

    def visit(self, session: Session, user: str, service: str, start: int, end: int) -> None:
        if end > session.updated:
            session.updated = end
        if start < session.started or not session.started:
            session.started = start
        session.user = user or session.user
        session.service = session.service or service

    def observe(self, session: Session, origin: Origin, events: Sequence[Event]) -> list[AnyDecision]:
        """Show events to the detectors, and record what they decide."""
        measures: list[Measure] = []
        try:
            decisions = self.policy.detectors.observe(
                session.conduct, origin, events, self.memories, measures
            )
        except StoreError:
            raise
        except Exception as error:
            _warn_once(type(error).__name__)
            decisions = []
        self.updates += measures
        for event in events:
            if type(event) is ToolResult:
                if event.quoted:
                    self.count_tools(session, (event.name,) if event.name else session.conduct.quoted)
            elif not session.has_replies and type(event) in (ToolCall, TurnComplete):
                session.has_replies = True
                self.count_tools(session, session.conduct.quoted)
        for decision in decisions:
            self.announce(session, decision)
        return decisions

    def count_tools(self, session: Session, names: Iterable[str]) -> None:
        for name in names:
            calls, errors = session.count_tool(name)
            if calls or errors:
                self.updates.append(ToolUpdate(session.service, name, calls, errors))

    def announce(self, session: Session, decision: AnyDecision) -> None:
        self.record(session, decision)
        self.updates.append(DecisionUpdate(decision, session.service, session.user, self._carried))

    def record(self, session: Session, decision: AnyDecision) -> None:
        DECISIONS.append(
            self.tx, session.id, session.decisions, self.storable(decision), self.policy.session_ttl
        )
        if isinstance(decision, CircuitBreak):
            self.tx.put(STOPS, session.id, self.now or 1, STOP_MEMORY, BY_STOP, self.now / 1e9)

    def storable(self, decision: AnyDecision) -> AnyDecision:
        return (
            replace(decision, content={})
            if decision.content and not self.policy.config.content.emit
            else decision
        )

    def save(self) -> None:
        tx, ttl = self.tx, self.policy.session_ttl
        self.memories.save()
        for name, session in self._sessions.items():
            if session.named or not _is_empty(session):
                tx.put(SESSIONS, name, session, ttl, BY_COST, session.pico / 1e12)
            else:
                STEPS.clear(tx, name, session.steps)
                tx.delete(SESSIONS, name, BY_COST)


def _is_empty(session: Session) -> bool:
    """Whether all of a stand-in has moved to the sessions that were named late."""
    return not (
        any(tally.llm_calls or tally.input_tokens or tally.output_tokens for tally in session.models.values())
        or any(tally.calls for tally in session.tools.values())
        or session.decisions.head
        or session.decisions.pages
        or not session.conduct.is_empty
    )
