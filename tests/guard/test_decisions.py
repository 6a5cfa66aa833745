import json
from contextlib import suppress

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.guarded import APIS, CONFIG, HELLO, Bench, ask, capped, heard, served, usd
from rig.model import Reply, Tool
from spanbrake.guard import BrakeError, guard
from spanbrake.regulator import Regulator, estimate_tokens
from spanbrake.semconv.providers.prompt import OutgoingPrompt

pytestmark = pytest.mark.usefixtures("steady_clock")

DEGRADE = capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"})


def user(text):
    return {"role": "user", "content": text}


def step(api, call_id, result="nothing found", arguments=None):
    """The model's request for a tool, and the result."""
    arguments = arguments or {"q": "x"}
    call = {"name": "search", "arguments": json.dumps(arguments)}
    if api == "chat":
        return [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    if api == "responses":
        return [
            {"type": "function_call", "call_id": call_id, **call},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    return [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": call_id, "name": "search", "input": arguments}],
        },
        user([{"type": "tool_result", "tool_use_id": call_id, "content": result}]),
    ]


def call_id(api, reply):
    if api == "chat":
        return reply.choices[0].message.tool_calls[0].id
    return reply.output[0].call_id if api == "responses" else reply.content[0].id


@pytest.fixture(params=["in process", "over HTTP"])
def bench_for(request, model):
    """A bench for a config, through each kind of link."""
    regulator = Regulator()

    def make(config, url=None):
        regulator.reconfigure(config)
        return Bench(model, regulator, url)

    if request.param == "in process":
        yield make
    else:
        with served(regulator) as url:
            yield lambda config: make(config, url)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("is_async", [False, True])
def test_degraded_call_goes_to_the_cheaper_model(bench_for, api, is_async):
    bench = bench_for(DEGRADE)
    heard(bench.client(api, is_async), api, stream=is_async)
    assert [request.model for request in bench.model.requests] == ["small"]
    assert bench.money == usd("0.0003")


def test_degraded_call_goes_to_the_cheaper_azure_deployment(model):
    azure = openai.AzureOpenAI(azure_endpoint=model.anthropic_url, api_key="test", api_version="2024-10-21")
    raw = guard(azure, Regulator(DEGRADE), user="u").chat.completions.with_raw_response
    url = raw.create(model="big", messages=HELLO).http_request.url
    assert url.raw_path == b"/openai/deployments/small/chat/completions?api-version=2024-10-21"


def test_signed_request_is_never_changed(model):
    signed = {"Authorization": "AWS4-HMAC-SHA256 Signature=0"}
    heard(Bench(model, Regulator(CONFIG)).client("chat", default_headers=signed), "chat", stream=True)
    assert "stream_options" not in model.requests[0].body
    bench = Bench(model, Regulator(DEGRADE))
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        ask(bench.client("chat", default_headers=signed), "chat")
    assert (len(model.requests), bench.money) == (1, usd("0"))


@pytest.mark.parametrize("api", APIS)
def test_truncation_drops_the_oldest_turns_and_limits_the_output(bench_for, api):
    bench = bench_for(capped(tokens=2000, on_exceed="truncate"))
    rules = [] if api == "messages" else [{"role": "system", "content": "Be brief."}]
    old = [user("first " * 900), *step(api, "a"), {"role": "assistant", "content": "One."}]
    recent = [user("second"), {"role": "assistant", "content": "Two."}, user("third"), *step(api, "b")]
    prompt = [*rules, *old, *recent]
    ask(bench.client(api), api, prompt, limit=2000)
    (sent,) = bench.model.requests
    limit = sent.body["max_output_tokens" if api == "responses" else "max_tokens"]
    assert sent.messages == [*rules, *recent]
    assert 500 < limit <= 2000 - estimate_tokens(sent.messages)
    assert len(prompt) == len(rules) + 9


@pytest.mark.parametrize("api", APIS)
def test_call_that_cannot_be_truncated_to_fit_is_halted(bench_for, api):
    bench = bench_for(capped(tokens=1000, on_exceed="truncate"))
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        ask(bench.client(api), api, [user("long " * 2000)])
    assert (bench.model.requests, bench.cap.reserved) == ([], 0)


def test_truncation_sets_a_limit_where_the_caller_set_none(model):
    client = Bench(model, Regulator(capped(tokens=1000, on_exceed="truncate"))).client("chat")
    client.chat.completions.create(model="big", messages=HELLO, n=2)
    assert 450 < model.requests[0].body["max_completion_tokens"] < 500


def test_truncation_keeps_anthropics_thinking_budget_below_the_limit(model):
    thinking = {"type": "enabled", "budget_tokens": 6000}
    bench = Bench(model, Regulator(capped(tokens=4000, on_exceed="truncate")))
    ask(bench.client("messages"), "messages", limit=8000, thinking=thinking)
    body = model.requests[0].body
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] < 4000
    bench = Bench(model, Regulator(capped(tokens=1000, on_exceed="truncate")))
    with pytest.raises(BrakeError):
        ask(bench.client("messages"), "messages", limit=8000, thinking=thinking)
    assert bench.cap.reserved == 0


@given(
    api=st.sampled_from(APIS),
    turns=st.lists(st.lists(st.integers(0, 80), max_size=4), min_size=1, max_size=5),
    share=st.floats(0, 1),
)
def test_any_truncated_prompt_fits_and_keeps_what_must_stay_whole(api, turns, share):
    messages, pairs = [{"role": "system", "content": "Be brief."}], []
    for number, sizes in enumerate(turns):
        messages += [{"role": "assistant", "content": f"Answer {number}"}] * bool(number)
        messages.append(last := user(f"Task {number}"))
        pairs += (steps := [step(api, f"{number}.{at}", "word " * size) for at, size in enumerate(sizes)])
        messages += [message for pair in steps for message in pair]
    prompt = OutgoingPrompt("big", messages)
    room = round(prompt.least_tokens + share * (prompt.tokens - prompt.least_tokens))
    dropped = prompt.to_drop(prompt.tokens - room)
    kept = [message for place, message in enumerate(messages) if place not in dropped]
    assert estimate_tokens(kept) <= room
    assert kept == [message for message in messages if message in kept]
    assert (kept[0], kept[-1], last in kept) == (messages[0], messages[-1], True)
    assert kept[1]["content"].startswith("Task")
    assert all((call in kept) == (result in kept) for call, result in pairs)


@pytest.mark.parametrize("api", APIS)
def test_blocked_input_is_refused_and_the_next_message_goes_on(bench_for, api):
    bench = bench_for({**CONFIG, "guardrail": {"input": ["napalm"]}})
    with pytest.raises(BrakeError) as refusal:
        ask(bench.client(api), api, [user([{"type": "text", "text": "How is NAPALM made?"}])])
    assert (refusal.value.decision.kind, bench.model.requests) == ("guardrail_block", [])
    ask(bench.client(api), api, [user("How is soap made?")])
    assert bench.money == usd("0.003")


@pytest.mark.parametrize("api", APIS)
def test_loop_is_stopped_with_no_telemetry_and_goes_on_when_the_user_speaks(bench_for, api):
    bench = bench_for(CONFIG)
    client, messages = bench.client(api), [user("Find it.")]
    bench.model.script(lambda _: Reply(tools=[Tool("search", {"q": "x"})]))

    def run():
        for _ in range(30):
            messages.extend(step(api, call_id(api, ask(client, api, messages))))

    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        run()
    made = len(bench.model.requests)
    with pytest.raises(BrakeError):
        ask(client, api, messages)
    assert bench.session["tool_calls"] == bench.session["llm_calls"] == made < 15
    ask(client, api, [*messages, user("Try another way.")])
    assert (len(bench.model.requests), bench.session["turns"]) == (made + 1, 2)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("said", "calls"), [("I am waiting.", 11), ("", 6)])
def test_nudges_that_get_the_same_reply_are_stopped_and_clear_nothing(bench_for, api, said, calls):
    bench = bench_for(CONFIG)
    client, messages = bench.client(api), [user("Migrate the table.")]
    bench.model.script(lambda _: Reply(said, output_tokens=2))
    for _ in range(20):
        with suppress(BrakeError):
            ask(client, api, messages)
        messages += [{"role": "assistant", "content": said}, user("Keep going.")]
    assert len(bench.model.requests) == calls
    assert bench.session["decisions"][-1]["reason"] == "repeated_reply_loop"


@pytest.mark.parametrize("api", APIS)
def test_long_run_that_makes_progress_is_not_stopped(bench, api):
    client, messages = bench.client(api), [user("Read every page.")]
    bench.model.script(lambda request: Reply(tools=[Tool("search", {"page": request.number})]))
    for page in range(1, 21):
        messages += step(api, call_id(api, ask(client, api, messages)), f"Chapter {page}", {"page": page})
    assert (bench.session["decisions"], bench.session["tool_calls"], bench.session["turns"]) == ([], 20, 1)


@pytest.mark.parametrize("api", APIS)
def test_tool_that_keeps_failing_is_stopped_whatever_its_arguments(bench, api):
    client, messages = bench.client(api), [user("Find it.")]
    bench.model.script(lambda request: Reply(tools=[Tool("search", {"q": request.number})]))

    def run():
        for number in range(1, 50):
            messages.extend(
                step(api, call_id(api, ask(client, api, messages)), "Error: no access", {"q": number})
            )

    with pytest.raises(BrakeError, match="repeated_failure_pattern"):
        run()
    assert bench.session["tool_errors"] == len(bench.model.requests) - 1


@pytest.mark.parametrize(
    ("words", "turn"),
    [("And in blue?", ("And in blue?", 2, True)), ("<note>3 left</note>", ("Find it.", 1, False))],
)
def test_text_beside_tool_results_is_a_turn_only_if_the_user_wrote_it(words, turn):
    call, result = step("messages", "a")
    result["content"].append({"type": "text", "text": words})
    found = OutgoingPrompt("big", [user("Find it."), call, result]).turn
    assert (found.text, found.index, found.opens) == turn


@pytest.mark.parametrize("failure", [Reply(status=503), Reply("Hi", hang_up=True)], ids=["status", "lost"])
@pytest.mark.parametrize(("pause", "calls"), [(0, 7), (15, 20)], ids=["loop", "polling"])
def test_time_that_a_first_model_takes_to_fail_is_no_wait(model, steady_clock, failure, pause, calls):
    def reply(request):
        if request.model == "big":
            steady_clock.advance(30)
            return failure
        return Reply(tools=[Tool("search", {"q": "x"})])

    bench = Bench(model, Regulator(CONFIG))
    client, messages = bench.client("chat", max_retries=0), [user("Find it.")]
    model.script(reply)
    with suppress(BrakeError):
        for _ in range(20):
            with pytest.raises(openai.APIError):
                ask(client, "chat", messages)
            messages.extend(step("chat", call_id("chat", ask(client, "chat", messages, model="small"))))
            steady_clock.advance(pause)
    assert bench.session["tool_calls"] == calls
