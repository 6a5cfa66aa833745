"""How much the application's thread does for a common span, counted in calls and not by a clock."""

import json
import sqlite3
import sys
from collections import Counter

import pytest
from rig.application import CALL, Application

BUDGET = {"budgets": [{"name": "month", "per": "user", "usd": 1000, "window": "month"}]}
RUNS, STEPS = 10, 10


def agent_run(app, number, content):
    root = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": f"s{number}", "user.id": "u"}
    history = [
        {"role": "user", "parts": [{"type": "text", "content": f"Fix the failing test number {number}"}]}
    ]
    with app.tracer.start_as_current_span("agent", attributes=root):
        for step in range(STEPS):
            id, arguments, result = (
                f"call-{number}-{step}",
                json.dumps({"line": step}),
                f"line {step} of the file",
            )
            chat = CALL | {"gen_ai.response.id": id, "gen_ai.usage.output_tokens": 100 * number + step}
            tool = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": "read",
                "gen_ai.tool.call.id": id,
            }
            if content:
                reply = {
                    "role": "assistant",
                    "parts": [{"type": "tool_call", "id": id, "name": "read", "arguments": arguments}],
                }
                chat |= {
                    "gen_ai.input.messages": json.dumps(history),
                    "gen_ai.output.messages": json.dumps([reply]),
                }
                tool |= {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
                answer = {"type": "tool_call_response", "id": id, "response": result}
                history += [reply, {"role": "tool", "parts": [answer]}]
            app.emit(chat), app.emit(tool)


def calls_per_span(app, content):
    """Calls of our own functions, and of SQLite's."""
    counts = Counter()

    def count(frame, event, target):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("spanbrake."):
            counts["ours"] += 1
        elif event == "c_call" and isinstance(getattr(target, "__self__", None), sqlite3.Connection):
            counts["sqlite"] += 1

    agent_run(app, 0, content)
    sys.setprofile(count)
    try:
        for number in range(1, RUNS + 1):
            agent_run(app, number, content)
    finally:
        sys.setprofile(None)
    assert app.brake.regulator.session(f"s{RUNS}")["llm_calls"] == STEPS
    return counts["ours"] / (RUNS * (2 * STEPS + 1)), counts["sqlite"]


@pytest.mark.parametrize(
    ("config", "store", "content", "most"),
    [
        (None, "memory", False, 63),
        (None, "memory", True, 86),
        (BUDGET, None, False, 72),
        (BUDGET, None, True, 95),
    ],
    ids=["memory, no content", "memory", "default store, no content", "default store"],
)
def test_common_span_takes_few_calls_and_reads_no_database(config, store, content, most):
    with Application(config, store) as app:
        ours, sqlite = calls_per_span(app, content)
    assert ours <= most
    assert sqlite == 0


def test_watching_a_config_file_adds_about_one_call_to_a_span(tmp_path):
    (path := tmp_path / "spanbrake.yaml").write_text(json.dumps(BUDGET))
    with Application(path, None) as app:
        ours, sqlite = calls_per_span(app, False)
    assert (ours <= 72 + 1, sqlite) == (True, 0)
