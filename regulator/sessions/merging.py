"""Moving what a trace did under a provisional or a fallback session to the session that it has named.

This moves the detectors' state and the decisions. The spend moves with the ledger's corrections.
"""

from collections.abc import Sequence

from ..budgets.learned import LearnedLimits
from ..decisions import AnyDecision
from ..detectors import Detectors, DetectorState
from ..ledger import Charge, SessionMerge
from ..stored_corrections import MEMORIES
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
        provisional.named |= merge.session == merge.provisional  # An application may name the trace's id.
        if merge.trace and provisional.updated:
            leaving = [old for old in corrections if old.sign < 0 and old.session == provisional.id]
            calls = sum(old.calls for old in leaving if type(old) is CostUpdate)
            if calls < sum(totals.llm_calls for totals in provisional.models.values()):
                return self._move_one_trace(provisional, merge, leaving)
            provisional.named = False
        return self._move_whole(provisional, merge) if provisional.updated and not provisional.named else []

    def _move_whole(self, provisional: Session, merge: SessionMerge) -> list[AnyDecision]:
        sessions, user = self._sessions, merge.user or provisional.user
        times = (provisional.started, provisional.updated)
        session = sessions.visit(merge.session, merge.named, user, provisional.service, *times)
        sessions.move_decisions(provisional, session, self._tx.now)
        self._learned.merge(provisional.budgets, session.budgets)
        state, provisional.detectors = provisional.detectors, DetectorState()
        decisions = self._add_state(provisional, session, state)
        if state.quoted:
            sessions.move_quotes(provisional, session)
        return decisions

    def _move_one_trace(
        self, fallback: Session, merge: SessionMerge, leaving: Sequence[Charge]
    ) -> list[AnyDecision]:
        """A fallback session has calls of other traces too, so only this trace's part of it moves."""
        state = fallback.detectors.split_off(merge.trace) or DetectorState()
        if not (times := [turn.start for turn in state.recent] or [old.time for old in leaving]):
            return []
        for charge in leaving:
            _move_message(charge, fallback.detectors, state)
        session = self._sessions.visit(merge.session, True, merge.user, fallback.service, times[0], times[0])
        if state.recent:  # A break moves with the turn in which it arose.
            self._sessions.move_decisions(fallback, session, self._tx.now, merge.trace)
        return self._add_state(fallback, session, state)

    def _add_state(self, left: Session, session: Session, state: DetectorState) -> list[AnyDecision]:
        """Give a session the `state` that was taken from the one that is `left`."""
        session.has_replies |= left.has_replies
        session.has_telemetry |= left.has_telemetry
        if session.reported_user is None:
            session.reported_user = left.reported_user
        memories = self._tx[MEMORIES]
        decisions = self._detectors.merge(session.detectors, state, session.id, session.user, memories)
        self._sessions.recount_tools(left, state.quoted)
        self._sessions.recount_tools(session, session.detectors.quoted)
        return decisions


def _move_message(charge: Charge, old: DetectorState, new: DetectorState) -> None:
    """Messages are not counted by trace, but each call gave one reply and each tool one result."""
    if type(charge) is CostUpdate:
        if old.replies and charge.usage.output_tokens:
            old.replies, new.replies = old.replies - 1, new.replies + 1
    elif charge.ran is not None and old.own_results:
        old.own_results, new.own_results = old.own_results - 1, new.own_results + 1
        results, errors = old.quoted.get(charge.ran) or (0, 0)
        if results:
            failed = min(errors, charge.failed)
            old.count_quotes(charge.ran, -1, -failed)
            new.count_quotes(charge.ran, 1, failed)
