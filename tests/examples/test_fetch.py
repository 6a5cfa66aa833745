import os
import subprocess
from pathlib import Path

import pytest
from rig.guarded import Bench, capped, usd
from rig.model import Reply, ScriptedModel
from rig.programs import need
from spanbrake.collector.sidecar import Sidecar

pytestmark = pytest.mark.heavy

AGENT = Path(__file__).parents[2] / "examples" / "fetch" / "agent.mjs"
TOKEN = {"SPANBRAKE_TOKEN": "sender"}


def run(budget, *script, questions=("One?",)):
    with ScriptedModel(*script) as model, Sidecar(capped(**budget), "memory", environment=TOKEN) as sidecar:
        env = os.environ | model.env | TOKEN | {"SPANBRAKE_URL": sidecar.http_url}
        done = subprocess.run(
            [need("node"), AGENT, "s", "u", *questions], env=env, capture_output=True, text=True
        )
        return done, model.requests, Bench(model, sidecar.regulator).money


def test_agent_is_stopped_at_its_cap():
    done, requests, money = run({"calls": 2}, "First.", "Second.", questions=["One?", "Two?", "Three?"])
    assert done.stdout.startswith("First.\nSecond.\nStopped: cost_cap_reached."), done.stderr
    assert (len(requests), money) == (2, (2, 0))


def test_agent_moves_to_the_cheaper_model():
    _, requests, money = run(
        {"usd": "0.0005", "on_exceed": "degrade_model", "degrade_to": {"gpt-4o-mini": "small"}}
    )
    assert ([request.model for request in requests], money) == (["small"], usd("0.0003"))


@pytest.mark.parametrize(("reply", "calls"), [(Reply(status=429), 0), (Reply("Hi", hang_up=True), 1)])
def test_failed_call_leaks_no_reservation(reply, calls):
    done, _, money = run({"calls": 2}, reply)
    assert (done.returncode, money) == (1, (calls, 0))
