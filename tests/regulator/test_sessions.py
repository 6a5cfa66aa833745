"""What a session's record says of its steps and stops, and how sessions are found."""

import random
from decimal import Decimal

import pytest
from rig.ledger import NOON, SECOND, call, span, tool
from spanbrake.regulator import CallRequest, SessionQuery, ToolCall, ToolResult
from spanbrake.regulator.owner_keys import AGENT
from spanbrake.regulator.sessions import search


def run(steps, first=1, **more):
    """Calls of $0.001, two seconds apart."""
    return [call(n, 9999, start=2 * n, model="cheap", **more) for n in range(first, first + steps)]


def position(stop):
    return stop["step"], stop["cost_usd"], stop["cost_since_usd"]


def rows(record):
    return [(step["number"], step["name"], step["error"]) for step in record["steps"]]


def found(regulator, **query):
    return [record["id"] for record in regulator.find_sessions(SessionQuery(**query)).sessions]


@pytest.mark.parametrize("named_late", [False, True])
def test_stop_keeps_its_step_time_and_cost_after_its_step_is_dropped(regulate, url, named_late):
    regulator = regulate({"usd": "0.0115"}, store=url)
    calls = run(700, session=None if named_late else "s")
    for start in range(0, 700, 50):
        regulator.ingest(calls[start : start + 50])
    regulator.ingest([span(9999, session="s", user="ann", seconds=1500)])
    record = regulator.session("s")
    assert position(record["stops"][0]) == (12, "0.012", "0.688")
    assert [found(regulator, finding=kind) for kind in ("any", "spent_after_break", "cache_missed")] == [
        ["s"],
        ["s"],
        [],
    ]
    assert record["stops"][0]["time"] == "2026-06-15T12:00:25Z"
    assert (
        record["decision_steps"][[each["kind"] for each in record["decisions"]].index("circuit_break")] == 12
    )
    assert (record["steps"][0]["number"] > 400, record["steps"][-1]["number"]) == (True, 700)


@pytest.mark.parametrize("seed", range(6))
def test_stop_is_placed_rightly_wherever_it_falls_in_a_long_run(regulate, seed):
    rng = random.Random(seed)
    steps = rng.randint(250, 620)
    stop = rng.choice([1, 256, 287, 288, 289, rng.randint(1, steps)]) % steps + 1
    regulator = regulate({"usd": Decimal(stop) / 1000 - Decimal("0.0005"), "alert_at": []})
    for each in run(steps, session="s"):
        regulator.ingest([each])
    step, cost, since = position(regulator.session("s")["stops"][0])
    assert (step, Decimal(cost) * 1000, Decimal(since) * 1000) == (stop, stop, steps - stop)


def test_warning_whose_step_was_dropped_is_given_no_step(regulate):
    regulator = regulate({"usd": 1, "alert_at": [0.005, 0.59]})
    regulator.ingest(run(600, session="s"))
    assert regulator.session("s")["decision_steps"] == [None, 590]


def test_each_stop_says_whether_it_still_stands(regulate):
    regulator = regulate({"usd": "0.0015"}, {"usd": "0.0035"})
    regulator.ingest(run(4, session="s"))
    regulator.set_limit("b0", "s", "0.0045")
    regulator.ingest(run(2, first=5, session="s"))
    stops = regulator.session("s")["stops"]
    assert [(stop["step"], stop["stands"]) for stop in stops] == [(2, False), (4, True), (5, True)]


def test_stop_outlasts_any_number_of_later_decisions(regulate):
    regulator = regulate({"per": "request", "usd": "0.0001", "on_exceed": "warn"})
    regulator.stop("s")
    regulator.lift("s")
    regulator.ingest(run(300, session="s"))
    record = regulator.session("s")
    assert {each["kind"] for each in record["decisions"]} == {"budget_alert"}
    assert (record["stopped"], [stop["reason"] for stop in record["stops"]]) == (
        False,
        ["stopped_by_operator"],
    )
    assert found(regulator, decision="circuit_break") == ["s"]


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("replies", [True, False])
def test_tools_with_no_spans_have_steps_from_replies_and_prompts(regulate, url, session, replies):
    def step(n, *events):
        asked = [ToolCall("fetch", f'{{"page": {n}}}', f"c{n}")] if replies and n < 4 else []
        return call(n, 9, start=2 * n, session=session, events=[*events, *asked])

    regulator = regulate(store=url)
    regulator.ingest([step(1)])
    for n, failed in ((2, False), (3, True), (4, False)):
        regulator.ingest([step(n, ToolResult("fetch", f"result {n}", failed, f"c{n - 1}", quoted=True))])
    regulator.ingest([span(9, session="s", seconds=20)])
    record = regulator.session("s")
    assert rows(record) == [(n, "dear" if n % 2 else "fetch", n == 4) for n in range(1, 8)]
    assert [step["inferred"] for step in record["steps"]] == [n % 2 == 0 for n in range(1, 8)]


def test_tool_with_a_span_has_one_step_however_else_it_is_reported(regulate):
    regulator = regulate()
    regulator.ingest([call(1, session="s", events=[ToolCall("search", "{}", "c1")])])
    regulator.ingest(
        [call(3, start=4, session="s", events=[ToolResult("search", "no", True, "c1", quoted=True)])]
    )
    regulator.ingest([tool(2, start=2, session="s", failed=True)])
    assert rows(regulator.session("s")) == [(1, "dear", False), (2, "search", True), (3, "dear", False)]


def test_tools_that_a_caller_reports_have_steps(regulate, clock):
    regulator = regulate()
    for event in (ToolCall("read"), ToolResult("read", failed=True), ToolCall("read"), ToolResult("read")):
        clock.advance(1)
        regulator.on_event("s", event)
    regulator.on_event("s", ToolCall("write"))
    assert rows(regulator.session("s")) == [(1, "read", True), (2, "read", False), (3, "write", False)]


def test_session_is_stopped_by_a_shared_cap_only_once_it_runs_into_it(regulate, clock):
    regulator = regulate({"per": "user", "usd": "0.15", "window": "day"})
    for number, session in enumerate(("early", "late"), 1):
        regulator.ingest([call(number, trace=number, start=number, session=session, user="ann")])
    early = regulator.session("early")
    assert (early["state"], early["stopped"], early["stops"]) == ("circuit_break", False, [])
    assert [record["id"] for record in regulator.sessions(stopped=True)] == ["late"]
    regulator.check(CallRequest(session="early", model="dear", input_tokens=10))
    assert sorted(found(regulator, stopped=True, text="ann")) == ["early", "late"]

    clock.advance(86400)
    regulator.check(CallRequest(session="early", model="cheap", input_tokens=1, max_output_tokens=1))
    regulator.ingest([call(3, trace=3, time=clock.now, tokens=2000, session="next day", user="ann")])
    assert [record["id"] for record in regulator.sessions(stopped=True)] == ["next day"]


def test_trace_id_leads_to_the_session_that_it_named_late(regulate, url, clock):
    regulator, trace = regulate(store=url), f"{10:032x}"
    regulator.ingest([call(1, 2, trace=10)])
    assert regulator.session(trace, follow=True)["id"] == trace
    regulator.ingest([span(2, trace=10, session="s")])
    for hours in (0, 7):
        clock.advance(hours * 3600)
        regulator.sweep()
        assert (regulator.session(trace), regulator.session(trace, follow=True)["id"]) == (None, "s")
        assert found(regulator, text=trace.upper()) == ["s"]
    assert regulator.session("f" * 32, follow=True) is None


@pytest.fixture
def busy(regulate, url):
    regulator = regulate({"per": "tenant.id", "usd": 100}, store=url)
    acme, coder = {"tenant.id": "acme"}, {AGENT: "coder"}
    regulator.ingest(
        [
            call(1, trace=1, tokens=100, session="Ann", start=100, service="shop"),
            call(1, trace=2, tokens=200, session="b", user="ann", names=acme | coder),
            call(1, trace=3, tokens=300, session="c", user="annette", names=acme),
            call(1, trace=4, tokens=900, session="planning", user="bob", model="cheap", names=coder),
            call(1, trace=5, tokens=400, session="planning", user="bob", names=acme | {AGENT: "critic"}),
            tool(1, trace=6, session="c", name="grep"),
        ]
    )
    return regulator


def test_search_puts_the_exact_id_first_and_then_exact_names(busy):
    assert found(busy, text="ANN") == ["Ann", "b", "planning", "c"]
    assert [found(busy, text=text) for text in ("gre", "critic", "shop", "nobody")] == [
        ["c"],
        ["planning"],
        ["Ann"],
        [],
    ]
    second = busy.find_sessions(SessionQuery("ann"), 1, 2)
    assert ([record["id"] for record in second.sessions], second.matches) == (["b", "planning"], 4)


def test_every_row_of_a_spend_report_leads_to_its_sessions(busy):
    leads = {
        (name, row[name]): found(busy, where={name: [row[name] or ""]})
        for name in ("user", "tenant.id", "agent", "model")
        for row in busy.spend(by=name)["rows"]
    }
    assert leads == {
        ("user", "bob"): ["planning"],
        ("user", "annette"): ["c"],
        ("user", "ann"): ["b"],
        ("user", None): ["Ann"],
        ("tenant.id", "acme"): ["planning", "c", "b"],
        ("tenant.id", None): ["planning", "Ann"],
        ("agent", "critic"): ["planning"],
        ("agent", "coder"): ["planning", "b"],
        ("agent", None): ["c", "Ann"],
        ("model", "dear"): ["planning", "c", "b", "Ann"],
        ("model", "cheap"): ["planning"],
    }
    assert found(busy, where={"tenant.id": ["acme"], "agent": ["coder"]}) == ["b"]
    assert found(busy, budget="b0", key="acme", order="cheap") == ["b", "c", "planning"]
    assert found(busy, finding="any") == []
    assert found(busy, since=NOON + 50 * SECOND) == ["Ann"]
    assert found(busy, until=NOON + 50 * SECOND, order="tokens") == ["planning", "c", "b"]


@pytest.mark.parametrize("user", ['O"Neil \\ <ops>', "Zoë 田中", "a=b|c%20?", "[a]*b"])
def test_name_with_any_characters_leads_to_its_sessions(regulate, user):
    regulator = regulate()
    regulator.ingest([call(1, session="s", user=user), call(1, trace=2, session="t", user=user + "2")])
    assert sorted(row["user"] for row in regulator.spend(by="user")["rows"]) == [user, user + "2"]
    assert (found(regulator, where={"user": [user]}), found(regulator, text=user.upper())) == (
        ["s"],
        ["s", "t"],
    )


def test_call_that_is_named_late_is_no_longer_found_as_nameless(regulate):
    regulator = regulate()
    regulator.ingest([call(1, 2, session="s")])
    assert found(regulator, where={"agent": [""]}) == ["s"]
    regulator.ingest([span(2, names={AGENT: "coder"})])
    assert (found(regulator, where={"agent": [""]}), found(regulator, where={"agent": ["coder"]})) == (
        [],
        ["s"],
    )


def test_search_of_too_many_sessions_says_so_and_still_finds_an_exact_id(busy, monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCHED", 2)
    result = busy.find_sessions(SessionQuery("Ann"))
    assert ([record["id"] for record in result.sessions], result.complete) == (
        ["Ann", "planning", "c"],
        False,
    )
