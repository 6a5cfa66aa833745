"""Live state in memory over a journal: answer at once, and commit later from another thread.

Jobs run on cached records, and take a key that is not cached to hold nothing. The commit checks both.
If it finds otherwise, the jobs are run again on the true records. The store is therefore exact, and only
an early answer can be out of date.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from ..runtime import log_once, watch_forks
from ..updates import Update
from .backend import StoreError, StoreUnavailableError, new_version
from .backpressure import JOBS_BETWEEN_PAUSES, Backpressure
from .cache import NO_ROW, Cache
from .durable import DurableStore, Merged
from .journal import JournalFile
from .journal_jobs import JOBS_PER_COMMIT, Job, Restore, replay, run_jobs
from .store import T
from .table import MIB, Table, encode
from .transaction import Commit, Pause, Transaction

MAX_JOB_BYTES = 12 * MIB
"""Beyond this, waiting jobs drop their text, and only the journal can run them again."""
MAX_JOURNAL_BYTES = 8 * MIB
"""When their entries pass this, waiting jobs and their records leave memory altogether."""
MAX_DISK_BYTES = 1024 * MIB
"""When this much waits in the journal alone, further jobs are refused."""
_FULL = "The journal in %s is full (1 GiB), so no more spans can be counted until the store is back"
_FLUSH_WAIT_SECONDS = 5.0
_COMMIT_WAIT_SECONDS = 0.05
_CACHE_SHARE = 4
_UNBOUNDED_TABLE_BYTES = 16 * MIB


class EarlyWrite(NamedTuple):
    """What a job must have in the store before it may run."""

    read: list[tuple[Table[Any], str]]
    """The records that must be in the store as they were when this process read them."""
    writes: list[tuple[Table[Any], str, Any]]
    """Each of these is among those that were `read`."""


def _cache_size(table: Table[Any]) -> int:
    return (table.capacity or _UNBOUNDED_TABLE_BYTES) // _CACHE_SHARE


class _Batch:
    """The jobs between two commits."""

    def __init__(self, journal: JournalFile) -> None:
        self.journal = journal
        self.jobs: list[Job] = []
        self.wrote_early: list[Job] = []
        """The jobs that have a part of their work in the store. No journal holds the rest."""
        self.journaled = 0
        """How many bytes the entries of `jobs` take."""
        self.shed = 0
        """How many bytes the entries of the jobs that have left memory take."""
        self.in_memory = True
        """All of its jobs are in `jobs`, with their text."""
        self.intact = True
        """The open transaction holds all of its jobs' work and nothing else."""


class BufferedStore:
    """A `Store` that also takes jobs, which it journals at once and commits at the next `flush`.

    `publish` hears the updates of the jobs that were stored, and `on_error` of each job that never can be.
    """

    def __init__(
        self,
        store: DurableStore,
        restore: Restore,
        publish: Callable[[Sequence[Update]], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        assert store.journals
        self._store, self._restore, self._publish, self._on_error = store, restore, publish, on_error
        self.journals, self.remote = store.journals, store.backend.remote
        self._cache, self._backpressure = Cache(_cache_size), Backpressure()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """Start with no jobs. The parent commits those that were waiting."""
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._open = Transaction(None, self._cache)
        self._batch, self._spare = _Batch(JournalFile(self.journals)), JournalFile(self.journals)
        self._unsaved: _Batch | None = None
        """The batch before the open one, until it is committed."""
        self.behind = False
        """A commit has failed, and not all that waited since has been stored."""

    @property
    def waiting(self) -> bool:
        """Whether any job is yet to be committed."""
        return bool(self._batch.jobs or self._unsaved) or not self._batch.intact

    def defer(self, job: Job, *, sync: bool = False) -> bool:
        """Run a job and journal it, without waiting for the store. False if it is not safe on disk.

        A job that the journal cannot hold raises `StoreUnavailableError`, but still informs early answers.
        """
        with self._lock:
            batch = self._batch
            try:
                job(self._open)
                header, entry = job.journal_entry()
                batch.journaled += len(entry)
                if batch.shed >= MAX_DISK_BYTES:
                    log_once("journal full", logging.ERROR, _FULL, self.journals)
                    raise StoreUnavailableError(_FULL % self.journals)
                written = not entry or batch.journal.append(header, entry)
                batch.jobs.append(job)
            except BaseException as error:
                batch.intact = False
                if not isinstance(error, StoreUnavailableError):
                    # The commit runs it again, as the cause may be Ctrl-C, or work that another job put off.
                    batch.jobs.append(job)
                raise
            finally:
                if self._open.size > MAX_JOB_BYTES or batch.journaled > MAX_JOURNAL_BYTES:
                    self._shed(batch)
        if len(batch.jobs) % JOBS_BETWEEN_PAUSES == 0:
            self._backpressure.pause_if_due(len(batch.jobs))
        return written and batch.journal.sync() if sync else written

    def defer_after_write(
        self, prepare: Callable[[Transaction], EarlyWrite | None], job: Job, wait: bool
    ) -> bool:
        """Store a few records now, with no wait for the disk, and then defer a job. False if neither is done.

        `prepare` works them out on the records in memory, and must change none. Without `wait`, it gives up
        if another writer is at work.
        """
        if not self._flushing.acquire(timeout=_COMMIT_WAIT_SECONDS if wait else 0):
            return False
        try:
            with self._lock:
                tx = self._open
                if self._unsaved or not self._batch.intact or (early := self._peek(prepare)) is None:
                    return False
                expected = {table.prefix + key: tx[table].version(key) for table, key in early.read}
                now, lifetimes = tx.now, tx.lifetimes.at(tx.now)
            writes = [
                (table.prefix + key, encode(record), *table.place(record, lifetimes))
                for table, key, record in early.writes
            ]
            version = new_version()
            if not self._store.write_unsynced(expected, writes, version, now, wait):
                return False
            with self._lock:
                for (table, key, _), write in zip(early.writes, writes, strict=True):
                    tx[table].bases[key] = (version, write[1], None, None)
                self._batch.wrote_early += [job] if writes else ()
            self.defer(job)
            return True
        finally:
            self._flushing.release()

    def flush(self) -> None:
        """Commit what waits. If that raises, it goes on waiting."""
        # Catching up after an outage can take long, and those who ask meanwhile must not wait for it.
        if not self._flushing.acquire(timeout=0.1 if self.behind else _FLUSH_WAIT_SECONDS):
            self.behind = True
            raise StoreUnavailableError("earlier spans are still being stored; try again")
        updates: list[Update] = []
        try:
            if self._unsaved:
                self._redo(self._unsaved, updates)
            self._commit(updates)
            self.behind = False
        except StoreError:
            self.behind = True
            raise
        finally:
            self._flushing.release()
            self._publish(updates)

    def transact(self, work: Callable[[Transaction], T], pause: Pause = None) -> T:
        """Commit the waiting jobs, and then `work`."""
        self.flush()
        result, commit, merged = self._store.execute(work, pause, self._cache)
        with self._lock:
            commit.remember(self._cache)
            self._cache_merged(merged)
        return result

    def view(self, work: Callable[[Transaction], T]) -> T:
        """Commit the waiting jobs, and then read the store."""
        self.flush()
        return self._store.view(work)

    def peek(self, work: Callable[[Transaction], T]) -> T:
        """The same as `view`."""
        return self.view(work)

    def peek_cached(self, work: Callable[[Transaction], T]) -> T:
        """Read what this process knows, without waiting."""
        with self._lock:
            return self._peek(work)

    def refresh(
        self, read: Callable[[Transaction], object], shared: Iterable[Table[Any]], count: int
    ) -> None:
        """Cache what `read` reads, and read again the `count` latest records of each `shared` table."""
        with self._flushing:
            if self._unsaved:
                return
            with self._lock:
                wanted = [(table, list(islice(reversed(self._cache[table].rows), count))) for table in shared]
            fresh = Cache(lambda _: None)
            tx = Transaction(self._store.backend, fresh)
            self._store.view(lambda _: (read(tx), tx.prefetch(*wanted)))
            with self._lock:
                for table, found in fresh.items():
                    cached = self._cache[table]
                    changed = [
                        row for row in found.rows.items() if row[1][0] != cached.rows.get(row[0], NO_ROW)[0]
                    ]
                    cached.update(changed, {})

    def probe(self) -> None:
        """Raise `StoreError` unless a write works."""
        self._store.probe()

    def sweep(self, now: int) -> None:
        """Drop what has expired."""
        self._store.sweep(now)

    def close(self) -> None:
        """What cannot be committed stays in the journal, for whoever opens the store next."""
        try:
            self.flush()
        finally:
            with self._lock:
                for journal in (self._batch.journal, self._spare):
                    journal.close(delete=not self.waiting)
            self._store.close()

    def _peek(self, work: Callable[[Transaction], T]) -> T:
        try:
            return work(self._open)
        except BaseException:
            self._batch.intact = False  # It may have done a part of the work that the jobs put off.
            raise

    def _shed(self, batch: _Batch) -> None:
        """Free memory when too much waits. The batch can then be run again only from its journal."""
        batch.in_memory, self._open.size = False, 0
        for job in batch.jobs:
            job.drop_text()
        if batch.journaled > MAX_JOURNAL_BYTES:
            batch.shed += batch.journaled
            batch.jobs, batch.journaled, batch.intact = [], 0, False
            self._seal()

    def _seal(self) -> Commit | None:
        """Move the open transaction's records into the cache, as if they were stored already."""
        tx, self._open = self._open, Transaction(None, self._cache)
        try:
            commit = tx.finish()
        except Exception:
            return None  # Running the jobs again, one by one, finds the one that is at fault.
        commit.remember(self._cache)
        return commit

    def _commit(self, updates: list[Update]) -> None:
        """Start a new batch and store the last one. Its updates are added to `updates` once it is stored."""
        with self._lock:
            if (batch := self._batch).intact and not batch.jobs:
                self._open = Transaction(None, self._cache)  # What it read may be older than what is cached.
                return
            self._batch, self._spare, self._unsaved = _Batch(self._spare), batch.journal, batch
            commit = self._seal()  # If Ctrl-C cuts this short, the next flush runs the batch again.
        if commit and batch.intact and (merged := self._store.commit(commit)) is not None:
            updates += commit.updates
            with self._lock:
                self._cache_merged(merged)
            self._saved(batch)
            return
        self._redo(batch, updates, commit)

    def _redo(self, batch: _Batch, updates: list[Update], failed: Commit | None = None) -> None:
        """Run a batch again on the true records. Until that is done, the cache keeps its early answers."""
        stored = Cache(_cache_size)

        def execute(work: Callable[[Transaction], None]) -> None:
            _, commit, merged = self._store.execute(work)
            commit.remember(stored)
            for table, key, row in merged:
                stored[table].update([(key, row)], {})
            # A journal may hold more updates than memory should.
            (updates.extend if batch.in_memory else self._publish)(commit.updates)

        if batch.in_memory:
            while jobs := batch.jobs[:JOBS_PER_COMMIT]:
                run_jobs(jobs, execute, self._on_error)
                del batch.jobs[:JOBS_PER_COMMIT]
        else:
            batch.jobs = []
            self._store.probe()
            if batch.wrote_early:
                run_jobs(batch.wrote_early, execute, self._on_error)
                batch.wrote_early = []
            replay(batch.journal, self._restore, execute, self._on_error)
        with self._lock:
            if failed is None:
                self._cache.clear()
            for records, changes in failed.tables if failed else ():
                self._cache[records.table].update([(change[0], NO_ROW) for change in changes], {})
            for table, found in stored.items():
                self._cache[table].update(found.rows.items(), {})
            self._rerun(self._batch)
        self._saved(batch)

    def _rerun(self, batch: _Batch) -> None:
        """Run again the jobs that came during a redo, as the records that they read proved wrong."""
        self._open, batch.intact = Transaction(None, self._cache), False
        if batch.in_memory:
            try:
                for job in batch.jobs:
                    job(self._open)
                batch.intact = True
            except Exception:
                self._open = Transaction(None, self._cache)

    def _saved(self, batch: _Batch) -> None:
        batch.journal.clear()
        self._unsaved = None

    def _cache_merged(self, merged: Merged) -> None:
        for table, key, row in merged:
            self._cache[table].update([(key, row)], {})
            # The open transaction may hold the record from before the merge, with the same version number.
            self._open.mark_stale(table, key)
