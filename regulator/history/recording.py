"""Writing charges to the history. They are added up and stored once a commit."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from ..counters import total
from ..ids import MAX_SERVICES, bounded
from ..owner_keys import MODEL, PROVIDER, SERVICE, SESSION
from ..stores.transaction import Transaction
from ..updates import CostUpdate, FindingUpdate
from .records import PENDING, QUARTER, QUARTERS_A_DAY, SpendBucket
from .series import UNDECIDED, series_key

_Identity = tuple[Any, ...]
"""A charge's quarter hour, service, provider, model and undecided keys, then a pair for each of its names."""


class Recorder:
    """What one transaction adds to the history. It notes the charges' services in `services`."""

    def __init__(self, tx: Transaction, services: set[str], attributes: tuple[str, ...]) -> None:
        self._tx, self._services, self._attributes = tx, services, attributes
        self._by_session = SESSION in attributes
        self._rows: defaultdict[_Identity, list[Sequence[int]]] = defaultdict(list)
        self.findings: list[FindingUpdate] = []

    def add(self, charge: CostUpdate, counters: Sequence[int]) -> None:
        """Take a charge, with what `counters_of` gives for it."""
        self._rows[self._identity(charge)].append(counters)

    def store(self) -> None:
        """Add up the charges, and store the sums."""
        if not (self._rows or self.findings):
            return
        quarters = defaultdict[int, SpendBucket](partial(SpendBucket, attributes=self._attributes))
        for identity, rows in self._rows.items():
            quarters[identity[0]].add(_series(identity[1:]), total(rows) if len(rows) > 1 else rows[0])
            if identity[1] not in self._services and len(self._services) <= MAX_SERVICES:
                self._services.add(bounded(identity[1]))
        for found in self.findings:
            identity = self._identity(found.charge)
            cause, series, sign = f"{found.kind}:{found.tool}", _series(identity[1:]), found.sign
            quarters[identity[0]].add_avoidable(cause, series, sign * found.pico, sign, found.charge.session)
        append(self._tx, quarters)

    def _identity(self, charge: CostUpdate) -> _Identity:
        names = charge.names.copy()
        if self._by_session:
            names[SESSION] = charge.session
        else:
            names.pop(SESSION, None)
        quarter = charge.time // QUARTER
        return (quarter, charge.service, charge.provider, charge.model, charge.undecided, *names.items())


def append(tx: Transaction, quarters: dict[int, SpendBucket]) -> None:
    """Store spend, given by quarter hour, as pending records."""
    days: defaultdict[int, dict[int, SpendBucket]] = defaultdict(dict)
    for quarter, spend in quarters.items():
        days[quarter // QUARTERS_A_DAY][quarter] = spend
    for day, record in days.items():
        tx[PENDING].overwrite(f"{day}:{secrets.token_hex(8)}", record)


@lru_cache(maxsize=4096)
def _series(identity: _Identity) -> str:
    service, provider, model, undecided, *names = identity
    call = {SERVICE: bounded(service), PROVIDER: bounded(provider), MODEL: bounded(model)}
    return series_key(dict(names) | call | {UNDECIDED: " ".join(undecided)})
