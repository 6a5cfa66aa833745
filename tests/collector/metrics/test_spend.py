import random
from decimal import Decimal

import pytest
from spanbrake.collector.metrics import spend
from spanbrake.regulator import Cost, Usage, totals

MILLION = 1_000_000
ROOT = "f" * 16


def test_cost_and_tokens_are_split_into_types_that_add_up(bench):
    bench.send(Usage(MILLION, 300_000, 500_000, 200_000, 100_000))
    seen = bench.scrape()
    labels = {"service": "shop", "provider": "acme", "model": "acme-1"}
    assert seen.by("tokens_total", "type", **labels) == {
        "input": 300_000,
        "cache_read": 500_000,
        "cache_write": 200_000,
        "output": 200_000,
        "reasoning": 100_000,
    }
    assert seen.by("cost_usd_total", "type", **labels) == {
        "input": 0.3,
        "cache_read": 0.05,
        "cache_write": 0.25,
        "output": 0.4,
        "reasoning": 0.2,
    }
    assert seen.sum("cache_saved_usd_total") == 0.45
    assert seen.sum("call_duration_seconds_sum") == 2
    assert seen.sum("call_duration_seconds_bucket", le="2.0") == 1
    assert seen.sum("call_duration_seconds_bucket", le="1.0") == 0


def test_ten_dimes_are_exactly_a_dollar(bench):
    for _ in range(10):
        bench.send(100_000)
    assert bench.scrape().sum("cost_usd_total") == 1.0


def test_a_price_given_by_the_caller_is_counted_with_or_without_tokens(bench):
    bench.regulator.on_event("s", Cost("homemade", usd=Decimal("0.25")))
    bench.regulator.on_event("s", Cost("homemade", Usage(100, 300), usd=Decimal(1)))
    assert bench.scrape().sum("cost_usd_total", service="unknown") == 1.25


def test_the_split_follows_a_change_of_prices(bench):
    bench.send(Usage(MILLION, MILLION))
    bench.regulator.reconfigure({"prices": {"acme-1": {"input": 4, "output": 1}}})
    bench.send(Usage(MILLION, MILLION))
    split = bench.scrape().by("cost_usd_total", "type")
    assert (split["input"], split["output"]) == (1 + 4, 2 + 1)


def test_unpriced_unmetered_and_failed_calls_are_told_apart(bench_with):
    bench = bench_with(budgets=[{"name": "all", "per": "global", "usd": 100}])
    bench.send(MILLION, model="nobody-knows")
    bench.send(model="acme-1")
    bench.send(error="RateLimitError")
    seen = bench.scrape()
    assert seen.sum("calls_total") == 3
    assert seen.by("calls_unpriced_total", "model") == {"nobody-knows": 1, "acme-1": 0}
    assert seen.by("calls_unmetered_total", "model") == {"nobody-knows": 0, "acme-1": 1}
    assert seen.by("call_errors_total", "error") == {"RateLimitError": 1}
    assert seen.sum("cost_estimated_usd_total", model="nobody-knows") == 15
    assert seen.sum("cost_usd_total") == 0


def test_moving_calls_to_a_late_session_changes_no_counter(bench):
    for _ in range(3):
        bench.send(MILLION, trace=1, parent=ROOT)
    bench.send(trace=1, parent=ROOT, error="Timeout")
    before = bench.scrape().counters
    bench.send(trace=1, span=ROOT, names={"session": "late"})
    assert bench.regulator.session("late")["llm_calls"] == 4
    assert bench.scrape().counters == before


def test_a_call_is_attributed_when_its_user_arrives(bench):
    bench.send(MILLION, trace=1, parent=ROOT)
    bench.send(MILLION, trace=2)
    assert bench.scrape().sum("calls_attributed_total") == 0
    bench.send(trace=1, span=ROOT, names={"user": "u-1"})
    seen = bench.scrape()
    assert (seen.sum("calls_attributed_total"), seen.sum("calls_total")) == (1, 2)


def test_an_agents_usage_is_held_and_cancelled_by_its_late_child(bench):
    bench.send(3 * MILLION, trace=1, span=ROOT, operation="agent", model="acme-2", seconds=9)
    assert bench.scrape().sum("cost_usd_total") == 0
    bench.wait(5)
    bench.send(MILLION, trace=1, parent=ROOT)
    bench.wait(60)
    seen = bench.scrape()
    assert seen.by("cost_usd_total", "model") == {"acme-1": 1}
    assert (seen.sum("calls_total"), seen.sum("call_duration_seconds_sum")) == (1, 2)


@pytest.mark.parametrize("release", ["time", "flush", "close"])
def test_a_held_charge_is_published_in_the_end(bench, release):
    bench.send(MILLION, operation="agent")
    bench.wait(9)
    assert bench.scrape().sum("cost_usd_total") == 0
    bench.wait(1) if release == "time" else getattr(bench.metrics, release)()
    assert bench.scrape().sum("cost_usd_total") == 1


def test_held_charges_are_bounded_and_none_is_lost(bench, monkeypatch):
    monkeypatch.setattr(spend, "MAX_HELD", 5)
    for _ in range(20):
        bench.send(MILLION, operation="agent")
    assert bench.scrape().sum("calls_total") >= 15
    bench.metrics.flush()
    assert bench.scrape().sum("calls_total") == 20


def test_a_published_charge_that_is_lowered_is_made_up_by_later_ones(bench):
    bench.send(3 * MILLION, trace=1, response_id="r1")
    assert bench.scrape().sum("cost_usd_total") == 3
    bench.send(MILLION, trace=1, response_id="r1", firsthand=True)
    shown = [bench.scrape().sum("cost_usd_total")]
    for _ in range(3):
        bench.send(MILLION)
        shown.append(bench.scrape().sum("cost_usd_total"))
    assert shown == [3, 3, 3, 4]
    assert bench.scrape().sum("call_duration_seconds_count") == 4


def test_a_published_call_that_is_relabelled_is_not_counted_again(bench):
    bench.send(MILLION, trace=1, response_id="r1", provider="gateway")
    bench.scrape()
    bench.send(MILLION, trace=1, response_id="r1", firsthand=True)
    bench.send(MILLION, model="acme-2", service="lab", provider="lab")
    seen = bench.scrape()
    assert seen.by("cost_usd_total", "service") == {"shop": 1, "lab": 10}
    assert seen.by("calls_total", "service") == {"shop": 1, "lab": 1}


@pytest.mark.parametrize("wait", [0, 60])
def test_replicas_add_up_when_one_moves_what_the_other_charged(bench_with, tmp_path, wait):
    first, second = (bench_with(f"sqlite:///{tmp_path}/shared.sqlite") for _ in range(2))
    first.send(MILLION, trace=1, span="a" * 16, parent=ROOT, operation="agent")
    first.wait(wait)
    first.scrape()
    second.send(trace=1, span=ROOT, names={"session": "late"})
    for bench in (first, second):
        bench.wait(60)
    assert [bench.scrape().sum("cost_usd_total") for bench in (first, second)] == [1, 0]


def test_replicas_add_up_when_a_held_charge_is_moved_elsewhere_and_then_withdrawn(bench_with, tmp_path):
    first, second = (bench_with(f"sqlite:///{tmp_path}/shared.sqlite") for _ in range(2))
    first.send(3 * MILLION, trace=1, span="a" * 16, parent=ROOT, operation="agent", seconds=9)
    second.send(trace=1, span=ROOT, names={"session": "late"})
    first.send(MILLION, trace=1, parent="a" * 16)
    for bench in (first, second):
        bench.wait(60)
    assert [bench.scrape().sum("cost_usd_total") for bench in (first, second)] == [1, 0]


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_counters_never_fall_and_end_at_the_ledger(bench, seed):
    chance, spans = random.Random(seed), []
    for trace in range(1, 9):
        sizes = [chance.randrange(1, MILLION) for _ in range(chance.randrange(1, 4))]
        names = {"session": f"s{trace % 3}", "user": "u"}
        spans.append(
            bench.span(sum(sizes), trace=trace, span=ROOT, names=names, operation="agent", seconds=9)
        )
        for size in sizes:
            call = {"trace": trace, "parent": ROOT, "response_id": f"r{size}"}
            spans.append(bench.span(size, firsthand=True, **call))
            if chance.random() < 0.5:
                spans.append(bench.span(size, provider="gateway", **call))
    spans += chance.sample(spans, 10)
    chance.shuffle(spans)
    before = {}
    for span in spans:
        bench.regulator.ingest([span])
        now = bench.scrape().counters
        assert all(now[key] >= value for key, value in before.items())
        before = now
    bench.metrics.flush()
    seen, ledger = bench.scrape(), totals(bench.regulator.sessions())
    assert seen.sum("cost_usd_total") == pytest.approx(float(ledger["cost_usd"]), rel=1e-12)
    assert seen.sum("tokens_total") == ledger["input_tokens"]
    assert seen.sum("calls_total") == seen.sum("call_duration_seconds_count") == ledger["llm_calls"]


def test_spend_cache_reads_and_avoidable_spend_are_counted_under_an_agent_that_is_named_late(bench):
    for reads in (0, 200_000):
        usage = Usage(MILLION + reads, 0, reads, MILLION)
        bench.send(usage, trace=1, parent=ROOT, cache_reported=True)
        bench.wait(10)
    bench.send(trace=1, span=ROOT, seconds=60, names={"gen_ai.agent.name": "triage"})
    seen = bench.scrape()
    assert seen.by("agent_cost_usd_total", "agent") == {"triage": 2.52, "unknown": 0}
    assert seen.sum("agent_input_tokens_total", agent="triage") == 2_200_000
    assert seen.sum("agent_cache_read_tokens_total", agent="triage") == 200_000
    # 800,000 tokens were written again at $1.25 a million, and could have been read at $0.10.
    assert seen.by("avoidable_usd_total", "kind", agent="triage") == {"cache_missed": 0.92}
