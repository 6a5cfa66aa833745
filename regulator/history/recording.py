"""Writing charges to the history. A span pays only for an append; the rest is done once a commit."""

import secrets
from collections import defaultdict
from functools import lru_cache
from typing import Any

from ..events import MODEL, PROVIDER, SERVICE, SESSION
from ..ids import MAX_SERVICES, bounded
from ..stores.transaction import Transaction
from ..updates import CostUpdate, FindingUpdate
from .records import PENDING, QUARTER, QUARTERS_A_DAY, Counters, SpendBucket
from .series import UNDECIDED, series_key

_Identity = tuple[Any, ...]
"""A charge's quarter hour, service, provider, model and undecided keys, then a pair for each of its names."""
_ZEROS = list(Counters())


class Recorder:
    """What one transaction adds to the history. It notes the charges' services in `services`."""

    def __init__(self, tx: Transaction, services: set[str], *, by_session: bool) -> None:
        self._tx, self._services, self._by_session = tx, services, by_session
        self.charges: list[CostUpdate] = []
        self.findings: list[FindingUpdate] = []

    def store(self) -> None:
        """Add up the charges, and store the sums."""
        if not (self.charges or self.findings):
            return
        quarters: defaultdict[int, SpendBucket] = defaultdict(SpendBucket)
        for identity, counters in self._sum_charges().items():
            quarters[identity[0]].add(_series(identity[1:]), counters)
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

    def _sum_charges(self) -> dict[_Identity, list[int]]:
        """The lists are in the order of `Counters`."""
        sums: defaultdict[_Identity, list[int]] = defaultdict(_ZEROS.copy)
        for charge in self.charges:
            row, sign, usage = sums[self._identity(charge)], charge.sign, charge.usage
            row[0] += sign * charge.pico
            row[1] += sign * charge.calls
            row[2] += sign * usage.input_tokens
            row[3] += sign * usage.cache_read_tokens
            row[4] += sign * usage.cache_write_tokens
            row[5] += sign * usage.output_tokens
            row[6] += sign * usage.reasoning_tokens
            if charge.estimated_pico or charge.unpriced or charge.unmetered or charge.error:
                row[7] += sign * charge.unpriced
                row[8] += sign * charge.unmetered
                row[9] += sign * bool(charge.error)
                row[10] += sign * charge.estimated_pico
                row[11] += sign * (charge.tokens - usage.input_tokens - usage.output_tokens)
        return sums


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
