"""Reports that have only their times in common: which are one call, and which only look like it."""

import random
from functools import partial
from itertools import permutations

import pytest
from msgspec.structs import replace
from rig.ledger import call, cost, span
from spanbrake.regulator import Cost, ToolCall, TurnComplete, TurnStart, Usage, totals

CLIENT = "openinference.instrumentation.openai"
SPEND = ("llm_calls", "cost_usd", "estimated_usd")


def unmetered(number, parent=0, *, guess=(100, 10), error="", **more):
    return span(number, parent, cost=cost(0, guess=guess and Usage(*guess), error=error), **more)


def counted(number, parent=0, *, usage, guess=None, **more):
    """With a `guess`, the report lacks one of its counts."""
    given = Cost("dear", Usage(*usage), guess=guess and Usage(*guess), cut_short=bool(guess))
    return span(number, parent, cost=given, **more)


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (counted(2, 1, usage=(5000, 0), guess=(5000, 100)), (2, "0.6", "0.01")),
        (counted(2, 1, usage=(0, 5000), guess=(100, 5000)), (2, "0.6", "0.01")),
        (unmetered(2, 1, guess=(9900, 100)), (2, "0.1", "1")),
    ],
    ids=["counted input", "counted output", "long prompt"],
)
def test_stream_is_not_hidden_by_a_smaller_call_beside_it(every_order, stream, expected):
    spans = [stream, counted(3, 1, usage=(990, 10), start=0.1, seconds=0.8, session="s", scope="other")]
    assert every_order(spans, *SPEND) == {"s": expected}


def test_report_with_all_its_counts_is_believed_over_a_shorter_one_that_lacks_some(every_order):
    spans = [counted(2, 1, usage=(990, 10), session="s", scope="one")]
    spans.append(counted(3, 1, usage=(0, 10), guess=(50, 10), start=0.1, seconds=0.8, scope="other"))
    assert every_order(spans, *SPEND) == {"s": (1, "0.1", "0")}


def test_call_that_was_turned_down_does_not_hide_a_stream_that_was_answered(every_order):
    spans = [unmetered(2, 1, guess=None, error="RateLimitError", seconds=0.2, session="s", scope="one")]
    spans.append(unmetered(3, 1, guess=(900, 100), start=0.1, seconds=5, scope="other"))
    assert every_order(spans, *SPEND) == {"s": (2, "0", "0.1")}


@pytest.mark.parametrize(("seconds", "calls"), [(4.8, 1), (2, 2), (9, 2)])
def test_reports_of_two_services_are_one_call_only_if_they_also_end_together(every_order, seconds, calls):
    spans = [unmetered(2, 1, seconds=5, session="s", service="shop", scope="one")]
    spans.append(call(3, 9, start=0.1, seconds=seconds, service="search", scope="other"))
    assert every_order(spans, "llm_calls") == {"s": (calls,)}


@pytest.mark.parametrize(("key", "calls"), [("tenant", 2), ("gen_ai.agent.name", 1)])
@pytest.mark.parametrize("tokens", [0, 1000])
def test_root_spans_of_two_tenants_are_two_calls(every_order, key, calls, tokens):
    spans = [call(1, tokens=tokens, names={key: "acme"}, scope="one")]
    spans.append(call(2, trace=2, start=0.1, names={key: "zenith"}, scope="other"))
    assert sum(found for (found,) in every_order(spans, "llm_calls").values()) == calls


def test_stream_whose_root_names_another_session_keeps_its_estimate(every_order):
    spans = [span(1, seconds=9, session="ann"), unmetered(2, 1, guess=(900, 100), scope="one")]
    spans.append(call(3, trace=2, start=0.1, session="bob", scope="other"))
    assert every_order(spans, *SPEND) == {"ann": (1, "0", "0.1"), "bob": (1, "0.1", "0")}


each_kind_of_stream = pytest.mark.parametrize(
    "report",
    [
        lambda *ids, output=10, **more: counted(*ids, usage=(990, output), **more),
        lambda *ids, output=10, **more: counted(*ids, usage=(0, output), guess=(990, output), **more),
        lambda *ids, output=10, **more: unmetered(*ids, guess=(990, output), **more),
    ],
    ids=["metered", "output only", "unmetered"],
)


@each_kind_of_stream
def test_chain_that_two_instrumentors_trace_apart_makes_one_call(every_order, report):
    spans = [span(1, seconds=9, session="s"), report(2, 1, scope="one"), span(3, trace=2, seconds=9)]
    spans.append(report(4, 3, trace=2, start=0.001, seconds=1.4, scope="other"))
    assert every_order(spans, "llm_calls") == {"s": (1,)}


@each_kind_of_stream
@pytest.mark.parametrize(
    "other",
    [
        {"scope": "one"},
        {"service": "other"},
        {"session": "t"},
        {"output": 11, "seconds": 1.1},
        {"start": 0.1},
        {"seconds": 3},
    ],
)
def test_like_streams_in_two_traces_are_two_calls_if_anything_differs(every_order, report, other):
    spans = [report(2, 1, session="s", scope="one"), report(4, 3, trace=2, **{"scope": "other", **other})]
    assert sum(calls for (calls,) in every_order(spans, "llm_calls").values()) == 2


@pytest.mark.parametrize("guesses", [(None, None), ((54, 11), (122, 10)), ((54, 6), None)])
@pytest.mark.parametrize(
    ("scope", "seconds", "calls"),
    [("other", 1.01, 1), ("other", 1.2, 2), ("other.langchain", 1.2, 1), ("other.langchain", 2.2, 2)],
)
def test_streams_with_no_figure_in_common_are_one_call_if_they_began_and_ended_at_once(
    every_order, guesses, scope, seconds, calls
):
    spans = [unmetered(2, 1, guess=guesses[0], scope="one.langchain")]
    spans.append(unmetered(4, 3, trace=2, guess=guesses[1], start=0.001, seconds=seconds, scope=scope))
    assert sum(found for (found,) in every_order(spans, "llm_calls").values()) == calls


@pytest.mark.parametrize("errors", [("", "GeneratorExit"), ("APIError", "APIError")])
@pytest.mark.parametrize("times", [{"start": 0.001, "seconds": 0.9}, {"start": -0.001, "seconds": 1.1}])
def test_stream_that_ended_early_keeps_its_estimate_if_one_library_saw_nothing_of_it(
    every_order, errors, times
):
    spans = [unmetered(2, 1, guess=(900, 100), error=errors[0], session="s", scope="one")]
    spans.append(unmetered(3, 1, guess=None, error=errors[1], scope="other", **times))
    assert every_order(spans, *SPEND) == {"s": (1, "0", "0.1")}


QUESTION = "Where is the parcel that I ordered for my sister on the third of March?"
ANSWER = "It left the warehouse on Monday, and should reach your sister by Friday."


def exchange(asked=QUESTION, reply=ANSWER):
    replied = TurnComplete(reply) if isinstance(reply, str) else reply
    return [event for event in (asked and TurnStart(asked), replied) if event]


@pytest.mark.parametrize(
    ("other", "calls_if_ended_at_once", "calls"),
    [
        (exchange(), 1, 1),
        ([], 1, 1),
        (exchange(QUESTION[:40] + "...", ANSWER[:40] + "..."), 1, 1),
        (exchange(f"Be brief. {QUESTION}\n", f"Let me think. {ANSWER}"), 1, 1),
        (exchange(asked="Observation: it is on its way."), 1, 2),
        (exchange(reply="It is lost."), 1, 2),
        (exchange(reply=ToolCall("search", "{}")), 1, 2),
        (exchange("Is it safe?", "Yes."), 2, 2),
        (exchange("Is it safe?", None), 2, 2),
    ],
    ids=["same", "none", "cut", "added to", "prompt", "answer", "tool", "both", "prompt and no reply"],
)
def test_stream_keeps_its_estimate_beside_a_call_whose_text_differs(
    every_order, other, calls_if_ended_at_once, calls
):
    for seconds, expected in ((0.89, calls_if_ended_at_once), (0.6, calls)):
        spans = [unmetered(2, 1, guess=(900, 100), events=exchange(), session="s", scope="one")]
        spans.append(call(3, 1, start=0.1, seconds=seconds, events=other, scope="other"))
        assert every_order(spans, *SPEND) == {"s": (expected, "0.1", "0.1" if expected == 2 else "0")}


@pytest.mark.parametrize(
    ("first", "second", "calls"), [(exchange(), [], 2), ([], [], 1), (exchange(), exchange(), 1)]
)
def test_stream_that_had_its_answer_is_not_a_call_that_went_on_long_after(every_order, first, second, calls):
    spans = [unmetered(2, 1, events=first, session="s", scope="one")]
    spans.append(call(3, 1, start=0.1, seconds=5, events=second, scope="other"))
    assert every_order(spans, "llm_calls") == {"s": (calls,)}


@each_kind_of_stream
def test_like_streams_whose_roots_name_two_sessions_are_two_calls(every_order, report):
    spans = [span(1, seconds=9, session="ann"), report(2, 1, scope="one")]
    spans += [span(3, trace=2, seconds=9, session="bob"), report(4, 3, trace=2, scope="other")]
    assert every_order(spans, "llm_calls") == {"ann": (1,), "bob": (1,)}


@each_kind_of_stream
@pytest.mark.parametrize("own", [None, "bob"])
@pytest.mark.parametrize(
    ("scope", "seconds", "calls"), [(CLIENT, 0.98, 1), (CLIENT, 0.8, 2), ("pydantic-ai", 0.98, 2)]
)
def test_clients_span_just_inside_a_frameworks_is_its_call_whatever_the_sessions(
    every_order, report, own, scope, seconds, calls
):
    spans = [span(1, seconds=9, session="ann"), report(2, 1, session="ann", scope="framework")]
    spans.append(span(3, trace=2, seconds=9, session="bob"))
    spans.append(report(4, 3, trace=2, start=0.01, seconds=seconds, session=own, scope=scope))
    assert sum(found for (found,) in every_order(spans, "llm_calls").values()) == calls


def sessions_in_each_order(regulate, spans):
    """Unlike with `every_order`, a session that is left with no call may be listed in only some orders."""
    for order in permutations(spans):
        regulator = regulate()
        for each in order:
            regulator.ingest([each])
        yield regulator.sessions()


def in_own_session(report, *, detached=False):
    """The report, and a root above it that names a session of that trace."""
    report.cost = replace(report.cost, detached=detached)
    trace = int(report.trace_id, 16)
    return [span(1, trace=trace, seconds=99, session=f"s{trace}"), report]


@each_kind_of_stream
@pytest.mark.parametrize(
    ("detached", "scope", "calls"),
    [(True, CLIENT, 1), (False, CLIENT, 2), (True, "pydantic-ai", 2), (True, f"{CLIENT}_agents", 2)],
)
def test_clients_span_is_found_after_a_wait_in_a_framework_whose_span_is_not_current(
    regulate, report, detached, scope, calls
):
    spans = in_own_session(report(2, 1, seconds=30, events=exchange(), scope="chain"), detached=detached)
    spans += in_own_session(report(2, 1, trace=2, start=28, seconds=1.7, events=exchange(), scope=scope))
    for sessions in sessions_in_each_order(regulate, spans):
        assert totals(sessions)["llm_calls"] == calls


@pytest.mark.parametrize(("events", "seconds"), [([], 1.7), (exchange(), 0.5), (exchange(), 2.1)])
def test_other_sessions_stream_is_not_taken_for_the_call_that_a_framework_waited_for(
    every_order, events, seconds
):
    spans = in_own_session(unmetered(2, 1, seconds=30, events=exchange(), scope="chain"), detached=True)
    spans += in_own_session(unmetered(2, 1, trace=2, start=28, seconds=seconds, events=events, scope=CLIENT))
    assert every_order(spans, "llm_calls") == {"s1": (1,), "s2": (1,)}


@pytest.mark.parametrize("error", ["", "504"])
def test_calls_that_waited_in_a_framework_pair_with_the_clients_spans_that_ended_with_them(regulate, error):
    # Bob's call is sent first and ends 20 ms sooner, so its client's span lies in both frameworks' spans.
    report = partial(unmetered, 2, error=error)
    spans = [
        report(trace=1, start=1, seconds=9, scope="chain", session="ann"),
        report(trace=2, start=6, seconds=3.998, scope=CLIENT, session="ann"),
        report(trace=3, start=0, seconds=9.98, scope="chain", session="bob"),
        report(trace=4, start=3, seconds=6.978, scope=CLIENT, session="bob"),
    ]
    for framework in spans[::2]:
        framework.cost = replace(framework.cost, detached=True)
    for sessions in sessions_in_each_order(regulate, spans):
        assert {each["id"]: each["llm_calls"] for each in sessions} == {"ann": 1, "bob": 1}


@pytest.mark.parametrize(("asked", "calls"), [("Is this spam?", 1), ("Was the parcel late?", 2)])
def test_calls_of_one_size_in_two_sessions_are_two_if_their_prompts_differ(regulate, asked, calls):
    report = partial(counted, 2, 1, usage=(999, 1))
    framework = report(seconds=3, events=[TurnStart("Is this spam?")], scope="chain")
    client = report(trace=2, start=1, seconds=1.5, events=[TurnStart(asked)], scope=CLIENT)
    for sessions in sessions_in_each_order(
        regulate, [*in_own_session(framework, detached=True), *in_own_session(client)]
    ):
        assert totals(sessions)["llm_calls"] == calls


@pytest.mark.parametrize("scope", [CLIENT, "second.chain"])
@pytest.mark.parametrize("seed", range(20))
def test_calls_of_several_sessions_that_fail_together_count_once_each(regulate, scope, seed):
    rng, spans, regulator = random.Random(seed), [], regulate()
    for trace in range(2, 12, 2):
        start, end = rng.uniform(0, 0.02), rng.uniform(1, 1.02)
        outer = unmetered(2, 1, trace=trace, start=start, seconds=end - start, error="504", scope="chain")
        start, end = start + rng.uniform(0, 0.01), end - rng.uniform(0, 0.01)
        inner = unmetered(2, 1, trace=trace + 1, start=start, seconds=end - start, error="504", scope=scope)
        if scope != CLIENT:  # Both read the session from the framework.
            outer.names = inner.names = {"session": f"s{trace}"}
        spans += (*in_own_session(outer, detached=True), *in_own_session(inner))
    for each in rng.sample(spans, len(spans)):
        regulator.ingest([each])
    assert totals(regulator.sessions())["llm_calls"] == 5


@pytest.mark.parametrize(("wait", "shuffled"), [(5, False), (0, True), (5, True)])
def test_burst_of_calls_with_equal_counts_and_no_ids_counts_each_once(regulate, wait, shuffled):
    rng, spans, regulator = random.Random(1), [], regulate()
    for nth in range(200):
        start, waited, seconds = nth / 10, rng.uniform(0.003, wait + 0.003), rng.uniform(1, 4)
        outer = call(2, 1, trace=2 * nth + 1, start=start, seconds=waited + seconds + 0.004, scope="chain")
        inner = call(2, 1, trace=2 * nth + 2, start=start + waited, seconds=seconds, scope=CLIENT)
        outer.cost = replace(outer.cost, detached=True)
        spans += (outer, inner)
    for each in rng.sample(spans, len(spans)) if shuffled else sorted(spans, key=lambda each: each.end):
        regulator.ingest([each])
    assert regulator.spend()["totals"]["llm_calls"] == 200


@each_kind_of_stream
def test_like_chains_of_many_sessions_that_are_traced_apart_count_once_each(regulate, url, report):
    rng, spans, regulator = random.Random(1), [], regulate(store=url)
    for trace in range(2, 22):
        spans.append(span(1, trace=trace, seconds=9, session=f"s{trace // 2}"))
        spans.append(report(2, 1, trace=trace, start=rng.random() / 50, scope=f"library {trace % 2}"))
    for each in rng.sample(spans * 2, 80):
        regulator.ingest([each])
    found = {session["id"]: session["llm_calls"] for session in regulator.sessions()}
    assert found == {f"s{number}": 1 for number in range(1, 11)}


def test_calls_with_equal_counts_pair_with_the_nearest_whichever_comes_first(every_order):
    spans = []
    for number, start in ((2, 0), (4, 0.8), (6, 1.6)):
        spans.append(call(number, 1, start=start, seconds=3, session="s", scope="framework"))
        spans.append(call(number + 1, 1, start=start + 0.01, seconds=2.98, scope="client"))
    assert every_order(spans, *SPEND) == {"s": (3, "0.3", "0")}


def test_batch_that_groups_many_equal_calls_by_library_counts_each_once(regulate):
    regulator, libraries = regulate(), list(enumerate(["framework", "client"]))
    regulator.ingest(
        [
            call(2 * nth + k + 2, 1, start=nth / 10, scope=scope)
            for k, scope in libraries
            for nth in range(200)
        ]
    )
    assert totals(regulator.sessions())["cost_usd"] == "20"


def test_equal_streams_that_three_libraries_saw_cut_short_count_once_each(regulate):
    spans = []
    for nth, seconds in enumerate([2, 3, 1]):
        first, report = 10 * nth + 2, partial(counted, usage=(900, 0), guess=(900, 100), start=nth / 100)
        spans.append(report(first, 1, seconds=seconds, scope="framework"))
        spans.append(report(first + 1, 1, seconds=seconds - 0.01, scope="client"))
        spans.append(report(first + 2, first + 1, seconds=seconds - 0.02, scope="transport"))
    for seed in range(100):
        regulator = regulate()
        for each in random.Random(seed).sample(spans, len(spans)):
            regulator.ingest([each])
        found = totals(regulator.sessions())
        assert tuple(found[name] for name in SPEND) == (3, "0.27", "0.03")


@pytest.mark.parametrize("in_a_span", [False, True])
def test_burst_of_unmetered_calls_under_two_instrumentors_counts_each_once(regulate, url, in_a_span):
    rng, spans = random.Random(1), []
    for nth in range(300):
        start, seconds = nth / 1000, rng.uniform(0.7, 3)
        for number, lag, scope in ((2 * nth + 2, 0, "framework"), (2 * nth + 3, 0.3, "client")):
            where = {"parent": 1} if in_a_span else {"trace": number}
            spans.append(unmetered(number, start=start + lag, seconds=seconds - lag, scope=scope, **where))
    spans.sort(key=lambda each: (each.scope, each.end))
    regulator = regulate(store=url)
    for first in range(0, 600, 100):
        regulator.ingest(spans[first : first + 100])
    assert totals(regulator.sessions(limit=999))["llm_calls"] == 300
