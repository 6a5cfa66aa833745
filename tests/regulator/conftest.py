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
