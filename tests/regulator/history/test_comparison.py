"""Why spend changed from the period before."""

import itertools
import random
from decimal import Decimal

import pytest
from rig.ledger import at, span
from spanbrake.regulator import Cost, Usage
from spanbrake.regulator.events import Extras

RATES = {
    "large": {"input": 10, "output": 50, "cache_read": 1},
    "small": {"input": 1, "output": 5, "cache_read": "0.1"},
    "half-off": {"input": 2, "output": 10, "cache_read": 1},
    "explicit": {"input": 10, "output": 50, "cache_read": 1, "cache_write": "12.5"},
    "searching": {"input": 10, "output": 50, "cache_read": 1, "each": {"web_searches": "0.01"}},
}
BEFORE, AFTER = "2026-06-03", "2026-06-10"
traces = itertools.count(1)


def calls(day, count=10, prompt=10_000, answer=100, read=0.8, model="large", agent="a", **more):
    cost = Cost(model, Usage(prompt, answer, int(prompt * read), extras=more.pop("extras", None)), **more)
    place = {"time": at(f"{day}T10:00Z"), "names": {"gen_ai.agent.name": agent}}
    return [span(1, trace=next(traces), cost=cost, **place) for _ in range(count)]


def run(day, *steps, model="large", **more):
    """A conversation with no answers. Each step is a prompt, its cache reads and any cache writes."""
    place = {"time": at(f"{day}T10:00Z"), "trace": next(traces)} | more
    known = {"cache_reported": True, "finish_reason": "tool_calls"}
    return [
        span(step, start=10 * step, cost=Cost(model, Usage(prompt, 0, *cache), **known), **place)
        for step, (prompt, *cache) in enumerate(steps, 1)
    ]


def micros(report):
    """The causes that have a part, in millionths of a dollar."""
    return {name: Decimal(usd) * 10**6 for name, usd in report["compare"]["causes"].items() if usd != "0"}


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
        ({"model": "never-heard-of"}, "unknown_price", "-0.33"),
    ],
)
def test_one_change_is_put_down_to_its_own_cause(regulate, change, cause, usd):
    found = compare(regulate, calls("2026-06-03") + calls("2026-06-10", **change))["compare"]
    assert {name: part for name, part in found["causes"].items() if part != "0"} == {cause: usd}
    assert (found["change_usd"], found["totals"]["cost_usd"]) == (usd, "0.33")


SMALL_RESULTS = [(5000, 0), (6000, 5000), (7000, 6000)]
"""7,000 new tokens and 11,000 that are read, which cost 81,000 on `large`."""
LARGE_RESULTS = [(5000, 0), (9000, 5000), (13_000, 9000)]
"""13,000 and 14,000, which cost 144,000."""


def written(steps):
    return [(prompt, read, prompt - read) for prompt, read in steps]


@pytest.mark.parametrize(
    ("model", "before", "after", "parts"),
    [
        pytest.param("large", SMALL_RESULTS, LARGE_RESULTS, {"prompt_length": 63_000}, id="larger results"),
        pytest.param(
            "explicit",
            written(SMALL_RESULTS),
            written(LARGE_RESULTS),
            {"prompt_length": 6000 * 12.5 + 3000},
            id="larger results that are written",
        ),
        pytest.param(
            "explicit",
            [(5000, 0, 4000), (6000, 4000), (7000, 4000)],
            [(5000, 0, 4000), (9000, 4000), (13_000, 4000)],
            {"prompt_length": 9000 * 10},
            id="larger results where only the system prompt is cached",
        ),
        pytest.param(
            "large", [(5000, 4000)], [(9000, 4000)], {"prompt_length": 4000 * 10}, id="larger single calls"
        ),
        pytest.param(
            "large",
            [(500, 0), (700, 0), (900, 0)],
            [(2500, 0), (2700, 0), (2900, 0)],
            {"prompt_length": 6000 * 10},
            id="longer prompts that were never cached",
        ),
        pytest.param(
            "large", SMALL_RESULTS, [(5000, 0), (6000, 0), (7000, 0)], {"cache": 11_000 * 9}, id="a timestamp"
        ),
        pytest.param(
            "large",
            [(5000, 0), (6000, 5000), (6000, 6000)],
            [(5000, 0), (6000, 5000), (6000, 4000)],
            {"cache": 2000 * 9},
            id="old messages trimmed",
        ),
        # The misses lose 11,000 tokens with small results and 14,000 with large ones, at 9 each.
        pytest.param(
            "large",
            SMALL_RESULTS,
            [(5000, 0), (9000, 0), (13_000, 0)],
            {"prompt_length": (63_000 + 90_000) / 2, "cache": (99_000 + 126_000) / 2},
            id="larger results and a timestamp",
        ),
    ],
)
def test_cache_is_blamed_only_for_what_could_have_been_read(regulate, model, before, after, parts):
    spans = run(BEFORE, *before, model=model) + run(AFTER, *after, model=model)
    assert micros(compare(regulate, spans)) == parts


def test_misses_are_not_hidden_by_the_reads_that_larger_results_add(regulate):
    large = [(5000, 0), (25_000, 5000), (45_000, 25_000)]
    after = run(AFTER, *large) + run(AFTER, *[(prompt, 0) for prompt, _ in large])
    found = micros(compare(regulate, run(BEFORE, *SMALL_RESULTS) + run(BEFORE, *SMALL_RESULTS) + after))
    # One run's reads are lost, which are 11,000 tokens with small results and 30,000 with large ones.
    assert found == {"cache": 184_500, "prompt_length": 480_000 + 750_000 - 2 * 81_000 - 184_500}


def test_shorter_runs_are_no_worse_a_cache(regulate):
    found = micros(compare(regulate, run(BEFORE, *SMALL_RESULTS) + run(AFTER, *SMALL_RESULTS[:2])))
    # A later call cost 15,500 on average, and the one that is left costs 15,000.
    assert (found.keys(), sum(found.values())) == ({"calls", "prompt_length"}, -16_000)
    assert -1000 < found["prompt_length"] < -500


@pytest.mark.parametrize(
    ("model", "steps", "change"),
    [
        ("half-off", SMALL_RESULTS, 7000 * 2 + 11_000 - 81_000),
        ("explicit", written(SMALL_RESULTS), 7000 * 2.5),
    ],
)
def test_another_models_cache_prices_are_put_down_to_the_model(regulate, model, steps, change):
    spans = run(BEFORE, *SMALL_RESULTS) + run(AFTER, *steps, model=model)
    assert micros(compare(regulate, spans)) == {"model": change}


def test_longer_prompts_to_one_of_an_agents_models_are_no_change_of_model(regulate):
    steady = calls(BEFORE, model="small") + calls(AFTER, model="small")
    spans = steady + calls(BEFORE) + calls(AFTER, prompt=20_000)
    assert micros(compare(regulate, spans)) == {"prompt_length": 280_000}


def test_move_to_a_model_with_no_price_is_no_saving_and_hides_no_other_cause(regulate):
    stays = calls(BEFORE, 30, model="small") + calls(AFTER, 30, model="small")
    moves = calls(BEFORE) + calls(AFTER, answer=300, model="never-heard-of")
    assert micros(compare(regulate, stays + moves)) == {"answer_length": 100_000, "unknown_price": -430_000}


def test_model_that_has_been_given_a_price_is_not_more_expensive(regulate):
    spans = calls(BEFORE, model="never-heard-of") + calls(AFTER)
    assert micros(compare(regulate, spans)) == {"unknown_price": 330_000}


def test_tier_with_no_price_is_no_lower_price(regulate):
    usual = {"model": "gpt-4", "read": 0, "prompt": 1000}  # $30 and $60 a million tokens
    spans = calls(BEFORE, **usual) + calls(AFTER, 6, **usual)
    spans += calls(AFTER, 4, service_tier="priority", **usual)
    assert micros(compare(regulate, spans)) == {"unknown_price": -4 * 36_000}


def test_fee_with_no_price_leaves_the_tokens_as_they_were(regulate):
    spans = calls(BEFORE) + calls(AFTER, extras=Extras(web_searches=1))
    assert micros(compare(regulate, spans)) == {}


def test_fee_that_stays_as_prompts_grow_is_no_lower_price(regulate):
    search = {"model": "searching", "extras": Extras(web_searches=1)}
    found = compare(regulate, calls(BEFORE, **search) + calls(AFTER, prompt=20_000, **search))
    assert (found["compare"]["totals"]["cost_usd"], micros(found)) == ("0.43", {"prompt_length": 280_000})


def test_calls_that_move_to_a_session_named_late_take_their_reuse_along(regulate, url):
    regulator = regulate(prices=RATES, store=url)
    for day, steps in ((BEFORE, SMALL_RESULTS), (AFTER, [(5000, 0), (9000, 0), (13_000, 0)])):
        trace = next(traces)
        for each in run(day, *steps, trace=trace, parent=9):
            regulator.ingest([each])
        regulator.ingest(
            [span(9, trace=trace, time=at(f"{day}T10:00Z"), seconds=60, session=day, user="ann")]
        )
    found = regulator.spend("last week", by="user", compare=True)
    assert [row["user"] for row in found["rows"]] == ["ann"]
    assert micros(found) == {"prompt_length": 76_500, "cache": 112_500}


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
