"""The recipes of docs/reference/frameworks.md, run in the environments of `.ci/frameworks`."""

import json
import re
import runpy
from pathlib import Path

import pytest
from rig.model import Reply, Tool
from spanbrake.guard import BrakeError, guard_all
from spanbrake.regulator import Regulator

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "frameworks.md").read_text()
SETUP = re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1]
RECIPES = {
    re.sub(r"\W+", "_", heading).lower(): code
    for heading, code in re.findall(r"^##+ ([^\n]*)\n[^#]*?^```py\n(.*?)^```", PAGE, re.M | re.S)
}


def run_file(folder, code, names=None):
    """Some frameworks read a tool's source, so the code must be in a file."""
    (path := folder / "program.py").write_text(code)
    return runpy.run_path(str(path), names)


@pytest.fixture(scope="module")
def program(running_model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPANBRAKE_STORE", "memory")
        return run_file(tmp_path_factory.mktemp("setup"), SETUP)


@pytest.fixture(params=RECIPES)
def run(request, program, tmp_path, monkeypatch, steady_clock):
    """Runs a recipe under a config, and gives the session's record and any refusal."""
    monkeypatch.chdir(tmp_path)
    regulator, session = program["brake"].regulator, request.node.name
    monkeypatch.setattr(regulator, "clock", steady_clock)

    def run(config):
        regulator.reconfigure(config)
        try:
            run_file(tmp_path, RECIPES[request.param], program | {"session": session})
        except Exception as error:
            assert BrakeError.find(error), f"not a refusal: {error!r}"  # noqa: PT017
        return regulator.session(session)

    return run


def looping(request):
    """Two calls in turn, since CrewAI itself ends a run that repeats one."""
    call = Tool("lookup_order", {"order_id": f"A-{1042 + request.number % 2}"})
    usage = {"input_tokens": 1000, "output_tokens": 100}
    if not request.tools and "<code>" in json.dumps(request.messages):
        return Reply(f"<code>\nprint(lookup_order(**{call.arguments}))\n</code>", **usage)
    return Reply(tools=[call], **usage) if request.tools and request.number < 20 else "I could not find it."


def stops(session):
    return {decision["reason"] for decision in session["decisions"] if decision["kind"] == "circuit_break"}


def test_cap_of_three_calls_sends_three_and_counts_three(run, model):
    model.script(looping)
    session = run({"budgets": [{"name": "cap", "calls": 3}]})
    assert (len(model.requests), session["llm_calls"], session["input_tokens"]) == (3, 3, 3000)
    assert (stops(session), session["estimated_usd"]) == ({"cost_cap_reached"}, "0")


def test_loop_is_warned_of_and_then_stopped(run, model, request):
    model.script(looping)
    session = run({})
    assert 3 < len(model.requests) == session["llm_calls"] < 20
    # DSPy writes a message after each round, and a warning is given again in each such turn.
    turns, warnings = (len(model.requests) + 1, 2) if "dspy" in request.node.name else (1, 1)
    assert (stops(session), session["turns"]) == ({"repeated_tool_call_loop"}, turns)
    notices = [json.dumps(request.body).count("<spanbrake-notice>") for request in model.requests]
    assert (notices[0], max(notices)) == (0, warnings)


@pytest.mark.parametrize("run", ["google_adk"], indirect=True)
def test_cap_per_user_holds_for_adks_own_user(run, model, program):
    model.script(looping)
    run({"budgets": [{"name": "each", "per": "user", "calls": 100, "overrides": {"u-42": 2}}]})
    assert len(model.requests) == program["brake"].regulator.budgets("each", "u-42")[0].spent == 2


def test_langchains_claude_with_its_default_limit_fits_under_a_dollar(model):
    from langchain.chat_models import init_chat_model

    with guard_all(Regulator({"budgets": [{"name": "cap", "usd": 1}]}), session="s"):
        assert init_chat_model("anthropic:claude-sonnet-4-6").invoke("Hi").text == "Done."
    # At $15 a million, half a dollar buys 33,333 tokens.
    assert 33_000 < model.requests[0].body["max_tokens"] < 36_000
