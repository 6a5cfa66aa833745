"""What the guard reserves for a request, and what it charges for calls that are not plain text."""

import base64
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest
from rig.application import Application
from rig.guarded import HELLO, Bench, plain_client, served
from rig.model import Reply
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard
from spanbrake.regulator import Regulator

CAP = {"budgets": [{"name": "cap", "per": "user", "usd": 1}]}
PDF = {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(b"%PDF").decode()}
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/scan.png"}}
OPUS = {"model": "claude-opus-5", "max_tokens": 500, "messages": HELLO}
RACES = {
    # The request, and the tokens that the provider bills for it.
    "document": (
        "messages",
        OPUS | {"messages": [{"role": "user", "content": [{"type": "document", "source": PDF}]}]},
        (69_000, 500),
    ),
    "stored thread": (
        "messages",
        OPUS | {"extra_body": {"thread": {"type": "continue", "previous_message_id": "elsewhere"}}},
        (100_000, 500),
    ),
    "web search": (
        "messages",
        OPUS | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        (60_000, 500),
    ),
    "priority tier": (
        "chat",
        {"model": "gpt-5.4", "service_tier": "priority", "max_completion_tokens": 6000, "messages": HELLO},
        (8, 6000),
    ),
    "large images": (
        "chat",
        {"model": "gpt-4o-mini", "max_tokens": 10, "messages": [{"role": "user", "content": [IMAGE] * 20}]},
        (20 * 36_835, 10),
    ),
}


@pytest.mark.parametrize("race", RACES)
def test_racing_calls_pass_the_cap_by_one_call_at_most(model, waits, race):
    (api, request, (input_tokens, output_tokens)), all_in, refused = RACES[race], threading.Event(), []
    model.script(
        lambda _: Reply("Done.", input_tokens=input_tokens, output_tokens=output_tokens, hold=all_in)
    )
    bench = Bench(model, Regulator(CAP))
    client = bench.client(api)

    def call(_):
        try:
            (client.messages if api == "messages" else client.chat.completions).create(**request)
        except BrakeError as refusal:
            refused.append(refusal)

    with ThreadPoolExecutor(16) as pool:
        calls = pool.map(call, range(16))
        try:
            wait_for(lambda: len(model.requests) + len(waits) + len(refused) == 16)
        finally:
            all_in.set()
        list(calls)
    sent = len(model.requests)
    assert 0 < sent < 16
    assert bench.cap.spent * (sent - 1) / sent <= 1


def answering(brake, respond, base_url="http://127.0.0.1:1/v1", **caller):
    http = httpx2.Client(
        transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=respond(request)))
    )
    plain = plain_client(type("Model", (), {"openai_url": base_url}), "chat", http_client=http)
    return guard(plain, brake, **{"session": "s", "user": "u", **caller})


@pytest.mark.parametrize("edit", [False, True])
def test_generated_image_is_charged_and_refused_past_the_cap(edit):
    regulator = Regulator({"budgets": [{"name": "cap", "usd": "0.3"}]})
    usage = {"input_tokens": 50, "output_tokens": 4160, "total_tokens": 4210}
    images = answering(regulator, lambda _: {"data": [{"b64_json": "AAAA"}], "usage": usage}).images
    request = {"model": "gpt-image-1", "prompt": "A ferry"} | ({"image": b"\x89PNG"} if edit else {})
    draw = images.edit if edit else images.generate
    draw(**request)
    assert regulator.session("s")["cost_usd"] == "0.16665"  # 50 at $5 and 4,160 at $40 a million
    with pytest.raises(BrakeError):
        draw(**request)


def research(request):
    """A response that runs in the background, and is done when it is next read."""
    head = {"id": "resp_1", "model": "o3-deep-research", "background": True, "created_at": 1, "output": []}
    done = {"status": "completed", "usage": {"input_tokens": 200_000, "output_tokens": 30_000}}
    return head | (done if request.method == "GET" else {"status": "queued"})


@pytest.mark.parametrize("retriever", ["same process", "same process, sidecar", "another process"])
def test_background_response_is_charged_once_when_it_is_retrieved(retriever):
    regulator = Regulator(CAP)
    with served(regulator) as url:
        responses = answering(url if "sidecar" in retriever else regulator, research).responses
        responses.create(model="o3-deep-research", input="Research ferries.", background=True)
        assert Decimal(regulator.session("s")["estimated_usd"]) > 0
        if retriever == "another process":
            responses = answering(url, research).responses
        for _ in range(2):
            assert responses.retrieve("resp_1").status == "completed"
    session = regulator.session("s")
    # 200,000 at $10 and 30,000 at $40 a million.
    assert (session["cost_usd"], session["estimated_usd"], session["llm_calls"]) == ("3.2", "0", 1)
    assert regulator.decide("s").stops


def test_background_response_that_each_request_of_a_server_retrieves_is_charged_once():
    with Application() as app:
        regulator = app.brake.regulator
        for hours in (0, 1, 8, 48):
            regulator.clock = lambda hours=hours: time.time_ns() + hours * 3600 * 10**9
            regulator.sweep()
            with app.tracer.start_as_current_span("poll"), served(regulator) as url:
                answering(url, research).responses.retrieve("resp_1")
        assert app.brake.regulator.session("s")["cost_usd"] == "3.2"


def test_retrieved_response_counts_against_the_cap_of_an_unnamed_run():
    with (
        Application({"budgets": [{"name": "run", "usd": 2}]}) as app,
        app.tracer.start_as_current_span("run"),
    ):
        responses = answering(app.brake, research, session="", user="").responses
        responses.retrieve("resp_1")
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            responses.create(model="o3-deep-research", input="More.", max_output_tokens=16)


@pytest.mark.parametrize("through_sidecar", [False, True])
def test_background_response_is_charged_once_however_short_the_retention(through_sidecar, tmp_path):
    config = {"retention": {"spans": "1h", "resends": "1h", "sessions": "90d"}}
    regulator = Regulator(config, f"sqlite:///{tmp_path}/ledger.sqlite" if through_sidecar else "memory")
    created = {"created_at": int(time.time())}
    for days in (0, 2, 29):
        regulator.clock = lambda days=days: time.time_ns() + days * 86400 * 10**9
        regulator.sweep()
        with served(regulator) as url:
            brake = url if through_sidecar else regulator
            answering(brake, lambda request: research(request) | created).responses.retrieve("resp_1")
    assert regulator.session("s")["cost_usd"] == "3.2"
    regulator.close()


@pytest.mark.parametrize("made_here", [False, True])
def test_background_response_goes_to_the_session_that_its_span_names_afterwards(made_here):
    with Application() as app:
        responses = answering(app.brake, research, session="", user="").responses
        with app.tracer.start_as_current_span("run") as span:
            if made_here:
                responses.create(model="o3-deep-research", input="Research ferries.", background=True)
            responses.retrieve("resp_1")
            span.set_attributes({"session.id": "late", "user.id": "ann"})
        (session,) = app.brake.regulator.sessions()
        assert (session["id"], session["user"]) == ("late", "ann")
        assert (session["cost_usd"], session["estimated_usd"], session["llm_calls"]) == ("3.2", "0", 1)


@pytest.mark.parametrize(("days", "charged"), [(29, ["3.2"]), (31, []), (400, [])])
def test_background_response_that_the_ledger_may_have_forgotten_is_not_charged_again(days, charged):
    regulator, created = Regulator(), {"created_at": int(time.time()) - days * 86400}
    answering(regulator, lambda request: research(request) | created).responses.retrieve("resp_1")
    assert [session["cost_usd"] for session in regulator.sessions()] == charged


def test_reading_an_ordinary_response_again_is_free():
    regulator = Regulator()
    body = {"id": "resp_1", "model": "gpt-4o", "status": "completed", "usage": {"input_tokens": 100}}
    answering(regulator, lambda _: body).responses.retrieve("resp_1")
    assert regulator.sessions() == []


def test_base_url_sets_the_price():
    regulator, numbers = Regulator(), itertools.count()

    def reply(request):
        usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
        return {
            "id": f"c{next(numbers)}",
            "model": json.loads(request.content)["model"],
            "choices": [],
            "usage": usage,
        }

    client = answering(regulator, reply, "https://api.groq.com/openai/v1")
    client.chat.completions.create(model="llama-3.3-70b-versatile", messages=HELLO)
    assert regulator.session("s")["cost_usd"] == "0.59"
