"""Jobs, which are work that can wait in a journal, and committing them to a store."""

from collections.abc import Callable
from itertools import islice
from typing import Final, Protocol

from .backend import StoreError
from .journal import JournalFile
from .table import DamagedRecordError
from .transaction import Transaction

JOBS_PER_COMMIT: Final = 200


class Job(Protocol):
    """Some work that can wait in a journal. Running it again on what it stored changes nothing."""

    def __call__(self, tx: Transaction) -> object:
        """Make its changes. It may be run several times before one run is committed."""
        ...

    def journal_entry(self) -> tuple[bytes, bytes]:
        """Its header and its entry, after its first run. Neither holds text or a line break.

        A job whose entry is empty is not journalled.
        """
        ...

    def drop_text(self) -> None:
        """Free the memory that its text takes. It can then be run again only from its journal entry."""
        ...


Restore = Callable[[bytes, bytes], Job | None]
"""Makes a job of a journal's header and entry, or gives None if the entry cannot be read."""
Transact = Callable[[Callable[[Transaction], None]], object]


def run_jobs(jobs: list[Job], transact: Transact, on_error: Callable[[Exception], None]) -> None:
    """Commit jobs together. One that fails holds up no other."""

    def work(tx: Transaction) -> None:
        for job in jobs:
            job(tx)

    try:
        transact(work)
    except Exception as error:
        if isinstance(error, StoreError) and not isinstance(error, DamagedRecordError):
            raise
        if len(jobs) == 1:
            on_error(error)
        else:
            for job in jobs:
                run_jobs([job], transact, on_error)


def replay(
    journal: JournalFile, restore: Restore, transact: Transact, on_error: Callable[[Exception], None]
) -> None:
    """Commit a journal's entries, a few at a time."""
    jobs = filter(None, (restore(header, entry) for header, entry in journal.entries()))
    while some := list(islice(jobs, JOBS_PER_COMMIT)):
        run_jobs(some, transact, on_error)
