import re

from rig.saved import config, spanbrake
from spanbrake.regulator import Regulator, ToolResult, load_config


def test_init_writes_a_valid_config_that_stops_nothing_by_surprise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Wrote spanbrake.yaml" in spanbrake("init").words
    assert "per-session: each session may use $1.00 in all. It is in shadow mode" in spanbrake("check").words


def test_the_starters_detector_figures_are_the_defaults_and_check_tells_them_truly(tmp_path):
    spanbrake("init", path := tmp_path / "all.yaml")
    words = spanbrake("check", path).words
    for key, figure, said, result in (
        ("repeats", 5, "nothing comes back 5 more times", lambda _: ToolResult("t", "[]", arguments="{}")),
        (
            "same_errors",
            40,
            "error comes back 40 more times",
            lambda n: ToolResult("t", "down", True, "", f"{n}"),
        ),
    ):
        assert f"{key}: {figure} " in path.read_text()
        assert said in words
        regulator = Regulator(path)
        assert [regulator.on_event("s", result(n)).stops for n in range(figure + 1)] == [False] * figure + [
            True
        ]


def test_init_never_overwrites(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("mine")
    assert "already exists" in spanbrake("init", path).err
    assert path.read_text() == "mine"


def test_every_commented_setting_works_once_switched_on(tmp_path):
    spanbrake("init", path := tmp_path / "all.yaml")
    path.write_text(re.sub(r"(?m)^( *)# (?= |- |[a-z_]+:)", r"\1", path.read_text()))
    assert len(load_config(path).budgets) == 3
    words = spanbrake("check", path).words
    for sentence in (
        "per-user: each user may use $50.00 per calendar month (Asia/Tokyo). "
        'Calls with no user share the key "unattributed". '
        "An alert is raised at 50% and 80%. "
        "Past the cap, gpt-4o gives way to gpt-4o-mini",
        "each value of tenant.id may use 20,000,000 tokens per calendar day (UTC). "
        'Calls with no tenant.id share the key "unattributed". '
        'Only calls whose model is "gpt-*" count. "acme" may use 90,000,000 tokens. '
        "Past the cap, calls are stopped.",
        'polls 10 seconds apart, or of "get_job_status"',
        "drift: off.",
        'An answer is blocked if it holds "internal only".',
        "acme-1 costs $1.00 in and $2.00 out",
        'The user is read from "app.account_id"',
        "Decisions are logged to decisions.jsonl.",
    ):
        assert sentence in words
    assert "examples of a named user's corrections" not in words


def test_check_shows_amounts_exactly_and_no_password(tmp_path):
    text = """
store: redis://me:hunter2@cache:6379
budgets: [{name: "[red]one", per: request, usd: 0.000125, alert_at: 0.125, on_exceed: warn}]
pricing: {aliases: {prod: gpt-4o}, refresh: 1d}
"""
    words = spanbrake("check", config(tmp_path, text)).words
    assert "[red]one: one model call may use $0.000125. An alert is raised at 12.5%." in words
    assert "downloaded afresh every 1 day" in words
    assert "prod is priced as gpt-4o" in words
    assert "hunter2" not in words


def test_check_says_where_the_ledger_is_and_when_nothing_is_capped(tmp_path):
    for store, place in (("memory", "in memory, and lost"), ("sqlite:///a.db", "in the SQLite file a.db")):
        words = spanbrake("check", config(tmp_path, f"store: {store}")).words
        assert place in words
        assert "never capped" in words


def test_check_fails_with_the_place_and_the_cause(tmp_path):
    path = config(tmp_path, 'budgets: [{name: a, usd: 1, on_exced: halt, "\\e[2J": 1}]')
    status, out, err = spanbrake("check", path)
    assert (status, out) == (1, "")
    assert f'{path}: budgets[0].on_exced: unknown key; did you mean "on_exceed"?' in err
    assert "\x1b" not in err


def test_check_finds_overrides_that_give_one_model_two_caps(tmp_path):
    budget = "{name: b, per: model, usd: 9, overrides: {gpt-4o: 1, openai/gpt-4o: 2}}"
    ran = spanbrake("check", config(tmp_path, f"budgets: [{budget}]"))
    assert ran.status == 1
    assert 'share the key "gpt-4o"' in ran.err


def test_check_does_not_round_a_length_of_time(tmp_path):
    text = "detectors: {cooldown: 150s, loop: {patience: 0.4}}\nretention: {sessions: 84h}"
    words = spanbrake("check", config(tmp_path, text)).words
    for said in ("150 seconds after its last cause", "polls 0.4 seconds apart", "kept for 84 hours"):
        assert said in words
