"""The example agents, run as a user runs them."""

import os
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from rig.model import ScriptedModel, always_call, call_then_answer
from rig.programs import need
from rig.sidecar import SidecarProcess

EXAMPLES = Path(__file__).parents[2] / "examples"
CALL_USD = Decimal("0.000027")  # 100 tokens in at $0.15 a million, and 20 out at $0.60.


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    root, installed = (
        tmp_path_factory.mktemp("checkout"),
        shutil.ignore_patterns("node_modules", "*-lock.json"),
    )
    for part in ("guard/node", "examples/vercel_ai"):
        folder = shutil.copytree(EXAMPLES.parent / part, root / part, ignore=installed)
    subprocess.run(
        [need("npm"), "install", "--no-audit", "--prefer-offline"], cwd=folder, check=True, timeout=600
    )
    return folder


@pytest.fixture(
    params=["openai", "pydantic_ai", "langgraph", pytest.param("vercel_ai", marks=pytest.mark.heavy)]
)
def run(request, tmp_path):
    """Gives the lines that the example printed, and how many calls reached the model."""

    def run(script, *command, **env):
        with ScriptedModel(*[script] * 30, "The loop was not stopped.") as model:
            done = subprocess.run(
                command,
                env=os.environ | model.env | env,
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=180,
            )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines(), len(model.requests)

    if request.param == "vercel_ai":
        program = need("node"), request.getfixturevalue("node_project") / "agent.js"
        with SidecarProcess(tmp_path) as sidecar:
            yield lambda script: run(script, *program, SPANBRAKE_URL=sidecar.http_url)
    else:
        yield lambda script: run(script, sys.executable, EXAMPLES / request.param / "agent.py")


def test_looping_agent_is_stopped_and_each_call_is_charged_once(run):
    (verdict, spend), calls = run(always_call)
    assert verdict.startswith("Stopped: repeated_tool_call_loop. ")
    # The tenth repeat follows call 11. With no tool span, it is first seen in the next prompt.
    assert calls in (11, 12)
    assert spend == f"{calls} model calls cost ${calls * CALL_USD}"


def test_healthy_agent_gives_its_answer(run):
    assert run(call_then_answer) == (["Done.", "2 model calls cost $0.000054"], 2)
