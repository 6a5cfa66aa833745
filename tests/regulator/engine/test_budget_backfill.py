import logging
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from rig.ledger import NOON, PRICES, SECOND, at, call, cost, span
from spanbrake.regulator import Regulator
from spanbrake.regulator.engine import JournaledRegulator
from spanbrake.regulator.stores import open_store

MONTHLY = {"name": "plan", "per": "user", "usd": 1, "window": "month"}
RENAMED = MONTHLY | {"name": "monthly"}
WALLET = {"name": "wallet", "per": "user", "usd": 0}
DAY = 86400 * SECOND


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.sqlite"


def change(regulator, *budgets, **config):
    regulator.reconfigure({"prices": PRICES, "budgets": list(budgets), **config})


def spent(regulator):
    return {state.key: str(state.spent) for state in regulator.budgets() if state.spent}


def left(regulator):
    return str(regulator.budgets(key="ann")[0].remaining)


def spend(regulator, dimes, user="ann", time=None, **more):
    time = time or regulator.clock() + 1
    regulator.ingest(
        [call(1, trace=random.getrandbits(64), tokens=dimes * 1000, user=user, time=time, **more)]
    )


@pytest.mark.parametrize(
    "new", [RENAMED, MONTHLY | {"timezone": "Europe/Berlin"}, MONTHLY | {"window": "7d"}]
)
def test_changed_budget_keeps_the_spend_and_breaks_on_it(regulate, url, new, caplog):
    regulator = regulate(MONTHLY, store=url)
    spend(regulator, 9)
    with caplog.at_level(logging.INFO):
        change(regulator, new)
    assert spent(regulator) == {"ann": "0.9"}
    assert f'"{new["name"]}" is new or changed, and takes over 0.9 usd' in caplog.text
    spend(regulator, 2, session="s")
    assert regulator.decide("s").kind == "circuit_break"


def test_new_budget_takes_its_own_window_unit_and_filter_and_one_with_no_window_nothing(regulate, sqlite):
    earlier = regulate(store=sqlite)
    spend(earlier, 1, time=at("2026-05-31T14:59Z"))
    spend(earlier, 2, time=at("2026-05-31T15:00Z"))
    spend(earlier, 4, model="cheap")
    spend(earlier, 8, user=None)
    regulator = regulate(
        {"per": "user", "usd": 9, "window": "month", "timezone": "Asia/Tokyo"},
        {"per": "global", "tokens": 10**6, "window": "day", "where": {"model": "cheap"}},
        {"per": "global", "calls": 9, "window": "month"},
        {"per": "global", "usd": 9},
        store=sqlite,
    )
    assert [(state.budget, state.key, str(state.spent)) for state in regulator.budgets()] == [
        ("b0", "unattributed", "0.8"),
        ("b0", "ann", "0.204"),
        ("b1", "global", "4000"),
        ("b2", "global", "2"),
        ("b3", "global", "0"),
    ]


def test_new_time_zone_drops_what_is_outside_its_window(regulate):
    regulator = regulate(MONTHLY)
    spend(regulator, 1, time=at("2026-06-01T03:00Z"))
    spend(regulator, 2)
    change(regulator, MONTHLY | {"timezone": "America/New_York"})
    assert spent(regulator) == {"ann": "0.2"}


def test_new_filter_counts_the_window_afresh(regulate):
    regulator = regulate(MONTHLY)
    spend(regulator, 1)
    spend(regulator, 5, model="cheap")
    change(regulator, MONTHLY | {"where": {"model": "cheap"}})
    assert spent(regulator) == {"ann": "0.005"}
    change(regulator, MONTHLY)
    assert spent(regulator) == {"ann": "0.105"}


def test_reset_is_honoured_through_several_changes(regulate, url, clock):
    regulator = regulate(MONTHLY, store=url)
    spend(regulator, 9)
    spend(regulator, 3, user="bob")
    clock.advance(60)
    regulator.reset_budget("plan", "ann")
    spend(regulator, 1)
    for new in (RENAMED, RENAMED | {"timezone": "Asia/Tokyo"}, MONTHLY):
        clock.advance(1)
        change(regulator, new)
        assert spent(regulator) == {"ann": "0.1", "bob": "0.3"}


def test_reset_is_honoured_in_a_new_unit_but_not_by_another_budget(regulate, clock):
    regulator = regulate(MONTHLY)
    spend(regulator, 9)
    clock.advance(60)
    regulator.reset_budget("plan", "ann")
    clock.advance(3600)
    spend(regulator, 1)
    tokens = {"name": "plan", "per": "user", "tokens": 10**6, "window": "month"}
    change(regulator, tokens, MONTHLY | {"name": "daily", "window": "day"})
    assert [str(state.spent) for state in regulator.budgets()] == ["1000", "1"]


def test_operators_limit_and_credit_follow_a_new_name_and_zone(regulate, url):
    regulator = regulate(MONTHLY, store=url)
    regulator.set_limit("plan", "ann", 2)
    regulator.credit("plan", "ann", 1, id="order")
    spend(regulator, 25)
    change(regulator, RENAMED | {"timezone": "Asia/Tokyo"})
    (state,) = regulator.budgets()
    assert (state.limit, state.remaining) == (3, Decimal("0.5"))


@pytest.mark.parametrize("budget", [{"per": "session"}, {"window": "5m"}, {"per": "tenant.id"}])
def test_new_name_keeps_what_the_history_cannot_tell_apart(regulate, clock, budget):
    regulator = regulate(MONTHLY | budget)
    clock.advance(600)
    spend(regulator, 9, session="s")
    change(regulator, RENAMED | budget)
    assert list(spent(regulator).values()) == ["0.9"]


def test_rolling_window_lets_go_of_what_it_took_over(regulate, clock):
    regulator = regulate()
    for days in (9, 6, 1):
        spend(regulator, days, time=NOON - days * DAY)
    change(regulator, MONTHLY | {"window": "7d"})
    assert spent(regulator) == {"ann": "0.7"}
    clock.advance(2 * 86400)
    assert spent(regulator) == {"ann": "0.1"}


def test_attribute_that_was_not_kept_stops_nobody_and_is_logged(regulate, caplog):
    regulator = regulate(history={"attributes": ["team"]})
    spend(regulator, 20, names={"team": "red"})
    change(regulator, MONTHLY | {"per": "tenant.id"}, RENAMED | {"per": "team"})
    assert spent(regulator) == {"red": "2"}
    assert '"plan" is new or changed, and leaves out 2 usd' in caplog.text


@pytest.mark.parametrize("before", [(), (MONTHLY,)])
def test_call_that_is_named_after_the_takeover_counts_once(regulate, before):
    regulator = regulate(*before)
    regulator.ingest([call(2, 1)])
    change(regulator, RENAMED)
    regulator.ingest([span(1, user="ann", seconds=9)])
    assert spent(regulator) == {"ann": "0.1"}


def test_restarts_and_rollbacks_count_each_call_once(regulate, sqlite, clock):
    for dimes, budgets in enumerate([[MONTHLY], [MONTHLY], [RENAMED], [MONTHLY], [], [RENAMED], [RENAMED]]):
        clock.advance(600)
        regulator = regulate(*budgets, store=sqlite)
        assert sum(state.spent for state in regulator.budgets()) == Decimal(dimes * len(budgets)) / 10
        spend(regulator, 1)


@pytest.mark.parametrize("url", ["sqlite", "valkey"], indirect=True)
def test_workers_that_start_together_take_over_once(regulate, url):
    spend(regulate(MONTHLY, store=url), 5)
    with ThreadPoolExecutor(6) as pool:
        workers = list(pool.map(lambda _: regulate(RENAMED, store=url), range(6)))
    assert spent(workers[0]) == {"ann": "0.5"}


@pytest.mark.parametrize("per", ["user", "session"])
def test_processors_first_span_is_added_to_what_it_takes_over(regulate, sqlite, clock, per):
    spend(regulate(MONTHLY | {"per": per}, store=sqlite), 5, session="ann")
    clock.advance(5)
    config, errors = {"prices": PRICES, "budgets": [RENAMED | {"per": per}]}, []
    regulator = JournaledRegulator(config, lambda: open_store(sqlite), on_error=errors.append)
    regulator.clock = clock
    spend(regulator, 1, session="ann")
    regulator.close()
    assert (spent(Regulator(config, sqlite, clock)), errors) == ({"ann": "0.6"}, [])


def test_any_series_of_changes_leaves_what_was_spent_since_the_last_reset(regulate, clock):
    chance = random.Random(7)
    for _ in range(30):
        regulator, name, expected = regulate(MONTHLY), "plan", dict.fromkeys(("ann", "bob"), 0)
        for _ in range(15):
            clock.advance(chance.choice([1, 60, 1000]))
            user, action = chance.choice(list(expected)), chance.random()
            if action < 0.5:
                spend(regulator, 1, user)
                expected[user] += 1
            elif action < 0.6:
                regulator.reset_budget(name, user)
                expected[user] = 0
            else:
                name, zone = chance.choice(["plan", "other"]), chance.choice(["UTC", "Asia/Tokyo"])
                change(regulator, MONTHLY | {"name": name, "timezone": zone})
            assert {user: regulator.budgets(key=user)[0].spent * 10 for user in expected} == expected


def test_damaged_history_is_logged_and_the_budget_still_counts(regulate, sqlite, tmp_path, caplog, clock):
    spend(regulate(store=sqlite), 5)
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as db, db:
        assert db.execute("UPDATE ledger SET value = x'7b' WHERE key GLOB 'hp:*'").rowcount == 1
    regulator = regulate(MONTHLY, store=sqlite)
    clock.advance(600)
    regulator.on_event("s", cost(), user="ann")
    assert spent(regulator) == {"ann": "0.1"}
    assert "takes nothing over" in caplog.text


def test_restart_and_added_budget_leave_out_another_applications_spend_and_limits(regulate, sqlite, clock):
    mine, other = regulate(MONTHLY, store=sqlite), regulate(RENAMED, store=sqlite)
    spend(mine, 1, service="shop"), mine.close()
    spend(other, 7, service="mail"), other.set_limit("monthly", "ann", 9), other.close()
    spend(regulate(store=sqlite), 5, service="search")
    clock.advance(600)
    regulator = regulate(MONTHLY, MONTHLY | {"name": "daily", "window": "day"}, store=sqlite)
    assert [(state.spent, state.limit) for state in regulator.budgets()] == [(Decimal("0.1"), 1)] * 2


@pytest.mark.parametrize("before", [(), (MONTHLY,)])
def test_new_budget_catches_up_on_what_old_processes_spend_during_a_deploy(regulate, sqlite, clock, before):
    old = regulate(*before, store=sqlite)
    spend(old, 1, service="shop")
    first = regulate(RENAMED, store=sqlite)
    spend(first, 1, service="shop"), first.close()
    new, other = regulate(RENAMED, store=sqlite), regulate(store=sqlite)
    for dimes in (3, 4, 5):
        spend(old, 1, service="shop"), spend(other, 9, service="mail")
        clock.advance(2**dimes * 100)
        new.sweep()
        assert spent(new) == {"ann": f"0.{dimes}"}


def test_rootless_trace_is_closed_by_the_application_whose_call_it_holds(regulate, sqlite, clock):
    shop, mail = regulate(MONTHLY, store=sqlite), regulate(RENAMED, store=sqlite)
    shop.ingest([call(2, 1, trace=trace, service="shop") for trace in range(1, 251)]), shop.close()
    clock.advance(1)
    mail.ingest([call(2, 1, trace=999, service="mail")]), mail.close()
    clock.advance(1800)
    for budget, dollars in ((RENAMED, "0.1"), (MONTHLY, "25")):
        (regulator := regulate(budget, store=sqlite)).sweep()
        assert spent(regulator) == {"unattributed": dollars}


def test_first_budget_for_one_service_takes_no_limit_or_reset_from_anothers(regulate, sqlite, clock):
    mail = regulate(MONTHLY | {"where": {"service": "mail"}}, store=sqlite)
    spend(mail, 7, service="mail"), spend(regulate(store=sqlite), 1, service="shop")
    clock.advance(3600)
    mail.set_limit("plan", "ann", 9), mail.reset_budget("plan", "ann")
    [state] = regulate(RENAMED | {"where": {"service": "shop"}}, store=sqlite).budgets(key="ann")
    assert (state.spent, state.limit) == (Decimal("0.1"), 1)


@pytest.mark.parametrize("budget", [MONTHLY, WALLET | {"name": "plan", "usd": 1}])
def test_credit_is_kept_and_not_used_while_the_window_is_rolling(regulate, url, clock, budget):
    regulator = regulate(budget, store=url)
    regulator.credit("plan", "ann", 5, id="order")
    spend(regulator, 30)
    clock.advance(3600)
    change(regulator, budget | {"window": "1m"})
    assert left(regulator) == "1"
    regulator.ingest([call(1, tokens=20_000, user="ann", time=clock.now)])
    [state] = regulator.budgets()
    assert (state.spent, state.limit, state.credit) == (2, 1, 0)
    clock.advance(31 * 86400)
    change(regulator, budget)
    # A new month has its cap of 1 and the 3 of credit. With no window, the cap has been spent.
    assert left(regulator) == ("4" if "window" in budget else "3")


def test_credit_that_is_repeated_under_a_new_name_counts_once(regulate, url, clock):
    daily = MONTHLY | {"name": "daily", "window": "day"}
    regulator = regulate(MONTHLY, store=url)
    regulator.credit("plan", "ann", 20, id="order-17")
    change(regulator, RENAMED)
    clock.advance(1)
    assert [regulator.credit("monthly", "ann", 20, id=id) for id in ("order-17", "order-18")] == [False, True]
    with pytest.raises(ValueError, match='has credited 20 to "ann"'):
        regulator.credit("monthly", "bob", 20, id="order-17")
    for name in ("third", "plan"):
        change(regulator, MONTHLY | {"name": name}, daily)
        assert [regulator.credit(name, "ann", 20, id=id) for id in ("order-17", "order-18")] == [False, False]
        assert left(regulator) == "41"
    assert regulator.credit("daily", "ann", 20, id="order-17")


def test_used_credit_and_a_removed_limit_do_not_return_with_the_earlier_name(regulate, url, clock):
    regulator = regulate(MONTHLY, store=url)
    regulator.credit("plan", "ann", 2, id="order"), regulator.set_limit("plan", "ann", 3)
    change(regulator, RENAMED)
    spend(regulator, 50)
    clock.advance(60)
    regulator.reset_budget("monthly", "ann"), regulator.set_limit("monthly", "ann", None)
    change(regulator, MONTHLY)
    assert left(regulator) == "1"


@pytest.mark.parametrize(
    ("earlier", "windows", "expected"),
    [
        (0, ["week", "day", "month"], ["10", "10", "10"]),
        (0, ["1h", "week", "month"], ["0", "10", "10"]),
        # The day is 5 over its cap, and the month 10.
        (5, ["day", "month"], ["10", "10"]),
        # The day has its cap of 50 and the 10 of credit that the month did not use.
        (60, ["day", "month"], ["60", "10"]),
    ],
)
def test_new_window_neither_takes_used_credit_again_nor_gives_it_back(
    regulate, url, clock, earlier, windows, expected
):
    plan, seen = MONTHLY | {"usd": 50}, []
    regulator = regulate(plan, store=url)
    for dollar in range(60):
        spend(regulator, 10, time=at("2026-06-02T12:00Z") if dollar < earlier else None)
    regulator.credit("plan", "ann", 20, id="order")
    for window in windows:
        clock.advance(1)
        change(regulator, plan | {"window": window})
        seen.append(left(regulator))
    assert seen == expected
    clock.advance(31 * 86400)
    assert left(regulator) == "60"


def test_longer_window_counts_the_credit_of_the_shorter_ones_within_it(regulate, clock):
    regulator = regulate(MONTHLY | {"window": "day"})
    regulator.credit("plan", "ann", 5, id="order")
    spend(regulator, 30)
    clock.advance(2 * 86400)
    change(regulator, MONTHLY)
    assert left(regulator) == "3"
