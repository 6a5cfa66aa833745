"""Write-behind: answer at once from a draft, and commit it later from another thread.

If another process changed a record meanwhile, the commit fails as a whole and the same work is done
again on the true records. The store is therefore exact, and only the early answer can be out of date.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Generic, cast

from cachetools import LRUCache

from ..runtime import watch_forks
from .backend import ABSENT, StoreError, StoreUnavailableError
from .draft import Draft, Rows
from .durable import DurableStore
from .table import R, T, Table, Transaction

MAX_WAITING = 100_000
_REDO_SLICE = 500
_NEVER = -1


@dataclass(slots=True)
class _Job(Generic[T]):
    work: Callable[[Transaction], T]
    done: Callable[[T, T], None]
    told: T
    result: T


class _Glance(Draft):
    """Reads through a live draft and leaves no mark on it."""

    def __init__(self, draft: Draft) -> None:
        self.remote = False
        self._draft = draft

    def get(self, table: Table[R], key: str) -> R | None:
        return self._draft.peek(table, key)

    def prefetch(self, wanted: object) -> None:
        pass


class WriteBehind:
    def __init__(self, store: DurableStore) -> None:
        self._store = store
        self._backend = store.backend
        self.remote = store.backend.remote
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """The parent commits what it had waiting."""
        self._lock, self._flushing = threading.Lock(), threading.Lock()
        self._jobs: list[_Job[Any]] = []
        self._backlog: list[_Job[Any]] = []
        self._sealed: Rows = {}
        self._known: LRUCache[str, tuple[int, bytes]] = LRUCache(20_000)
        self._draft = self._new_draft()
        self._spoilt = False
        """The draft holds part of some work that failed."""
        self._now = 0

    def defer(self, work: Callable[[Transaction], T], now: int, done: Callable[[T, T], None]) -> T:
        """Do `work` without waiting. Once it is committed, `done` gets the early result and the true one."""
        with self._lock:
            if len(self._jobs) + len(self._backlog) >= MAX_WAITING:
                raise StoreError(f"{MAX_WAITING:,} spans are already waiting for the store")
            self._now = now
            try:
                result = work(self._draft)
            except BaseException:
                self._spoilt = True
                raise
            self._jobs.append(_Job(work, done, result, result))
        return result

    def glance(self, work: Callable[[Transaction], T]) -> T:
        """Read what this process knows, without waiting."""
        with self._lock:
            return work(_Glance(self._draft))

    def flush(self) -> None:
        committed: list[_Job[Any]] = []
        try:
            with self._flushing:
                self._commit(committed)
        finally:
            for job in committed:
                job.done(job.told, job.result)

    def transact(self, work: Callable[[Transaction], T], now: int) -> T:
        self.flush()
        result, draft = self._store.transact(lambda tx: (work(tx), cast(Draft, tx)), now)
        self._learn(draft)
        return result

    def view(self, work: Callable[[Transaction], T]) -> T:
        self.flush()
        return self._store.view(work)

    def sweep(self, now: int) -> None:
        self._store.sweep(now)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._store.close()

    def _commit(self, committed: list[_Job[Any]]) -> None:
        with self._lock:
            draft, jobs, now = self._draft, self._jobs, self._now
            redo, self._spoilt = self._spoilt or bool(self._backlog), False
            try:
                writes = draft.writes()
            except ValueError:
                writes, redo = [], True
            for key, value, *_ in writes:
                version = _NEVER if draft.is_amended(key) else draft.version if value else ABSENT
                self._sealed[key] = (version, value or b"")
            self._draft, self._jobs = self._new_draft(), []
            self._backlog += jobs
        if jobs and not redo:
            with nullcontext() if self.remote else self._backend.exclusive():
                landed = draft.commit(now, alone=False, writes=writes)
            if landed:
                committed += jobs
                self._backlog = []
                self._learn(draft, settled=True)
        if redo or self._backlog:
            self._redo(now, committed)

    def _redo(self, now: int, committed: list[_Job[Any]]) -> None:
        size, fault = _REDO_SLICE, None
        while jobs := self._backlog[:size]:
            try:
                results, draft = self._store.transact(
                    lambda tx, jobs=jobs: ([job.work(tx) for job in jobs], cast(Draft, tx)), now
                )
            except StoreUnavailableError:
                raise
            except Exception as error:
                # Work that can never be stored is singled out and dropped, so that it holds up no other.
                if size == 1:
                    fault = error
                    del self._backlog[0]
                size = 1
                continue
            for job, result in zip(jobs, results, strict=True):
                job.result = result
            committed += jobs
            del self._backlog[:size]
            self._learn(draft)
        with self._lock:
            # What came in meanwhile was worked out on records that proved wrong.
            self._draft, self._sealed = self._new_draft(), {}
            try:
                for job in self._jobs:
                    job.result = job.work(self._draft)
            except Exception:
                self._spoilt = True
        if fault:
            raise fault

    def _learn(self, draft: Draft, *, settled: bool = False) -> None:
        with self._lock:
            if self.remote:
                self._known.update(draft.rows)
            if settled:
                self._sealed = {}

    def _new_draft(self) -> Draft:
        draft = Draft(self._backend, self._read)
        draft.remote = False
        return draft

    def _read(self, keys: Sequence[str]) -> Rows:
        """Never over the network: a key that is not known is taken as absent, which the commit checks."""
        rows: Rows = {}
        if self.remote:
            rows = {key: self._known[key] for key in keys if key in self._known}
        else:
            with suppress(StoreError):
                rows = self._backend.read(keys)
        if sealed := self._sealed:
            rows.update((key, sealed[key]) for key in keys if key in sealed)
        return rows
