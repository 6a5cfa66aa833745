from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from rig.metrics import collected
from rig.valkey import Valkey
from spanbrake.regulator import CallRequest

MILLION = 1_000_000
TENANT = {"name": "hourly", "per": "tenant.id", "usd": 10, "window": "hour"}
USER = {"name": "each", "per": "user", "usd": 5}


def gauges(bench):
    return [each for each in bench.scrape().samples if each.name.startswith("spanbrake_budget")]


def test_a_budget_shows_its_whole_state(bench_with):
    bench = bench_with(budgets=[TENANT])
    bench.send(MILLION, names={"tenant.id": "acme"})
    bench.send(2 * MILLION, names={"tenant.id": "acme"})
    request = CallRequest(
        model="acme-1",
        input_tokens=MILLION,
        max_output_tokens=MILLION // 4,
        session="s",
        attributes={"tenant.id": "acme"},
    )
    bench.regulator.check(request)
    found = gauges(bench)
    assert all(
        each.labels
        == {"budget": "hourly", "per": "tenant.id", "key": "acme", "unit": "usd", "shadow": "false"}
        for each in found
    )
    values = {each.name.removeprefix("spanbrake_budget_"): each.value for each in found}
    # Three dollars in the first minute leave five and a half for nearly two more.
    assert 100 < values.pop("time_left_seconds") < 120
    assert values == {
        "limit": 10,
        "spent": 3,
        "reserved": 1.5,
        "remaining": 5.5,
        "requests": 2,
        "last_request": 2,
        "reset_time_seconds": 1_780_002_000,
    }


def test_budgets_read_the_same_on_every_scrape_replica_and_restart(bench_with, tmp_path):
    store = f"sqlite:///{tmp_path}/shared.sqlite"
    first, replica = (bench_with(store, budgets=[TENANT]) for _ in range(2))
    first.send(4 * MILLION, names={"tenant.id": "acme"})
    restarted = bench_with(store, budgets=[TENANT])
    assert first.scrape().by("budget_remaining", "key") == {"acme": 6}
    assert gauges(first) == gauges(first) == gauges(replica) == gauges(restarted)


def test_a_budgets_gauge_goes_when_its_key_does(bench_with):
    bench, reader = bench_with(budgets=[TENANT]), InMemoryMetricReader()
    bench.metrics.publish(MeterProvider([reader]))
    bench.send(MILLION, names={"tenant.id": "acme"})
    assert "spanbrake.budget.remaining" in {metric.name for metric in collected(reader)}
    bench.wait(3600)
    assert "spanbrake.budget.remaining" not in {metric.name for metric in collected(reader)}
    assert gauges(bench) == []


def test_a_per_user_budget_shows_its_fullest_key_unnamed_unless_asked(bench_with):
    for settings, expected in (
        ({}, {"fullest": 3, "unattributed": 2}),
        ({"name_budget_keys": True}, {"bo": 3, "unattributed": 2, "al": 1}),
        ({"name_budget_keys": True, "budget_keys": 1}, {"bo": 3}),
    ):
        bench = bench_with(budgets=[USER], metrics=settings)
        bench.send(MILLION, names={"user": "al"})
        bench.send(2 * MILLION)
        bench.send(3 * MILLION, names={"user": "bo"})
        assert bench.scrape().by("budget_spent", "key") == expected


def test_top_spenders_are_a_short_list_that_can_be_turned_off(bench_with):
    for length, expected in ((2, {"s5": 5, "s4": 4}), (0, {})):
        bench = bench_with(metrics={"top_spenders": length})
        for dollars in (2, 5, 1, 4, 3):
            bench.send(dollars * MILLION, names={"session": f"s{dollars}"})
        assert bench.scrape().by("top_session_cost_usd", "session") == expected


def test_stopped_sessions_rise_with_a_break_and_fall_with_its_end(bench_with):
    bench = bench_with(budgets=[{"name": "cap", "usd": 1}])
    assert list(bench.scrape().by("sessions_stopped", "reason").values()) == [0] * 7
    bench.send(2 * MILLION, names={"session": "s"})
    assert bench.scrape().sum("sessions_stopped", reason="cost_cap_reached") == 1
    bench.regulator.reset("s")
    assert bench.scrape().sum("sessions_stopped") == 0
    bench.regulator.stop("s")
    seen = bench.scrape()
    assert [
        seen.sum(name, reason="stopped_by_operator") for name in ("sessions_stopped", "breaks_total")
    ] == [1, 1]


def test_a_store_outage_costs_only_the_stores_gauges(bench_with, tmp_path):
    with Valkey(tmp_path) as server:
        bench = bench_with(server.url, budgets=[USER])
        bench.send(MILLION, names={"user": "al"})
        server.stop()
        down = bench.scrape()
        server.start()
        up = bench.scrape()
    assert (down.by("cost_usd_total", "model"), down.find("budget_spent")) == ({"acme-1": 1}, [])
    assert [each.value for each in down.find("store_up") + down.find("store_errors_total")] == [0, 1]
    assert (up.sum("store_up"), up.sum("budget_spent")) == (1, 1)
