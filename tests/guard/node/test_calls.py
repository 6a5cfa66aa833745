"""The Node guard while its sidecar is up. The usual call, of 100 tokens in and 20 out, costs $0.003."""

import base64
import json
import random
import subprocess
import threading
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pytest
from rig.guarded import CONFIG, PRICES, capped, usd
from rig.model import Reply, Tool
from rig.programs import free_port, wait_for
from spanbrake.regulator import CallRequest

pytestmark = pytest.mark.heavy

ANSWER = "Grüße aus Köln, 東京から."
NOTICE = "<spanbrake-notice>"
TENANTS = {"prices": PRICES, "budgets": [{"name": "plan", "per": "tenant.id", "usd": "0.5"}]}
either_way = pytest.mark.parametrize("stream", [False, True])


def test_types_check_inside_the_package_and_against_the_sdks(project):
    tsc, types = project / "node_modules/.bin/tsc", ["--typeRoots", project / "node_modules/@types"]
    user = "--noEmit --strict --exactOptionalPropertyTypes --skipLibCheck --module nodenext typed.ts"
    for arguments in (["-p", Path(__file__).parents[3] / "guard/node", *types], user.split()):
        done = subprocess.run([tsc, *arguments], cwd=project, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "")


def test_call_is_charged_exactly_before_the_application_has_its_answer(node, sdk):
    node.start(CONFIG).model.script(lambda _: Reply(ANSWER, cache_read_tokens=50))
    for calls, stream in ((1, False), (2, True)):
        assert node.ask(sdk, stream=stream) == {"text": ANSWER, "attempts": 1}
        assert node.money == (calls * Decimal("0.00255"), 0)
    assert (node.session["llm_calls"], node.session["cost_usd"]) == (2, "0.0051")
    assert "provider-secret" in json.dumps(node.model.requests[-1].headers)


def test_refusal_is_found_in_the_sdks_error_and_is_not_retried(node, sdk):
    node.start(capped(usd="0.001"))
    for stream in (False, True):
        seen = node.ask(sdk, stream=stream)
        assert (seen["refused"], seen["attempts"]) == ("cost_cap_reached", 1)
        assert (seen["decision"]["session"], seen["decision"]["evidence"]["budget"]) == ("s", "cap")
    assert node.model.requests == []


@pytest.mark.parametrize(("rounds", "times"), [(20, 1), (1, 20), (1, 200)])
def test_one_step_requests_stop_at_the_tenants_cap(node, rounds, times):
    node.start(TENANTS).model.script(lambda _: Reply("Hi", output_tokens=100))
    acme = {"session": None, "user": None, "attributes": {"tenant.id": "acme"}}
    seen = [
        each for _ in range(rounds) for each in node.at_once(times, "ai-openai", model="dime", guard=acme)
    ]
    assert [each.get("refused") for each in seen].count("cost_cap_reached") == len(seen) - 5
    (account,) = node.regulator.budgets("plan")
    assert (len(node.model.requests), account.key, account.spent, account.reserved) == (
        5,
        "acme",
        *usd("0.5"),
    )
    assert node.ask(model="dime", guard={"attributes": {"tenant.id": 7}})["text"] == "Hi"


def test_call_moves_to_the_cheaper_model(node, sdk):
    node.start(capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"}))
    assert node.ask(sdk)["text"] == "Done."
    assert ([request.model for request in node.model.requests], node.money) == (["small"], usd("0.0003"))


def test_model_in_the_path_is_changed_and_a_request_object_is_taken(node):
    node.start(capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"}))
    body = {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
        "generationConfig": {"maxOutputTokens": 100},
    }
    node.ask(
        "fetch",
        path="/v1beta/models/big:generateContent?key=k",
        init={"body": json.dumps(body)},
        asRequest=True,
    )
    assert ([(r.model, r.body) for r in node.model.requests], node.money) == (
        [("small", body)],
        usd("0.0003"),
    )


def test_signed_request_is_refused_where_it_would_have_to_change(node):
    node.start(capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"}))
    init = {"body": json.dumps({"messages": []}), "headers": {"authorization": "AWS4-HMAC-SHA256 x"}}
    assert node.ask("fetch", path="/model/big/converse", init=init)["refused"] == "cost_cap_reached"
    assert (node.model.requests, node.money) == ([], usd("0"))


def test_binary_stream_is_charged(node):
    init = {"body": json.dumps({"messages": [{"role": "user", "content": [{"text": "Hi"}]}]})}
    node.start(CONFIG).ask("fetch", path="/model/big/converse-stream", init=init)
    assert node.money == usd("0.003")


def test_oldest_turns_are_dropped_to_fit(node, sdk):
    node.start(capped(usd="0.02", on_exceed="truncate"))
    turns = [("user", "Old words. " * 2000), ("assistant", "Yes."), ("user", "And now?")]
    assert (
        node.ask(sdk, messages=[{"role": role, "content": text} for role, text in turns])["text"] == "Done."
    )
    (request,) = node.model.requests
    assert (len(request.messages), "And now?" in json.dumps(request.messages), node.money) == (
        1,
        True,
        usd("0.003"),
    )


def test_conversation_is_marked_for_the_cache_on_request(node):
    turns = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Go on.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    node.start(CONFIG)
    for wanted in (False, True):
        node.ask("messages", messages=messages, guard={"cachePrompts": wanted})
    assert ["cache_control" in json.dumps(request.body) for request in node.model.requests] == [False, True]


def test_usage_of_a_chat_stream_is_shown_only_if_asked_for_and_read_even_if_the_caller_leaves(node):
    node.start(CONFIG)
    assert node.ask(stream=True, more={"stream_options": {"include_usage": True}})["text"] == "Done.[usage]"
    assert node.ask(stream=True, leave="at the finish reason") == {"text": "Done.", "attempts": 1}
    assert node.money == usd("0.006")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_chat_stream_is_the_same_however_its_bytes_are_split(node, line_end):
    # With logprobs, each token is one event. This one quotes what the guard looks for in events.
    text = f'{ANSWER} "usage": {{}}, "finish_reason": "stop"'
    node.start(CONFIG).model.script(lambda _: Reply(logprobs=[(text, -0.1), ("!", -0.1)]))
    for seed in range(1, 11):
        pieces, caller = {"seed": seed, "lineEnd": line_end}, {"session": seed}
        seen = node.ask(stream=True, pieces=pieces, guard=caller, leave="at the finish reason" * (seed % 2))
        assert (seen, node.money) == ({"text": f"{text}!", "attempts": 1}, (seed * Decimal("0.003"), 0))


def test_request_is_sent_again_without_a_change_that_the_provider_refused(node):
    node.start(CONFIG).model.script(Reply("unknown field: stream_options", status=400), "Done.")
    assert node.ask(stream=True) == {"text": "Done.", "attempts": 1}
    assert ["stream_options" in request.body for request in node.model.requests] == [True, False]
    assert (node.session["unmetered_calls"], node.cap.reserved) == (1, 0)


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (401, 1), (429, 3)])
def test_error_status_reaches_the_application_and_costs_nothing(node, status, attempts):
    node.start(CONFIG).model.script(lambda _: Reply("Not now.", status=status))
    seen = node.ask()
    assert ("Not now." in seen["error"], seen["attempts"], node.money) == (True, attempts, usd("0"))


def test_provider_that_is_never_reached_costs_nothing(node):
    init = {"body": json.dumps({"model": "big", "max_tokens": 100})}
    seen = node.start(CONFIG).ask(
        "fetch", provider=f"http://127.0.0.1:{free_port()}", path="/v1/messages", init=init
    )
    assert (seen["error"], node.money) == ("TypeError: fetch failed", usd("0"))


@pytest.mark.parametrize("reply", [Reply("Hi", hang_up=True), Reply(status=504)])
def test_request_that_may_have_been_served_is_charged_its_limit(node, reply):
    node.start(CONFIG).model.script(reply)
    node.ask("fetch", path="/v1/messages", init={"body": json.dumps({"model": "dime", "max_tokens": 100})})
    assert (node.money, node.session["cost_usd"]) == (usd("0.1"), "0")


def test_request_that_the_provider_drops_at_once_is_charged_a_short_answer(node):
    node.start(CONFIG).model.script(Reply("Hi", hang_up=True))
    node.ask("fetch", path="/v1/messages", init={"body": json.dumps({"model": "dime", "max_tokens": 1000})})
    assert usd("0.2") <= node.money < usd("1")  # 200 tokens, and more only if it took over a second.


@pytest.mark.parametrize("leave", ["by break", "by abort", "not at all"])
def test_stream_that_ends_early_is_charged_an_estimate(node, sdk, leave):
    hold = threading.Event()
    broken = leave == "not at all"
    node.start(CONFIG).model.script(Reply(ANSWER, hold=None if broken else hold, hang_up=broken))
    if leave == "by break" and sdk.startswith("ai-"):
        # This SDK leaves the provider's stream open, so the guard reads it to its end.
        node.ask(sdk, stream=True, leave=leave)
        hold.set()
        wait_for(lambda: node.money == usd("0.003"))
        return
    seen = node.ask(sdk, stream=True, leave=leave)
    wait_for(lambda: node.cap.reserved == 0)
    hold.set()
    assert (seen["text"], node.session["unmetered_calls"]) == (ANSWER[:8], 1)
    # Claude's stream begins with its figures so far: 100 tokens in and one out.
    assert node.session["cost_usd"] == ("0.0011" if sdk in ("messages", "ai-anthropic") else "0")
    assert 0 < node.cap.spent < Decimal("0.003")
    assert "error" in seen or not broken


@either_way
def test_process_that_exits_at_its_first_text_has_been_charged(node, stream):
    hold = threading.Event()
    node.start(CONFIG).model.script(Reply(ANSWER, hold=hold if stream else None))
    node.own_process()
    node.order("messages", stream=stream, leave="by exit")
    assert node.app.communicate(timeout=60) == ("", "")
    hold.set()
    # The stream gave the prompt's 100 tokens, and then eight characters.
    assert (node.cap.reserved, node.session["llm_calls"]) == (0, 1)
    assert (
        Decimal("0.001") < node.cap.spent < Decimal("0.002") if stream else node.cap.spent == Decimal("0.003")
    )


def test_calls_count_once_beside_their_spans_and_baggage_names_them(node):
    node.start(capped(calls=6)).traced()
    caller = {"guard": {"session": None, "user": None}, "baggage": {"session.id": "s", "user.id": "u"}}
    for sdk in ("messages", "ai-openai", "ai-anthropic"):
        for stream in (False, True):
            assert node.ask(sdk, stream=stream, **caller)["text"] == "Done."
    refusals = [node.ask(sdk, **caller)["decision"] for sdk in ("messages", "ai-openai", "ai-anthropic")]
    assert all(refusal["trace_id"] and refusal["span_id"] for refusal in refusals)
    (session,) = node.regulator.sessions()
    assert (session["id"], session["llm_calls"], session["cost_usd"], node.money) == ("s", 6, "0.018", (6, 0))


def test_budget_on_the_resource_holds_across_sessions(node):
    node.start(capped(calls=2, per="tenant.id")).traced()
    seen = [node.ask("ai-openai", guard={"session": session}) for session in "abc"]
    assert [each.get("refused") for each in seen] == [None, None, "cost_cap_reached"]
    assert [(state.key, state.spent) for state in node.regulator.budgets()] == [("acme", 2)]


@pytest.mark.parametrize("between", [0, 100])
def test_cap_holds_for_a_tenant_that_is_named_on_a_span_above(node, sdk, between):
    node.start(capped(calls=2, per="tenant.id")).traced()
    spans = [{"tenant.id": "globex", "session.id": "s"}, *[{}] * between]
    seen = [node.ask(sdk, guard={"session": None}, spans=spans) for _ in range(3)]
    assert [each.get("refused") for each in seen] == [None, None, "cost_cap_reached"]
    assert [(state.key, state.spent) for state in node.regulator.budgets() if state.spent] == [("globex", 2)]
    assert seen[-1]["decision"]["session"] == "s"


def test_nearest_span_above_names_the_tenant(node):
    node.start(capped(calls=2, per="tenant.id")).traced()
    node.ask("chat", spans=[{"tenant.id": "outer"}, {"tenant.id": "inner"}, {}])
    assert [state.key for state in node.regulator.budgets() if state.spent] == ["inner"]


def test_user_in_the_baggage_overrules_the_resource_under_any_key(node):
    node.start(CONFIG).traced()
    node.ask("ai-openai", guard={"user": None}, baggage={"enduser.id": "ann"})
    assert [state.key for state in node.regulator.budgets() if state.spent] == ["ann"]


def one_more_step(node, messages):
    """The reason for a refusal, if there is one."""
    init = {"body": json.dumps({"model": "big", "max_tokens": 100, "messages": messages})}
    seen = node.ask("fetch", path="/v1/chat/completions", init=init, guard={"advise": True})
    if seen["text"]:
        said = json.loads(seen["text"])["choices"][0]["message"]
        messages += [
            said,
            {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Not yet."},
        ]
    return seen.get("refused")


def test_loop_is_advised_once_in_a_place_that_outlasts_a_restart_and_is_then_stopped(node):
    node.start(CONFIG).model.script(lambda _: Reply(tools=[Tool("search")]))
    messages, restarted = [{"role": "user", "content": "Find it."}], False
    while not (refused := one_more_step(node, messages)):
        assert len(messages) < 40
        if NOTICE in json.dumps(node.model.requests[-1].body) and not restarted:
            node.stop()
            restarted = node.start()
    sent = [request.messages for request in node.model.requests]
    notices = [json.dumps(each).count(NOTICE) for each in sent]
    assert (refused, notices[0], notices[-3:]) == ("repeated_tool_call_loop", 0, [1, 1, 1])
    assert all(after[: len(before)] == before for before, after in pairwise(sent))


def test_request_past_the_apis_limit_is_degraded_with_its_images_intact(node):
    node.start(capped(usd="0.05", on_exceed="degrade_model", degrade_to={"big": "small"}))
    images = (base64.b64encode(random.Random(seed).randbytes(25 << 20)).decode() for seed in (1, 2))
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{each}"}} for each in images]
    messages = [{"role": "user", "content": parts}]
    assert node.ask(messages=messages)["text"] == "Done."
    (request,) = node.model.requests
    assert (request.model, request.messages == messages, node.money) == ("small", True, usd("0.0003"))


def test_text_past_the_limit_is_refused_by_name(node):
    seen = node.start(CONFIG).ask(messages=[{"role": "user", "content": "word " * (4 << 20)}])
    assert (seen["refused"], "16 MiB" in seen["decision"]["suggestion"]) == ("check_rejected", True)


@either_way
def test_response_past_the_limit_is_charged_exactly(node, stream):
    node.start(CONFIG).model.script(Reply(tools=[Tool("save", {"text": "word " * (4 << 20)})]))
    assert node.ask("responses", stream=stream) == {"text": "", "attempts": 1}
    assert node.money == usd("0.003")


@pytest.mark.parametrize(
    ("guard", "words"),
    [
        ({"url": "localhost:4318"}, "has the form http://"),
        ({"offline_calls": 1}, "not offline_calls"),
        ({"offlineCalls": -1}, "offlineCalls must be"),
        ({"timeoutMs": 0}, "timeoutMs must be"),
        ({"token": "é"}, "printable ASCII"),
    ],
)
def test_bad_option_is_named(node, guard, words):
    assert words in node.ask(guard=guard)["error"]


def test_wrong_token_refuses_calls_and_says_why(node):
    seen = node.start(CONFIG).ask(guard={"token": "wrong"})
    assert (seen["refused"], "SPANBRAKE_TOKEN" in seen["decision"]["suggestion"]) == ("check_rejected", True)
    assert node.model.requests == []


@pytest.mark.parametrize("way", ["gateway", "string"])
def test_call_in_vercels_gateway_protocol_is_sent_and_logged_once(node, way):
    node.start(CONFIG).own_process()
    assert all("error" in node.ask(way) for _ in range(2))  # The scripted model has no such API.
    node.app.stdin.close()
    assert node.app.stderr.read().count("calls to Vercel's gateway go unguarded") == 1


def test_ai_sdks_default_limit_for_claude_is_lowered_to_fit(node):
    seen = node.start(capped(usd=1)).ask("ai-anthropic", model="claude-sonnet-4-6", limit=None)
    # At $15 a million, half a dollar buys 33,333 tokens.
    assert (seen["text"], 33_000 < node.model.requests[0].body["max_tokens"] < 36_000) == ("Done.", True)


NO_LIMIT = {
    "prices": {"gpt-5": {"input": 0, "output": 10}},
    "budgets": [{"name": "cap", "per": "user", "usd": 1}],
}


def as_long_as_allowed(tokens, hold=None):
    def answer(request):
        limit = request.body.get("max_completion_tokens") or tokens
        return Reply(f"Answer {request.number}.", output_tokens=min(tokens, limit), hold=hold)

    return answer


def test_long_answers_with_no_limit_pass_the_cap_by_one_call_at_most(node):
    node.start(NO_LIMIT).model.script(as_long_as_allowed(100_000, hold := threading.Event()))
    node.order(model="gpt-5", limit=None, times=24)
    wait_for(lambda: len(node.model.requests) == 5)
    hold.set()
    refused = [each.get("refused") for each in node.seen()]
    # One answer of 100,000 tokens, beside one that is limited to 21,054 and three to 16,384.
    assert (node.money, refused.count("cost_cap_reached")) == (usd("1.70206"), 19)


@pytest.mark.parametrize("stream", [False, True])
def test_wide_fan_out_with_no_limit_is_not_refused(node, stream):
    node.start(NO_LIMIT).model.script(as_long_as_allowed(200, hold := threading.Event()))
    node.order(model="gpt-5", limit=None, times=40, stream=stream)
    wait_for(lambda: len(node.model.requests) == 5)
    hold.set()
    assert sorted(each["text"] for each in node.seen()) == sorted(f"Answer {n}." for n in range(1, 41))
    assert node.money == usd("0.08")


def test_request_whose_added_limit_is_refused_is_checked_again_without_it(node):
    node.start(NO_LIMIT | {"budgets": [{"name": "cap", "per": "user", "usd": "0.1"}]})
    node.model.script(Reply("Unknown field.", status=400), "Hi")
    assert node.ask(model="gpt-5", limit=None) == {"text": "Hi", "attempts": 1}
    assert [each.body.get("max_completion_tokens") for each in node.model.requests] == [10_000, None]
    assert (node.money, node.session["llm_calls"]) == (usd("0.0002"), 1)


def test_later_call_leaves_room_for_one_that_waits(node):
    node.start(NO_LIMIT)
    request = CallRequest(model="gpt-5", input_tokens=0, user="u", max_output_tokens=30_000, may_wait=True)
    first = node.regulator.check(request).reservation

    def is_held_back():
        if reservation := node.regulator.check(request).reservation:
            node.regulator.release(reservation)
        return not reservation

    node.order(model="gpt-5", limit=80_000)
    wait_for(is_held_back)
    node.regulator.release(first)
    assert [each.get("attempts") for each in node.seen()] == [1]


def test_call_that_is_aborted_while_it_waits_costs_nothing(node):
    node.start(NO_LIMIT).traced()
    request = CallRequest(model="gpt-5", input_tokens=0, user="u", max_output_tokens=99_000)
    other = node.regulator.check(request).reservation
    seen = node.ask("ai-openai", model="gpt-5", limit=None, leave="while waiting", baggage={"user.id": "u"})
    node.regulator.release(other)
    assert ("abort" in seen["error"].lower(), node.model.requests) == (True, [])
    assert sum(each.spent + each.reserved for each in node.regulator.budgets("cap")) == 0
