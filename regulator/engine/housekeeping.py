"""What a regulator does from time to time: close silent traces, compact the history, drop what expired."""

import logging
from collections import deque
from functools import partial

from .. import missing_usage
from ..events import SECOND
from ..history import compaction
from ..ledger import SILENCE, drop_traces, expired_traces, overdue_conversations, silent_traces
from ..pipeline import Pipeline
from ..runtime import log_once
from ..stores.table import DamagedRecordError
from .budget_sync import BudgetSync
from .recovery import JournalRecovery
from .runner import Runner

_EXPIRE_EVERY = 60 * SECOND
_COMPACT_EVERY = 30 * SECOND
_RUN_AT_LEAST_EVERY = 300 * SECOND
_MAX_AWAITED = 1000


class Housekeeping:
    def __init__(self, runner: Runner, budgets: BudgetSync, recovery: JournalRecovery) -> None:
        self._runner, self._budgets, self._recovery = runner, budgets, recovery
        # All is due at once, or a store that only short runs use would grow for ever.
        self._ran = self._expired = self._compacted = 0
        self._awaited = deque[tuple[int, str, str, str]](maxlen=_MAX_AWAITED)

    def await_usage(self, session: str, agent: str, user: str) -> None:
        """Warn the operator if a coding agent's usage does not arrive in time."""
        self._awaited.append((self._runner.clock() + missing_usage.PATIENCE, session, agent, user))

    def run(self) -> None:
        """Do each part that is due."""
        runner = self._runner
        now = self._ran = runner.clock()
        self.close_traces(now - int(runner.policy.config.retention.open_traces * SECOND))
        if abs(now - self._compacted) >= _COMPACT_EVERY:
            self._compacted = now
            self.estimate_unanswered(now - SILENCE)
            for day, keys in runner.read(lambda pipeline: compaction.due(pipeline.tx, pipeline.now)):
                runner.write(partial(_compact, day, keys))
            self._budgets.catch_up(now)
        if abs(now - self._expired) >= _EXPIRE_EVERY:
            self._expired = now
            self._recovery.recover(empty_too=True)
            for ids in runner.read(lambda pipeline: expired_traces(pipeline.tx, now)):
                runner.write(partial(_drop, ids))
            runner.store.sweep(now)
        while self._awaited and self._awaited[0][0] <= now:
            _, session, agent, user = self._awaited.popleft()
            if runner.read(partial(_lacks_usage, session)):
                missing_usage.warn_operator(session, agent, user)
        runner.policy.prices.refresh_if_due(now)

    def run_if_overdue(self) -> None:
        """For a regulator that has no thread of its own to call `run`."""
        if self._runner.clock() - self._ran > _RUN_AT_LEAST_EVERY:
            try:
                self.run()
            except DamagedRecordError as error:
                log_once("sweep", logging.ERROR, "Housekeeping was cut short: %s", error)

    def estimate_unanswered(self, heard_by: int | None = None) -> None:
        """Charge the coding agents' requests that have had no answer for too long.

        Without `heard_by`, no more records are expected, so it does not matter when a request came.
        """

        def overdue(pipeline: Pipeline) -> list[str]:
            return overdue_conversations(pipeline.tx, cut_off(pipeline), self._budgets.others_services())

        def cut_off(pipeline: Pipeline) -> int:
            return pipeline.now if heard_by is None else heard_by

        if conversations := self._runner.read(overdue):
            self._runner.write(lambda pipeline: pipeline.estimate_overdue(conversations, cut_off(pipeline)))

    def close_traces(self, silent_since: int) -> None:
        """Stop waiting for the roots of traces that have sent nothing since then."""
        runner = self._runner

        def silent(pipeline: Pipeline) -> list[str]:
            return silent_traces(pipeline.tx, silent_since, self._budgets.others_services())

        while runner.policy.rules and (ids := runner.read(silent)):
            runner.write(partial(_close, ids))


def _close(trace_ids: list[str], pipeline: Pipeline) -> None:
    for trace_id in trace_ids:
        pipeline.apply_corrections(pipeline.ledger.close(trace_id, pipeline.now))


def _lacks_usage(session: str, pipeline: Pipeline) -> bool:
    return missing_usage.is_overdue(pipeline.sessions.records[session], pipeline.now)


def _drop(trace_ids: list[str], pipeline: Pipeline) -> None:
    drop_traces(pipeline.tx, trace_ids)


def _compact(day: int, keys: list[str], pipeline: Pipeline) -> None:
    compaction.compact(pipeline.tx, day, keys, pipeline.policy.config.history)
