import itertools

import pytest
from rig.ledger import PRICES, STORES, Clock, store_url
from spanbrake.regulator import Regulator


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=STORES)
def url(request, tmp_path):
    with store_url(request.param, tmp_path) as found:
        yield found


@pytest.fixture
def regulate(clock):
    """Makes a regulator with these budgets, on the test's clock."""
    made = []

    def make(*budgets, store="memory", **config):
        named = [{"name": f"b{place}", **budget} for place, budget in enumerate(budgets)]
        made.append(Regulator({"prices": PRICES, "budgets": named, **config}, store, clock))
        return made[-1]

    yield make
    for regulator in made:
        regulator.close()


@pytest.fixture
def every_order(regulate):
    """The sessions, which must be the same however the spans come."""

    def run(spans, *fields, budgets=()):
        outcomes = []
        for order in [*([[one] for one in each] for each in itertools.permutations(spans)), [spans]]:
            regulator = regulate(*budgets)
            for batch in order * 2:
                regulator.ingest(batch)
            outcomes.append(
                {found["id"]: tuple(found[name] for name in fields) for found in regulator.sessions()}
            )
        assert [outcome for outcome in outcomes if outcome != outcomes[0]] == []
        return outcomes[0]

    return run
