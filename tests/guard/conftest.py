import pytest
from rig.guarded import CONFIG, Bench
from rig.model import ScriptedModel
from spanbrake.regulator import Regulator


@pytest.fixture(scope="module")
def running_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(running_model):
    running_model.script()
    running_model.requests.clear()
    return running_model


@pytest.fixture
def bench(model):
    return Bench(model, Regulator(CONFIG))
