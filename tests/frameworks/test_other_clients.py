"""Providers' clients that `guard` does not take."""

import asyncio
import pkgutil
import subprocess
import sys

import pytest
from rig.guarded import HELLO, PRICES
from spanbrake.guard import BrakeError, guard_all
from spanbrake.regulator import Regulator

CLIENTS = ["groq:Groq", "together:Together", "cerebras.cloud.sdk:Cerebras"]


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize("is_async", [False, True])
def test_cap_of_two_calls_sends_two_and_the_refusal_is_not_retried(model, name, is_async):
    regulator = Regulator({"prices": PRICES, "budgets": [{"name": "cap", "calls": 2}]})
    make = pkgutil.resolve_name(name.replace(":", ":Async") if is_async else name)
    options = {"warm_tcp_connection": False} if "Cerebras" in name else {}

    def ask():
        client = make(api_key="test", base_url=model.anthropic_url, **options)
        reply = client.chat.completions.create(model="big", messages=HELLO)
        return asyncio.run(reply) if is_async else reply

    with guard_all(regulator, session="s"):
        ask(), ask()
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            ask()
    assert (len(model.requests), regulator.session("s")["cost_usd"]) == (2, "0.006")


@pytest.mark.parametrize("steps", ["import ollama; guard_all(brake)", "guard_all(brake); import ollama"])
def test_client_with_no_adapter_is_named_whenever_it_is_imported(steps):
    imports = "from spanbrake.guard import guard_all; from spanbrake.regulator import Regulator"
    program = f"{imports}; brake = Regulator(); {steps}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stderr.count("ollama is imported, and guard_all does not cover its calls") == 1
