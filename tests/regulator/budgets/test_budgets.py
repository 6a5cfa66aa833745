"""Budgets fed by spans alone."""

from decimal import Decimal

import pytest
from rig.ledger import PRICES, SECOND, agent, at, call, cost, span
from spanbrake.regulator import CallRequest, ConfigError, CostUpdate, QualityFeedback, ToolCall, totals
from spanbrake.regulator.budgets.windows import window_at
from spanbrake.regulator.hooks import HookReport


def spend(regulator, numbers, **more):
    """Ten cents a call. Returns each call's new decisions."""
    more = {"session": "s", "time": regulator.clock(), **more}
    return [list(regulator.ingest([call(n, trace=n, **more)])[0].decisions) for n in numbers]


def test_ten_ten_cent_calls_fit_in_a_dollar_and_the_next_breaks_once(regulate, url):
    regulator = regulate({"usd": "1.00"}, store=url)
    assert spend(regulator, range(1, 11)) == [[]] * 10
    assert regulator.decide("s").kind == "continue"
    [crossing], later = spend(regulator, [11, 12])
    assert (crossing.kind, crossing.reason, later) == ("circuit_break", "cost_cap_reached", [])
    assert (crossing.evidence["spent"], crossing.evidence["limit"], crossing.span_id) == (
        "1.1",
        "1",
        f"{11:016x}",
    )
    assert regulator.decide("s").span_id == crossing.span_id
    assert regulator.session("s")["cap"] == {"budget": "b0", "unit": "usd", "limit": "1", "spent": "1.2"}
    assert regulator.decide("another").kind == "continue"
    assert regulator.stopped() == {"cost_cap_reached": 1}


@pytest.mark.parametrize("cap", [{"tokens": 2500}, {"calls": 2}])
def test_caps_in_tokens_and_calls(regulate, cap):
    assert [len(raised) for raised in spend(regulate(cap), range(1, 5))] == [0, 0, 1, 0]


@pytest.mark.parametrize("unknown", [{"model": "mystery"}, {"tokens": 0}])
def test_unknown_is_never_free(regulate, unknown):
    regulator = regulate({"usd": "0.01"})
    spend(regulator, [1], **unknown)
    [state] = regulator.budgets()
    assert (regulator.decide("s").kind, regulator.session("s")["cost_usd"]) == ("circuit_break", "0")
    assert state.estimated == state.spent > 0


def test_each_threshold_alerts_once_in_each_window(regulate, clock, url):
    regulator = regulate({"per": "user", "usd": 1, "window": "day", "alert_at": [0.2, 0.4]}, store=url)
    for first in (1, 11):
        raised = spend(regulator, range(first, first + 5), user="u")
        assert [[d.evidence["threshold"] for d in each] for each in raised] == [[], [0.2], [], [0.4], []]
        assert regulator.decide("s").kind == "budget_alert"
        clock.advance(86400)
    assert regulator.decide("s").kind == "continue"


@pytest.mark.parametrize(
    ("mode", "reason", "state"),
    [
        ({"shadow": True}, "shadow_cap_reached", "continue"),
        ({"on_exceed": "warn"}, "cost_cap_reached", "budget_alert"),
    ],
)
def test_shadow_and_warn_report_once_and_never_stop(regulate, mode, reason, state):
    regulator = regulate({"usd": "0.1", **mode})
    raised = [(d.kind, d.reason) for each in spend(regulator, range(1, 5)) for d in each]
    assert (raised, regulator.decide("s").kind) == ([("budget_alert", reason)], state)


def test_strictest_budget_decides(regulate):
    degrade = {"usd": "0.1", "on_exceed": "degrade_model", "degrade_to": {"dear": "cheap"}}
    regulator = regulate(degrade, {"usd": "0.2"})
    spend(regulator, [1, 2])
    assert regulator.decide("s").model == "cheap"
    spend(regulator, [3])
    assert regulator.decide("s").kind == "circuit_break"


def test_filters_and_overrides(regulate):
    regulator = regulate(
        {"per": "tenant.id", "usd": "0.1", "where": {"model": "de*"}, "overrides": {"big": 5}}
    )
    for first, tenant in ((1, "small"), (11, "big")):
        spend(regulator, [first, first + 1], session=tenant, names={"tenant.id": tenant})
        spend(regulator, [first + 2], session=tenant, names={"tenant.id": tenant}, model="cheap")
    assert [regulator.decide(name).kind for name in ("small", "big")] == ["circuit_break", "continue"]
    states = [(state.key, state.spent, state.limit) for state in regulator.budgets()]
    assert states == [("small", Decimal("0.2"), Decimal("0.1")), ("big", Decimal("0.2"), 5)]


def test_overrides_that_give_one_model_two_caps_are_refused(regulate):
    dated = {"gpt-4o-2024-05-13": 1, "gpt-4o-2024-08-06": 1}
    assert regulate({"per": "model", "usd": 9, "overrides": dated}).budgets("b0", "gpt-4o")[0].limit == 1
    with pytest.raises(ConfigError, match='"gpt-4o-2024-05-13" and "gpt-4o", which share the key "gpt-4o"'):
        regulate({"per": "model", "usd": 9, "overrides": dated | {"gpt-4o": 7}})


def test_user_service_and_global_caps_reach_other_sessions(regulate):
    for per, user, stopped in (("user", "u", True), ("user", "v", False), ("global", "v", True)):
        regulator = regulate({"per": per, "usd": "0.1"})
        spend(regulator, [1, 2], user="u")
        assert regulator.decide("new", user=user).stops is stopped
    regulator = regulate({"per": "service", "usd": "0.1"})
    spend(regulator, [1], service="shop", session="early")
    spend(regulator, [2], service="shop")
    assert regulator.decide("early").evidence["key"] == "shop"


def test_key_that_is_a_secret_is_masked_in_the_decision(regulate):
    secret = "sk-proj-" + "a1B2" * 10
    [[decision]] = spend(regulate({"per": "api.key", "usd": 0}), [1], names={"api.key": secret})
    assert secret not in str(decision.to_dict())


def test_per_request_cap_reports_the_call_and_does_not_stand(regulate):
    regulator = regulate({"per": "request", "usd": "0.1"})
    raised = spend(regulator, [1]) + spend(regulator, [2], tokens=1001)
    assert [[d.kind for d in each] for each in raised] == [[], ["circuit_break"]]
    assert (regulator.decide("s").kind, regulator.budgets()) == ("continue", [])


def test_tokyo_month_turns_at_three_in_the_afternoon_utc_and_a_late_span_keeps_its_month(regulate, clock):
    clock.now = at("2026-06-30T14:59:00Z")
    regulator = regulate({"per": "user", "usd": "0.1", "window": "month", "timezone": "Asia/Tokyo"})
    spend(regulator, [1, 2], user="u")
    assert regulator.decide("s").evidence["resets_at"] == "2026-06-30T15:00:00Z"
    clock.advance(60)
    assert regulator.decide("s").kind == "continue"
    spend(regulator, [3], user="u", time=clock.now - 30 * SECOND)
    assert regulator.budgets(key="u")[0].spent == 0
    clock.advance(-1)
    assert regulator.budgets(key="u")[0].spent == Decimal("0.3")


@pytest.mark.parametrize(
    ("window", "zone", "time", "start", "end"),
    [
        ("day", "America/New_York", "2026-03-08T20:00Z", "2026-03-08T05:00Z", "2026-03-09T04:00Z"),
        ("day", "America/New_York", "2026-11-01T06:30Z", "2026-11-01T04:00Z", "2026-11-02T05:00Z"),
        ("hour", "America/New_York", "2026-11-01T06:30Z", "2026-11-01T06:00Z", "2026-11-01T07:00Z"),
        ("day", "America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00Z", "2026-09-07T03:00Z"),
        ("hour", "Asia/Kathmandu", "2026-01-01T00:14Z", "2025-12-31T23:15Z", "2026-01-01T00:15Z"),
        ("week", "UTC", "2027-01-03T23:59Z", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
        ("month", "Europe/Paris", "2028-02-29T12:00Z", "2028-01-31T23:00Z", "2028-02-29T23:00Z"),
    ],
)
def test_windows_follow_the_local_calendar(window, zone, time, start, end):
    assert window_at(window, zone, at(time)) == (at(start) // SECOND, at(end) // SECOND)


def test_raising_the_cap_ends_the_break_and_keeps_the_spend(regulate):
    regulator = regulate({"usd": "0.1"})
    spend(regulator, [1, 2])
    regulator.reconfigure({"prices": PRICES, "budgets": [{"name": "b0", "usd": "0.3"}]})
    assert regulator.decide("s").kind == "continue"
    assert [len(raised) for raised in spend(regulator, [3, 4])] == [0, 1]


def test_reset_starts_from_zero_and_the_cap_breaks_again(regulate, url):
    regulator = regulate({"usd": "0.1"}, {"per": "user", "usd": 9}, store=url)
    spend(regulator, [1, 2], user="u")
    assert (regulator.reset("s"), regulator.reset("nobody"), regulator.lift("nobody")) == (True, False, False)
    assert regulator.decide("s").kind == "continue"
    assert [len(raised) for raised in spend(regulator, [3, 4], user="u")] == [0, 1]
    assert regulator.budgets("b1")[0].spent == Decimal("0.4")
    assert (regulator.reset_budget("b1", "u"), regulator.reset_budget("none", "u")) == (True, False)
    assert regulator.budgets("b1", "u")[0].spent == 0


def test_session_cap_runs_on_the_trace_until_the_root_names_it(regulate):
    regulator = regulate({"usd": "0.1"})
    raised = [d for n in (2, 3) for d in regulator.ingest([call(n, 1, start=n)])[0].decisions]
    raised += regulator.ingest([span(1, session="s", seconds=9)])[0].decisions
    assert [d.kind for d in raised] == ["circuit_break"]
    assert [(s["id"], s["state"]) for s in regulator.sessions()] == [("s", "circuit_break")]


@pytest.mark.parametrize(
    ("budget", "spans"),
    [
        ({}, [agent(1, session="s"), call(2, 1)]),
        ({}, [call(3, 2), span(2, 1, session="a"), call(5, 4, start=2), span(4, 1, start=2, session="b")]),
        ({"overrides": {"vip": 5}}, [call(2, 1), call(3, 1, start=2), span(1, session="vip")]),
    ],
    ids=["agent before its call", "two sessions in a trace", "a higher cap named late"],
)
def test_charge_that_will_be_corrected_breaks_no_cap(regulate, budget, spans):
    regulator = regulate({"usd": "0.15", **budget})
    assert [d for one in spans for d in regulator.ingest([one])[0].decisions] == []
    assert sum(state.spent for state in regulator.budgets()) == Decimal(
        totals(regulator.sessions())["cost_usd"]
    )


def test_alert_and_per_request_break_are_not_repeated_when_a_charge_moves(regulate):
    regulator = regulate({"usd": "0.15", "alert_at": 0.5}, {"per": "request", "usd": "0.05"})
    spans = [call(2, 1, seconds=5), call(3, 2), span(1, session="s", seconds=9)]
    raised = [d.kind for one in spans for d in regulator.ingest([one])[0].decisions]
    assert raised == ["budget_alert", "circuit_break"]


def test_trace_that_never_falls_silent_is_charged_before_its_spans_are_forgotten(regulate, clock):
    regulator = regulate({"per": "user", "usd": 100})
    for number in range(2, 122):
        regulator.ingest([call(number, 1, time=clock.now, session="s")])
        clock.advance(300)
        regulator.sweep()
    assert [(state.key, state.spent) for state in regulator.budgets()] == [("unattributed", 12)]


def test_calls_that_wait_for_a_user_never_stop_anyone_as_unattributed(regulate):
    regulator = regulate({"per": "user", "usd": "0.15"})
    for trace in (1, 2, 3):
        assert not regulator.ingest([call(2, 1, trace=trace, session=f"s{trace}")])[0].decisions
    regulator.ingest([span(1, trace=1, user="u"), span(1, trace=2)])
    assert {state.key: state.spent for state in regulator.budgets()} == dict.fromkeys(
        ("u", "unattributed"), Decimal("0.1")
    )


def test_call_that_ends_with_no_key_is_logged_once(regulate, caplog):
    regulator = regulate({"name": "plan", "per": "tenant.id", "usd": 5})
    for trace in (1, 2):
        regulator.ingest([call(2, 1, trace=trace, session="s")])
    assert not caplog.messages
    regulator.ingest([span(1, trace=1), span(1, trace=2)])
    assert caplog.messages == [
        'A call names no tenant.id, so the budget "plan" counts it under the shared key "unattributed".'
    ]


def test_trace_whose_root_never_comes_is_counted_as_unattributed(regulate, clock, url):
    regulator = regulate({"per": "user", "usd": "0.05"}, store=url)
    regulator.ingest([call(2, 1, session="s")])
    clock.advance(599)
    regulator.sweep()
    assert regulator.budgets() == []
    clock.advance(2)
    regulator.sweep()
    assert regulator.decide("s").evidence["key"] == "unattributed"
    regulator.ingest([span(1, user="u")])
    assert [state.key for state in regulator.budgets()] == ["u"]


def test_state_gives_the_time_left_at_a_steady_burn(regulate, clock):
    regulator = regulate({"per": "global", "usd": 10, "window": "day"})
    for number in range(1, 21):
        spend(regulator, [number])
        clock.advance(60)
    [state] = regulator.budgets()
    assert (state.spent, state.remaining, state.requests, state.last_request) == (2, 8, 20, Decimal("0.1"))
    assert state.seconds_left == pytest.approx(80 * 60, rel=0.05)
    assert state.to_dict()["resets_at"] == "2026-06-16T00:00:00Z"
    clock.advance(40_000)
    assert regulator.budgets()[0].seconds_left is None


def test_cost_break_reports_the_recent_quality(regulate):
    regulator = regulate({"usd": "0.05"})
    regulator.on_event("s", QualityFeedback(0.75))
    assert regulator.on_event("s", cost()).evidence["mean_quality"] == 0.75


def test_reset_is_not_undone_by_a_late_name(regulate, url):
    regulator = regulate({"per": "global", "usd": 100}, store=url)
    regulator.ingest([call(2, 1)])
    regulator.reset_budget("b0", "global")
    regulator.ingest([span(1, session="late", seconds=9), call(3, trace=2, tokens=500)])
    assert (regulator.budgets()[0].spent, regulator.session("late")["cost_usd"]) == (Decimal("0.05"), "0.1")


def test_late_name_takes_nothing_from_a_budget_that_never_had_the_call(regulate, clock):
    regulator = regulate()
    regulator.ingest([span(1, seconds=9), call(2, 1)])
    clock.advance(5)
    regulator.reconfigure({"prices": PRICES, "budgets": [{"name": "b", "per": "user", "usd": 9}]})
    regulator.ingest([call(1, trace=2, tokens=5000)])
    regulator.ingest([span(3, 1, user="u")])
    assert {state.key: state.spent for state in regulator.budgets()}["unattributed"] == Decimal("0.5")


def test_spend_after_a_break_is_marked(regulate, clock):
    regulator, heard = regulate({"usd": "0.05"}), []
    regulator.subscribe(heard.append)
    for number in (1, 2, 3):
        spend(regulator, [number])
        clock.advance(2)
    assert [each.after_break for each in heard if isinstance(each, CostUpdate)] == [False, True, True]


def test_coding_agents_call_is_not_marked_if_it_began_before_a_hook_could_stop_it(regulate, clock):
    regulator, heard = regulate({"usd": "0.05"}), []
    regulator.subscribe(heard.append)
    regulator.on_hook(HookReport("s", ToolCall("search")), {})
    for number in (1, 2, 3):
        spend(regulator, [number])
        clock.advance(2)
    assert [each.after_break for each in heard if isinstance(each, CostUpdate)] == [False, False, True]


def test_break_that_rests_on_an_estimate_says_so(regulate):
    [[decision]] = spend(regulate({"usd": "0.01"}), [1], model="mystery")
    assert (decision.evidence["estimated"], "estimated" in decision.suggestion) == ("0.015", True)


@pytest.mark.parametrize(("ahead", "seconds"), [(8 * 3600, 1), (0, 70)])
def test_rolling_window_holds_despite_a_fast_clock_or_calls_that_outlast_it(regulate, clock, ahead, seconds):
    regulator = regulate({"per": "global", "usd": 1, "window": "1m"})
    regulator.ingest([call(1, trace=99, start=ahead)])
    for number in range(1, 11):
        clock.advance(1)
        regulator.ingest([call(1, trace=number, start=number - seconds, seconds=seconds, session="s")])
    assert (regulator.budgets()[0].spent, regulator.decide("s").stops) == (Decimal("1.1"), True)


@pytest.mark.parametrize(("dimes", "spent", "stops"), [(200, "2", True), (50, "0.5", False)])
def test_agent_run_that_outlasts_a_rolling_window_counts_at_its_mean_rate(
    regulate, clock, dimes, spent, stops
):
    regulator = regulate({"per": "global", "usd": 1, "window": "1m"})
    regulator.ingest([call(1, trace=99)])
    clock.advance(600)
    regulator.ingest([call(1, trace=98, start=599, tokens=1, model="cheap")])
    before = regulator.budgets()[0].spent
    regulator.ingest([agent(1, 9, tokens=dimes * 1000, seconds=600, session="s")])
    assert (regulator.budgets()[0].spent - before, regulator.decide("s").stops) == (Decimal(spent), stops)
    regulator.ingest(
        [call(2, 1, start=598, tokens=3000, session="s")]
    )  # The run's own call replaces its usage.
    assert regulator.budgets()[0].spent - before == Decimal("0.3")


def test_calls_that_are_named_after_they_left_a_rolling_window_leave_nothing_in_it(regulate, clock, url):
    regulator = regulate({"per": "global", "usd": 1, "window": "1m"}, store=url)
    clock.advance(1)
    regulator.ingest([call(2, 1), call(3, 1, tokens=8000)])
    clock.advance(100)
    regulator.check(CallRequest(model="cheap", input_tokens=1, max_output_tokens=1))
    regulator.ingest([span(1, session="s", seconds=100)])
    assert regulator.budgets()[0].spent == 0


def test_cap_per_request_holds_for_a_call_whose_log_records_came_first(regulate):
    regulator = regulate({"per": "request", "usd": "0.05"})
    regulator.ingest([span(1, session="s", seconds=0, source="log", events=[ToolCall("search", "{}", "c")])])
    [verdict] = regulator.ingest([call(1, session="s")])
    assert [decision.kind for decision in verdict.decisions] == ["circuit_break"]
