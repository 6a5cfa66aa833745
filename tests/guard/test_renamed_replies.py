"""LiteLLM gives Claude's and Gemini's replies ids of its own, which the guard does not see."""

import time
import uuid

import pytest
from opentelemetry.context import Context
from rig.application import Application
from rig.guarded import PRICES, ask, plain_client
from spanbrake.guard import guard


@pytest.mark.parametrize("parent", [None, Context()], ids=["in the caller's trace", "in its own trace"])
def test_call_is_charged_once(model, parent):
    with Application({"prices": PRICES}) as app:
        client = guard(plain_client(model, "chat"), app.brake)
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            started = time.time_ns()
            ask(client, "chat")
            reported = {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "big",
                "gen_ai.response.id": f"chatcmpl-{uuid.uuid4()}",
                "gen_ai.usage.input_tokens": 100,
                "gen_ai.usage.output_tokens": 20,
            }
            tracer = app.provider.get_tracer("litellm")
            tracer.start_span("litellm_request", parent, attributes=reported, start_time=started).end()
        assert [(each["id"], each["cost_usd"]) for each in app.brake.regulator.sessions()] == [("s", "0.003")]
