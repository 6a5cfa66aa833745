"""Storing what is left in the journals of processes that have ended."""

import logging
import threading
from collections.abc import Callable

import msgspec

from ..config import ConfigError, load_config
from ..policy import Policy
from ..runtime import log_once, watch_forks
from ..stores.journal import NewerJournalError, abandoned_journals
from ..stores.journal_jobs import replay
from .ingestion import Ingestion
from .runner import Runner

_WAIT_SECONDS = 3.0


class JournalRecovery:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._latest_policy = runner, (b"", runner.policy)
        self.on_error: Callable[[Exception], None] | None = None
        """Hears of spans that can never be stored."""
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def is_due(self) -> bool:
        """Whether `recover` would find a journal to commit."""
        folder = self._runner.store.journals
        if journal := next(abandoned_journals(folder), None) if folder else None:
            journal.close(delete=False)
        return journal is not None

    def recover(self, *, empty_too: bool = False) -> None:
        """Commit and delete each abandoned journal. `empty_too` also clears away those that hold nothing."""
        # A journal that another thread is committing does not look abandoned, yet is not in the store.
        if self._lock.acquire(timeout=_WAIT_SECONDS):
            try:
                self._commit_each(empty_too)
            finally:
                self._lock.release()

    def _commit_each(self, empty_too: bool) -> None:
        store = self._runner.store
        for journal in abandoned_journals(store.journals, empty_too=empty_too) if store.journals else ():
            stored = False
            try:
                replay(journal, self.restore, self._runner.commit, self.dropped)
                stored = True
            except (NewerJournalError, ConfigError) as error:
                message = "A journal cannot be read, and was left as it is: %s"
                log_once("journal format", logging.ERROR, message, error)
            finally:
                journal.close(delete=stored)

    def restore(self, header: bytes, entry: bytes) -> Ingestion | None:
        """The job that an entry holds, under the budgets and prices of the process that wrote it."""
        runner, (known, policy) = self._runner, self._latest_policy
        if header == runner.policy.journal_header:
            policy = runner.policy
        elif header != known:
            policy = Policy(load_config(msgspec.json.decode(header)), runner.texts)
            self._latest_policy = (header, policy)
        job = Ingestion((), 0, policy)
        return job if job.restore(entry) else None

    def dropped(self, error: Exception) -> None:
        """Report spans that can never be stored."""
        log_once("dropped spans", logging.ERROR, "Some spans could not be counted", error=error)
        if self.on_error:
            self.on_error(error)
