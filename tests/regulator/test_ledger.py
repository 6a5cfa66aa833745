"""The rules of accounting. Each example is tried in every order of arrival."""

import itertools
import random
import sqlite3
from collections import Counter
from contextlib import closing
from decimal import Decimal
from functools import partial

import pytest
from msgspec.structs import replace
from rig.ledger import NOON, PRICES, SECOND, agent, call, cost, span, tool
from spanbrake.regulator import (
    Cost,
    CostUpdate,
    Observation,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
    totals,
)
from spanbrake.regulator.engine import JournaledRegulator
from spanbrake.regulator.ledger import ledger, span_records, traces
from spanbrake.regulator.owner_keys import FALLBACK_SESSION, NESTED_SESSION, SESSION
from spanbrake.regulator.stores import open_store

SPEND = ("llm_calls", "input_tokens", "cost_usd")
TRACE = f"{1:032x}"


def test_agent_span_that_repeats_its_childrens_usage_is_not_charged(every_order):
    spans = [agent(1, tokens=3000, session="s"), span(2, 1), call(3, 2), call(4, 1, tokens=2000, start=2)]
    assert every_order(spans, *SPEND) == {"s": (2, 3000, "0.3")}


def test_only_the_innermost_of_nested_agents_with_no_calls_is_charged(every_order):
    assert every_order([agent(1, session="s"), agent(2, 1, seconds=50)], *SPEND) == {"s": (1, 1000, "0.1")}


def test_agent_usage_stands_in_for_its_unmetered_calls(every_order):
    spans = [agent(1, session="s"), call(2, 1, tokens=0), call(3, 1, tokens=0, start=2)]
    assert every_order(spans, *SPEND) == {"s": (2, 1000, "0.1")}


def test_embedding_beneath_an_agent_does_not_hide_the_agents_own_usage(every_order):
    outer = span(1, session="s", seconds=9, cost=Cost("dear", Usage(900, 100), operation="agent"))
    spans = [outer, span(2, 1, cost=cost(1000, "cheap", operation="embeddings"))]
    assert every_order(spans, *SPEND) == {"s": (2, 1900, "0.101")}


def test_provider_sdk_figures_win_over_a_siblings(every_order):
    spans = [span(1, session="s", seconds=9), call(2, 1, id="m", tokens=1001, scope="library")]
    spans.append(call(3, 1, id="m", firsthand=True, start=0.1, seconds=2, scope="sdk"))
    assert every_order(spans, *SPEND) == {"s": (1, 1000, "0.1")}


@pytest.mark.parametrize("response_id", ["m", ""])
def test_sdk_span_in_its_own_trace_takes_its_twins_session_and_user(every_order, response_id):
    spans = [span(1, session="s", user="u", seconds=9), call(2, 1, id=response_id, scope="library")]
    spans.append(call(3, trace=2, id="m", firsthand=True, start=0.1, seconds=0.5, scope="sdk"))
    assert every_order(spans, "user", *SPEND) == {"s": ("u", 1, 1000, "0.1")}


def test_wrappers_with_no_id_are_paired_by_ancestry(every_order):
    spans = [call(1, seconds=5, session="s"), call(2, 1, tokens=0, seconds=4), span(3, 2), call(4, 3)]
    assert every_order(spans, *SPEND, "unmetered_calls") == {"s": (1, 1000, "0.1", 0)}


def test_wrapper_is_believed_where_the_inner_span_has_no_usage(every_order):
    spans = [call(1, seconds=5, session="s"), call(2, 1, tokens=0)]
    assert every_order(spans, *SPEND, "unmetered_calls") == {"s": (1, 1000, "0.1", 0)}


def test_call_made_by_a_tool_beneath_an_open_stream_is_its_own(every_order):
    spans = [call(1, seconds=9, session="s"), tool(2, 1, seconds=5), call(3, 2)]
    assert every_order(spans, *SPEND) == {"s": (2, 2000, "0.2")}


def test_call_to_another_model_beneath_a_call_is_its_own(every_order):
    spans = [call(1, seconds=9, session="s"), call(2, 1, model="cheap", tokens=2000)]
    assert every_order(spans, *SPEND) == {"s": (2, 3000, "0.102")}


def test_failed_attempt_is_counted_apart_from_the_retry(every_order):
    spans = [call(1, seconds=9, session="s"), call(2, 1, tokens=0, error="Timeout"), call(3, 1, start=2)]
    assert every_order(spans, *SPEND, "failed_calls", "unmetered_calls") == {"s": (2, 1000, "0.1", 1, 0)}


@pytest.mark.parametrize(
    "second",
    [{"id": "x", "start": 1}, {"id": "y"}, {"id": ""}, {"id": "x", "model": "cheap"}],
    ids=["id reused later", "another id", "no id", "another model"],
)
def test_calls_that_only_look_alike_are_both_charged(every_order, second):
    spans = [call(1, id="x", session="s"), call(2, session="s", **second)]
    assert every_order(spans, "llm_calls") == {"s": (2,)}


def test_wrapper_that_adds_up_other_models_calls_is_not_charged(every_order):
    spans = [call(1, tokens=3000, model="router", id="own", seconds=9, session="s"), call(2, 1, id="a")]
    spans.append(call(3, 1, tokens=2000, id="b", start=2))
    assert every_order(spans, *SPEND) == {"s": (2, 3000, "0.3")}


def test_inner_report_wins_even_if_it_outlasts_its_wrapper(every_order):
    spans = [call(1, tokens=1001, session="s"), call(2, 1, seconds=5)]
    assert every_order(spans, *SPEND) == {"s": (1, 1000, "0.1")}


def test_two_sessions_on_a_server_with_one_response_id_each_pay(every_order):
    spans = [call(n, trace=n, id="same", session=f"s{n}") for n in (1, 2)]
    assert every_order(spans, "llm_calls") == {"s1": (1,), "s2": (1,)}


def test_log_record_is_charged_only_where_its_span_has_no_usage(every_order):
    record = replace(call(1, start=1, seconds=0, user="u"), source="log")
    for tokens in (0, 1000):
        spans = [call(1, tokens=tokens, session="s"), record]
        assert every_order(spans, "user", *SPEND, "unmetered_calls") == {"s": ("u", 1, 1000, "0.1", 0)}


def test_nearest_ancestor_names_the_session(every_order):
    spans = [
        span(1, session="outer", seconds=9),
        span(2, 1, session="inner", start=1),
        span(3, 2),
        call(4, 3),
    ]
    spans.append(call(5, 1, tokens=2000, start=3))
    assert every_order(spans, *SPEND) == {"outer": (1, 2000, "0.2"), "inner": (1, 1000, "0.1")}


def test_span_with_no_naming_ancestor_belongs_to_its_traces_session(every_order):
    spans = [span(1, seconds=9), call(2, 1, session="s"), tool(3, 1, start=2)]
    assert every_order(spans, "llm_calls", "tool_calls") == {"s": (1, 1)}


def test_call_beside_the_spans_of_two_tenants_is_charged_to_neither(regulate):
    spans = [span(1, session="night", seconds=9), call(6, 1, tokens=4000, start=6)]
    spans += [span(2, 1, names={"tenant.id": "a"}, start=1), call(3, 2, start=1)]
    spans += [span(4, 1, names={"tenant.id": "b"}, start=3), call(5, 4, tokens=2000, start=3)]
    for order in random.Random(0).sample(list(itertools.permutations(spans)), 60):
        regulator = regulate({"name": "plan", "per": "tenant.id", "tokens": 10**9}, store="memory")
        for each in order:
            regulator.ingest([each])
        regulator.finish()
        spent = {state.key: state.spent for state in regulator.budgets("plan") if state.spent}
        assert spent == {"a": 1000, "b": 2000, "unattributed": 4000}, [each.span_id for each in order]


def test_trace_that_names_no_session_is_its_own(every_order):
    assert every_order([span(1), call(2, 1)], "named", "llm_calls") == {TRACE: (False, 1)}


def test_tool_call_in_a_reply_a_span_and_a_later_prompt_is_one_call(every_order):
    quoted = ToolResult("search", "nothing", call_id="c", arguments="{}", quoted=True)
    spans = [call(1, session="s", events=[ToolCall("search", "{}", "c")]), tool(2, start=1, session="s")]
    spans.append(call(3, start=2, session="s", events=[quoted, TurnComplete("None found.")]))
    assert every_order(spans, "tool_calls") == {"s": (1,)}


def test_tool_calls_in_both_a_wrapper_and_its_inner_span_count_once(every_order):
    asks = [ToolCall("search", "{}", "a"), ToolCall("search", '{"q": 1}', "b")]
    spans = [call(1, seconds=5, session="s", events=asks), call(2, 1, events=asks)]
    assert every_order(spans, "tool_calls") == {"s": (2,)}


def test_mcp_spans_inside_a_tool_span_are_the_same_call(every_order):
    spans = [tool(1, name="docs_search", seconds=5, session="s"), tool(2, 1, kind="mcp", seconds=4)]
    spans += [span(3, 2), tool(4, 3, kind="mcp")]
    assert every_order(spans, "tools") == {"s": ({"docs_search": {"calls": 1, "errors": 0}},)}


def test_unknown_costs_are_counted_and_estimated_apart(regulate):
    regulator = regulate()
    regulator.ingest([call(1, model="mystery", session="s"), call(2, tokens=0, start=2, session="s")])
    found = regulator.session("s")
    # 1,000 tokens at the stand-in $15 a million, and 8,000 + 4,096 assumed tokens at $100.
    assert (found["cost_usd"], found["estimated_usd"]) == ("0", "1.2246")
    assert (found["unpriced_calls"], found["unmetered_calls"]) == (1, 1)


@pytest.mark.parametrize(("model", "unpriced"), [("", 0), ("mystery", 1)])
def test_call_with_no_usage_is_unpriced_too_only_if_it_names_a_model(regulate, model, unpriced):
    regulator = regulate()
    regulator.ingest([call(1, model=model, tokens=0, session="s")])
    found = regulator.session("s")
    # 8,000 assumed tokens at $15 a million, and 4,096 at $75.
    assert (found["unpriced_calls"], found["unmetered_calls"], found["estimated_usd"]) == (
        unpriced,
        1,
        "0.4272",
    )


def test_one_span_of_a_call_shows_its_cost_and_a_resend_gets_the_same(regulate):
    regulator = regulate({"usd": "0.05"})
    inner, outer = call(2, 1, session="s"), call(1, seconds=5, session="s")
    first = regulator.ingest([inner]) + regulator.ingest([outer])
    assert [verdict.pico for verdict in first] == [10**11, None]
    assert [len(verdict.decisions) for verdict in first] == [1, 0]
    again = regulator.ingest([inner, outer])
    assert [(v.pico, list(v.decisions)) for v in again] == [(v.pico, list(v.decisions)) for v in first]


def test_loop_is_caught_while_the_root_is_open_and_follows_the_trace_to_its_session(regulate):
    regulator = regulate()
    raised = []
    for number in range(2, 12):
        raised += regulator.ingest([tool(number, 1, start=number, failed=True)])[0].decisions
    assert regulator.decide(TRACE).kind == "circuit_break"
    raised += regulator.ingest([span(1, session="s", seconds=20)])[0].decisions
    [found] = regulator.sessions()
    assert (found["id"], found["state"], found["tool_errors"]) == ("s", "circuit_break", 10)
    assert [d.kind for d in raised].count("circuit_break") == 1
    assert [(d["kind"], d["session"]) for d in found["decisions"]] == [(d.kind, "s") for d in raised]
    assert regulator.stopped() == {"repeated_tool_call_loop": 1}


def test_spans_with_no_ids_or_absurd_times_are_counted_once_at_the_clocks_time(regulate):
    regulator = regulate({"usd": 9, "per": "global", "window": "day"})
    nameless = Observation("", "", names={"session": "s"}, cost=cost())
    regulator.ingest([nameless, nameless, call(1, session="s", time=NOON + 10**9 * SECOND)])
    assert regulator.session("s")["updated"] == "2026-06-15T12:00:00Z"
    assert regulator.budgets()[0].spent == Decimal("0.2")


def test_spans_that_are_their_own_ancestors_are_counted(regulate):
    spans = [span(1, 2, session="a"), span(2, 1), call(3, 2), span(4, 4, session="b"), call(5, 5, tokens=7)]
    for order in itertools.permutations(spans):
        regulator = regulate()
        for one in order:
            regulator.ingest([one])
        assert totals(regulator.sessions())["llm_calls"] == 2


def test_late_root_of_a_long_trace_takes_every_call_and_step_history_stays_bounded(regulate, url):
    regulator = regulate({"usd": 1000}, store=url)
    for first in range(2, 602, 100):
        regulator.ingest([call(n, 1, start=n, tokens=n, model="cheap") for n in range(first, first + 100)])
    regulator.ingest([span(1, session="s", seconds=700)])
    [found] = regulator.sessions(steps=True)
    assert (found["id"], found["llm_calls"], found["input_tokens"]) == ("s", 600, 180_900)
    assert 256 <= len(found["steps"]) < 300
    assert found["steps"][-1]["input_tokens"] == 601
    assert [(state.key, state.spent) for state in regulator.budgets()] == [("s", Decimal("0.1809"))]


def random_traces(rng):
    """Spans, and the true calls and tokens of each session and the true tokens of each user."""
    spans, calls, tokens, by_user = [], Counter(), Counter(), Counter()
    numbers = itertools.count(1)

    def grow(trace, parent, session, user, depth):
        """Returns the tokens used beneath `parent`."""
        used = 0
        for _ in range(rng.randint(1, 3)):
            number = next(numbers)
            place = {"trace": trace, "start": number * 10}
            shape = rng.choice(["call", "call", "step", "agent"] if depth < 3 else ["call"])
            if shape != "call":
                own = f"s{number}" if rng.random() < 0.3 else None
                below = grow(trace, number, own or session, user, depth + 1)
                wrapper = agent if shape == "agent" else lambda *ids, tokens, **more: span(*ids, **more)
                spans.append(wrapper(number, parent, tokens=below, session=own, **place))
                used += below
                continue
            size, response = rng.choice([10, 20, rng.randint(1, 999)]), f"r{rng.randint(1, 3)}"
            twin = rng.choice(["none", "child", "sibling", "elsewhere"])
            shown = response if twin != "child" or rng.random() < 0.5 else ""
            spans.append(call(number, parent, tokens=size, id=shown, seconds=3, scope="library", **place))
            if twin != "none":
                above = {"child": number, "sibling": parent, "elsewhere": 0}[twin]
                place |= {"trace": 10**6 + number} if twin == "elsewhere" else {}
                spans.append(
                    call(next(numbers), above, tokens=size, id=response, firsthand=True, scope="sdk", **place)
                )
            calls[session] += 1
            tokens[session] += size
            by_user[user or "unattributed"] += size
            used += size
        return used

    for trace in range(1, rng.randint(2, 4)):
        root, session, user = next(numbers), rng.choice("ab"), rng.choice(["u", "v", None])
        grow(trace, root, session, user, 0)
        spans.append(span(root, trace=trace, session=session, user=user, seconds=9999))
    return spans, {name: (calls[name], tokens[name]) for name in calls}, by_user


def scramble_and_check(regulate, seed, store):
    rng = random.Random(seed)
    spans, sessions, by_user = random_traces(rng)
    sent = spans + rng.sample(spans, len(spans) // 2)
    rng.shuffle(sent)
    regulator = regulate({"per": "user", "tokens": 10**9}, {"per": "session", "tokens": 10**9}, store=store)
    updates = []
    regulator.subscribe(updates.append)
    while sent:
        size = rng.choice([1, 1, 2, 10])
        regulator.ingest(sent[:size])
        del sent[:size]
    found = regulator.sessions(limit=1000)
    assert {s["id"]: (s["llm_calls"], s["input_tokens"]) for s in found if s["llm_calls"]} == sessions
    assert {state.key: state.spent for state in regulator.budgets("b0")} == by_user
    spent = {state.key: state.spent for state in regulator.budgets("b1", limit=1000)}
    assert spent == {name: tokens for name, (_, tokens) in sessions.items()}
    assert sum(u.usd for u in updates if isinstance(u, CostUpdate)) == Decimal(totals(found)["cost_usd"])


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_totals_survive_any_shuffle_split_and_resend(regulate, first):
    for seed in range(first, first + 50):
        scramble_and_check(regulate, seed, "memory")


@pytest.mark.parametrize("seed", [1000, 1001])
def test_totals_survive_scrambling_on_every_store(regulate, url, seed):
    scramble_and_check(regulate, seed, url)


@pytest.mark.parametrize("seed", range(2000, 2012))
def test_totals_survive_scrambling_when_spans_move_to_pages_and_overflow(
    regulate, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(traces, "_PAGE_FROM", 3)
    for module in (ledger, traces):
        monkeypatch.setattr(module, "LISTED_SPANS", 10)
    scramble_and_check(regulate, seed, f"sqlite:///{tmp_path}/l")


def stored_bytes(path, prefix):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(
            "SELECT total(length(value)) FROM ledger WHERE key GLOB ?", (f"{prefix}:*",)
        ).fetchone()[0]


def test_trace_that_comes_span_by_span_is_not_rewritten_whole_and_leaves_no_pages(regulate, clock, tmp_path):
    regulator = regulate(store=f"sqlite:///{tmp_path}/l")
    spans = [*(call(n, 1, start=n) for n in range(2, 102)), span(1, session="s", seconds=200)]
    for each in spans:
        regulator.ingest([each])
    assert stored_bytes(tmp_path / "l", "tr") < stored_bytes(tmp_path / "l", "tp") / 5
    clock.advance(7 * 3600)
    regulator.sweep()
    assert [stored_bytes(tmp_path / "l", prefix) for prefix in ("tr", "tp", "tf")] == [0, 0, 0]
    regulator.ingest(spans)
    assert [(found["id"], found["llm_calls"]) for found in regulator.sessions()] == [("s", 100)]


def test_finished_trace_that_goes_on_keeps_its_pages(regulate, clock, url):
    regulator = regulate({"per": "user", "calls": 10**6}, store=url)
    regulator.ingest([span(1, session="s", seconds=50)])
    for n in range(2, 22):
        regulator.ingest([call(n, 1, start=n)])
        regulator.sessions()
    regulator.ingest([call(31, 30, start=60)])
    clock.advance(7 * 3600)
    regulator.sweep()
    regulator.ingest([span(30, start=-1, seconds=7 * 3600, user="u")])
    assert {state.key: state.spent for state in regulator.budgets()} == {"u": 21}


def test_trace_that_goes_on_after_it_expired_is_not_dropped_with_its_old_pages(regulate, clock, tmp_path):
    regulator = regulate(store=f"sqlite:///{tmp_path}/l")
    for each in [*(call(n, 1, start=n) for n in range(2, 22)), span(1, session="s", seconds=50)]:
        regulator.ingest([each])
    resend, later = call(2, 1, start=2), {"start": 7 * 3600, "id": "r"}
    for hours, batch in [
        (1, [resend]),
        (5.5, [call(31, 30, **later), span(30, start=7 * 3600)]),
        (1, [call(32, 30, firsthand=True, scope="sdk", **later)]),
    ]:
        clock.advance(hours * 3600)
        regulator.sweep()
        regulator.ingest(batch)
    assert (regulator.session("s")["llm_calls"], stored_bytes(tmp_path / "l", "tp")) == (21, 0)


def test_resend_is_known_when_the_memory_store_has_dropped_its_page(regulate, monkeypatch):
    monkeypatch.setattr(traces.PAGES, "capacity", 1)
    regulator, spans = regulate(), [call(n, 1, start=n, session="s") for n in range(2, 32)]
    for each in spans * 2:
        regulator.ingest([each])
        regulator.sessions()
    assert regulator.session("s")["llm_calls"] == 30


def test_agent_is_not_charged_on_top_of_calls_whose_parents_are_filtered_out(every_order):
    spans = [agent(1, tokens=3000, session="s"), call(3, 2, start=1), call(5, 4, tokens=2000, start=3)]
    assert every_order(spans, *SPEND) == {"s": (2, 3000, "0.3")}


def test_agent_is_charged_once_the_missing_parent_shows_that_the_call_was_not_its_own(every_order):
    spans = [span(9, session="s", seconds=200), agent(1, 9, tokens=3000), call(3, 2, start=1), span(2, 9)]
    assert every_order(spans, *SPEND) == {"s": (2, 4000, "0.4")}


@pytest.mark.parametrize("other", [{"start": 101}, {"tokens": 4000}], ids=["later", "larger"])
def test_detached_call_that_cannot_be_part_of_an_agents_usage_does_not_hide_it(every_order, other):
    spans = [agent(1, tokens=3000, session="s"), call(3, 2, **other)]
    assert every_order(spans, "llm_calls") == {"s": (2,)}


def test_turn_reaches_the_session_that_only_a_duplicate_in_another_trace_names(every_order):
    events = [TurnStart("Where is my order?", 1), TurnComplete("On its way.")]
    spans = [call(1, id="r", scope="openai", events=events)]
    spans.append(call(2, trace=2, id="r", scope="langchain", events=events, seconds=2, session="s"))
    assert every_order(spans, "turns", "llm_calls") == {"s": (1, 1)}


@pytest.mark.parametrize("calls", [3, 300], ids=["short", "longer than one record"])
def test_paused_agent_and_overnight_job_are_charged_once_and_to_their_user(regulate, clock, url, calls):
    regulator = regulate({"per": "user", "calls": 10**6}, store=url)
    regulator.ingest([call(n, 1, start=n / 10) for n in range(2, calls + 2)])
    clock.advance(20 * 86400)
    regulator.sweep()
    regulator.ingest([agent(1, tokens=1000 * calls, seconds=20 * 86400, session="s", user="u")])
    assert {state.key: state.spent for state in regulator.budgets()} == {"u": calls}


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
@pytest.mark.parametrize("calls", [3, 300], ids=["short", "longer than one record"])
def test_resend_is_known_for_a_week_and_a_late_span_still_finds_its_session(
    regulate, clock, tmp_path, kind, calls
):
    regulator = regulate(store=kind if kind == "memory" else f"sqlite:///{tmp_path}/l")
    spans = [span(1, session="s", seconds=200), *(call(n, 1, start=n / 2) for n in range(2, calls + 2))]
    regulator.ingest(spans)
    for days in (1, 5):
        clock.advance(days * 86400)
        regulator.sweep()
        regulator.ingest([*spans, call(999, start=300)])
    assert [(found["id"], found["llm_calls"]) for found in regulator.sessions()] == [("s", calls + 1)]


def test_charge_carries_what_spend_history_needs(regulate):
    regulator, heard = regulate({"per": "tenant.id", "usd": 9}), []
    regulator.subscribe(heard.append)
    names = {"tenant.id": "acme", "gen_ai.agent.name": "planner"}
    regulator.ingest([span(1, user="u", names=names, seconds=9), call(2, 1, start=3, service="shop")])
    [charge] = heard
    assert (charge.time, charge.service, charge.agent, charge.user) == (
        NOON + 3 * SECOND,
        "shop",
        "planner",
        "u",
    )
    assert (charge.model, charge.attributes, charge.usd) == ("dear", {"tenant.id": "acme"}, Decimal("0.1"))


def test_call_keeps_its_price_when_a_process_with_other_prices_moves_it(regulate, tmp_path):
    store = f"sqlite:///{tmp_path}/ledger"
    regulate(store=store).ingest([call(2, 1)])
    other = regulate(store=store, prices={})
    other.ingest([span(1, session="s", seconds=9)])
    assert other.session("s")["cost_usd"] == "0.1"


@pytest.mark.parametrize("calls", [3, 300], ids=["short", "longer than one record"])
def test_root_takes_its_own_calls_from_a_sub_agents_session_after_one_waited_for_a_user(regulate, calls):
    regulator = regulate({"per": "user", "calls": 10**6}, {"per": "session", "calls": 10**6})
    regulator.ingest([call(3, 1, start=1)])
    regulator.ingest([call(2, 1, start=2, session="helper", user="u")])
    regulator.ingest([call(n, 1, start=n) for n in range(4, calls + 3)])
    regulator.ingest([span(1, session="main", seconds=400)])
    assert {found["id"]: found["llm_calls"] for found in regulator.sessions()} == {"helper": 1, "main": calls}
    assert {state.key: state.spent for state in regulator.budgets("b1")} == {"helper": 1, "main": calls}


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_call_is_not_charged_again_when_its_trace_outlasts_its_duplicates(regulate, clock, tmp_path, kind):
    regulator = regulate(
        {"per": "global", "usd": 9}, store=kind if kind == "memory" else f"sqlite:///{tmp_path}/l"
    )
    same = {"id": "r", "events": [ToolCall("search", "{}", "c")]}
    regulator.ingest([call(2, 1, scope="library", session="s", **same)])
    regulator.ingest([call(3, trace=2, firsthand=True, scope="sdk", **same)])
    clock.advance(7 * 3600)
    regulator.sweep()
    regulator.ingest([span(1, user="u", seconds=7 * 3600)])
    assert [(found["llm_calls"], found["tool_calls"]) for found in regulator.sessions()] == [(1, 1)]
    assert regulator.budgets()[0].spent == Decimal("0.1")


def test_span_of_a_retried_call_is_paired_with_the_attempt_that_succeeded(every_order):
    """The lost attempt is the nearer in time, and the span has no response id."""
    settled = {"source": "settlement", "firsthand": True}
    spans = [span(1, session="s", seconds=70), call(2, 1, seconds=61, scope="library")]
    spans.append(call(3, 1, tokens=0, error="Timeout", seconds=60, **settled))
    spans.append(call(4, 1, start=60, seconds=1, **settled))
    assert every_order(spans, *SPEND) == {"s": (2, 1000, "0.1")}


@pytest.mark.parametrize(("start", "seconds", "calls"), [(1, 1, 1), (0.1, 8, 1), (4.5, 1, 2)])
def test_stream_with_no_usage_is_the_call_that_the_sdk_traced_beside_it(every_order, start, seconds, calls):
    spans = [span(1, session="s", seconds=9), call(2, 1, tokens=0, seconds=5, scope="library")]
    spans.append(call(3, 1, id="m", firsthand=True, start=start, seconds=seconds, scope="sdk"))
    assert every_order(spans, *SPEND) == {"s": (calls, 1000, "0.1")}


@pytest.mark.parametrize("where", [{"parent": 1}, {"trace": 2}], ids=["same trace", "own trace"])
@pytest.mark.parametrize(
    "times",
    [{"start": 0.1, "seconds": 4.8}, {"start": 0.1, "seconds": 60}, {"start": 3, "seconds": 1.9}],
    ids=["within", "outlasts", "sent late"],
)
@pytest.mark.parametrize("reporter", [{"scope": "client"}, {"source": "settlement", "firsthand": True}])
def test_report_with_no_usage_gives_way_to_a_metered_one_of_its_time(every_order, where, times, reporter):
    spans = [
        span(1, session="s", seconds=99),
        call(2, 1, tokens=0, seconds=5, scope="library", service="shop"),
    ]
    spans.append(call(3, service="shop", **where, **times, **reporter))
    assert every_order(spans, *SPEND, "estimated_usd") == {"s": (1, 1000, "0.1", "0")}


@pytest.mark.parametrize(
    "other",
    [
        *({"scope": "library"}, {"service": "other"}, {"session": "t"}, {"model": "cheap"}),
        *({"parent": 9}, {"start": 2, "seconds": 1}, {"start": 2, "seconds": 9}, {"start": 5}),
    ],
)
def test_metered_call_of_another_place_or_time_leaves_an_estimate_standing(every_order, other):
    spans = [call(2, 1, tokens=0, seconds=5, session="s", scope="library")]
    spans.append(call(3, trace=2, **{"scope": "client", "start": 0.1, "seconds": 4.8, **other}))
    assert sum(calls for (calls,) in every_order(spans, "llm_calls").values()) == 2


def test_report_with_no_usage_is_covered_by_the_span_beneath_its_duplicate(every_order):
    spans = [call(1, tokens=0, seconds=2, session="s", scope="outer")]
    spans.append(call(2, trace=2, tokens=0, start=0.1, scope="inner"))
    spans.append(call(3, 2, trace=2, start=0.2, seconds=9, firsthand=True, scope="sdk"))
    assert every_order(spans, *SPEND, "estimated_usd") == {"s": (1, 1000, "0.1", "0")}


@pytest.mark.parametrize("proof", [{"id": "r"}, {"parent": 3}, {}], ids=["id", "ancestry", "counts"])
def test_call_that_two_libraries_metered_does_not_hide_an_unmetered_one_beside_it(every_order, proof):
    spans = [call(2, 1, tokens=0, seconds=5, session="s", scope="client")]
    spans.append(call(3, 1, seconds=5, id=proof.get("id", ""), scope="framework"))
    spans.append(call(4, **{"parent": 1, **proof}, start=0.2, seconds=4, scope="client"))
    assert every_order(spans, *SPEND, "unmetered_calls") == {"s": (2, 1000, "0.1", 1)}


def test_estimate_takes_the_prompt_from_one_report_and_the_answer_from_another(every_order):
    spans = [span(2, 1, session="s", scope="library", cost=cost(0, guess=Usage(100, 4)))]
    spans.append(
        span(3, 1, start=0.1, scope="sdk", cost=cost(0, guess=Usage(0, 900), error="CancelledError"))
    )
    assert every_order(spans, "llm_calls", "estimated_usd") == {"s": (1, "0.1")}


def test_client_span_goes_to_the_session_of_the_stream_that_began_nearest_to_it(every_order):
    spans = [call(1, 9, tokens=0, session="ann", scope="library")]
    spans.append(call(2, 9, trace=2, tokens=0, start=0.3, session="bob", scope="library"))
    spans.append(call(3, trace=3, start=0.01, seconds=9, scope="sdk"))
    spans.append(call(4, trace=4, tokens=2000, start=0.31, seconds=2, scope="sdk"))
    assert every_order(spans, "llm_calls", "input_tokens") == {"ann": (1, 1000), "bob": (1, 2000)}


@pytest.mark.parametrize("gap", [0, 0.001, 0.3], ids=["at once", "burst", "steady"])
@pytest.mark.parametrize("in_a_span", [False, True])
@pytest.mark.parametrize("metered", [False, True])
def test_calls_side_by_side_that_three_libraries_report_count_once_each(regulate, gap, in_a_span, metered):
    for seed in range(3):
        rng, spans = random.Random(seed), []
        for nth in range(40):
            start, seconds = nth * gap, rng.uniform(0.6, 5)
            for library, (lag, lasts) in enumerate([(0, seconds + 0.03), (0.01, 0.5), (0.02, seconds)]):
                number, tokens = 3 * nth + library + 2, 1000 * (metered and library == 2)
                where = {"parent": 1} if in_a_span else {"trace": number}
                times = {"start": start + lag, "seconds": lasts}
                spans.append(call(number, tokens=tokens, scope=f"library {library}", **where, **times))
        regulator, spans = regulate(), rng.sample(spans * 2, 2 * len(spans))
        while spans:
            regulator.ingest(spans[: (size := rng.choice([1, 1, 2, 10]))])
            del spans[:size]
        found = totals(regulator.sessions(limit=999))
        assert (found["llm_calls"], found["unmetered_calls"]) == (40, 0 if metered else 40)


def batched(number, parent=0, **more):
    return span(number, parent, cost=cost(0, repeats="batch"), **{"start": number / 100, **more})


@pytest.mark.parametrize("in_a_span", [False, True])
def test_later_prompts_of_a_batch_are_part_of_the_call_that_has_its_usage(every_order, in_a_span):
    where = [{"parent": 9} if in_a_span else {"trace": number} for number in range(3)]
    spans = [call(1, session="s", **where[0]), batched(2, **where[1]), batched(3, **where[2])]
    spans.append(call(4, trace=4, start=0.1, seconds=0.8, scope="client"))
    assert every_order(spans, *SPEND, "estimated_usd") == {"s": (1, 1000, "0.1", "0")}


def test_long_batch_is_one_call_when_its_first_prompt_comes_last(regulate):
    regulator = regulate()
    for each in [*(batched(number, 99) for number in range(2, 50)), call(1, 99)]:
        regulator.ingest([each])
    assert totals(regulator.sessions())["llm_calls"] == 1


def test_streams_that_only_look_like_a_batch_are_each_estimated(every_order):
    spans = [batched(2, 9, session="s"), batched(3, 9), call(4, 9, start=0.5)]
    assert every_order(spans, "llm_calls", "unmetered_calls") == {"s": (3, 2)}


@pytest.mark.parametrize("root_is_open", [False, True])
def test_response_that_is_retrieved_again_days_later_is_charged_once(regulate, clock, url, root_is_open):
    regulator, retrieved = regulate(store=url), cost(response_id="resp_1", repeats="retrieval")
    for trace, hours in enumerate([0, 7, 7.1, 29 * 24], start=1):
        clock.now = NOON + int(hours * 3600) * SECOND
        regulator.sweep()
        where = {"parent": 9 * root_is_open, "trace": trace, "seconds": hours * 3600 + 1}
        regulator.ingest([span(1, cost=retrieved, session="s", **where)])
        assert regulator.session("s")["cost_usd"] == "0.1"


def lazy_stream(number, parent=0, *, tokens=1000, **more):
    return span(number, parent, cost=cost(tokens, lazy=True), scope="framework", **more)


@pytest.mark.parametrize("shown", [0, 1000])
@pytest.mark.parametrize("used", [0, 1000])
def test_lazy_stream_is_the_request_that_was_under_way_at_its_first_token(every_order, shown, used):
    spans = [span(1, session="s", seconds=9), lazy_stream(2, 1, tokens=shown), span(3, 1, start=0.1)]
    spans.append(call(4, 3, tokens=used, start=0.2, seconds=5, scope="client"))
    assert every_order(spans, "llm_calls", "input_tokens") == {"s": (1, max(shown, used))}


@pytest.mark.parametrize("other", [{"start": -1, "seconds": 5}, {"seconds": 0.5}, {"model": "cheap"}])
def test_call_that_was_not_sent_for_a_lazy_stream_is_its_own(every_order, other):
    spans = [span(1, session="s", seconds=9), lazy_stream(2, 1, tokens=0)]
    spans.append(call(3, 1, **{"start": 0.1, "seconds": 5, "scope": "client", **other}))
    assert every_order(spans, "llm_calls") == {"s": (2,)}


@pytest.mark.parametrize("seed", range(20))
def test_lazy_streams_side_by_side_count_once_each_in_any_order(regulate, seed):
    rng, spans = random.Random(seed), []
    for number in range(2, 42, 2):
        start, wait = number / 10, rng.uniform(0.1, 2)
        spans.append(lazy_stream(number, 1, tokens=0, start=start, seconds=wait))
        spans.append(
            call(number + 1, 1, start=start + 0.01, seconds=wait + rng.uniform(0, 9), scope="client")
        )
    regulator = regulate()
    regulator.ingest(sorted(spans, key=lambda each: (each.scope == "client") ^ seed % 2))
    assert [(found["llm_calls"], found["unmetered_calls"]) for found in regulator.sessions()] == [(20, 0)]


NESTED = {"names": {NESTED_SESSION: "true"}}


@pytest.mark.parametrize("kind", [SESSION, FALLBACK_SESSION])
def test_session_that_a_library_gives_a_sub_agent_joins_its_callers(every_order, kind):
    def named(id):
        return {"names": {kind: id} | ({NESTED_SESSION: "true"} if kind == SESSION else {})}

    spans = [span(1, seconds=9, **named("s")), call(2, 1, **named("s")), span(3, 1, start=1, seconds=5)]
    spans += [span(4, 3, start=2, seconds=3, **named("sub")), call(5, 4, start=3, **named("sub"))]
    assert every_order(spans, *SPEND) == {"s": (2, 2000, "0.2")}


def test_nested_sessions_side_by_side_stay_apart_and_overrule_an_ordinary_one(every_order):
    spans = [span(1, session="batch", seconds=9), span(2, 1, session="a", seconds=3, **NESTED)]
    spans += [call(3, 2, session="a", **NESTED), call(4, 2, start=1, session="own")]
    spans.append(call(5, 9, start=4, session="b", **NESTED))
    assert every_order(spans, "llm_calls") == {"a": (1,), "own": (1,), "b": (1,)}


@pytest.mark.parametrize("kind", [SESSION, FALLBACK_SESSION])
@pytest.mark.parametrize("runs", [1, 3, 60])
def test_sub_agents_at_any_depth_join_their_own_run_however_the_spans_come(regulate, kind, runs):
    marks = {NESTED_SESSION: "true"} if kind == SESSION else {}

    def run(parent, outermost, depth):
        number = next(numbers)
        named = {"names": {kind: f"run {number}"} | marks}
        spans.append(span(number, parent, start=number, seconds=9999, **named))
        for _ in range(rng.randint(1, 2)):
            spans.append(call(step := next(numbers), number, start=step, **named))
            expected[f"run {outermost or number}"] += 1
            if depth < 3 and rng.random() < 0.5:
                spans.append(tool(step := next(numbers), number, start=step, result=f"result {step}"))
                run(step, outermost or number, depth + 1)

    for seed in range(60 // runs + 1):
        rng, numbers, spans, expected = random.Random(seed), itertools.count(2), [span(1)], Counter()
        for _ in range(runs):
            run(1, 0, 0)
        rng.shuffle(spans)
        regulator = regulate({"calls": 999})
        while spans:
            regulator.ingest(spans[: (size := rng.choice([1, 1, 2, 10]))])
            del spans[:size]
        assert {s["id"]: s["llm_calls"] for s in regulator.sessions(limit=999) if s["llm_calls"]} == expected
        assert {state.key: state.spent for state in regulator.budgets(limit=999) if state.spent} == expected


def test_sub_agent_counts_towards_the_cap_before_its_callers_span_ends(regulate):
    regulator = regulate({"calls": 1})
    spans = [call(2, 1, session="s", **NESTED), call(5, 4, start=3, session="sub", **NESTED)]
    spans += [span(4, 3, start=2, seconds=3, session="sub", **NESTED), tool(3, 1, start=1, seconds=5)]
    for each in spans:
        regulator.ingest([each])
    assert regulator.decide("s").reason == "cost_cap_reached"


@pytest.mark.parametrize("where", [{"parent": 1}, {"trace": 2}], ids=["same trace", "own trace"])
@pytest.mark.parametrize("session", ["s", None])
def test_spans_of_two_libraries_with_one_usage_and_nested_times_are_one_call(every_order, where, session):
    spans = [span(1, session=session, seconds=9), call(2, 1, seconds=5, scope="framework")]
    spans.append(call(3, start=1, id="m", scope="client", **where))
    assert every_order(spans, *SPEND) == {session or TRACE: (1, 1000, "0.1")}


@pytest.mark.parametrize(
    "other", [{"scope": "framework"}, {"service": "other"}, {"seconds": 9}, {"session": "t"}, {"tokens": 999}]
)
def test_span_that_is_only_like_another_librarys_is_a_call_of_its_own(every_order, other):
    spans = [call(2, seconds=5, session="s", scope="framework")]
    spans.append(call(3, trace=2, start=1, **{"scope": "client", **other}))
    assert sum(calls for (calls,) in every_order(spans, "llm_calls").values()) == 2


@pytest.mark.parametrize("where", [{"parent": 1}, {"trace": 2}], ids=["same trace", "own trace"])
@pytest.mark.parametrize("errors", [("", ""), ("APIError", "APIError"), ("GeneratorExit", "")])
def test_spans_of_two_libraries_with_no_usage_and_nested_times_are_one_call(every_order, where, errors):
    spans = [span(1, session="s", seconds=9)]
    spans.append(call(2, 1, tokens=0, seconds=5.1, scope="framework", error=errors[0]))
    spans.append(call(3, tokens=0, start=1, seconds=3.9, id="m", scope="client", error=errors[1], **where))
    assert every_order(spans, "llm_calls", "failed_calls") == {"s": (1, int(bool(errors[1])))}


@pytest.mark.parametrize(
    "other",
    [
        *({"scope": "framework"}, {"service": "other"}, {"session": "t"}, {"model": "cheap"}),
        *({"seconds": 4.5}, {"seconds": 1}, {"error": "APIError"}),
    ],
)
def test_span_with_no_usage_that_is_only_like_another_librarys_is_a_call_of_its_own(every_order, other):
    spans = [call(2, tokens=0, seconds=5, session="s", scope="framework")]
    spans.append(call(3, tokens=0, trace=2, start=1, **{"scope": "client", "seconds": 3.9, **other}))
    assert sum(calls for (calls,) in every_order(spans, "llm_calls").values()) == 2


def test_parallel_streams_with_no_usage_each_pair_with_one_span_of_the_other_library(every_order):
    spans = [call(n, 1, tokens=0, start=n / 100, seconds=5, session="s", scope="framework") for n in (2, 3)]
    spans += [call(n, tokens=0, trace=n, start=1, seconds=3.9 + n / 100, scope="client") for n in (4, 5)]
    assert every_order(spans, "llm_calls") == {"s": (2,)}


@pytest.mark.parametrize(
    ("beneath", "tokens"),
    [({"parent": 1}, 1000), ({"parent": 3, "trace": 2}, 1000), ({"parent": 3, "trace": 2}, 0)],
    ids=["step", "client", "client with no usage"],
)
def test_settlement_covers_the_spans_of_both_libraries(every_order, beneath, tokens):
    spans = [span(1, session="s", seconds=9), call(2, 1, tokens=tokens, seconds=5, scope="framework")]
    spans.append(call(3, tokens=tokens, trace=2, start=1, seconds=3.9, scope="client"))
    spans.append(call(4, start=2, source="settlement", firsthand=True, **beneath))
    assert every_order(spans, *SPEND) == {"s": (1, 1000, "0.1")}


def test_settlement_covers_a_report_that_only_their_wrapper_is_paired_with(every_order):
    spans = [call(1, tokens=0, seconds=9, session="s", scope="framework"), span(2, 1, seconds=1)]
    spans.append(call(3, 1, tokens=0, seconds=8, source="record", scope="client"))
    spans.append(call(4, 2, tokens=0, seconds=8, source="settlement"))
    assert every_order(spans, "llm_calls") == {"s": (1,)}


@pytest.mark.parametrize("tokens", [0, 1000])
def test_two_replicas_that_each_get_one_librarys_span_charge_the_call_once(tmp_path, tokens):
    def replica():
        opener = partial(open_store, f"sqlite:///{tmp_path}/ledger.sqlite")
        return closing(JournaledRegulator({"prices": PRICES}, opener, on_error=pytest.fail))

    with replica() as first, replica() as second:
        first.open(), second.open()
        first.ingest([call(2, 1, tokens=tokens, seconds=5, session="s", scope="framework")])
        second.ingest([call(3, trace=2, start=0.5, scope="client")])
        first.flush(), second.flush()
        found = totals(second.sessions())
        assert (found["cost_usd"], found["estimated_usd"]) == ("0.1", "0")


def test_call_goes_to_the_session_that_a_duplicate_states_and_not_to_its_traces_first(every_order):
    spans = [span(1, seconds=99), call(2, 1, tokens=500, session="ann", scope="framework")]
    spans.append(call(3, 1, start=10, seconds=5, session="bob", scope="framework"))
    spans.append(call(4, 1, start=11, scope="client"))
    assert every_order(spans, "llm_calls", "input_tokens") == {"ann": (1, 500), "bob": (1, 1000)}


def test_like_spans_beneath_two_requests_are_two_calls(every_order):
    spans = [span(1, session="ann", seconds=9), call(2, 1, seconds=5, scope="framework")]
    spans += [span(3, trace=2, session="bob", seconds=9), call(4, 3, trace=2, start=1, scope="client")]
    assert every_order(spans, "llm_calls") == {"ann": (1,), "bob": (1,)}


def test_stored_hash_of_a_logged_message_does_not_change_as_the_event_gains_fields():
    message = TurnStart("It's", 2, True, ["a", "b"], "x", run="r", own_trace=True)
    [record], _ = span_records([Observation("t", "s", "", 1, 2, source="log", events=[message])], NOON)
    assert record.logs.events == ((7684112787269169274, ""),)  # As ledgers already hold it.
