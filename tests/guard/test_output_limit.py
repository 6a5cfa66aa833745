"""Claude's maximum as an output limit, which libraries send when they are given none."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import anthropic
import openai
import pytest
from rig.clients import LIBRARIES
from rig.guarded import Bench, ask, served, usd
from rig.model import Reply
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard, guarded_call
from spanbrake.regulator import Regulator

CLAUDE, CHEAP, MAXIMUM = "claude-sonnet-4-6", "claude-haiku-4-5", 128_000
PRICES = {name: {"input": 0, "output": price} for name, price in [(CLAUDE, 10), (CHEAP, 1), ("other", 10)]}


def capped(**budget):
    return Regulator({"prices": PRICES, "budgets": [{"name": "cap", "per": "user", **budget}]})


def call(bench, limit=MAXIMUM, model=CLAUDE, **more):
    """The request that reached the model."""
    ask(bench.client("messages", timeout=60), "messages", limit=limit, model=model, **more)
    return bench.model.requests[-1].body


@pytest.mark.usefixtures("provider_env")
@pytest.mark.parametrize("name", ["Chat", "Messages", "MessagesOnBedrock", "Converse", "Invoke"])
def test_limit_is_lowered_to_half_of_what_is_left(model, name):
    bench, library = Bench(model, capped(usd=1)), LIBRARIES[name]
    library.ask(guard(library.client(), bench.regulator, user="u"), stream=True, model=CLAUDE, limit=MAXIMUM)
    [body] = [request.body for request in model.requests]
    # $1 buys 100,000 tokens. Half of those beyond the first 4,096 is 47,952.
    assert (body.get("max_tokens") or body["inferenceConfig"]["maxTokens"]) == 4096 + 47_952
    assert bench.money == usd("0.0002")


@pytest.mark.parametrize(
    ("budget", "sent"),
    [
        ({"usd": 3}, (CLAUDE, MAXIMUM)),
        ({"usd": 1, "shadow": True}, (CLAUDE, MAXIMUM)),
        ({"usd": "0.05"}, (CLAUDE, 5000)),
        ({"usd": 1, "per": "request"}, (CLAUDE, 100_000)),
        ({"usd": 1, "on_exceed": "truncate"}, (CLAUDE, 52_048)),
        ({"usd": 1, "on_exceed": "degrade_model", "degrade_to": {CLAUDE: CHEAP}}, (CLAUDE, 52_048)),
        ({"usd": "0.01", "on_exceed": "degrade_model", "degrade_to": {CLAUDE: CHEAP}}, (CHEAP, 64_000)),
    ],
)
def test_each_kind_of_budget_acts_only_where_an_ample_answer_does_not_fit(model, budget, sent, caplog):
    body = call(Bench(model, capped(**budget)))
    assert ((body["model"], body["max_tokens"]), caplog.text) == (sent, "")


def test_thinking_budget_stays_whole(model):
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    body = call(Bench(model, capped(usd="0.15")), thinking=thinking)
    assert (body["max_tokens"], body["thinking"]) == (15_000, thinking)
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        call(Bench(model, capped(usd="0.14")), thinking=thinking)


def test_limit_that_the_application_chose_is_never_lowered(model):
    bench = Bench(model, capped(usd="0.1"))
    for request in ({"limit": 20_000}, {"model": "other"}):
        with pytest.raises(BrakeError, match="lower max_tokens"):
            call(bench, **request)
    with (
        pytest.raises(BrakeError),
        guarded_call(bench.brake, CLAUDE, input_tokens=1, max_output_tokens=MAXIMUM),
    ):
        pass


def test_calls_side_by_side_go_ahead_and_cannot_pass_the_cap(model, waits):
    bench, hold = Bench(model, capped(usd=1)), threading.Event()
    model.script(lambda request: Reply("Done.", output_tokens=request.body["max_tokens"], hold=hold))
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(call, bench) for _ in range(6)]
        wait_for(lambda: (len(model.requests), len(waits)) == (3, 3))
        hold.set()
    assert sum(isinstance(each.exception(), BrakeError) for each in calls) == 2
    # Only the last gets less than a long answer, once the others have really spent the rest.
    assert sorted(each.body["max_tokens"] for each in model.requests) == [15_184, 16_384, 16_384, 52_048]
    assert bench.money == usd("1")


def test_answers_side_by_side_are_whole_if_they_fit_in_the_cap(model, waits):
    bench, hold = Bench(model, capped(usd=1)), threading.Event()
    model.script(lambda sent: Reply(f"Part {sent.number}.", output_tokens=6000, hold=hold))
    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(call, bench) for _ in range(10)]
        wait_for(lambda: len(model.requests) + len(waits) == 10)
        hold.set()
    assert ([each.exception() for each in calls], bench.money) == ([None] * 10, usd("0.6"))
    assert min(each.body["max_tokens"] for each in model.requests) == 16_384


def test_call_inside_a_streams_loop_is_not_refused_for_the_room_that_the_stream_holds(model):
    bench = Bench(model, capped(usd="0.15"))
    with ask(
        bench.client("messages", timeout=60), "messages", limit=MAXIMUM, model=CLAUDE, stream=True
    ) as stream:
        next(stream)
        call(bench)
    # The stream may use all 15,000 tokens, but only 4,096 of them are kept from a call that cannot wait.
    assert [each.body["max_tokens"] for each in model.requests] == [15_000, 10_904]


def test_answer_that_meets_the_lowered_limit_is_logged(model, caplog):
    model.script(Reply("And then", output_tokens=5000))
    call(Bench(model, capped(usd="0.05")))
    assert "An answer was cut off at 5000 tokens" in caplog.text


def test_limit_is_lowered_through_a_sidecar_and_while_it_is_down(model):
    regulator = capped(usd=1)
    with served(regulator) as url:
        bench = Bench(model, regulator, url)
        assert call(bench)["max_tokens"] == 52_048
    assert call(bench)["max_tokens"] == 16_384
    with served(regulator, int(url.rpartition(":")[2])):
        wait_for(lambda: bench.money == usd("0.0004"))


def test_limit_is_the_shortest_while_the_sidecar_is_down_and_a_long_answer_does_not_fit(model):
    regulator = capped(usd="0.15")
    with served(regulator) as url:
        call(bench := Bench(model, regulator, url))
    assert call(bench)["max_tokens"] == 4096


@pytest.mark.parametrize("cap", [1, 100])
def test_call_that_times_out_is_charged_an_ample_answer_and_not_the_models_maximum(model, cap):
    bench = Bench(model, capped(usd=cap))
    model.script(Reply(status=504))
    with pytest.raises(anthropic.APIStatusError):
        ask(bench.client("messages", timeout=60, max_retries=0), "messages", limit=MAXIMUM, model=CLAUDE)
    assert bench.money == usd("0.04096")


GPT = {"prices": {"gpt-5": {"input": 0, "output": 10}, "gemini-3-pro": {"input": 0, "output": 10}, **PRICES}}


def unlimited(model, name="gpt-5", api="chat", brake=None, **budget):
    """The requests that reached the model for one call with no output limit."""
    regulator = Regulator(GPT | {"budgets": [{"name": "cap", "per": "user", **budget}]})
    with served(regulator) if brake else nullcontext() as url:
        bench = Bench(model, regulator, url)
        with suppress(openai.InternalServerError):
            ask(bench.client(api, max_retries=0), api, limit=openai.omit, model=name)
    return bench, [
        each.body.get("max_completion_tokens") or each.body.get("max_output_tokens")
        for each in model.requests
    ]


@pytest.mark.parametrize("brake", [None, "sidecar"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_request_with_no_limit_gets_one_that_fits_near_the_cap(model, api, brake, caplog):
    model.script(Reply("And then", output_tokens=10_000))
    bench, limits = unlimited(model, api=api, brake=brake, usd="0.1")
    assert (limits, bench.money) == ([10_000], usd("0.1"))
    assert "An answer was cut off at 10000 tokens" in caplog.text


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("gpt-5", {"usd": "0.17"}),
        ("gpt-5", {"usd": "0.1", "shadow": True}),
        ("gpt-5", {"usd": "0.1", "on_exceed": "degrade_model", "degrade_to": {"gpt-5": CHEAP}}),
        ("other", {"usd": "0.1"}),
    ],
)
def test_request_with_no_limit_is_otherwise_sent_as_it_is(model, name, budget):
    assert unlimited(model, name, **budget)[1] == [None]


def test_added_limit_that_the_provider_refuses_is_taken_out(model):
    model.script(Reply("Too long for the context window.", status=400), "Hi")
    bench, limits = unlimited(model, usd="0.1")
    assert (limits, bench.money) == ([10_000, None], usd("0.0002"))


def test_timed_out_call_with_an_added_limit_is_charged_what_was_reserved(model):
    model.script(Reply(status=504))
    assert unlimited(model, usd="0.1")[0].money == usd("0.04096")


@pytest.mark.usefixtures("provider_env")
def test_gemini_request_with_no_limit_gets_one(model):
    regulator = Regulator(GPT | {"budgets": [{"name": "cap", "usd": "0.1"}]})
    guard(LIBRARIES["Gemini"].client(), regulator).models.generate_content(
        model="gemini-3-pro", contents="Hi"
    )
    assert model.requests[0].body["generationConfig"]["maxOutputTokens"] == 10_000


def test_limit_that_is_no_integer_is_not_replaced_by_a_higher_one(model):
    bench = Bench(model, Regulator(GPT | {"budgets": [{"name": "cap", "usd": "0.1"}]}))
    ask(bench.client("chat"), "chat", limit=1000 / 2, model="gpt-5")
    assert model.requests[0].body["max_tokens"] == 500


@pytest.mark.usefixtures("provider_env")
def test_retry_of_botocore_with_an_added_limit_reserves_no_more_than_the_first_attempt(model):
    bench = Bench(model, capped(usd="0.1"))
    model.script(Reply(status=504), "Hi")
    client = guard(LIBRARIES["Converse"].client(), bench.regulator, session="s", user="u")
    client.converse(modelId=CLAUDE, messages=[LIBRARIES["Converse"].user("Hi")])
    # 4,096 tokens for the lost attempt and 20 for the answer, at $10 a million.
    assert (len(model.requests), bench.money) == (2, usd("0.04116"))


@pytest.mark.usefixtures("provider_env")
def test_gemini_and_bedrock_are_checked_again_without_a_limit_that_they_refuse(model):
    bench = Bench(model, Regulator(GPT | {"budgets": [{"name": "cap", "per": "user", "usd": "0.1"}]}))
    model.script(Reply(status=400), "Hi", Reply(status=400), "Hi")
    gemini, bedrock = (
        guard(LIBRARIES[name].client(), bench.regulator, user="u") for name in ("Gemini", "Converse")
    )
    gemini.models.generate_content(model="gemini-3-pro", contents="Hi")
    bedrock.converse(modelId=CLAUDE, messages=[LIBRARIES["Converse"].user("Hi")])
    assert ["Tokens" in str(each.body) for each in model.requests] == [True, False, True, False]
    assert bench.money == usd("0.0004")
