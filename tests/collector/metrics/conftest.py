from itertools import count

import pytest
from rig.metrics import Scrape
from spanbrake.collector.metrics import Metrics
from spanbrake.regulator import Cost, Observation, Regulator, Usage

SECOND = 10**9
NOON = 1_780_000_000 * SECOND
PRICES = {
    "acme-1": {"input": 1, "output": 2, "cache_read": 0.1, "cache_write": 1.25},
    "acme-2": {"input": 10},
}


class Bench:
    """A real regulator with its metrics, on a clock that the test moves."""

    def __init__(self, store="memory", **config):
        self.now = NOON
        self.regulator = Regulator({"prices": PRICES, **config}, store, lambda: self.now)
        self.metrics = Metrics(self.regulator)
        self._ids = count(1)

    def span(self, tokens=None, *, trace=None, span=None, parent="", names=None, service="shop", **cost):
        """Two seconds long. By default a call to acme-1, where a million input tokens cost a dollar."""
        number = next(self._ids)
        usage = Usage(tokens) if isinstance(tokens, int) else tokens
        seconds = cost.pop("seconds", 2)
        return Observation(
            f"{trace or 10**9 + number:032x}",
            span or f"{number:016x}",
            parent,
            self.now - seconds * SECOND,
            self.now,
            names,
            service=service,
            cost=Cost(**{"model": "acme-1", "provider": "acme", **cost}, usage=usage)
            if usage or cost
            else None,
        )

    def send(self, *args, **options):
        self.regulator.ingest([self.span(*args, **options)])

    def wait(self, seconds):
        self.now += seconds * SECOND

    def scrape(self, **options):
        return Scrape(self.metrics, **options)


@pytest.fixture
def bench_with():
    made = []
    yield lambda *args, **config: made.append(Bench(*args, **config)) or made[-1]
    for bench in made:
        bench.metrics.close()
        bench.regulator.close()


@pytest.fixture
def bench(bench_with):
    return bench_with()
