import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig.programs import wait_for
from rig.receiver import Receiver
from spanbrake.collector.metrics.recorder import BATCH
from spanbrake.regulator import Observation, QualityFeedback, Token, ToolResult, TurnComplete, TurnStart
from spanbrake.semconv import metrics as m

LOOP = "repeated_tool_call_loop"


def loop(bench, service):
    for _ in range(12):
        bench.regulator.on_event("s", ToolResult("search", "nothing", arguments="{}"), service=service)


def test_a_loop_counts_one_break_and_names_its_tool(bench):
    loop(bench, "shop")
    seen = bench.scrape()
    assert seen.by("decisions_total", "kind", service="shop") == {"loop_warn": 1, "circuit_break": 1}
    assert seen.sum("breaks_total", reason=LOOP) == seen.sum("breaks_total") == 1
    assert seen.by("tool_loops_total", "kind", tool="search") == {"loop_warn": 1, "circuit_break": 1}
    assert seen.sum("tool_calls_total", tool="search") == 12


def test_break_counters_exist_at_zero_before_any_break(bench):
    assert [each.value for each in bench.scrape().find("breaks_total")] == [0] * 7
    bench.send(5)
    assert [each.value for each in bench.scrape().find("decisions_total", service="shop")] == [0] * 7


def test_a_scraper_sees_a_new_label_set_at_zero_first_and_a_person_sees_the_truth(bench):
    def breaks(**options):
        found = bench.scrape(**options).find(
            "decisions_total", service="new", kind="circuit_break", reason=LOOP
        )
        return [each.value for each in found]

    assert breaks(scraper=True) == []
    loop(bench, "new")
    assert [breaks(), breaks(scraper=True), breaks(scraper=True)] == [[1], [0], [1]]


def test_a_scraper_sees_a_new_histogram_empty_first_and_gauges_at_once(bench):
    bench.send(1_000_000)
    first, second = (bench.scrape(scraper=True) for _ in range(2))
    assert [each.sum("call_duration_seconds_count") for each in (first, second)] == [0, 1]
    assert first.sum("top_session_cost_usd") == 1


def test_a_tool_seen_twice_is_one_call(bench):
    result = ToolResult("search", "boom", failed=True, call_id="c1")
    seen = bench.span(trace=1, parent="f" * 16)
    seen.tool, seen.events = "tool", [result]
    bench.regulator.ingest([seen])
    bench.scrape()
    bench.regulator.ingest([seen])
    bench.send(trace=1, span="f" * 16, names={"session": "late"})
    after = bench.scrape()
    assert (after.sum("tool_calls_total"), after.sum("tool_errors_total")) == (1, 1)


def test_detectors_figures_become_histograms(bench):
    task = "Explain how tides follow the moon, and why spring tides are higher than neap tides."
    answer = "Tides follow the moon's pull. Spring tides are higher than neap tides as the sun joins in."
    for event in (TurnStart(task), Token(answer, 0.0), TurnComplete(answer), QualityFeedback(0.75)):
        bench.regulator.on_event("s", event, service="shop")
    seen = bench.scrape()
    assert (seen.sum("answer_quality_sum"), seen.sum("answer_confidence_sum")) == (0.75, 1)
    assert seen.sum("answer_quality_bucket", le="0.7") == 0
    assert seen.sum("answer_quality_bucket", le="0.8") == 1
    assert seen.by("answer_drift_count", "service") == {"shop": 1}


def test_what_was_read_is_counted_with_its_gaps_and_faults(bench):
    bench.metrics.saw(
        [
            Observation("t", "1", dialect="genai", gaps=["sampled", "no_usage"], faults=["usage"]),
            Observation("t", "2", dialect="genai", gaps=["sampled"]),
            Observation("t", "3"),
        ]
    )
    seen = bench.scrape()
    assert seen.by("read_total", "dialect") == {"genai": 2}
    assert seen.by("gaps_total", "gap") == {"sampled": 2, "no_usage": 1}
    assert seen.by("malformed_total", "field") == {"usage": 1}


def test_a_failing_gauge_spares_the_others_and_is_logged_once(bench, caplog):
    bench.metrics.gauge(m.QUEUE_AGE, lambda: 1 / 0)
    bench.metrics.gauge(m.QUEUE_SIZE, lambda: 512)
    bench.scrape()
    seen = bench.scrape()
    assert (seen.sum("queue_size_bytes"), seen.find("queue_age_seconds")) == (512, [])
    assert (seen.sum("internal_errors_total"), len(caplog.records)) == (2, 1)


def test_no_count_is_lost_between_threads_and_scrapes(bench):
    def work(number):
        for _ in range(500):
            bench.metrics.count(m.REFUSED, reason=f"r{number % 3}")
        bench.send(1_000_000)
        bench.scrape()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))
    seen = bench.scrape()
    assert (seen.sum("requests_refused_total"), seen.sum("cost_usd_total")) == (8000, 16)


def test_after_closing_counters_stay_and_nothing_more_is_counted(bench):
    bench.send(1_000_000)
    bench.metrics.close()
    bench.send(1_000_000)
    seen = bench.scrape()
    assert (seen.sum("cost_usd_total"), seen.find("store_up")) == (1, [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_repeat_its_parents_counts(bench):
    bench.send(5_000_000)
    if not (child := os.fork()):
        dollars = 99
        try:
            bench.send(1_000_000)
            dollars = int(bench.scrape().sum("cost_usd_total"))
        finally:
            os._exit(dollars)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert bench.scrape().sum("cost_usd_total") == 5


def test_little_waits_in_memory_when_nobody_reads_and_nothing_is_lost(bench):
    def waiting():
        return sum(len(value) for value in vars(bench.metrics).values() if isinstance(value, list))

    most = 0
    for number in range(3 * BATCH + 7):
        bench.send(1000, seconds=1 + number % 2)
        bench.regulator.on_event(f"s{number}", ToolResult("search", "found"))
        bench.metrics.saw([Observation("t", "1", dialect="genai")])
        most = max(most, waiting())
    assert most < 3 * BATCH
    seen = bench.scrape()
    assert {seen.sum(f"{name}_total") for name in ("calls", "tool_calls", "read")} == {3 * BATCH + 7}
    assert seen.sum("call_duration_seconds_bucket", le="1.0") == (3 * BATCH + 8) / 2


def test_what_threads_report_at_once_is_all_counted(bench):
    def work(_):
        for _ in range(20 * BATCH):
            bench.metrics.saw([Observation("t", "1", dialect="genai", gaps=["sampled"])])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    seen = bench.scrape()
    assert seen.sum("read_total") == seen.sum("gaps_total") == 80 * BATCH


def test_failed_webhooks_are_counted_by_whether_they_are_tried_again(bench_with, monkeypatch):
    monkeypatch.setattr("spanbrake.regulator.notifications.notifier._POLL_SECONDS", 0.01)
    with Receiver() as receiver:
        # A message whose body is refused is given up at the fifth attempt.
        receiver.script += [(400, {})] * 5
        bench = bench_with(notify=[{"url": receiver.url}])
        bench.regulator.stop("first")
        receiver.wait(1)
        bench.regulator.stop("second")
        wait_for(lambda: receiver.decisions or bench.wait(1))
    assert bench.scrape().by("webhook_failures_total", "outcome") == {"retried": 4, "given_up": 1}
