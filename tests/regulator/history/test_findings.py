"""Avoidable spend, with each amount worked out by hand from round rates."""

import itertools
import random
from decimal import Decimal

import pytest
from rig.ledger import NOON, span, tool
from spanbrake.regulator import Cost, FindingUpdate, Usage

AGENT = "gen_ai.agent.name"
RATES = {
    "explicit": {"input": 10, "output": 50, "cache_read": 1, "cache_write": "12.5"},
    "automatic": {"input": 10, "output": 50, "cache_read": 1},
    "gpt-9": {"input": 10, "output": 50, "cache_read": 1, "cache_write": "12.5"},
    "no-discount": {"input": 10, "output": 50},
}
"""USD for a million tokens, so each amount below is in millionths of a dollar."""
numbers = itertools.count(100)


def chat(start, prompt, read=0, write=0, *, model="explicit", agent=None, parent=0, session="s", **more):
    """A call that takes a second and answers in 100 tokens. A `read` of None is no cache figure at all."""
    usage = Usage(prompt, 100, read or 0, write, cache_write_1h_tokens=write * more.pop("hour", 0))
    place = {"trace": more.pop("trace", 1), "start": start, "session": session, "names": {AGENT: agent}}
    return span(
        next(numbers), parent, cost=Cost(model, usage, cache_reported=read is not None, **more), **place
    )


def ran(start, name, seconds=1):
    return tool(next(numbers), name=name, result=None, start=start, seconds=seconds, session="s")


def amounts(findings):
    return {
        " ".join(filter(None, (each["kind"], each["agent"], each["tool"]))): Decimal(each["usd"]) * 10**6
        for each in findings
    }


@pytest.fixture
def findings(regulate):
    """Sends spans one by one, and gives the findings, on which history, session and subscribers agree."""

    def run(*spans, store="memory", **config):
        regulator, updates = regulate(prices=RATES, store=store, **config), []
        regulator.clock.now = NOON + 86400 * 10**9
        regulator.subscribe(updates.append)
        for each in spans:
            regulator.ingest([each])
        report = regulator.spend()
        found = amounts(report["findings"])
        assert amounts(each for session in regulator.sessions() for each in session["findings"]) == found
        heard = sum(each.sign * each.pico for each in updates if isinstance(each, FindingUpdate))
        assert heard == sum(found.values()) * 10**6 <= Decimal(report["totals"]["cost_usd"]) * 10**12
        regulator.clock.advance(400)
        regulator.sweep()
        assert regulator.spend()["findings"] == report["findings"]
        return found

    return run


def test_conversation_with_no_caching_is_charged_what_caching_would_have_saved(findings, url):
    calls = [chat(10 * step, 5000 + 1000 * step) for step in range(3)]
    # It paid 10 for each of 18,000 tokens. With caching, 7,000 are written at 12.5 and 11,000 read at 1.
    assert findings(*calls, store=url) == {"cache_not_used": 180_000 - 87_500 - 11_000}


def test_uncached_prompt_that_drops_the_last_turns_thinking_could_still_reuse_the_one_before(findings):
    calls = [chat(10 * step, size, model="automatic") for step, size in enumerate([5000, 6000, 5800])]
    assert findings(*calls) == {"cache_not_used": 2 * 5000 * 9}


def test_finding_names_its_caller_an_example_and_a_fix(regulate):
    regulator = regulate(prices=RATES)
    regulator.ingest([chat(0, 5000, agent="triage"), chat(10, 6000, agent="triage")])
    [found] = regulator.spend()["findings"]
    assert "cache_control" in found.pop("fix")
    assert found == {
        "kind": "cache_not_used",
        "usd": "0.03",
        "estimate": True,
        "calls": 1,
        "session": "s",
        "service": None,
        "agent": "triage",
        "model": "explicit",
        "tool": None,
    }
    assert regulator.spend(where={"agent": "another"})["findings"] == []


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("gpt-4o-2024-08-06", "This model caches"),
        ("gpt-5.6-sol", "This model caches"),
        ("openai/o3", "This model caches"),
        ("gemini-2.5-flash", "This model caches"),
        ("claude-sonnet-4-5", "Turn on"),
        ("amazon.nova-pro-v1:0", "Turn on"),
    ],
)
def test_caching_is_to_be_turned_on_only_where_it_can_be(regulate, model, advice):
    regulator = regulate(prices={model: RATES["automatic"]})
    regulator.ingest([chat(0, 5000, model=model), chat(10, 6000, model=model)])
    [reported], [in_session] = regulator.spend()["findings"], regulator.session("s")["findings"]
    assert (reported["kind"], reported["fix"]) == ("cache_not_used", in_session["fix"])
    assert reported["fix"].startswith(advice)


HEALTHY = {
    "well cached": [(0, 5000, 0, 5000), (10, 6000, 5000, 1000), (20, 7000, 6000, 1000)],
    "no cache figures": [(0, 5000, None), (10, 6000, None), (20, 7000, None)],
    "too short to cache": [(0, 500), (10, 700), (20, 900)],
    "too slow to gain from caching": [(0, 5000), (1000, 6000), (2000, 7000)],
    "samples of one prompt": [(0, 5000), (10, 5000), (20, 5000)],
    "parallel calls": [(0, 5000, 0, 5000), (0.2, 5200, 0, 5200), (0.4, 5400, 0, 5400)],
    "compacted": [
        (0, 90_000, 0, 90_000),
        (10, 91_000, 90_000, 1000),
        (20, 8000, 0, 8000),
        (30, 9000, 8000, 1000),
    ],
    "caching starts late": [(0, 2000), (10, 3000, 0, 3000), (20, 4000, 3000, 1000)],
    "an unnamed sub-agent with a shorter prompt": [
        (0, 9000, 0, 9000),
        (10, 3000, 0, 3000),
        (20, 3500, 3000, 500),
        (30, 9500, 9000, 500),
        (40, 4000, 3500, 500),
    ],
    "an unnamed sub-agent with a longer prompt": [
        (0, 5000, 0, 5000),
        (10, 6500, 0, 6500),
        (20, 7000, 6500, 500),
        (30, 5500, 5000, 500),
        (40, 7500, 7000, 500),
    ],
    "an unnamed sub-agent with a far longer prompt": [(0, 3000, 0, 3000), (10, 20_000, 0, 20_000)],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_conversation_has_no_finding(findings, name):
    assert findings(*(chat(*each, finish_reason="tool_use") for each in HEALTHY[name])) == {}


def test_model_with_no_cache_discount_or_no_price_has_no_cache_finding(findings):
    for model in ("no-discount", "never-heard-of"):
        assert findings(chat(0, 5000, model=model), chat(10, 6000, model=model)) == {}


def test_sub_agents_that_are_named_late_are_not_taken_for_misses(findings):
    calls = [chat(0, 5000, 0, 5000, parent=2), chat(10, 5200, 0, 5200, parent=3)]
    agents = [
        span(2, 1, names={AGENT: "main"}, seconds=5),
        span(3, 1, names={AGENT: "sub"}, start=9, seconds=5),
    ]
    assert findings(*calls) == {"cache_missed": 57_500}
    assert findings(*calls, *agents) == {}


@pytest.mark.parametrize(
    ("gap", "hour", "kind"), [(200, 0, "cache_missed"), (400, 0, "cache_expired"), (400, 1, "cache_missed")]
)
def test_unread_prompt_is_missed_within_the_caches_lifetime_and_expired_after_it(findings, gap, hour, kind):
    found = findings(chat(0, 5000, 0, 5000, hour=hour), chat(gap, 6000, 1000, 5000))
    assert found == {kind: 4000 * (Decimal("12.5") - 1)}


def test_early_miss_of_an_automatic_cache_is_a_miss_once_a_hit_shows_that_it_is_on(findings):
    calls = [chat(*each, model="automatic") for each in [(0, 5000), (10, 6000), (20, 7000, 5900)]]
    assert findings(*calls[:2]) == {"cache_not_used": 45_000}
    assert findings(*calls) == {"cache_missed": 45_000}


def test_early_miss_is_a_miss_too_where_an_automatic_cache_charges_for_writes(findings):
    calls = [(0, 5000), (10, 6000), (20, 7000, 5900)]
    assert list(findings(*(chat(*each, model="gpt-9") for each in calls))) == ["cache_missed"]
    assert list(findings(*(chat(*each, model="explicit") for each in calls))) == ["cache_not_used"]


def test_large_tool_result_costs_its_excess_in_each_prompt_until_compaction(findings):
    found = findings(
        *(chat(0, 5000, 0, 5000), ran(2, "dump")),
        *(chat(10, 17_100, 5000, 12_100), ran(12, "small")),
        *(chat(20, 17_500, 17_100, 400), chat(30, 18_000, 17_500, 500)),
        *(chat(40, 6000, 0, 6000), chat(50, 6500, 6000, 500)),
    )
    # 10,000 tokens too many are written once and read twice.
    assert found == {"large_tool_result dump": 125_000 + 2 * 10_000}


@pytest.mark.parametrize("earlier_steps", range(9))
def test_large_result_is_found_behind_a_step_that_began_long_ago(findings, earlier_steps):
    found = findings(
        *(ran(n - 30, "small") for n in range(earlier_steps)),
        *(chat(0, 5000, 0, 5000), ran(2, "dump"), ran(-10, "background", seconds=15)),
        chat(10, 17_100, 5000, 12_100),
    )
    assert found == {"large_tool_result dump": 125_000}


def test_parallel_results_of_ordinary_size_and_a_pasted_document_are_not_large_results(findings):
    tools = [ran(2, "read") for _ in range(3)]
    assert findings(chat(0, 5000, None), *tools, chat(10, 10_000, None), chat(20, 19_000, None)) == {}


def test_tokens_that_were_read_from_the_cache_are_no_new_tool_result(findings):
    # The second call goes on with a longer conversation, which began before anything was recorded.
    assert findings(chat(0, 5000, 0, 5000), ran(2, "read"), chat(10, 50_500, 50_000, 500)) == {}


def test_sub_agents_own_tools_are_not_blamed_for_its_long_answer(findings):
    inner = [chat(3, 1000, None, agent="sub"), ran(5, "search"), chat(7, 1500, None, agent="sub")]
    main = [chat(0, 5000, None, agent="main"), chat(20, 10_100, None, agent="main")]
    found = findings(main[0], *inner, ran(2, "research", seconds=10), main[1])
    assert found == {"large_tool_result main research": 30_000}


def test_dollar_is_claimed_once_where_a_large_result_is_also_not_cached(findings):
    calls = [chat(*each, model="automatic") for each in [(0, 5000), (10, 17_100), (20, 17_500)]]
    found = findings(calls[0], ran(2, "dump"), *calls[1:])
    # With both fixes the prompts are 5,000, 7,100 and 7,500 tokens, of which 12,100 are read.
    assert found == {"cache_not_used": 22_100 * 9, "large_tool_result dump": 100_000 + 10_000}
    assert sum(found.values()) == 39_600 * 10 - (7500 * 10 + 12_100)


def test_calls_after_a_break_are_claimed_whole_and_by_nothing_else(regulate):
    regulator = regulate({"usd": "0.05"}, prices=RATES)
    for each in (chat(0, 5000, parent=1), chat(10, 6000, parent=1), span(1, seconds=20, names={AGENT: "a"})):
        regulator.ingest([each])
    [found] = regulator.spend()["findings"]
    assert (amounts([found]), found["estimate"]) == ({"spent_after_break a": 65_000}, False)


def test_amount_follows_what_the_call_really_cost(findings):
    half = chat(10, 6000, model="automatic", usd=Decimal("0.0325"))
    assert findings(chat(0, 5000, model="automatic"), half) == {"cache_not_used": 22_500}


def test_findings_follow_turns_whose_session_is_named_last_and_survive_resends(findings, url):
    spans = []
    for turn in range(3):
        place = {"trace": turn + 1, "session": None, "parent": 1}
        first, begin = 5000 + 2000 * turn, 1000 * turn
        spans += [
            chat(begin, first, 0, first, **place),
            chat(begin + 10, first + 1000, 0, first + 1000, **place),
        ]
        spans += [span(1, trace=turn + 1, start=begin, seconds=20, session="s", names={AGENT: "a"})]
    rate = Decimal("11.5")
    expected = {"cache_missed a": (5000 + 7000 + 9000) * rate, "cache_expired a": (6000 + 8000) * rate}
    assert findings(*spans, *spans, store=url) == expected


def test_findings_never_exceed_the_bill_in_any_order(findings):
    for seed in range(40):
        rng, spans, prompt = (
            random.Random(seed),
            [span(1, seconds=9999, session="s", names={AGENT: "a"})],
            3000,
        )
        for step in range(12):
            prompt = max(1000, prompt + rng.choice([300, 5000, 20_000, -9000]))
            read = rng.choice([0, prompt // 3, prompt - 500])
            spans += [chat(step * 200, prompt, read, rng.choice([0, prompt - read]), parent=1, session=None)]
            spans += [ran(step * 200 + 2, rng.choice("xy"))]
        rng.shuffle(spans)
        assert all(amount > 0 and " a" in name for name, amount in findings(*spans).items())


def test_finding_that_is_judged_again_while_its_call_is_moved_stays_with_the_call(regulate):
    regulator = regulate(prices=RATES)
    regulator.ingest([chat(*each, model="automatic", agent="a") for each in [(0, 5000), (10, 6000)]])
    regulator.ingest([chat(20, 7000, 5900, model="automatic", trace=2, parent=1)])
    agent = span(1, trace=2, start=19, seconds=3, names={AGENT: "a"})
    regulator.ingest([agent, span(2, user="u", start=-1, seconds=30)])
    by_user = [regulator.spend("all", where={"user": user})["findings"] for user in ("u", "")]
    assert [list(amounts(each).values()) for each in by_user] == [[45_000], []]
