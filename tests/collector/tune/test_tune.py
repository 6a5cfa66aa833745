import json
import random
from decimal import Decimal

import pytest
from rig.saved import chat, config, looping, pairs, save, spanbrake, tool
from spanbrake.collector.tune.caps import UNITS, effect, fit
from spanbrake.collector.tune.runs import SessionRun
from spanbrake.regulator import CallRequest, Cost, Regulator, Usage, load_config


def calls(session, count, **options):
    return [chat(session, second, **options) for second in range(count)]


@pytest.fixture
def traces(tmp_path):
    """96 runs of 2 calls, one each of 5, 9 and 300 that end well, and a loop of 10. A call costs $0.002."""
    usual = [calls(f"usual-{number}", 2) for number in range(96)]
    return save(
        tmp_path / "t", *usual, calls("five", 5), calls("nine", 9), calls("huge", 300), looping("stuck")
    )


def test_cap_stands_where_the_rate_allows_and_saves_what_came_after_it(tmp_path, traces):
    report = spanbrake("tune", traces, "--rate", "2%", "--config", config(tmp_path), "--json").json
    assert (report["runs"], report["healthy_runs"], report["spent"]["usd"]) == (100, 99, "1.032")
    assert {unit: cap["cap"] for unit, cap in report["caps"].items()} == {
        "usd": "0.018",
        "tokens": 14_000,
        "calls": 9,
    }
    proposed = report["caps"]["usd"]
    assert (proposed["stopped"], proposed["healthy_stopped"]) == (["huge", "stuck"], ["huge"])
    assert proposed["saved"]["calls"] - 290 >= report["present"]["saved"]["calls"] > 0


@pytest.mark.parametrize("unit", UNITS)
def test_the_written_config_stops_and_saves_what_was_promised(tmp_path, traces, unit):
    rules, out = config(tmp_path, "budgets: [{name: mine, per: user, usd: 9.50}]"), tmp_path / "tuned.yaml"
    report = spanbrake(
        "tune", traces, "--rate", "0.03", "--unit", unit, "--config", rules, "--out", out, "--json"
    ).json
    assert [(budget.name, budget.cap) for budget in load_config(out).budgets] == [
        ("mine", Decimal("9.5")),
        ("tuned-per-session", {"usd": Decimal("0.01"), "tokens": 7500, "calls": 5}[unit]),
    ]
    saved = {}
    for session in spanbrake("replay", traces, "--config", out, "--json").json["sessions"]:
        if stops := [
            decision["time"] for decision in session["decisions"] if decision["kind"] == "circuit_break"
        ]:
            second = int(stops[0][17:19])
            saved[session["id"]] = session["llm_calls"] - (second // (2 if session["tool_calls"] else 1) + 1)
    promised = report["caps"][unit]
    assert (list(saved), sum(saved.values())) == (promised["stopped"], promised["saved"]["calls"])
    assert (saved["huge"], saved["nine"]) == (294, 3)


def test_tuning_its_own_output_replaces_the_cap_and_overwrites_nothing(tmp_path, traces):
    first, second = tmp_path / "first.yaml", tmp_path / "second.yaml"
    words = spanbrake("tune", traces, "--rate", "3%", "--out", first).words
    assert "Proposed: 7,500 tokens a session 3 2" in words
    assert "Healthy runs that the proposal stops: " in words
    assert "already exists" in spanbrake("tune", traces, "--out", first).err
    assert (
        "takes 199 healthy runs"
        in spanbrake("tune", traces, "--rate", "0.5%", "--config", first, "--out", second).words
    )
    assert [budget.tokens for budget in load_config(second).budgets] == [450_000]


def test_the_written_config_is_as_private_as_the_one_whose_password_it_copies(tmp_path):
    rules, out = config(tmp_path, "store: redis://:hunter2@cache"), tmp_path / "tuned.yaml"
    rules.chmod(0o600)
    spanbrake("tune", save(tmp_path / "t", calls("fine", 3)), "--config", rules, "--out", out)
    assert ("hunter2" in out.read_text(), out.stat().st_mode & 0o777) == (True, 0o600)


def failing(session, errors, *, recovers):
    steps = [
        tool(
            session,
            2 * n + 1,
            arguments=f'{{"try": {n}}}',
            result=f"fault {'abcdefghij'[n] * 9}",
            failed=True,
        )
        for n in range(errors)
    ]
    return [*(chat(session, 2 * n) for n in range(errors + recovers)), *steps]


def test_a_threshold_tightens_only_as_far_as_healthy_runs_allow(tmp_path):
    good = [failing(f"good-{number}", 3, recovers=True) for number in range(30)]
    bad = [failing(f"bad-{number}", 6, recovers=False) for number in range(30)]
    path = save(tmp_path / "t", *good, *bad, calls("long", 20))
    report = spanbrake("tune", path, "--unit", "calls", "--json", "--out", tmp_path / "out.yaml").json
    assert report["present"]["stopped"] == []
    # The fourth error is the first that no good run reaches, and each bad run makes two calls after it.
    assert (report["caps"]["calls"]["saved"]["calls"], report["caps"]["calls"]["healthy_stopped"]) == (60, [])
    assert (
        load_config(tmp_path / "out.yaml").detectors.failure.errors == report["thresholds"]["failure.errors"]
    )


def test_a_badly_scored_run_does_not_raise_the_cap_and_few_runs_leave_headroom(tmp_path):
    poor = calls("poor", 50)
    score = {"gen_ai.evaluation.name": "solved", "gen_ai.evaluation.score.value": 0.1}
    poor[-1]["events"] = [{"name": "gen_ai.evaluation.result", "attributes": pairs(score)}]
    report = spanbrake("tune", save(tmp_path / "t", poor, calls("fine", 3)), "--json").json
    assert (report["caps"]["calls"]["cap"], report["caps"]["calls"]["saved"]["calls"]) == (6, 43)


def test_calls_that_a_late_root_names_count_once_in_its_session(tmp_path):
    children, root = calls("late", 600), chat("late", 700)
    for child in children:
        child.update(attributes=child["attributes"][1:], parentSpanId=root["spanId"])
    root["attributes"] = root["attributes"][:1]
    report = spanbrake("tune", save(tmp_path / "t", children, [root]), "--json").json
    assert (report["runs"], report["spent"]["calls"]) == (1, 600)


@pytest.mark.parametrize("rate", ["0", "-1%", "5", "0.5", "nan", "few"])
def test_a_rate_that_could_be_misread_is_refused(tmp_path, rate):
    assert "write it as 2% or 0.02" in spanbrake("tune", save(tmp_path / "t"), f"--rate={rate}").err


def test_traces_with_no_healthy_run_give_no_cap(tmp_path):
    assert "nothing to fit" in spanbrake("tune", save(tmp_path / "t", looping("stuck"))).err


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_a_fitted_cap_keeps_its_rate_on_runs_it_has_not_seen(rate):
    chance = random.Random(7)

    def sample():
        totals = (int(chance.lognormvariate(10, 1.5)) for _ in range(200))
        return {
            str(n): SessionRun([], None, False, spent := {unit: [total] for unit in UNITS}, spent)
            for n, total in enumerate(totals)
        }

    stopped = sum(
        len(effect(sample(), fit(runs := sample(), runs, "tokens", rate)).stopped) for _ in range(100)
    )
    assert 0.75 * rate < stopped / 20_000 < 1.1 * rate


def test_guard_lets_short_healthy_runs_through_under_the_written_config(tmp_path):
    """Each run's two calls cost $0.0022, and the default 4,096 tokens of answer alone would be $0.008."""
    runs = [calls(f"short-{number}", 2, tokens=(1000, 50)) for number in range(99)]
    out = tmp_path / "tuned.yaml"
    words = spanbrake("tune", save(tmp_path / "t", *runs), "--config", config(tmp_path), "--out", out).words
    assert "pricing.unknown_output_tokens: 50" in words
    regulator, request = Regulator(out), CallRequest(model="acme-1", input_tokens=1000, session="new")
    assert [bool(regulator.check(request).reservation) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    ("usage", "seconds", "attributes"),
    [
        (Usage(1000, 50, 1000), 300, {"gen_ai.usage.cache_read.input_tokens": 1000}),
        (
            Usage(1000, 50, 900, 100, cache_write_1h_tokens=100),
            3600,
            {
                "gen_ai.usage.cache_read.input_tokens": 900,
                "gen_ai.usage.cache_write.input_tokens": 100,
                "gen_ai.usage.cache_creation.1h_input_tokens": 100,
            },
        ),
    ],
)
def test_guard_lets_healthy_runs_that_cache_their_prompts_through(tmp_path, usage, seconds, attributes):
    model, out = "claude-sonnet-4-6", tmp_path / "tuned.yaml"
    runs = [calls(f"cached-{number}", 2, tokens=(1000, 50), model=model) for number in range(99)]
    for call in (call for run in runs for call in run):
        call["attributes"] += pairs(attributes)
    spanbrake("tune", save(tmp_path / "t", *runs), "--out", out)
    regulator = Regulator(out)
    request = CallRequest(model=model, input_tokens=1000, session="new", cache_seconds=seconds)
    regulator.settle(regulator.check(request).reservation, Cost(model, usage))
    assert regulator.check(request).decision.kind == "continue"


def test_cap_has_room_for_the_assumed_answer_of_a_last_call_that_was_short(tmp_path):
    runs = [[chat(f"s-{n}", 0, tokens=(1000, 4000)), chat(f"s-{n}", 1, tokens=(1000, 50))] for n in range(99)]
    report = spanbrake("tune", save(tmp_path / "t", *runs), "--config", config(tmp_path), "--json").json
    # The first call uses 5,000 tokens, and the second reserves its prompt and an answer of 4,000.
    assert report["caps"]["tokens"]["cap"] == 10_000


@pytest.mark.parametrize(
    ("model", "attributes", "usd"),
    [
        # One call costs $0.0011, and the next reserves $0.001 for its prompt and $0.002 for its limit.
        ("acme-1", {"gen_ai.request.max_tokens": 1000}, "0.0041"),
        ("acme-1", {"llm.invocation_parameters": '{"max_completion_tokens": 1000}'}, "0.0041"),
        ("acme-1", {"llm.invocation_parameters": '{"max_output_tokens": 1000}'}, "0.0041"),
        ("acme-1", {"llm.invocation_parameters": '{"max_tokens": 500, "n": 2}'}, "0.0041"),
        # At $3 and $15 a million, those are $0.00375, $0.003, and $0.06144 for a limit lowered to 4,096.
        ("claude-sonnet-4-6", {"gen_ai.request.max_tokens": 64_000}, "0.069"),
        # The limit is lowered no further than a thinking budget of 1,000 tokens, $0.015, allows.
        (
            "claude-sonnet-4-6",
            {"llm.invocation_parameters": '{"max_tokens": 64000, "thinking": {"budget_tokens": 1000}}'},
            "0.084",
        ),
        # The first call costs $0.00105 with its prompt read from the cache. The second reserves $0.00075
        # for its answer, and $0.00375 to write its prompt to the cache.
        ("claude-sonnet-4-6", {"gen_ai.usage.cache_read.input_tokens": 1000}, "0.0056"),
    ],
)
def test_cap_has_room_for_what_the_guard_reserves(tmp_path, model, attributes, usd):
    runs = [calls(f"short-{number}", 2, tokens=(1000, 50), model=model) for number in range(99)]
    for call in (call for run in runs for call in run):
        call["attributes"] += pairs(attributes)
    report = spanbrake("tune", save(tmp_path / "t", *runs), "--config", config(tmp_path), "--json").json
    assert (report["budget"]["usd"], report["caps"]["usd"]["stopped"]) == (usd, [])


def test_a_call_with_no_usage_counts_the_tokens_that_a_budget_is_charged_for_it(tmp_path):
    def messages(role):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": "abc" * 100}]}])

    call = chat("unmetered", tokens=(0, 0))
    call["attributes"] += pairs(
        {"gen_ai.input.messages": messages("user"), "gen_ai.output.messages": messages("assistant")}
    )
    # Each message is taken to be 4 tokens, and one more for every 3 of its 300 bytes.
    assert spanbrake("tune", save(tmp_path / "t", [call]), "--json").json["spent"]["tokens"] == 208
