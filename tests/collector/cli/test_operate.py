import json
import time
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from rig.ledger import MIDDAY_ZONE
from rig.programs import free_port
from rig.samples import restored
from rig.saved import config, spanbrake
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import CallRequest, Cost, Regulator, ToolResult, Usage, UserCorrection

BUDGETS = f"""
budgets:
  - {{name: each, per: session, usd: 1.00}}
  - {{name: monthly, per: user, usd: 50, window: month, timezone: {MIDDAY_ZONE}}}
  - {{name: trial, per: global, calls: 100, shadow: true}}
"""
ODD = "a/b?c#d %2F..\x1b[2J"


def fill(regulator):
    for usd in ("0.75", "0.50"):
        regulator.on_event("dear", Cost("acme-1", Usage(10, 5), usd=Decimal(usd)), user="ann")
    for _ in range(10):
        regulator.on_event(ODD, ToolResult("search", "nothing", arguments="{}"))
    regulator.on_event("..", Cost("acme-9", Usage(10, 5)), user="bob")
    regulator.on_event("chat", UserCorrection("Use metric units", "Convert this recipe"), user="ann")
    regulator.check(
        CallRequest(
            model="acme-1", input_tokens=100_000, max_output_tokens=50_000, session="next", user="ann"
        )
    )


@pytest.fixture(params=["sidecar", "store"])
def operate(request, tmp_path, monkeypatch):
    rules = config(tmp_path, BUDGETS)
    if request.param == "store":
        store = f"sqlite:///{tmp_path}/ledger.sqlite"
        with closing(Regulator(rules, store)) as regulator:
            fill(regulator)
        yield lambda *arguments: spanbrake(*arguments, "--store", store)
        return
    monkeypatch.setenv("SPANBRAKE_TOKEN", "sender-secret-0123456789")
    monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", "operator-secret-0123456789")
    with Sidecar(rules, "memory") as sidecar:
        fill(sidecar.regulator)
        yield lambda *arguments: spanbrake(*arguments, "--url", sidecar.http_url)


def test_budgets_show_spent_reserved_left_and_the_reset(operate):
    words = operate("budgets").words
    assert "each dear $1.25 $0.00 $0.00 $1.00 2 $0.50 never" in words
    now = datetime.now(ZoneInfo(MIDDAY_ZONE))
    first = datetime(now.year + now.month // 12, now.month % 12 + 1, 1, tzinfo=now.tzinfo)
    month = f"{first.astimezone(UTC):%Y-%m-%dT%H}:00:00Z"
    assert f"monthly ann $1.25 $0.20 $48.55 $50.00 2 $0.50 {month}" in words
    assert "trial (calls, shadow) global 3 1 96 100" in words
    (state,) = operate("budgets", "monthly", "--key", "ann", "--json").json["budgets"]
    assert (state["spent"], state["remaining"]) == ("1.25", "48.55")
    assert "each, monthly, trial" in operate("budgets", "montly").err


def test_session_says_why_it_was_stopped(operate):
    words = operate("session", "dear").words
    assert "dear circuit_break user ann $1.25, 0 turns, 2 model calls (0 failed)" in words
    assert "Budget each: $1.25 of $1.00" in words
    assert "model acme-1 0 15 $0.75" in words
    assert "circuit_break cost_cap_reached" in words
    assert "leaves out 1 call with no known price" in operate("session", "..").words
    assert operate("session", ODD, "--json").json["state"] == "circuit_break"
    assert "\x1b" not in operate("session", ODD).out
    assert operate("session", "nobody").err.startswith('no session "nobody"')


def test_sessions_are_listed_most_expensive_first_or_only_the_stopped(operate):
    def listed(*options):
        return [record["id"] for record in operate("sessions", "--json", *options).json["sessions"]]

    assert listed("--top", 1) == ["dear"]
    assert {"dear", ODD, ".."} <= set(listed())
    assert listed("--stopped") == ["dear", ODD]
    assert "dear ann circuit_break 0 2 0 0 30 $1.25" in operate("sessions").words
    assert "dear ann cost_cap_reached 0 2" in operate("sessions", "--stopped").words


def test_sessions_are_listed_for_a_period(operate):
    def listed(*options):
        return [record["id"] for record in operate("sessions", "--json", *options).json["sessions"]]

    assert listed("--since", "2d", "--top", 1) == listed("--until", "2999-01-01", "--top", 1) == ["dear"]
    assert listed("--since", "2d", "--stopped") == ["dear", ODD]
    assert listed("--since", "2020-01") == listed("--until", "2d") == []
    assert operate("sessions", "--since", "soon").err.startswith('--since: "soon" is not a time')


def test_new_ledger_at_a_relative_path_is_logged_and_an_old_one_is_not(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for url in ("sqlite:///ledger.sqlite", "sqlite:///ledger.sqlite", f"sqlite:///{tmp_path}/other.sqlite"):
        Regulator({}, url).close()
    assert caplog.messages == [f"Started a new ledger at {tmp_path}/ledger.sqlite"]


def test_a_refused_call_is_explained_once_and_its_budget_is_named(tmp_path):
    rules = config(tmp_path, "budgets: [{name: per tenant, per: tenant.id, tokens: 1}]")
    direct = ("--store", store := f"sqlite:///{tmp_path}/ledger.sqlite", "--config", rules)
    with closing(Regulator(rules, store)) as regulator:
        regulator.check(CallRequest(model="m", input_tokens=2, session="s", attributes={"tenant.id": "acme"}))
    assert spanbrake("session", "s", *direct).words.count("cost_cap_reached") == 1
    # It has spent nothing, so a reset would not help.
    assert spanbrake("lift", "s", *direct).words.endswith("limit 'per tenant' acme AMOUNT")
    assert spanbrake("session", "s", "--store", store, "--json").json["state"] == "circuit_break"


def test_reset_of_a_session_says_when_its_users_budget_still_stops_it(tmp_path):
    store = f"sqlite:///{tmp_path}/ledger.sqlite"
    rules = config(tmp_path, f"store: {store}\nbudgets: [{{name: b, per: user, tokens: 1}}]")
    with closing(Regulator(rules, store)) as regulator:
        regulator.on_event("s", Cost("acme-1", Usage(10, 5)), user="ann")
    assert spanbrake("reset", "s", "--config", rules).words.endswith("reset --budget b --key ann")


def test_the_variables_name_the_same_ledger_as_they_do_for_the_processor(tmp_path, monkeypatch):
    rules, store = config(tmp_path, f"store: memory{BUDGETS}"), f"sqlite:///{tmp_path}/ledger.sqlite"
    with closing(Regulator(rules, store)) as regulator:
        fill(regulator)
    monkeypatch.setenv("SPANBRAKE_STORE", store)
    monkeypatch.setenv("SPANBRAKE_CONFIG", str(rules))
    assert "each dear $1.25" in spanbrake("budgets", "--config", rules).words
    assert "each dear $1.25" in spanbrake("budgets", "--store", store).words


def test_a_processors_default_ledger_is_offered_when_no_store_is_named(tmp_path):
    tracing = TracerProvider(resource=Resource({"service.name": "shop"}))
    tracing.add_span_processor(RegulatorSpanProcessor())
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "session.id": "mine"}
    tracing.get_tracer("test").start_span("chat", attributes=call).end()
    tracing.shutdown()
    for options in (("--config", config(tmp_path, BUDGETS)), ("--url", f"http://127.0.0.1:{free_port()}")):
        (offer,) = [line for line in spanbrake("sessions", *options).err.splitlines() if "shop-" in line]
        assert "mine" in spanbrake("sessions", *offer.split(maxsplit=1)).words


def test_lift_ends_a_loop_break_but_not_a_budget_break(operate):
    assert operate("lift", ODD).out.startswith("Lifted")
    assert operate("session", ODD, "--json").json["state"] == "continue"
    assert "has no break to lift" in operate("lift", ODD).out
    assert operate("lift", "dear").words.endswith("reset --budget each --key dear")
    assert operate("lift", "nobody").status == 1


def test_reset_of_a_session_leaves_its_users_budget(operate):
    def spent():
        return operate("budgets", "monthly", "--key", "ann", "--json").json["budgets"][0]["spent"]

    assert operate("reset", "dear").out == 'Reset session "dear".\n'
    assert (operate("session", "dear", "--json").json["state"], spent()) == ("continue", "1.25")
    assert operate("reset", "--budget", "monthly", "--key", "ann").status == 0
    assert spent() == "0"
    assert "nothing is recorded" in operate("reset", "--budget", "monthly", "--key", "zed").err


def test_a_limit_or_credit_for_a_key_with_no_spend_says_so(operate):
    for command in ("limit", "credit"):
        assert (
            "Check its spelling with `spanbrake budgets monthly`"
            in operate(command, "monthly", "Ann", 9).words
        )
        assert "spelling" not in operate(command, "monthly", "ann", 9).words


def test_limit_credit_and_stop_take_effect_and_are_in_the_audit_trail(operate, monkeypatch):
    monkeypatch.setenv("LOGNAME", "pat")
    assert operate("limit", "each", "dear", "2").words.endswith('"dear" has $0.75 left of $2.00.')
    assert operate("session", "dear", "--json").json["state"] == "continue"
    assert "the limit already" in operate("limit", "each", "dear", "2.00").out
    for said in ("Credited", "credited already"):
        words = operate("credit", "monthly", "ann", "20", "--id", "order-17").words
        assert said in words
        assert "$68.55 left of $70.00, of which $20.00 is credit" in words
    assert "dear (own limit)" in operate("budgets").words
    assert "ann ($20.00 credit)" in operate("budgets").words
    assert operate("stop", "..").words == 'Stopped ".." until it is lifted.'
    assert [each["id"] for each in operate("sessions", "--stopped", "--json").json["sessions"]] in (
        ["..", ODD],
        [ODD, ".."],
    )
    assert operate("lift", "..").out.startswith("Lifted")
    assert operate("limit", "each", "dear", "default").words.endswith("left of $1.00.")
    changes = operate("audit", "--json").json["changes"]
    assert [(each["action"], each["amount"], each["by"]) for each in changes] == [
        ("limit", "", "pat"),
        ("lift", "", "pat"),
        ("stop", "", "pat"),
        ("credit", "20", "pat"),
        ("limit", "2", "pat"),
    ]
    assert operate("audit", "--top", 1, "--offset", 3).words.endswith("credit monthly ann 20 order-17 pat")
    assert "No call of that session has been seen" in operate("stop", "typo").out


def test_bad_change_is_refused_by_name_and_changes_nothing(operate):
    operate("credit", "monthly", "ann", "1", "--id", "a")
    for arguments, cause in [
        ("limit monthly ann -5", 'limit must be a number of dollars from 0 to 1,000,000,000, not "-5"'),
        ("credit monthly ann NaN", "amount must be a number of dollars"),
        ("limit trial global 1.5", "a whole number of calls"),
        ("limit montly ann 5", "each, monthly, trial"),
        ("credit monthly ann 2 --id a", 'id "a" has credited 1 to "ann"'),
    ]:
        refused = operate(*arguments.split())
        assert (refused.status, cause in refused.err) == (1, True), refused.err
    assert len(operate("audit", "--json").json["changes"]) == 1


def test_lists_go_past_a_thousand_rows():
    rules = {"budgets": [{"name": name, "per": name, "calls": 0} for name in ("user", "session")]}
    with Sidecar(rules, "memory") as sidecar:
        for n in range(1, 1011):
            sidecar.regulator.on_event(f"s{n}", Cost("m", Usage(1, 1), usd=Decimal(n)), user=f"u{n}")

        def listed(command, *options):
            return spanbrake(command, "--json", "--url", sidecar.http_url, *options).json[command]

        states = listed("budgets", "--top", 5000)
        assert [state["key"][0] for state in states] == ["u"] * 1010 + ["s"] * 1010
        assert len({state["key"] for state in states}) == 2020
        for only in ((), ("--stopped",)):
            found = listed("sessions", "--top", 1005, "--offset", 2, *only)
            assert [record["id"] for record in found] == [f"s{n}" for n in range(1008, 3, -1)]


def test_store_that_holds_no_budgets_says_so(tmp_path):
    Regulator(None, store := f"sqlite:///{tmp_path}/ledger.sqlite").close()
    assert "no process has put its budgets in this store" in spanbrake("budgets", "--store", store).err


def test_migrated_store_whose_budgets_are_not_yet_known_does_not_pass_for_one_with_none(tmp_path):
    with restored("busy-1.sqlite", tmp_path) as store:
        for command in (("sessions", "--stopped"), ("session", "capped"), ("lift", "capped")):
            assert "budgets and their breaks are left out" in spanbrake(*command, "--store", store).err
        refused = spanbrake("reset", "capped", "--store", store)
    assert refused.status == 1
    assert "give --config too" in refused.err


def test_memory_is_exported_erased_and_imported(operate, tmp_path):
    exported = operate("memory", "export").json
    assert "metric units" in json.dumps(exported)
    assert "metric units" not in operate("memory", "export", "--user", "bob").out
    forgot = operate("memory", "forget", "ann")
    assert (forgot.out, "still show this id" in " ".join(forgot.err.split())) == ('Forgot "ann".\n', True)
    assert "Nothing is remembered" in operate("memory", "forget", "ann").out
    (file := tmp_path / "memory.json").write_text("\ufeff" + json.dumps(exported), encoding="utf-8")
    assert operate("memory", "import", file).status == 0
    assert operate("memory", "export").json == exported
    for bad in (b'{"version": 99}', b"\xff"):
        file.write_bytes(bad)
        assert operate("memory", "import", file).err.startswith(f"{file}: not imported: ")


@pytest.mark.parametrize("operate", ["sidecar"], indirect=True)
def test_a_refusal_names_the_variable_and_never_the_token(operate, monkeypatch):
    monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", "wrong-secret")
    assert operate("session", "dear").status == 0
    for token in ("wrong-secret", "wröng-secret"):
        monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", token)
        refusal = operate("reset", "dear").err
        assert "SPANBRAKE_ADMIN_TOKEN" in refusal
        assert "secret" not in refusal


def test_a_sidecar_that_is_not_running_is_named_with_the_way_out(monkeypatch):
    monkeypatch.setenv("SPANBRAKE_URL", url := f"http://127.0.0.1:{free_port()}")
    assert spanbrake("budgets").err.startswith(f"{url}: cannot reach a sidecar")


def test_the_wrong_port_is_not_mistaken_for_an_empty_ledger():
    with Sidecar(None, "memory") as sidecar:
        assert "No budget has spent" in spanbrake("budgets", "--url", sidecar.http_url).words
        for command in (["budgets"], ["session", "s"]):
            wrong = spanbrake(*command, "--url", sidecar.metrics_url.removesuffix("/metrics"))
            assert "is this the sidecar's HTTP port?" in wrong.err
        assert "HTTP port?" in spanbrake("budgets", "--url", f"http://{sidecar.grpc_address}").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("session s --store sqlite:///typo.sqlite", "typo.sqlite: no such store"),
        ("session s --store sqlite:///ledger.sqlite", "run this in the application's working directory"),
        ("report --since last month --store sqlite:///x", '--since "last month"'),
        ("report --csv tenants.csv", "write > tenants.csv"),
        ("report spanbrake.yaml", "write --config spanbrake.yaml"),
        ("report ledger.sqlite", "write --store sqlite:///ledger.sqlite"),
        ("session s --store memory", "no store to open"),
        ("session s --store ledger.db", "unknown kind of store"),
        ("session s --store sqlite:///x --url http://127.0.0.1:1", "give either --url"),
        ("session s --url 127.0.0.1:1", "expected a URL"),
        ("session s --url http://127.0.0.1:port", "expected a URL"),
        ("limit b k 1 --store sqlite:///x", "x: no such store"),
        ("reset", "give either a session"),
        ("reset --budget b", "give either a session"),
        ("reset s --budget b --key k", "give either a session"),
    ],
)
def test_a_command_that_makes_no_sense_changes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in spanbrake(*arguments.split()).err
    assert not list(tmp_path.iterdir())


@pytest.fixture
def priced(monkeypatch):
    """A sidecar whose model costs $1 for 1,000 tokens, and the commands that ask it."""
    monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", admin := "operator-secret-0123456789")
    rules = {
        "prices": {"acme-1": {"input": 1000, "output": 1000}},
        "budgets": [{"name": "each", "usd": 1, "alert_at": [0.8]}],
    }
    with Sidecar(rules, "memory", environment={"SPANBRAKE_ADMIN_TOKEN": admin}) as sidecar:
        yield sidecar.regulator, lambda *arguments: spanbrake(*arguments, "--url", sidecar.http_url)


def call_of(tokens):
    return CallRequest(model="acme-1", input_tokens=tokens - 1, max_output_tokens=1, session="s")


def test_timeouts_show_as_errors_and_as_the_cause_of_an_estimate(priced):
    regulator, run = priced
    for _ in range(3):
        timeout = Cost("acme-1", guess=Usage(200, 100), error="ReadTimeout")
        regulator.settle(regulator.check(call_of(300)).reservation, timeout)
    why = "$0.90 of $1.00 ($0.90 of it estimated for calls that timed out, or had no usage or price)"
    assert why in regulator.check(call_of(300)).decision.suggestion
    assert "s circuit_break 0 3 0 3 0 $0.00+" in run("sessions").words
    words = run("session", "s").words
    assert "3 model calls (3 failed)" in words
    assert words.count("0 $0.30 estimated timed out or cut off") == 3
    assert f"{why}, which passes 80%" in words
    assert [step["estimated_usd"] for step in run("session", "s", "--json").json["steps"]] == ["0.3"] * 3


def test_lift_points_to_limit_and_reset_while_a_refused_call_would_not_fit(priced):
    regulator, run = priced
    regulator.on_event("s", Cost("acme-1", Usage(400, 100)))
    regulator.check(call_of(600))
    ways_out = "spanbrake limit each s AMOUNT spanbrake reset --budget each --key s"
    assert ways_out in run("lift", "s").words
    regulator.clock = lambda: time.time_ns() + 3600 * 10**9
    assert run("session", "s", "--json").json["state"] == "continue"
    assert ways_out in run("lift", "s").words
    assert "no break" not in run("lift", "s").words
    regulator.set_limit("each", "s", 2)
    assert run("lift", "s").out == '"s" has no break to lift.\n'


def test_budgets_give_no_forecast_for_a_key_that_has_no_room(priced):
    regulator, run = priced
    regulator.on_event("s", Cost("acme-1", Usage(200, 100)))
    assert "Last call Resets Runs out in" in run("budgets").words
    assert run("budgets").words.endswith(("seconds", "minutes"))
    regulator.check(call_of(800))
    assert run("budgets").words.endswith("never stopped")
    regulator.on_event("t", Cost("acme-1", Usage(500, 100)))
    assert run("budgets", "--key", "t").words.endswith("$0.60 never next call")


def test_unknown_budget_is_named(operate):
    assert 'no budget "plan"; ' in (error := operate("budgets", "plan").err)
    assert "name:" not in error
