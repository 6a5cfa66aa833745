"""Spend history for a ledger that had none.

Calls whose spans are still remembered enter it exactly, so that a later correction finds them. What else a
session spent is put at the session's start and marked approximate. That remainder is stored as the session's
totals and, apart from them, the negative of each exact call, so that no session need be held in memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from ..counters import Counters, counters_of
from ..history.recording import Recorder, append
from ..history.records import QUARTER, SpendBucket
from ..history.series import APPROXIMATE, series_key
from ..ids import bounded
from ..owner_keys import MODEL, SERVICE, SESSION, USER
from ..sessions.session import OTHER
from ..stores.backend import Write
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .conversion import Conversion
from .format_1 import OldSession

_HELD = 2000


class Backfill:
    """Builds the history in batches. Each `add` method gives the writes that are due."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self._by_session = SESSION in conversion.policy.config.history.attributes
        self._attributes = (SESSION,) if self._by_session else ()
        """Format 1 had no other attribute for all of its spend."""
        self._old_session = lru_cache(64)(self._read_session)
        self._charges: list[CostUpdate] = []
        self._approximate: list[tuple[int, str, Counters]] = []

    def add_session(self, session: OldSession) -> Iterator[Write]:
        """Add a session's totals as approximate spend."""
        for model, counters in session.counters.items():
            self._add_approximate(session, model, counters)
        return self._due()

    def add_charge(self, charge: CostUpdate) -> Iterator[Write]:
        """Add a call exactly, and take it out of its session's approximate spend."""
        self._charges.append(charge)
        if session := self._old_session(charge.session):
            model = charge.model if charge.model in session.models else OTHER
            self._add_approximate(session, model, Counters(*(-count for count in counters_of(charge)[:-1])))
        return self._due()

    def flush(self) -> Iterator[Write]:
        """The writes for all that was added since the last batch."""
        tx = Transaction(None)
        quarters = defaultdict[int, SpendBucket](lambda: SpendBucket(attributes=self._attributes))
        recorder = Recorder(tx, set(), self._attributes)
        for charge in self._charges:
            recorder.add(charge, counters_of(charge))
        recorder.store()
        for quarter, series, counters in self._approximate:
            quarters[quarter].add(series, counters)
        append(tx, quarters)
        self._charges, self._approximate = [], []
        yield from self._conversion.writes(tx)

    def _add_approximate(self, session: OldSession, model: str, counters: Counters) -> None:
        names = {SERVICE: bounded(session.service), USER: session.user, MODEL: bounded(model)}
        if self._by_session:
            names[SESSION] = session.id
        self._approximate.append(
            (session.started // QUARTER, series_key(names | {APPROXIMATE: "1"}), counters)
        )

    def _due(self) -> Iterator[Write]:
        return self.flush() if len(self._charges) + len(self._approximate) >= _HELD else iter(())

    def _read_session(self, id: str) -> OldSession | None:
        return self._conversion.get("s:" + id, OldSession)
