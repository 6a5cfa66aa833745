import os

import pytest
from rig.model import ScriptedModel


@pytest.fixture(scope="session")
def running_model(tmp_path_factory):
    """Frameworks read their settings as they are imported, so these stay for the whole run."""
    # The Agents SDK shares its connections between event loops, and fails on one from an earlier loop.
    with ScriptedModel(keep_alive=False) as model:
        os.environ.update(model.env, OPENAI_API_BASE=model.openai_url, ANTHROPIC_API_BASE=model.anthropic_url)
        os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
        os.environ["DSPY_CACHEDIR"] = str(tmp_path_factory.mktemp("dspy"))
        yield model


@pytest.fixture
def model(running_model):
    running_model.script()
    running_model.requests.clear()
    return running_model
