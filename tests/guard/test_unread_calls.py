"""A call that costs money and that the guard cannot read is logged once."""

import asyncio
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import openai
import pytest
from rig.clients import LIBRARIES
from spanbrake.guard import guard, guard_all, guarded_call
from spanbrake.semconv.providers import unread_api
from websockets.sync.client import connect
from websockets.sync.server import serve

pytestmark = pytest.mark.usefixtures("provider_env")

S3 = {"s3OutputDataConfig": {"s3Uri": "s3://bucket"}}
CALLS = {
    "an audio API": ("Chat", lambda c: c.audio.speech.create(model="tts-1", voice="alloy", input="Hi")),
    "a managed agent": ("Messages", lambda c: c.post("/v1/sessions", body={}, cast_to=object)),
    "a batch API": ("Gemini", lambda c: c.batches.create(model="big", src=[{"contents": "Hi"}])),
    "Gemini's interactions": ("Gemini", lambda c: c.interactions.create(model="big", input="Hi")),
    "Bedrock's asynchronous or two-way API": (
        "Converse",
        lambda c: c.start_async_invoke(modelId="big", modelInput={}, outputDataConfig=S3),
    ),
}


def said(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "spanbrake.guard"]


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("api", CALLS)
def test_it_is_logged_once(bench, caplog, api, everywhere):
    library, call = CALLS[api]
    client = LIBRARIES[library].client()
    with ExitStack() as stack:
        if everywhere:
            stack.enter_context(guard_all(bench.regulator))
        else:
            client = guard(client, bench.regulator)
        for _ in range(2):
            with suppress(Exception):  # The scripted model has few of these APIs.
                call(client)
    assert [line.partition(" go unguarded")[0] for line in said(caplog)] == [f"Calls to {api}"]


@pytest.mark.parametrize("everywhere", [False, True])
def test_async_interaction_is_logged_too(bench, caplog, everywhere):
    client = LIBRARIES["Gemini"].client(is_async=True)
    with ExitStack() as stack, suppress(Exception):
        if everywhere:
            stack.enter_context(guard_all(bench.regulator))
        else:
            client = guard(client, bench.regulator)
        asyncio.run(client.interactions.create(model="big", input="Hi"))
    assert len(said(caplog)) == 1


def test_nothing_is_logged_inside_guarded_call(bench, caplog):
    client = guard(LIBRARIES["Chat"].client(), bench.regulator)
    with guarded_call(bench.regulator, "big", input_tokens=1, user="u"), suppress(Exception):
        CALLS["an audio API"][1](client)
    assert said(caplog) == []


@pytest.mark.parametrize(
    "path",
    [
        "/v1/files",
        "/v1/messages/count_tokens",
        "/v1/batches/batch_1/cancel",
        "/v1/vector_stores/vs_1/file_batches",
        "/v1/projects/p/locations/l/publishers/anthropic/models/claude-haiku-4-5:rawPredict",
    ],
)
def test_free_and_guarded_requests_are_not_called_unread(path):
    assert unread_api(path) == ""


@pytest.mark.parametrize("api", ["realtime", "responses"])
def test_websocket_to_a_model_is_logged_once_and_no_other_is(bench, caplog, api):
    with serve(lambda _: None, "127.0.0.1", 0) as server, guard_all(bench.regulator):
        threading.Thread(target=server.serve_forever).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        with connect(f"{url}/chat"):
            assert said(caplog) == []
        client = openai.OpenAI(websocket_base_url=f"{url}/v1")
        for _ in range(2):
            with client.realtime.connect(model="big") if api == "realtime" else client.responses.connect():
                pass
    assert [line.partition(" go unguarded")[0] for line in said(caplog)] == [
        "Calls to a model over a WebSocket"
    ]


def test_websocket_is_logged_in_a_program_that_guards_only_one_client():
    program = """
import sys, openai
from spanbrake.guard import guard
from spanbrake.regulator import Regulator

with guard(openai.OpenAI(websocket_base_url=sys.argv[1]), Regulator()).responses.connect():
    pass
"""
    with serve(lambda _: None, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/v1"
        ran = subprocess.run([sys.executable, "-c", program, url], capture_output=True, text=True, check=True)
    assert "Calls to a model over a WebSocket go unguarded" in ran.stderr
