import pytest
from rig.clients import LIBRARIES
from rig.guarded import CONFIG, Bench
from rig.model import ScriptedModel
from spanbrake.guard import backlog, lifecycle, waiting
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


@pytest.fixture(autouse=True)
def patient_guard(request, monkeypatch):
    """Otherwise a stall would make a quick failure look like a hang, or cut short the wait for a backlog."""
    if not request.node.get_closest_marker("brake_hangs"):
        monkeypatch.setattr(lifecycle, "_SLOW_FAILURE_SECONDS", 30)
        monkeypatch.setattr(backlog, "_CATCH_UP_SECONDS", 30)


@pytest.fixture
def bench(model):
    return Bench(model, Regulator(CONFIG))


@pytest.fixture
def waits(monkeypatch):
    """The calls that have been told to wait."""
    found, pause = set(), waiting.Wait.pause
    monkeypatch.setattr(waiting.Wait, "pause", lambda self, names: found.add(self) or pause(self, names))
    return found


@pytest.fixture
def provider_env(model, monkeypatch):
    """Points every library's default client at the scripted model."""
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=LIBRARIES)
def library(request, provider_env):
    return LIBRARIES[request.param]
