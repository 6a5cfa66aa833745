import os
import sys

import pytest
from hypothesis import HealthCheck, settings
from rig.steady_clock import SteadyClock
from spanbrake.regulator.runtime import log

# Tests start many Python processes, each of which would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """No test may touch the real default ledger."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_settlement_left_waiting():
    """One would be retried for ever, and reach any later test's sidecar that got the same port."""
    yield
    if module := sys.modules.get("spanbrake.guard.background"):
        for backlog in module.background._backlogs.copy():
            backlog._waiting.clear()
            backlog._probe = None


@pytest.fixture(autouse=True)
def no_sidecar_known_yet():
    """A guard takes over a URL's journals only once, and an earlier test may have had the same port."""
    if module := sys.modules.get("spanbrake.guard.options"):
        module._of_sidecars.clear()


@pytest.fixture(autouse=True)
def no_fault_logged_yet():
    log.last_seen.clear()


@pytest.fixture
def steady_clock(monkeypatch):
    return SteadyClock(monkeypatch)
