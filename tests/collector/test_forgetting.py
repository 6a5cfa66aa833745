"""After `forget`, nothing that the processor or the sidecar keeps holds the user's words."""

import gc
import json
import sys

import httpx
import pytest
from msgspec import Struct, structs
from opentelemetry.sdk.trace import TracerProvider
from rig.application import CALL
from rig.batches import said, span, traces
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar

HALVES = ("oka", "pi-7")
"""The user's word is joined only where it is sent, so that the test itself does not hold it."""


def call():
    word = "".join(HALVES)
    return CALL | {
        "session.id": "s",
        "user.id": "cleo",
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": f"She keeps an {word}."}]),
        "gen_ai.input.messages": said("user", f"What does my {word} eat?"),
        "gen_ai.output.messages": said("assistant", f"Your {word} eats leaves."),
    }


def copies_in(owner):
    """How many strings hold the word, of all that `owner` and spanbrake's modules lead to."""
    word, found, waiting, seen = "".join(HALVES), 0, [owner], set()
    for name, module in sys.modules.copy().items():
        if name.startswith("spanbrake"):
            waiting.append(module)
        else:
            seen |= {id(module), id(getattr(module, "__dict__", None))}
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            if type(each) is str:
                found += word in each
            # The collector does not know what these hold.
            waiting += structs.astuple(each) if Struct in type(each).__mro__ else gc.get_referents(each)
    return found


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return "memory" if request.param == "memory" else f"sqlite:///{tmp_path}/ledger.sqlite"


def test_processor_keeps_none_of_a_forgotten_users_text(store):
    provider, brake = TracerProvider(shutdown_on_exit=False), RegulatorSpanProcessor({}, store)
    provider.add_span_processor(brake)
    provider.get_tracer("shop").start_span("chat", attributes=call()).end()
    assert copies_in(brake)
    brake.regulator.forget("cleo")
    assert (copies_in(brake), brake.regulator.session("s")["llm_calls"]) == (0, 1)
    provider.shutdown()


def test_sidecar_keeps_none_of_a_forgotten_users_text(store):
    ports, token = dict.fromkeys(("grpc", "http", "metrics"), "127.0.0.1:0"), "operator-secret-0123456789"
    with (
        Sidecar({}, store, **ports, environment={"SPANBRAKE_ADMIN_TOKEN": token}) as sidecar,
        httpx.Client(base_url=sidecar.http_url, trust_env=False) as http,
    ):
        headers = {"content-type": "application/x-protobuf"}
        http.post("/v1/traces", content=traces(span(call())).SerializeToString(), headers=headers)
        assert copies_in(sidecar)
        http.post(
            "/v1/admin/forget", json={"user": "cleo"}, headers={"authorization": f"Bearer {token}"}
        ).raise_for_status()
        assert (copies_in(sidecar), sidecar.regulator.session("s")["llm_calls"]) == (0, 1)
