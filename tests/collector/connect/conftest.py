import pytest
from spanbrake.collector.connect import connection


@pytest.fixture
def patient_hooks(monkeypatch):
    """For a hook that must reach the sidecar, even if the machine stalls."""
    monkeypatch.setattr(connection, "_HOOK_SECONDS", 60)
