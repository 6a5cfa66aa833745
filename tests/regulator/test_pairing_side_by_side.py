"""Like calls that run side by side, where the nearest two reports are often of different calls."""

import random

import pytest
from rig.ledger import cost, span
from spanbrake.regulator import ToolCall, TurnComplete, TurnStart, Usage, totals

FRAMEWORK, CLIENT = "openinference.instrumentation.llama_index", "openinference.instrumentation.openai"
GUESS = Usage(900, 100)


def report(number, scope, start, end, *, tokens=0, events=(), where=None, **flags):
    """Times are in milliseconds."""
    given = cost(tokens, guess=None if tokens else GUESS, **flags)
    times = {"start": start / 1000, "seconds": (end - start) / 1000}
    where = {"parent": 1, "session": "s"} if where is None else where
    return span(number, cost=given, scope=scope, events=events, **times, **where)


@pytest.mark.parametrize("with_text", [False, True])
def test_streams_whose_nearest_reports_are_of_different_calls_count_once_each(every_order, with_text):
    """The times are from LlamaIndex on a busy machine. The second request overtook the first."""
    first, second = ([TurnStart(f"Order {n}?"), ToolCall("lookup", "{}")] * with_text for n in (1, 2))
    spans = [
        report(2, FRAMEWORK, 0, 23.1, events=first, lazy=True),
        report(3, CLIENT, 2, 32, events=first),
        report(4, FRAMEWORK, 5.2, 16.4, events=second, lazy=True),
        report(5, CLIENT, 6.7, 25.8, events=second),
    ]
    assert every_order(spans, "llm_calls", "estimated_usd") == {"s": (2, "0.2")}


def test_prompts_say_whose_tokens_are_whose_where_the_times_mislead(regulate):
    ann, bob = ([TurnStart(f"{name} asks."), TurnComplete("Yes.")] for name in ("Ann", "Bob"))
    spans = [
        report(2, FRAMEWORK, 0, 30, events=ann, where={"trace": 1, "session": "ann"}),
        report(2, CLIENT, 6, 26, events=ann, where={"trace": 2}, tokens=1000),
        report(2, FRAMEWORK, 5, 27, events=bob, where={"trace": 3, "session": "bob"}),
        report(2, CLIENT, 9, 20, events=bob, where={"trace": 4}, tokens=2000),
    ]
    for seed in range(10):
        regulator = regulate()
        for each in random.Random(seed).sample(spans, 4):
            regulator.ingest([each])
        assert [regulator.session(name)["cost_usd"] for name in ("ann", "bob")] == ["0.1", "0.2"]


def test_pair_with_one_response_id_is_not_separated_for_two_reports_that_are_left_over(every_order):
    spans = [
        report(2, FRAMEWORK, 0, 23, lazy=True, response_id="one"),
        report(3, CLIENT, 2, 32),
        report(4, FRAMEWORK, 5, 16, lazy=True),
        report(5, CLIENT, 7, 26, response_id="one"),
    ]
    assert every_order(spans, "llm_calls") == {"s": (3,)}


@pytest.mark.parametrize("tokens", [0, 1000])
@pytest.mark.parametrize(("interval", "with_text"), [(700, False), (20, True)])
def test_two_calls_that_each_lack_a_report_are_not_joined_through_those_between(
    regulate, tokens, interval, with_text
):
    regulator = regulate()
    for nth in range(8):
        start, end = nth * interval, (nth + 2.1) * interval
        events = [TurnStart(f"{nth} asks {nth}"), TurnComplete("Yes.")] * with_text
        if nth < 7:
            regulator.ingest([report(2 + 2 * nth, FRAMEWORK, start, end, tokens=tokens, events=events)])
        if nth > 0:
            regulator.ingest([report(3 + 2 * nth, CLIENT, start + 2, end - 2, tokens=1000, events=events)])
    assert regulator.session("s")["llm_calls"] == 8


def test_requests_that_were_sent_late_pair_with_the_spans_that_ended_with_them(every_order):
    spans = [report(2, FRAMEWORK, 0, 3000), report(3, CLIENT, 600, 2990)]
    spans += (report(4, FRAMEWORK, 590, 6000), report(5, CLIENT, 1500, 5990))
    assert every_order(spans, "llm_calls") == {"s": (2,)}


def test_streams_that_were_read_late_pair_with_the_spans_that_have_their_parents(every_order):
    first, second = ({"parent": parent, "session": "s"} for parent in (8, 9))
    spans = [report(2, FRAMEWORK, 0, 2300, where=first, lazy=True), report(3, CLIENT, 600, 3200, where=first)]
    spans.append(report(4, FRAMEWORK, 590, 1600, where=second, lazy=True))
    spans.append(report(5, CLIENT, 1500, 2000, where=second))
    assert every_order(spans, "llm_calls") == {"s": (2,)}


def test_settlement_leaves_a_span_with_another_reply_for_one_with_its_own(every_order):
    spans, settled = [], {"parent": 7, "session": "s", "source": "settlement"}
    for number, reply in ((2, ToolCall("lookup", "{}")), (4, TurnComplete("Shipped."))):
        spans.append(report(number, CLIENT, number, 100, tokens=1000, events=[reply]))
        spans.append(report(number + 1, "", number + 1, 99, tokens=1000, events=[reply], where=settled))
    assert every_order(spans, "llm_calls", "tool_calls") == {"s": (2, 1)}


def test_stop_that_new_pairs_cause_is_not_put_on_another_sessions_span(regulate):
    regulator, ann = regulate({"usd": "0.35"}), {"parent": 1, "session": "ann"}
    regulator.ingest([report(3, CLIENT, 2, 32, tokens=3000, where={"trace": 2})])
    regulator.ingest([report(4, FRAMEWORK, 5.2, 16.4, where=ann, lazy=True)])
    regulator.ingest([report(5, CLIENT, 6.7, 25.8, tokens=1000, where={"trace": 3})])
    bob = report(9, CLIENT, 5000, 6000, tokens=10, where={"trace": 9, "session": "bob"})
    verdicts = regulator.ingest([report(2, FRAMEWORK, 0, 23.1, where=ann, lazy=True), bob])
    assert [[each.reason for each in verdict.decisions] for verdict in verdicts] == [["cost_cap_reached"], []]


def burst(rng, calls, *, lazy, tokens, guarded):
    """Each call's reports. Its request may be sent late, and all have their first token at about one time."""
    spans = []
    for number in range(2, 2 + 3 * calls, 3):
        start = rng.uniform(0, 15)
        sent = start + rng.uniform(0.5, rng.choice([2, 9]))
        first_token = sent + rng.uniform(6, 30)
        end = first_token + rng.uniform(1, 30)
        outer_end = first_token if lazy else end + rng.uniform(1, 20)
        spans.append(report(number, FRAMEWORK, start, outer_end, tokens=tokens[0], lazy=lazy))
        spans.append(report(number + 1, CLIENT, sent, end, tokens=tokens[1]))
        if guarded:
            where = {"parent": 1, "session": "s", "source": "settlement"}
            spans.append(report(number + 2, "", sent + 0.1, end - 0.1, tokens=1000, where=where))
    return spans


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("tokens", [(0, 0), (0, 1000), (1000, 1000)])
@pytest.mark.parametrize("lazy", [False, True])
def test_burst_counts_each_call_once_in_any_order_and_in_any_batches(regulate, lazy, tokens, guarded):
    for seed in range(20):
        rng, regulator = random.Random(seed), regulate()
        spans = burst(rng, 8, lazy=lazy, tokens=tokens, guarded=guarded)
        spans.sort(key=lambda each: rng.random() if seed % 2 else each.end)
        size = rng.choice([1, 1, 5])
        for first in range(0, len(spans), size):
            regulator.ingest(spans[first : first + size])
        found = totals(regulator.sessions())
        is_metered = guarded or any(tokens)
        assert (found["llm_calls"], found["cost_usd" if is_metered else "estimated_usd"]) == (8, "0.8"), seed


@pytest.mark.parametrize("seed", range(12))
def test_report_with_one_partner_still_finds_the_third_among_many_equal_calls(regulate, seed):
    rng, regulator = random.Random(seed), regulate()
    spans = burst(rng, 30, lazy=True, tokens=(1000, 1000), guarded=True)
    for each in sorted(spans, key=lambda each: each.end):
        regulator.ingest([each])
    assert regulator.session("s")["cost_usd"] == "3"


def test_pairs_that_one_process_stored_are_changed_by_another(regulate, url):
    rng = random.Random(1)
    regulators = [regulate(store=url)] * 2 if url == "memory" else [regulate(store=url) for _ in range(2)]
    for each in rng.sample(burst(rng, 30, lazy=True, tokens=(0, 1000), guarded=False), 60):
        rng.choice(regulators).ingest([each])
    found = totals(regulators[0].sessions())
    assert (found["llm_calls"], found["cost_usd"], found["estimated_usd"]) == (30, "3", "0")
