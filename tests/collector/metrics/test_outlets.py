from itertools import accumulate

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from rig.backend import Backend
from rig.metrics import collected
from rig.programs import wait_for
from spanbrake.collector.config import load_whole_config
from spanbrake.collector.metrics import push
from spanbrake.collector.metrics.config import MetricsSettings
from spanbrake.regulator import ConfigError, QualityFeedback, ToolResult, Usage
from spanbrake.semconv import metrics as m

DECLARED = {metric.name: metric for metric in m.METRICS}


def as_samples(metrics):
    for metric in metrics:
        name = DECLARED[metric.name].prometheus
        for point in metric.data.data_points:
            if DECLARED[metric.name].kind != "histogram":
                yield name, dict(point.attributes), point.value
                continue
            bounds = [*(str(float(bound)) for bound in point.explicit_bounds), "+Inf"]
            for bound, count in zip(bounds, accumulate(point.bucket_counts), strict=True):
                yield f"{name}_bucket", {**point.attributes, "le": bound}, count
            yield f"{name}_count", dict(point.attributes), point.count
            yield f"{name}_sum", dict(point.attributes), point.sum


def test_a_meter_provider_and_the_exposition_give_the_same_series(bench_with):
    bench, reader = bench_with(budgets=[{"name": "cap", "usd": 1}]), InMemoryMetricReader()
    bench.metrics.publish(MeterProvider([reader]))
    bench.metrics.gauge(m.QUEUE_SIZE, lambda: 7)
    for _ in range(2):
        bench.send(Usage(2_000_000, 500, 1000), names={"session": "s", "user": "u"})
        bench.send(error="Timeout")
        bench.regulator.on_event("s", ToolResult("search", "boom", failed=True))
        bench.regulator.on_event("s", QualityFeedback(0.5))
        bench.metrics.record(m.INGEST_DURATION, 0.25, signal="logs")
        through_otel, through_text = (
            {(name, *sorted(labels.items())): value for name, labels, value, *_ in samples}
            for samples in (as_samples(collected(reader)), bench.scrape().samples)
        )
        assert through_otel == through_text
    assert through_otel["spanbrake_breaks_total", ("reason", "cost_cap_reached")] == 1


def test_once_a_gauge_has_named_too_many_sessions_the_fullest_new_one_reads_other(bench, monkeypatch):
    def top_spenders():
        samples = as_samples(collected(reader))
        return {each["session"]: usd for name, each, usd in samples if name == m.TOP_SPENDERS.prometheus}

    monkeypatch.setattr("spanbrake.collector.metrics.instruments._MOST_NAMED", 1)
    bench.metrics.publish(MeterProvider([reader := InMemoryMetricReader()]))
    bench.send(1_000_000, names={"session": "first"})
    assert top_spenders() == {"first": 1}
    bench.send(3_000_000, names={"session": "second"})
    bench.send(2_000_000, names={"session": "third"})
    assert top_spenders() == {"first": 1, "other": 3}


def test_an_export_just_after_closing_still_has_the_gauges(bench_with, tmp_path):
    def stopped():
        return [value for name, _, value in as_samples(collected(reader)) if name == m.STOPPED.prometheus]

    bench = bench_with(f"sqlite:///{tmp_path}/ledger.sqlite", budgets=[{"name": "cap", "usd": 1}])
    reader = InMemoryMetricReader()
    bench.metrics.publish(MeterProvider([reader]))
    bench.send(2_000_000)
    bench.metrics.close()
    bench.regulator.close()
    assert sum(stopped()) == 1
    bench.wait(60)
    assert stopped() == []


def test_fullest_key_is_reported_under_its_budget_after_more_keys_than_the_sdk_allows(bench_with):
    budget = {"name": "plan", "per": "tenant.id", "usd": 1000}
    bench, reader = bench_with(budgets=[budget], metrics={"budget_keys": 700}), InMemoryMetricReader()
    bench.metrics.publish(MeterProvider([reader]))
    for dollars in (1, 2, 3, 4):
        tenants = [{"tenant.id": f"{dollars}-{number}"} for number in range(700)]
        bench.regulator.ingest([bench.span(dollars * 10**6, names=names) for names in tenants])
        bench.send(dollars * 10**7, names=tenants[0])
        bench.wait(60)
        spent = [each[1:] for each in as_samples(collected(reader)) if each[0] == m.BUDGET_SPENT.prometheus]
    assert {labels.get("budget") for labels, _ in spent} == {"plan"}
    assert {labels["key"]: value for labels, value in spent if value > 4} == {
        "1-0": 11,
        "2-0": 22,
        "3-0": 33,
        "other": 44,
    }


def test_one_collection_reads_the_store_once(bench):
    reader, reads = InMemoryMetricReader(), []
    bench.metrics.publish(MeterProvider([reader]))
    bench.metrics.gauge(m.QUEUE_SIZE, lambda: reads.append(1) or len(reads))
    for expected in (1, 2):
        (size,) = (metric for metric in collected(reader) if metric.name == "spanbrake.queue.size")
        assert size.data.data_points[0].value == len(reads) == expected


def test_two_regulators_on_one_provider_are_both_reported(bench_with):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    for tokens in (1_000_000, 2_000_000):
        bench = bench_with()
        bench.metrics.publish(provider)
        bench.send(tokens)
    assert sum(value for name, _, value in as_samples(collected(reader)) if name == m.COST.prometheus) == 3


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_metrics_are_pushed_in_time_and_once_more_on_stopping(bench, protocol, monkeypatch):
    def dollars():
        costs = [each for each in backend.items("metrics") if each.name == "spanbrake.cost.usd"]
        return sum(point.as_double for point in costs[-1].sum.data_points) if costs else 0

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "x-key=opensesame")
    with Backend() as backend:
        settings = load_whole_config(
            {"metrics": {"push": backend.url(protocol), "push_interval": 0.1}}
        ).metrics.read(MetricsSettings)
        stop = push.start(bench.metrics, settings)
        try:
            bench.send(1_000_000)
            wait_for(lambda: dollars() == 1)
            bench.send(2_000_000, operation="agent")
        finally:
            stop()
        assert dollars() == 3
    assert backend.attempts[0].headers["x-key"] == "opensesame"
    resource = backend.requests("metrics")[0].resource_metrics[0].resource
    assert "service.instance.id" in {attribute.key for attribute in resource.attributes}


@pytest.mark.parametrize("url", ["otel:4318", "ftp://otel", "http://otel:port", "https://me:hunter2@otel"])
def test_a_bad_push_address_is_refused_by_name_without_repeating_it(url):
    with pytest.raises(ConfigError, match=r"metrics\.push: ") as refusal:
        load_whole_config({"metrics": {"push": url}})
    assert url not in str(refusal.value)
