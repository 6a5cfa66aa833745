"""Why spend changed from the period before."""

import itertools
import random
from decimal import Decimal

import pytest
from rig.ledger import at, span
from spanbrake.regulator import Cost, Usage

RATES = {
    "large": {"input": 10, "output": 50, "cache_read": 1},
    "small": {"input": 1, "output": 5, "cache_read": "0.1"},
}
traces = itertools.count(1)


def calls(day, count=10, prompt=10_000, answer=100, read=0.8, model="large", agent="a", **more):
    cost = Cost(model, Usage(prompt, answer, int(prompt * read)), **more)
    place = {"time": at(f"{day}T10:00Z"), "names": {"gen_ai.agent.name": agent}}
    return [span(1, trace=next(traces), cost=cost, **place) for _ in range(count)]


def compare(regulate, spans, **more):
    regulator = regulate(prices=RATES)
    regulator.ingest(spans)
    return regulator.spend("last week", compare=True, **more)


@pytest.mark.parametrize(
    ("change", "cause", "usd"),
    [
        ({"count": 20}, "calls", "0.33"),
        ({"prompt": 20_000}, "prompt_length", "0.28"),
        ({"answer": 300}, "answer_length", "0.1"),
        ({"model": "small"}, "model", "-0.297"),
        ({"read": 0}, "cache", "0.72"),
        ({"usd": Decimal("0.066")}, "price", "0.33"),
    ],
)
def test_one_change_is_put_down_to_its_own_cause(regulate, change, cause, usd):
    found = compare(regulate, calls("2026-06-03") + calls("2026-06-10", **change))["compare"]
    assert {name: part for name, part in found["causes"].items() if part != "0"} == {cause: usd}
    assert (found["change_usd"], found["totals"]["cost_usd"]) == (usd, "0.33")


def test_agent_that_accounts_for_the_change_comes_first_and_a_new_one_is_more_calls(regulate):
    steady = calls("2026-06-03", agent="steady") + calls("2026-06-10", agent="steady")
    spans = calls("2026-06-03") + calls("2026-06-10", read=0) + calls("2026-06-10", agent="new") + steady
    found = compare(regulate, spans)["compare"]
    assert [(row["agent"], row["change_usd"]) for row in found["rows"]] == [("a", "0.72"), ("new", "0.33")]
    assert (found["causes"]["cache"], found["causes"]["calls"]) == ("0.72", "0.33")


def test_parts_add_up_to_the_whole(regulate):
    for seed in range(25):
        rng, spans = random.Random(seed), []
        for day in rng.choices(["2026-06-03", "2026-06-10"], k=8):
            sizes = (rng.randint(1, 4), rng.randint(0, 9999), rng.randint(0, 999), rng.random())
            spans += calls(day, *sizes, rng.choice(["large", "small", "unlisted"]), rng.choice("ab"))
        found = compare(regulate, spans, by="day,model")
        change = found["compare"]
        whole = Decimal(found["totals"]["cost_usd"]) - Decimal(change["totals"]["cost_usd"])
        assert sum(map(Decimal, change["causes"].values())) == Decimal(change["change_usd"]) == whole
        assert sum(Decimal(row["change_usd"]) for row in change["rows"]) == whole


@pytest.mark.parametrize(
    ("since", "until", "before"),
    [
        ("2026-03", None, "2026-02-01T00:00:00+01:00"),
        ("2026-03-30", "2026-04-06", "2026-03-23T00:00:00+01:00"),
        ("2026-06-01T09:00", "2026-06-01T11:00", "2026-06-01T07:00:00+02:00"),
    ],
)
def test_period_before_follows_the_calendar(regulate, since, until, before):
    found = regulate().spend(since, until, timezone="Europe/Berlin", compare=True)
    assert (found["compare"]["since"], found["compare"]["until"]) == (before, found["since"])


def test_attempts_that_fail_before_a_fallback_are_not_more_calls(regulate):
    refused = calls("2026-06-10", prompt=0, answer=0, error="529")
    found = compare(regulate, calls("2026-06-03") + refused + calls("2026-06-10", model="small"))["compare"]
    assert {name: part for name, part in found["causes"].items() if part != "0"} == {"model": "-0.297"}
