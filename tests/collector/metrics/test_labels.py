import subprocess

import pytest
from rig.programs import need
from spanbrake.regulator import ToolResult


@pytest.mark.heavy
def test_ten_thousand_mistyped_models_stay_within_the_limit_with_totals_right(bench):
    bench.regulator.ingest([bench.span(7, trace=n // 100 + 1, model=f"gtp-{n}") for n in range(10_000)])
    bench.send(1_000_000)
    seen = bench.scrape()
    calls = seen.by("calls_total", "model")
    assert len(calls) == 25 + 2
    assert (calls["other"], calls["acme-1"]) == (10_000 - 25, 1)
    assert seen.sum("calls_unpriced_total") == 10_000
    assert seen.sum("tokens_total") == 70_000 + 1_000_000
    assert len(seen.samples) < 1000


def test_combinations_of_labels_are_bounded_too(bench_with):
    bench = bench_with(metrics={"max_label_sets": 10})
    for service in range(8):
        for provider in range(8):
            bench.send(1_000_000, service=f"s{service}", provider=f"p{provider}")
    seen = bench.scrape()
    assert len(seen.find("calls_total")) == 11
    assert seen.sum("cost_usd_total", service="other", provider="other", model="other") == 54
    assert seen.sum("cost_usd_total") == 64


def test_a_secret_is_masked_even_where_the_cut_falls_inside_it(bench):
    secret = "sk-proj-" + "Zx81Qw7Lm4" * 5
    bench.send(5, model=secret, service="x " * 56 + secret)
    bench.send(1_000_000, names={"session": secret})
    assert "Zx81" not in bench.scrape().text


@pytest.mark.parametrize("name", ['a"}\\\nfake_metric 1', "\x1b[2J\x00", "名前", "y" * 100_000])
def test_any_name_makes_a_valid_exposition(bench, name):
    bench.regulator.on_event("s", ToolResult(name, "ok"))
    seen = bench.scrape()
    (sample,) = seen.find("tool_calls_total")
    assert sample.labels["tool"].isprintable()
    assert 0 < len(sample.labels["tool"]) <= 128
    check = subprocess.run(
        [need("promtool"), "check", "metrics"], input=seen.text.encode(), capture_output=True
    )
    assert check.returncode == 0, check.stderr


def test_only_the_top_spenders_name_a_session_or_user(bench_with):
    budgets = [{"name": per, "per": per, "usd": 1} for per in ("session", "user", "enduser.id", "who")]
    bench = bench_with(budgets=budgets, identity={"user": ["who"]})
    bench.send(2_000_000, names=dict.fromkeys(("session", "user", "enduser.id", "who"), "private"))
    seen = bench.scrape()
    assert len(seen.find("budget_spent")) == 4
    naming = {sample.name for sample in seen.samples if "private" in sample.labels.values()}
    assert naming == {"spanbrake_top_session_cost_usd"}
