"""`check`, `settle` and `release`."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from itertools import permutations

import pytest
from msgspec.structs import replace
from rig.ledger import SECOND, call, cost, span, tool
from spanbrake.regulator import CallRequest, Cap, Cost, TurnStart, UnknownReservationError, Usage
from spanbrake.semconv import Reader

TRACE, SPAN = f"{1:032x}", f"{1:016x}"


def ask(**more):
    """Ten cents at worst."""
    return CallRequest(
        **{"model": "dear", "input_tokens": 600, "max_output_tokens": 400, "session": "s", **more}
    )


def test_32_threads_on_a_dollar_are_admitted_ten_times(regulate, url):
    regulator = regulate({"per": "user", "usd": 1}, store=url)

    def attempt(number):
        if reservation := regulator.check(ask(user="new", session=f"s{number}")).reservation:
            regulator.settle(reservation, cost())
        return bool(reservation)

    with ThreadPoolExecutor(32) as pool:
        assert sum(pool.map(attempt, range(32))) == 10
    [state] = regulator.budgets()
    assert (state.spent, state.reserved, state.remaining) == (1, 0, 0)


def test_refusal_by_one_budget_reserves_under_none(regulate, url):
    regulator = regulate({"per": "global", "usd": 5}, {"tokens": 999}, store=url)
    admission = regulator.check(ask())
    assert (admission.reservation, admission.decision.evidence["budget"]) == (None, "b1")
    assert regulator.budgets("b0")[0].reserved == 0


def test_refusal_is_recorded_once_and_stands_until_a_call_fits(regulate):
    regulator = regulate({"usd": "0.15"})
    regulator.settle(regulator.check(ask()).reservation, cost())
    assert [regulator.check(ask()).reservation for _ in range(3)] == [None] * 3
    found = regulator.session("s")
    assert (found["state"], len(found["decisions"])) == ("circuit_break", 1)
    assert regulator.check(ask(input_tokens=100)).reservation
    assert regulator.decide("s").kind == "continue"


def test_release_and_the_time_limit_free_a_reservation(regulate, clock, url):
    regulator = regulate({"usd": "0.1"}, store=url)
    first = regulator.check(ask()).reservation
    refusal = regulator.check(ask()).decision.suggestion
    assert "has used $0.00 of $0.10, with $0.10 reserved, and this call may need $0.10" in refusal
    for name in (first, first, "never made"):
        regulator.release(name)
    second = regulator.check(ask()).reservation
    clock.advance(601)
    assert regulator.check(ask()).reservation
    regulator.settle(second, cost(500))
    assert (regulator.budgets()[0].spent, regulator.budgets()[0].reserved) == (
        Decimal("0.05"),
        Decimal("0.1"),
    )


def test_settling_twice_charges_once_and_a_call_over_the_cap_is_recorded(regulate, url):
    regulator = regulate({"usd": "0.1"}, store=url)
    reservation = regulator.check(ask()).reservation
    assert [regulator.settle(reservation, cost(5000)).kind for _ in range(2)] == ["circuit_break"] * 2
    assert regulator.session("s")["cost_usd"] == "0.5"
    with pytest.raises(UnknownReservationError):
        regulator.settle("never made", cost())


def test_settlement_with_no_usage_is_charged_what_was_reserved(regulate):
    regulator = regulate({"usd": 1})
    regulator.settle(regulator.check(ask()).reservation, Cost())
    assert (regulator.budgets()[0].spent, regulator.session("s")["unmetered_calls"]) == (Decimal("0.1"), 1)


@pytest.mark.parametrize("span_first", [True, False])
@pytest.mark.parametrize(
    ("given", "settled", "reported"),
    [
        ({}, "r", call(2, id="r", session="s")),
        ({}, "r", call(2, id="r", session="s", start=20)),
        ({"trace_id": TRACE, "span_id": SPAN}, "r", call(1, tokens=0)),
        ({"trace_id": TRACE, "span_id": SPAN}, "", call(2, 1, id="r", start=3000)),
        ({"trace_id": TRACE, "span_id": SPAN}, "r", call(2, 1, tokens=0)),
        ({}, "r", call(2, scope="library")),
        ({}, "r", span(2, cost=cost(operation="embeddings", response_id="r"))),
    ],
    ids=[
        "by id",
        "by id, clocks apart",
        "its own span",
        "a child",
        "an unmetered child",
        "by usage",
        "an embedding",
    ],
)
def test_settled_call_is_not_charged_again_by_its_span(regulate, clock, given, settled, reported, span_first):
    regulator = regulate({"usd": 1})
    reservation = regulator.check(ask(**given)).reservation
    clock.advance(1)
    if span_first:
        regulator.ingest([reported])
    regulator.settle(reservation, cost(response_id=settled))
    regulator.ingest([reported])
    assert [(s["id"], s["llm_calls"], s["cost_usd"]) for s in regulator.sessions()] == [("s", 1, "0.1")]
    assert [state.spent for state in regulator.budgets()] == [Decimal("0.1")]


def test_server_that_reuses_one_response_id_is_charged_for_each_call(regulate, clock):
    regulator = regulate()
    reports = []
    for number in range(1, 21):
        reservation = regulator.check(ask()).reservation
        reports.append(call(number, trace=number, id="same", time=clock.now, session="s"))
        clock.advance(1)
        regulator.settle(reservation, cost(response_id="same"))
    regulator.ingest([*reports, call(99, trace=99, id="same", time=clock.now + SECOND, session="s")])
    assert regulator.session("s")["llm_calls"] == 21


def test_hundred_calls_that_look_alike_are_settled_before_any_span_comes(regulate, clock):
    regulator, reports = regulate(), []
    for number in range(2, 102):
        reservation = regulator.check(ask(trace_id=TRACE, span_id=SPAN)).reservation
        reports.append(call(number, 1, time=clock.now))
        clock.advance(1)
        regulator.settle(reservation, cost())
    regulator.ingest(reports)
    assert regulator.session("s")["cost_usd"] == "10"


def test_settlement_does_not_swallow_another_users_call_that_looks_alike(regulate, clock):
    regulator = regulate()
    reservation = regulator.check(ask()).reservation
    clock.advance(1)
    regulator.settle(reservation, cost())
    regulator.ingest([call(2, session="other")])
    assert [found["llm_calls"] for found in regulator.sessions()] == [1, 1]


@pytest.mark.parametrize("span_first", [False, True])
def test_span_of_a_settled_call_may_name_another_session(regulate, clock, span_first):
    regulator, reported = regulate(), [call(2, session="other", id="r")]
    reservation = regulator.check(ask()).reservation
    clock.advance(1)
    regulator.ingest(reported if span_first else [])
    regulator.settle(reservation, cost(response_id="r"))
    regulator.ingest(reported)
    assert {each["id"]: each["cost_usd"] for each in regulator.sessions() if each["llm_calls"]} == {
        "s": "0.1"
    }


@pytest.mark.parametrize(("seconds", "calls"), [(0.8, 2), (1.2, 1), (2.2, 2)])
def test_failed_span_of_another_session_is_a_settlements_only_if_it_ends_just_after(
    regulate, clock, seconds, calls
):
    regulator, failed = regulate(), cost(0, error="Timeout", guess=Usage(600, 400))
    reservation = regulator.check(ask(service="shop")).reservation
    clock.advance(1)
    regulator.settle(reservation, failed)
    regulator.ingest([span(2, session="other", seconds=seconds, service="shop", cost=failed)])
    assert sum(each["llm_calls"] for each in regulator.sessions()) == calls


@pytest.mark.parametrize("order", list(permutations(range(4))))
def test_like_calls_of_two_sessions_with_one_response_id_are_each_charged_once(regulate, clock, order):
    regulator = regulate(store="memory")
    steps = [partial(regulator.ingest, [call(n, trace=n, session=f"s{n}", id="same")]) for n in (1, 2)]
    for session in ("s1", "s2"):
        reservation = regulator.check(ask(session=session)).reservation
        steps.append(partial(regulator.settle, reservation, cost(response_id="same")))
    clock.advance(1)
    for number in order:
        steps[number]()
    assert {each["id"]: each["cost_usd"] for each in regulator.sessions()} == {"s1": "0.1", "s2": "0.1"}


def test_check_counts_what_its_trace_spent_before_it_had_a_name(regulate):
    regulator = regulate({"usd": "0.15"})
    regulator.ingest([call(2, 1)])
    assert regulator.check(ask(trace_id=TRACE, span_id=SPAN)).reservation is None


@pytest.mark.parametrize("per", ["service", "tenant.id"])
def test_check_takes_the_service_and_attributes_from_the_sessions_spans(regulate, per):
    regulator = regulate({"per": per, "usd": "0.15"})
    regulator.ingest([call(1, session="s", service="shop", names={"tenant.id": "acme"})])
    assert regulator.check(ask()).reservation is None


def test_refusal_of_an_oversized_call_stops_standing_after_the_cool_down(regulate, clock):
    regulator = regulate({"usd": "0.05"})
    regulator.check(ask())
    assert regulator.decide("s").stops
    clock.advance(301)
    assert not regulator.decide("s").stops


def test_call_made_without_a_reservation_is_charged_once(regulate, clock):
    regulator = regulate()
    for _ in range(2):
        regulator.charge("call-1", ask(), cost(), start=clock.now, end=clock.now)
    assert regulator.session("s")["cost_usd"] == "0.1"


def test_would_exceed_changes_nothing(regulate, url):
    regulator = regulate({"usd": "0.1"}, store=url)
    answers = [regulator.would_exceed(ask(input_tokens=size)).kind for size in (600, 600, 601)]
    assert answers == ["continue", "continue", "circuit_break"]
    assert regulator.sessions() == regulator.budgets() == []


def test_degrade_goes_down_the_chain_and_other_caps_still_hold(regulate):
    chain = {"dear": "middling", "middling": "cheap"}
    regulator = regulate({"usd": "0.1", "on_exceed": "degrade_model", "degrade_to": chain}, {"calls": 3})
    admissions = [regulator.check(ask(model=model)) for model in ("dear", "dear", "cheap", "dear")]
    assert [(a.decision.kind, a.model, bool(a.reservation)) for a in admissions] == [
        ("continue", "dear", True),
        ("degrade_model", "cheap", True),
        ("continue", "cheap", True),
        ("circuit_break", "dear", False),
    ]


def test_model_with_nothing_cheaper_listed_is_halted(regulate):
    regulator = regulate({"usd": 0, "on_exceed": "degrade_model", "degrade_to": {"other": "cheap"}})
    assert regulator.check(ask()).decision.kind == "circuit_break"
    assert regulator.check(ask(model="text-embedding-3-small")).reservation


def test_truncate_gives_sizes_that_fit_or_halts(regulate):
    regulator = regulate({"per": "request", "tokens": 500, "on_exceed": "truncate"})
    admission = regulator.check(ask())
    assert (admission.decision.kind, admission.max_input_tokens, admission.max_output_tokens) == (
        "truncate",
        300,
        200,
    )
    assert (admission.decision.max_input_tokens, admission.decision.max_output_tokens) == (300, 200)
    assert regulator.check(ask(min_input_tokens=400)).max_output_tokens == 100
    assert regulator.check(ask(min_input_tokens=450)).reservation is None


def test_very_long_session_id_is_one_session_on_spans_and_in_checks(regulate):
    regulator, name = regulate({"usd": "0.15"}), "x" * 500
    regulator.ingest([call(1, session=Reader().names({"session.id": name})["session"])])
    assert regulator.check(ask(session=name)).reservation is None
    assert (regulator.decide(name).stops, regulator.session(name)["llm_calls"]) == (True, 1)


def test_shadow_budget_never_refuses(regulate):
    assert regulate({"usd": 0, "shadow": True}).check(ask()).reservation


def test_session_and_user_come_from_the_trace_or_from_configured_attributes(regulate):
    regulator = regulate({"per": "user", "usd": 1}, identity={"user": ["app.user"]})
    regulator.ingest([span(1, session="from-trace", user="u", source="open")])
    assert regulator.check(ask(session="", trace_id=TRACE, span_id=SPAN)).decision.session == "from-trace"
    regulator.check(ask(attributes={"app.user": "v"}))
    regulator.check(ask(session="other"))
    assert {state.key for state in regulator.budgets()} == {"u", "v", "unattributed"}


def test_loop_break_refuses_calls_until_the_user_speaks_again(regulate):
    regulator = regulate()
    first = TurnStart("Find my order", 1)
    regulator.check(ask(turn=first))
    regulator.ingest([tool(n, start=n, failed=True, session="s") for n in range(1, 10)])
    assert regulator.check(ask(turn=TurnStart(first.text, 1, opens=False))).reservation is None
    assert regulator.check(ask(turn=TurnStart("Try the other number", 2))).reservation


@pytest.mark.parametrize(
    "make",
    [
        lambda: ask(input_tokens=-1),
        lambda: ask(max_output_tokens=10**12),
        lambda: Usage(output_tokens=float("nan")),
        lambda: Cost(usd=Decimal("Infinity")),
        lambda: Cost(usd=Decimal(-1)),
    ],
)
def test_impossible_amounts_are_refused_by_name(make):
    with pytest.raises(ValueError, match=r"^(input_tokens|output_tokens|usd) must be"):
        make()


@pytest.mark.parametrize("asked", ["gpt-4o", "openai/gpt-4o", "my-deployment"])
def test_cap_per_model_holds_when_replies_name_the_model_otherwise(regulate, asked):
    regulator, sent = regulate({"per": "model", "calls": 3}), 0
    while sent < 20 and (reservation := regulator.check(ask(model=asked)).reservation):
        regulator.settle(reservation, cost(model="gpt-4o-2024-08-06", response_id=f"r{(sent := sent + 1)}"))
    assert (sent, [state.key for state in regulator.budgets()]) == (3, ["gpt-4o"])


def test_deployment_with_no_price_is_reserved_as_the_dearest_model_that_has_answered_for_it(regulate, url):
    regulator = regulate({"usd": 100}, store=url)

    def reserved(answered_by, host="one.example"):
        admission = regulator.check(
            ask(model="support", deployment=True, input_tokens=1000, max_output_tokens=1000, host=host)
        )
        regulator.settle(admission.reservation, Cost(answered_by, Usage(10, 10)))
        return str(admission.caps.reserved_usd)

    # A million tokens in and out cost $90 at the assumed price, $0.75 on gpt-4o-mini and $12.50 on gpt-4o.
    answers = ("unlisted", "gpt-4o-mini", "gpt-4o", "gpt-4o-mini", "gpt-4o")
    assert [*map(reserved, answers)] == ["0.09", "0.09", "0.00075", "0.0125", "0.0125"]
    assert reserved("gpt-4o", host="two.example") == "0.09"


@pytest.mark.parametrize("later", ["unlisted", "support"])
def test_cap_holds_once_a_deployment_is_answered_by_a_model_with_no_price(regulate, later):
    regulator, request = (
        regulate({"usd": 1}),
        ask(model="support", deployment=True, input_tokens=0, max_output_tokens=1000),
    )
    for model in ("cheap", later):
        regulator.settle(regulator.check(request).reservation, Cost(model, Usage(0, 1000)))
    # $0.076 is spent, and each call is charged $0.075 at the assumed price.
    assert sum(bool(regulator.check(request).reservation) for _ in range(32)) == 12


def test_router_is_not_reserved_at_the_price_of_its_last_answer(regulate):
    regulator, request = regulate({"usd": 1}), ask(model="auto", input_tokens=0, max_output_tokens=1000)
    regulator.settle(regulator.check(request).reservation, Cost("cheap", Usage(0, 1000)))
    assert regulator.check(request).caps.reserved_usd == Decimal("0.075")


def test_check_that_is_sent_again_is_not_degraded_by_its_own_hold(regulate):
    budget = {"per": "model", "usd": "0.15", "on_exceed": "degrade_model", "degrade_to": {"dear": "cheap"}}
    regulator, name = regulate(budget), "a" * 32
    assert [regulator.check(ask(reservation=name)).model for _ in range(2)] == ["dear", "dear"]
    regulator.release(name)
    assert sum(state.reserved for state in regulator.budgets()) == 0


def test_calls_of_unknown_size_hold_a_whole_context_window_and_one_more_may_go(regulate):
    # gpt-4o's 128,000 tokens cost $0.32.
    regulator, request = regulate({"usd": 1}), ask(model="gpt-4o", max_output_tokens=0, unknown_size=True)
    reservations = [regulator.check(request).reservation for _ in range(6)]
    assert [*map(bool, reservations)] == [True] * 4 + [False] * 2
    regulator.release(reservations[3])
    assert regulator.check(request).reservation


def test_only_enforcing_budgets_advise(regulate):
    alerting = {"alert_at": 0.1}
    regulator = regulate(
        {"usd": "0.5", **alerting}, {"usd": 1}, {"calls": 9}, {"usd": "0.2", "on_exceed": "warn", **alerting}
    )
    regulator.settle(regulator.check(ask()).reservation, cost())
    admission = regulator.check(ask())
    assert [each.evidence["budget"] for each in admission.advice] == ["b0"]
    assert regulate({"usd": 1, "shadow": True}).check(ask()).caps.budgets == ()


def test_admission_and_refusal_say_what_each_enforcing_budget_has_left(regulate):
    others = {"per": "user", "calls": 9, "where": {"user": "nobody"}}
    regulator = regulate({"per": "global", "usd": "0.15"}, others, {"usd": 1, "on_exceed": "warn"})
    covered = Cap("b0", "global", {}, "usd", Decimal("0.15"), "global", Decimal("0.05"), False, False)
    passed = Cap("b1", "user", {"user": ["nobody"]}, "calls", Decimal(9), None, Decimal(0), False, False)
    assert regulator.check(ask()).caps.budgets == (covered, passed)
    assert regulator.check(ask()).caps.budgets == (replace(covered, exceeded=True), passed)


def test_check_with_no_session_leaves_no_empty_session(regulate, clock):
    regulator = regulate()
    regulator.release(regulator.check(ask(session="", turn=TurnStart("Hello", 1))).reservation)
    assert regulator.sessions() == []
    reservation = regulator.check(ask(session="", turn=TurnStart("Hello", 1))).reservation
    clock.advance(1)
    regulator.ingest([call(2, id="r", session="s")])
    regulator.settle(reservation, cost(response_id="r"))
    assert [(found["id"], found["turns"], found["llm_calls"]) for found in regulator.sessions()] == [
        ("s", 1, 1)
    ]


def test_refusal_names_an_output_limit_that_alone_passes_the_cap(regulate):
    regulator = regulate({"usd": 1})
    assert regulator.check(ask(max_output_tokens=128_000)).decision.suggestion.endswith(
        "may need $12.86 on dear. That allows for an answer of 128,000 tokens, "
        "so give the call a lower max_tokens, or raise the cap."
    )
    long_prompt = regulator.check(ask(input_tokens=20_000, max_output_tokens=128_000))
    assert long_prompt.decision.suggestion.endswith("Stop here, or raise the cap.")


def test_refusal_says_when_the_call_names_no_key_of_the_budget(regulate):
    regulator = regulate({"per": "tenant.id", "usd": 0})
    mistyped, named = (
        regulator.check(ask(attributes={name: "acme"})).decision.suggestion
        for name in ("tenant_id", "tenant.id")
    )
    assert "$0.00 of $0.00 for calls with no tenant.id, and" in mistyped
    assert "$0.00 of $0.00, and" in named


@pytest.mark.parametrize("key", ["user", "gen_ai.agent.name"])
def test_settled_call_goes_to_its_own_agent_and_not_to_the_one_that_ended_before_it(regulate, clock, key):
    regulator = regulate({"per": key, "usd": 9})
    regulator.ingest([call(3, 2), span(2, 1, names={key: "first"})])
    clock.advance(5)
    regulator.settle(regulator.check(ask(trace_id=TRACE, span_id=f"{4:016x}")).reservation, cost(2000))
    regulator.ingest([span(4, 1, start=4, seconds=2, names={key: "second"})])
    assert {state.key: str(state.spent) for state in regulator.budgets()} == {"first": "0.1", "second": "0.2"}
