import json
import os
import subprocess
import sys
import tempfile

import pytest
from rig.saved import chat, config, looping, pairs, request, save, spanbrake, tool
from spanbrake.collector.cli.formatting import dollars, duration
from spanbrake.collector.replay import replay
from spanbrake.semconv import GAPS

YEAR = 365 * 86400
COMMAND = [sys.executable, "-c", "from spanbrake.collector.cli import main; main()"]


@pytest.fixture
def traces(tmp_path):
    return save(tmp_path / "traces.jsonl", [chat("calm", 0, user="ann"), chat("calm", 1)], looping("stuck"))


def test_report_holds_exact_totals_and_sessions_most_expensive_first(tmp_path, traces):
    report = spanbrake("replay", traces, "--json", "--config", config(tmp_path)).json
    assert report["totals"]["cost_usd"] == "0.024"
    assert [(one["id"], one["state"], one["cost_usd"]) for one in report["sessions"]] == [
        ("stuck", "circuit_break", "0.02"),
        ("calm", "continue", "0.004"),
    ]


def test_table_gives_each_session_and_the_cause_of_each_decision(tmp_path, traces):
    arguments = ("replay", traces, "--config", config(tmp_path))
    words, stuck = spanbrake(*arguments).words, spanbrake(*arguments, "--json").json["sessions"][0]
    assert "stuck circuit_break 0 10 10 0 15,000 $0.02" in words
    assert "calm ann continue 0 2 0 0 3,000 $0.0040" in words
    assert "2 sessions 0 12 10 0 18,000 $0.0240" in words
    assert f"circuit_break repeated_tool_call_loop stuck span {stuck['standing']['span_id']}" in words
    assert stuck["standing"]["suggestion"] in words


def test_a_break_is_shown_even_where_its_session_is_too_cheap_for_the_table(tmp_path):
    path = save(tmp_path / "t", [chat("dear", tokens=(10**6, 1))], looping("stuck"))
    words = spanbrake("replay", path, "--top", 1, "--config", config(tmp_path)).words
    assert "stuck circuit_break" not in words
    assert "circuit_break repeated_tool_call_loop stuck" in words
    assert words.count("and 1 more") == 2


def test_later_sessions_neither_cool_a_break_down_nor_turn_its_window(tmp_path):
    rules = config(tmp_path, "budgets: [{name: daily, per: user, calls: 1, window: day}]")
    spender = [chat("spender", second, user="ann") for second in (0, 1)]
    path = save(tmp_path / "t", looping("stuck", user="bob"), spender, [chat("later", YEAR, user="cy")])
    for extra, state in (([], "continue"), (["--config", rules], "circuit_break")):
        states = {
            one["id"]: one["state"] for one in spanbrake("replay", path, "--json", *extra).json["sessions"]
        }
        assert states == {"stuck": "circuit_break", "spender": state, "later": "continue"}


def test_a_shared_budget_stops_only_the_sessions_that_ran_once_it_was_spent(tmp_path):
    rules = config(tmp_path, "budgets: [{name: all, per: global, calls: 2}]")
    path = save(tmp_path / "t", [chat(name, second) for second, name in enumerate("abcd")])
    sessions = spanbrake("replay", path, "--json", "--config", rules).json["sessions"]
    assert {one["id"] for one in sessions if one["state"] == "circuit_break"} == {"c", "d"}


def test_a_resend_is_recognised_however_late(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "BATCH", 1)
    path = save(tmp_path / "t", [chat("s")], [chat("other", YEAR)], [chat("s")])
    assert spanbrake("replay", path, "--json").json["totals"]["llm_calls"] == 2


def test_live_store_and_decision_log_are_left_alone(tmp_path, traces, state_directory):
    rules = config(tmp_path, f"store: sqlite:///{tmp_path}/live.db\ndecision_log: {tmp_path}/log.jsonl")
    assert spanbrake("replay", traces, "--config", rules).status == 0
    assert sorted(tmp_path.iterdir()) == [rules, traces]
    assert not list(state_directory.iterdir())


def test_large_input_gives_the_same_report_through_a_scratch_store_that_is_removed(
    tmp_path, traces, monkeypatch
):
    in_memory = spanbrake("replay", traces, "--json").json
    (scratch := tmp_path / "scratch").mkdir()
    untouched = scratch.stat().st_mtime_ns
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for name, value in {"MEMORY_BYTES": 0, "PAGE": 1, "BATCH": 3}.items():
        monkeypatch.setattr(replay, name, value)
    assert spanbrake("replay", traces, "--json").json == in_memory
    assert scratch.stat().st_mtime_ns > untouched
    assert not list(scratch.iterdir())


def test_report_ends_with_what_is_missing_and_its_fix(tmp_path):
    nameless = chat("s", model="acme-9")
    del nameless["attributes"][0]
    path = save(tmp_path / "t", [nameless])
    report, words = spanbrake("replay", path, "--json").json, spanbrake("replay", path).words
    assert {"no_session", "unpriced", "no_content"} <= {gap["gap"] for gap in report["gaps"]}
    assert report["unpriced_models"] == ["acme-9"]
    assert sum(report["dialects"].values()) == 1
    assert "$0.00+ The cost leaves out 1 call with no known price" in words
    assert f"(acme-9) Fix: {GAPS['unpriced'].fix}" in words


def reported(session, scope, attributes=(), *, second=0, **more):
    """One library's report of a call of 2,000 tokens, as a line of a file."""
    step = chat(session, second, (2000, 10)) | more
    step["spanId"] = f"{len(scope):08x}{second:08x}"
    step["attributes"] += pairs({"gen_ai.response.id": f"{session}-{second}", **dict(attributes)})
    batch = request([step])
    batch["resourceSpans"][0]["scopeSpans"][0]["scope"]["name"] = scope
    return json.dumps(batch) + "\n"


def gaps_in(folder, *lines):
    (path := folder / "t").write_text("".join(lines))
    report = spanbrake("replay", path, "--json", "--config", config(folder)).json
    return {gap["gap"]: gap["count"] for gap in report["gaps"]}


SDK, READ = "com.anthropic.sdk.python", "gen_ai.usage.cache_read.input_tokens"
ASKED = {"gen_ai.input.messages": '[{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]'}
OPENLIT_STREAM = ASKED | {"gen_ai.request.is_stream": "true", "gen_ai.request.stream": "true"}
LACKING = {
    "no_cache_figures": ("framework", ASKED),
    "estimated_usage": (
        "openlit.instrumentation.openai",
        OPENLIT_STREAM | {"gen_ai.provider.name": "openai"},
    ),
    "hidden_cache": (
        "openlit.instrumentation.anthropic",
        OPENLIT_STREAM | {READ: 0, "gen_ai.system_instructions": "word " * 20_000},
    ),
}


@pytest.mark.parametrize("batch", [1, 512])
@pytest.mark.parametrize("gap", LACKING)
def test_what_a_report_lacks_is_no_gap_once_a_better_one_is_charged(tmp_path, monkeypatch, gap, batch):
    monkeypatch.setattr(replay, "BATCH", batch)
    lacking, better = reported("s", *LACKING[gap]), reported("s", SDK, {READ: 0})
    assert gaps_in(tmp_path, lacking) == gaps_in(tmp_path, lacking, lacking) == {gap: 1}
    assert gaps_in(tmp_path, lacking, better) == gaps_in(tmp_path, better, lacking) == {}


def test_gap_that_its_own_session_fills_is_not_shown_for_another_session(tmp_path):
    embedding = chat("other", tokens=(50, 0))
    embedding["attributes"] += pairs({"gen_ai.operation.name": "embeddings"})
    first, second = reported("s", "framework"), reported("s", "framework", ASKED | {READ: 1500}, second=5)
    assert gaps_in(tmp_path, first) == {"no_cache_figures": 1, "no_content": 1}
    assert gaps_in(tmp_path, first, second, json.dumps(request([embedding]))) == {}


def test_malformed_fields_are_counted(tmp_path):
    step = chat("s")
    step["attributes"] += pairs({"gen_ai.input.messages": "[{"})
    path = save(tmp_path / "t", [step])
    assert sum(spanbrake("replay", path, "--json").json["faults"].values()) == 1
    assert "Malformed, and so ignored" in spanbrake("replay", path).words


def test_an_empty_file_is_an_empty_report(tmp_path):
    path = save(tmp_path / "t")
    assert spanbrake("replay", path, "--json").json["sessions"] == []
    assert spanbrake("replay", path).words == "No model or tool calls among 0 spans."


def test_span_text_cannot_drive_the_terminal(tmp_path):
    nasty = "[/bold]:fire:\x1b[2J\x9b\u202e"
    path = save(
        tmp_path / "t", looping(nasty, name=nasty, user=nasty), [tool("t", 0), chat("t", 1, model=nasty)]
    )
    assert r"[/bold]:fire:\x1b[2J\x9b\u202e" in spanbrake("replay", path).out
    for extra in ([], ["--json"]):
        assert spanbrake("replay", path, *extra).out.replace("\n", "").isprintable()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_goes_to_a_terminal_and_never_into_the_report(traces):
    ours, theirs = os.openpty()
    command = [*COMMAND, "replay", traces, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    assert b"Replaying" in os.read(ours, 4096)
    assert done.stdout.decode() == spanbrake("replay", traces, "--json").out
    os.close(ours)
    os.close(theirs)


def test_a_terminal_that_lacks_a_character_still_gets_the_report(tmp_path):
    command = [*COMMAND, "replay", save(tmp_path / "t", [chat("好き")])]
    done = subprocess.run(
        command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert rb"\u597d\u304d" in done.stdout


def test_start_up_loads_no_engine_and_no_server():
    code = "import sys, spanbrake.collector.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"pydantic", "numpy", "grpc", "starlette", "httpx", "opentelemetry"} & set(loaded)
    assert spanbrake("--version").out.startswith("spanbrake 0.")


@pytest.mark.parametrize(
    ("usd", "shown"),
    [
        ("0", "$0.00"),
        ("1234.567", "$1,234.57"),
        ("0.0013515", "$0.0014"),
        ("0.0000123", "$0.000012"),
        ("1e-9", "<$0.000001"),
    ],
)
def test_small_amounts_are_never_shown_as_free(usd, shown):
    assert dollars(usd) == shown


def test_durations_use_the_largest_unit_that_stays_clear():
    assert list(map(duration, (1, 90, 3600, 5400, 30 * 86400))) == [
        "1 second",
        "90 seconds",
        "1 hour",
        "90 minutes",
        "30 days",
    ]
