"""Limits, credits and stops that an operator sets while agents run."""

from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from rig.ledger import PRICES, call, cost, span, store_url
from rig.programs import wait_for
from spanbrake.regulator import CallRequest, Regulator, TurnStart, UnknownBudgetError

PLAN = {"name": "plan", "per": "tenant.id", "usd": "0.2", "window": "month"}
MONTH = 31 * 86400


def admitted(regulator, most=50, tenant="acme", model="dear"):
    """How many ten-cent calls go through before one is refused."""
    request = CallRequest(
        model=model, input_tokens=1000, max_output_tokens=0, session="s", attributes={"tenant.id": tenant}
    )
    for count in range(most):
        if not (reservation := regulator.check(request).reservation):
            return count
        regulator.settle(reservation, cost(model=model))
    return most


def test_limit_is_for_one_key_survives_a_reload_and_can_be_removed(regulate, url):
    regulator = regulate(PLAN, store=url)
    assert admitted(regulator) == 2
    assert [regulator.set_limit("plan", "acme", "0.5") for _ in range(2)] == [True, False]
    regulator.reconfigure({"prices": PRICES, "budgets": [PLAN]})
    assert not regulator.decide("s").stops
    assert (admitted(regulator), admitted(regulator, tenant="other")) == (3, 2)
    [state] = regulator.budgets("plan", "acme")
    assert (state.limit, state.limit_is_set) == (Decimal("0.5"), True)
    regulator.set_limit("plan", "acme", None)
    assert regulator.budgets("plan", "acme")[0].limit == Decimal("0.2")


IDS = [
    (Enum("Tenant", {"ACME": "acme"}, type=str).ACME, "acme"),
    (UUID(int=7), "00000000-0000-0000-0000-000000000007"),
    (42, "42"),
]


@pytest.mark.parametrize(("given", "text"), IDS)
def test_id_that_is_no_plain_text_names_what_it_names_on_a_span(regulate, given, text):
    regulator = regulate(PLAN)
    regulator.set_limit("plan", given, "0.3")
    regulator.credit("plan", given, "0.2", id=given)
    assert (admitted(regulator, 1, tenant=text), admitted(regulator, tenant=given)) == (1, 4)
    assert [state.key for state in regulator.budgets("plan", given)] == [text]
    regulator.stop(text)
    assert (regulator.decide(given).reason, regulator.session(given)["id"]) == ("stopped_by_operator", text)
    assert regulator.lift(given)


def test_credit_counts_once_and_what_is_unused_carries_over(regulate, clock, url):
    regulator = regulate(PLAN, store=url)
    assert [regulator.credit("plan", "acme", amount, id="order-17") for amount in ("0.5", 0.50)] == [
        True,
        False,
    ]
    assert admitted(regulator, 4) == 4
    clock.advance(MONTH)
    assert (regulator.budgets("plan", "acme")[0].credit, admitted(regulator, 1)) == (Decimal("0.3"), 1)
    clock.advance(4 * MONTH)
    assert admitted(regulator) == 5
    for _ in range(5):
        clock.advance(MONTH)
        assert admitted(regulator) == 2


def test_credit_pays_for_this_windows_overspend_but_not_for_a_late_span_of_the_last(regulate, clock):
    regulator, acme, june = regulate(PLAN), {"tenant.id": "acme"}, clock.now
    regulator.ingest([call(1, tokens=9000, names=acme)])
    clock.advance(16 * 86400)
    regulator.ingest([call(2, trace=2, tokens=3000, names=acme, time=clock.now)])
    regulator.credit("plan", "acme", "0.3", id="a")
    regulator.ingest([call(3, trace=3, names=acme, time=june)])
    assert admitted(regulator) == 2


def test_reset_gives_no_used_credit_back(regulate):
    regulator = regulate(PLAN)
    regulator.credit("plan", "acme", "0.1", id="a")
    assert admitted(regulator) == 3
    regulator.reset_budget("plan", "acme")
    assert admitted(regulator) == 2


def test_alert_is_raised_again_under_a_higher_limit(regulate):
    regulator = regulate(PLAN | {"alert_at": 1})
    admitted(regulator, 2), regulator.set_limit("plan", "acme", "0.4"), admitted(regulator, 2)
    alerts = [each["evidence"]["limit"] for each in regulator.session("s")["decisions"]]
    assert alerts == ["0.2", "0.4"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(
            (
                lambda r, amount=amount: r.set_limit("plan", "acme", amount),
                "limit must be a number of dollars",
            )
            for amount in (-1, "NaN", "1e30", "lots", True)
        ),
        (lambda r: r.credit("plan", "acme", float("inf"), id="b"), "amount must be a number"),
        (lambda r: r.credit("plan", "acme", 0, id="b"), "more than 0"),
        (lambda r: r.credit("plan", "acme", 2, id="a"), 'id "a" has credited 1 to "acme"'),
        (lambda r: r.credit("plan", "other", 1, id="a"), 'id "a" has credited 1 to "acme"'),
        (lambda r: r.credit("plan", "acme", 1, id=""), "id must not be empty"),
        (lambda r: r.credit("burst", "acme|dear", 1, id="b"), "takes no credit"),
        (lambda r: r.set_limit("burst", "acme|dear", "2.5"), "a whole number of calls"),
        (lambda r: r.set_limit("burst", "acme", 2), r"key must be a value of tenant.id\|model"),
        (lambda r: r.set_limit("plan", "", 2), "key must be"),
    ],
)
def test_bad_change_is_refused_by_name_and_changes_nothing(regulate, change, cause):
    regulator = regulate(PLAN, {"name": "burst", "per": ["tenant.id", "model"], "calls": 5, "window": "1m"})
    regulator.credit("plan", "acme", 1, id="a")
    with pytest.raises(ValueError, match=cause):
        change(regulator)
    assert (regulator.budgets("plan", "acme")[0].limit, len(regulator.audit())) == (Decimal("1.2"), 1)


@pytest.mark.parametrize("per", ["global", "request"])
def test_cap_for_everyone_changes_only_under_its_own_key(regulate, per):
    regulator = regulate({"name": "all", "per": per, "usd": "0.05"})
    for change in (
        lambda: regulator.set_limit("all", "acme", 9),
        lambda: regulator.credit("all", "acme", 9, id="a"),
    ):
        with pytest.raises(ValueError, match=f'no key "acme"; to change that cap, give the key "{per}"'):
            change()
    assert (admitted(regulator, 1), regulator.audit()) == (0, [])
    regulator.set_limit("all", per, "0.1")
    assert admitted(regulator, 1) == 1


def test_global_budget_is_read_and_reset_under_any_key(regulate):
    regulator = regulate({"name": "all", "per": "global", "usd": "0.2"})
    assert (admitted(regulator), regulator.budgets("all", "acme")[0].key) == (2, "global")
    assert (regulator.reset_budget("all", "acme"), admitted(regulator)) == (True, 2)


def test_unknown_budget_is_refused_with_the_known_ones(regulate):
    with pytest.raises(UnknownBudgetError, match='no budget "paln"; use one of plan'):
        regulate(PLAN).set_limit("paln", "acme", 1)


def test_stop_outlasts_new_turns_and_the_cool_down_and_every_change_is_in_the_audit_trail(
    regulate, clock, url
):
    regulator = regulate(PLAN, store=url)
    assert [regulator.stop("s", by="ann") for _ in range(2)] == [True, False]
    clock.advance(7200)
    assert regulator.on_event("s", TurnStart("Please go on")).reason == "stopped_by_operator"
    assert (admitted(regulator), regulator.stopped()) == (0, {"stopped_by_operator": 1})
    assert (regulator.lift("s"), admitted(regulator, 1)) == (True, 1)
    clock.advance(1)
    regulator.set_limit("plan", "acme", 7)
    trail = [(each.action, each.session or each.key, each.amount, each.by) for each in regulator.audit()]
    assert trail == [("limit", "acme", "7", ""), ("lift", "s", "", ""), ("stop", "s", "", "ann")]


def test_stop_of_a_running_trace_follows_it_to_its_session(regulate):
    regulator = regulate()
    regulator.ingest([call(2, 1)])
    regulator.stop(f"{1:032x}")
    regulator.ingest([span(1, session="s")])
    assert regulator.decide("s").reason == "stopped_by_operator"


def test_rolling_window_lets_spend_go_as_it_ages_and_says_when(regulate, clock, url):
    regulator = regulate({"per": "global", "usd": "0.3", "window": "10m"}, store=url)
    assert admitted(regulator, 2) == 2
    clock.advance(240)
    assert admitted(regulator) == 1
    refusal = regulator.decide("s")
    # The first two calls' slot of ten seconds leaves the window 610 s after they were made.
    assert (refusal.evidence["retry_after"], "Try again in 370 s" in refusal.suggestion) == (370, True)
    clock.advance(369)
    assert admitted(regulator) == 0
    clock.advance(1)
    assert (regulator.decide("s").kind, regulator.budgets()[0].spent, admitted(regulator)) == (
        "continue",
        Decimal("0.1"),
        2,
    )


def test_no_stretch_of_a_rolling_window_holds_more_than_its_cap(regulate, clock):
    regulator, times = regulate({"per": "global", "calls": 5, "window": "1m"}), []
    for step in range(400):
        clock.advance(step * 7 % 11 / 3)
        times += [clock.now] * admitted(regulator, 1)
    assert len(times) > 45
    assert min(later - first for first, later in zip(times, times[5:], strict=False)) >= 60 * 10**9


def test_late_name_of_a_call_that_has_left_a_rolling_window_takes_nothing_from_it(regulate, clock):
    regulator = regulate({"per": "global", "usd": 9, "window": "1m"})
    regulator.ingest([call(2, 1)])
    clock.advance(100)
    regulator.ingest([call(3, trace=2, tokens=500, time=clock.now)])
    regulator.ingest([span(1, session="s")])
    assert regulator.budgets()[0].spent == Decimal("0.05")


def test_compound_key_keeps_each_pair_apart(regulate):
    regulator = regulate({"per": ["tenant.id", "model"], "calls": 2, "overrides": {"big|dear-2026-01-01": 4}})
    pairs = [("acme", "dear"), ("acme", "cheap"), ("big", "dear"), ("acme|dear", "cheap")]
    assert [admitted(regulator, tenant=tenant, model=model) for tenant, model in pairs] == [2, 2, 4, 2]
    assert {state.key for state in regulator.budgets()} == {
        "acme|dear",
        "acme|cheap",
        "big|dear",
        "acme%7Cdear|cheap",
    }


def test_budgets_are_listed_in_pages(regulate, url):
    regulator = regulate({"per": "user", "usd": 9}, store=url)
    regulator.ingest([call(n, trace=n, tokens=n, user=f"u{n}") for n in range(1, 6)])
    assert [state.key for state in regulator.budgets(offset=1, limit=3)] == ["u4", "u3", "u2"]


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
def test_all_on_one_store_take_the_latest_caps_and_are_told_of_differences(
    regulate, clock, tmp_path, kind, caplog
):
    with store_url(kind, tmp_path) as url:
        old = regulate(PLAN, store=url)
        assert (admitted(old), caplog.text) == (2, "")
        regulate(PLAN | {"usd": "0.5"}, {"name": "extra", "calls": 0}, store=url)
        wait_for(lambda: not old.decide("s").stops)
        assert admitted(old) == 3
        assert "other settings for the budget 'plan'" in caplog.text
        assert "has the budget 'extra'" in caplog.text
        stale = Regulator({"budgets": [PLAN]}, url, clock, shared_budgets="follow")
        no_config = Regulator(None, url, clock)
        assert [each.budgets("plan")[0].limit for each in (stale, no_config)] == [Decimal("0.5")] * 2
        stale.close(), no_config.close()


def test_budget_that_left_the_config_is_no_longer_shown(regulate, clock, tmp_path):
    url = f"sqlite:///{tmp_path}/ledger"
    regulate(PLAN, {"name": "old", "per": "global", "calls": 1}, store=url)
    regulate(PLAN, store=url)
    assert Regulator(None, url, clock).budgets() == []


def stopped(regulator, *page):
    return [record["id"] for record in regulator.sessions(*page, stopped=True)]


def test_stopped_list_holds_each_break_for_as_long_as_it_stands(regulate, clock, url):
    regulator = regulate({"name": "plan", "per": "user", "usd": "0.15", "window": "month"}, store=url)
    regulator.ingest([call(n, trace=n, tokens=1000 * n, session=f"s{n}", user=f"u{n}") for n in (1, 2, 3)])
    regulator.stop("s1")
    clock.advance(3 * 86400), regulator.sweep()
    assert (stopped(regulator), stopped(regulator, 1, 1)) == (["s3", "s2", "s1"], ["s2"])
    regulator.ingest([call(4, trace=4, tokens=5000, session="s2", user="u2", time=clock.now)])
    assert stopped(regulator) == ["s2", "s3", "s1"]
    regulator.set_limit("plan", "u2", 9)
    assert stopped(regulator) == ["s3", "s1"]
    clock.advance(3 * MONTH), regulator.sweep()
    assert (stopped(regulator), regulator.decide("s1").reason) == (["s1"], "stopped_by_operator")
    assert regulator.stopped() == {"stopped_by_operator": 1}
    regulator.lift("s1")
    assert (stopped(regulator), regulator.stopped()) == ([], {})


def test_session_that_a_cap_refuses_again_is_listed_again(regulate, clock):
    regulator = regulate(PLAN | {"usd": "0.25"})
    assert (admitted(regulator), stopped(regulator)) == (2, ["s"])
    clock.advance(86400)
    assert (stopped(regulator), admitted(regulator), stopped(regulator)) == ([], 0, ["s"])
