"""Moving what a trace did under a provisional or a fallback session to the session that it has named.

This moves the detectors' state and the decisions. The spend moves with the ledger's corrections.
"""

from collections.abc import Sequence

from ..budgets.learned import LearnedLimits
from ..corrections import MEMORIES
from ..decisions import AnyDecision
from ..detectors import Detectors, DetectorState
from ..ledger import Charge, SessionMerge
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .session import Session
from .tracking import Sessions


class SessionMerger:
    """Merges sessions within one transaction."""

    def __init__(
        self, tx: Transaction, sessions: Sessions, learned: LearnedLimits, detectors: Detectors
    ) -> None:
        self._tx, self._sessions, self._learned, self._detectors = tx, sessions, learned, detectors

    def merge(self, merge: SessionMerge, corrections: Sequence[Charge]) -> list[AnyDecision]:
        """Returns the decisions that neither session had raised. The `corrections` are yet to be applied."""
        provisional = self._sessions.records[merge.provisional]
        provisional.named |= merge.session == merge.provisional
        if merge.trace and provisional.updated:
            leaving = (old for old in corrections if old.sign < 0 and old.session == provisional.id)
            calls = sum(old.calls for old in leaving if type(old) is CostUpdate)
            if calls < sum(totals.llm_calls for totals in provisional.models.values()):
                return self._move_one_trace(provisional, merge)
            provisional.named = False
        return self._move_whole(provisional, merge) if provisional.updated and not provisional.named else []

    def _move_whole(self, provisional: Session, merge: SessionMerge) -> list[AnyDecision]:
        sessions, user = self._sessions, merge.user or provisional.user
        times = (provisional.started, provisional.updated)
        session = sessions.visit(merge.session, merge.named, user, provisional.service, *times)
        sessions.move_decisions(provisional, session, self._tx.now)
        self._learned.merge(provisional.budgets, session.budgets)
        session.has_replies |= provisional.has_replies
        state, provisional.detectors = provisional.detectors, DetectorState()
        decisions = self._add_state(session, state)
        if state.quoted:
            sessions.move_quotes(provisional, session)
        sessions.recount_tools(provisional, state.quoted)
        sessions.recount_tools(session, session.detectors.quoted)
        return decisions

    def _move_one_trace(self, fallback: Session, merge: SessionMerge) -> list[AnyDecision]:
        """A fallback session has calls of other traces too, so only this trace's turns and breaks move."""
        if (state := fallback.detectors.split_off(merge.trace)) is None:
            return []
        start = state.recent[0].start
        session = self._sessions.visit(merge.session, True, merge.user, fallback.service, start, start)
        self._sessions.move_decisions(fallback, session, self._tx.now, merge.trace)
        return self._add_state(session, state)

    def _add_state(self, session: Session, state: DetectorState) -> list[AnyDecision]:
        return self._detectors.merge(session.detectors, state, session.id, session.user, self._tx[MEMORIES])
