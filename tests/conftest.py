import os

import pytest
from hypothesis import HealthCheck, settings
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
def no_fault_logged_yet():
    log.last_seen.clear()
