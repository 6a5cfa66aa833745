"""Opening what earlier releases stored."""

from collections.abc import Callable, Iterator

from ..policy import Policy
from ..runtime import late_import
from ..stores import Store
from ..stores.backend import OldRecords, Write
from ..stores.durable import DurableStore


def migrated(store: Store, policy: Policy, clock: Callable[[], int]) -> Store:
    """The store, which is rewritten in the present format before its first use if it needs that."""

    def convert(old: OldRecords) -> Iterator[Write]:
        with late_import:  # Few starts need these modules.
            from . import budgets, sessions, traces
            from .conversion import Conversion
            from .history import Backfill

        conversion = Conversion(old, policy, clock())
        history = Backfill(conversion)
        # Budgets come first, as the others need to know what each is kept by.
        yield from budgets.convert(conversion)
        yield from sessions.convert(conversion, history)
        yield from traces.convert(conversion, history)
        yield from history.flush()
        yield from conversion.damaged

    if isinstance(store, DurableStore):
        store.backend.migrate_with(convert, clock())
    return store
