"""Transactions on any backend."""

import time
from collections.abc import Callable

from .backend import Backend, StoreUnavailableError
from .draft import Draft
from .table import T, Transaction

_PATIENCE = 10.0


class DurableStore:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def transact(self, work: Callable[[Transaction], T], now: int) -> T:
        backend = self.backend
        if backend.remote:
            # Replicas mostly work on different traces, so each tries first without a lock.
            draft = Draft(backend)
            result = work(draft)
            if draft.commit(now, alone=False):
                return result
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            with backend.exclusive():
                draft = Draft(backend)
                result = work(draft)
                if draft.commit(now, alone=not backend.remote):
                    return result
        raise StoreUnavailableError(
            f"other writers changed the same records for {_PATIENCE:.0f} s; try again"
        )

    def view(self, work: Callable[[Transaction], T]) -> T:
        return work(Draft(self.backend))

    def sweep(self, now: int) -> None:
        self.backend.sweep(now)

    def close(self) -> None:
        self.backend.close()
