import os
import re
import subprocess
import sys

import pytest
from rig.programs import free_port
from spanbrake.collector.demo import run_demo

# The model libraries are installed for other tests, but a user of the demo has none of them.
MAIN = """
import sys
sys.modules.update(dict.fromkeys(["openai", "anthropic", "pydantic_ai", "pytest"]))
from spanbrake.collector.cli import main
main(["demo"])
"""


@pytest.mark.usefixtures("steady_clock")
def test_demo_shows_a_break_a_stop_and_a_cheaper_model_with_their_spend(capsys, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    before = dict(os.environ)
    run_demo()
    assert dict(os.environ) == before
    opening, healthy, looping, stopped, degraded, *report = map(
        " ".join, map(str.split, re.split(r"\n\s*\n", capsys.readouterr().out))
    )

    assert "The model is scripted" in opening
    # Call n has 1,600 + 800n tokens in and 80 out: at $2.50 and $10 a million, or $0.15 and $0.60.
    assert "decision continue spend $0.0264 in 3 model calls" in healthy
    assert "circuit_break (repeated_tool_call_loop)" in looping
    assert 'on the span "execute_tool lookup_order"' in looping
    assert "tool=lookup_order" in looping
    assert 'spanbrake_sessions_stopped{reason="repeated_tool_call_loop"} 1' in looping
    assert "$0.5160 in 20 model calls" in looping
    assert "BrakeError in place of model call 7 spend $0.0708 in 6 model calls, which is 86% less" in stopped
    assert "degrade_model" in degraded
    assert "$0.0392 in 4 model calls to gpt-4o $0.0043 in 4 model calls to gpt-4o-mini" in degraded
    # Eight prompts of 12,400 to 18,000 tokens cost $0.3648 at $3 a million. With a cache, 18,000 tokens
    # would be written at $3.75 and the other 103,600 read at $0.30, for $0.0986.
    assert "about $0.2662 cache_not_used service shop-support, model claude-sonnet-4-5" in " ".join(report)


def test_command_heeds_none_of_the_users_settings_and_leaves_no_file(tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    env = {
        **dict.fromkeys(["HOME", "XDG_STATE_HOME", "TMPDIR"], str(tmp_path)),
        **dict.fromkeys(["http_proxy", "HTTPS_PROXY", "grpc_proxy", "OTEL_EXPORTER_OTLP_ENDPOINT"], nowhere),
        "OTEL_SDK_DISABLED": "true",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "4",
        "SPANBRAKE_TOKEN": "a-token-for-the-real-sidecar",
        "SPANBRAKE_STORE": f"sqlite:///{tmp_path}/live.sqlite",
        "PYTHONIOENCODING": "ascii",
    }
    done = subprocess.run(
        [sys.executable, "-B", "-c", MAIN], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("circuit_break") == 2
    assert list(tmp_path.iterdir()) == []
