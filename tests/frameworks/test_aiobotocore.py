"""Bedrock through aiobotocore, which aioboto3 wraps."""

import asyncio
import json

import pytest
from rig.guarded import CONFIG, HELLO, Bench, capped, usd
from rig.model import Reply
from spanbrake.guard import BrakeError, guard, guard_all
from spanbrake.regulator import Regulator

CONVERSE = {
    "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
    "inferenceConfig": {"maxTokens": 100},
}
INVOKE = {
    "body": json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": HELLO, "max_tokens": 100})
}
OPERATIONS = ["converse", "converse_stream", "invoke_model", "invoke_model_with_response_stream"]


async def heard(operation, guarded=lambda client: client):
    from aiobotocore.session import get_session

    async with get_session().create_client("bedrock-runtime") as client:
        send = getattr(guarded(client), operation)
        reply = await send(modelId="big", **(CONVERSE if "converse" in operation else INVOKE))
        if "stream" in operation:
            return [event async for event in reply.get("stream") or reply["body"]]
        if "body" not in reply:
            return reply
        async with reply["body"] as body:
            return await body.read()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_call_is_charged_once_by_either_guard(model, operation):
    bench = Bench(model, Regulator(CONFIG))

    def own_guard(client):
        return guard(client, bench.regulator, user="u")

    replies = [asyncio.run(heard(operation, own_guard))]
    with guard_all(bench.regulator, user="u"):
        replies += [asyncio.run(heard(operation)), asyncio.run(heard(operation, own_guard))]
    assert (["Done." in str(reply) for reply in replies], bench.money) == ([True] * 3, usd("0.009"))


def test_refused_call_is_not_sent(model):
    with guard_all(Regulator(capped(usd=0))), pytest.raises(BrakeError):
        asyncio.run(heard("converse"))
    assert model.requests == []


@pytest.mark.parametrize(("cap", "sent"), [("0.019", 1), ("0.025", 2)])
def test_retry_is_sent_only_if_it_fits_beside_the_lost_attempt(model, cap, sent):
    # Each lost attempt is charged a little over $0.01.
    bench = Bench(model, Regulator(capped(usd=cap)))
    model.script(lambda _: Reply("Hi", hang_up=True))
    with guard_all(bench.regulator, session="s", user="u"), pytest.raises(BrakeError):
        asyncio.run(heard("converse"))
    assert (len(model.requests), bench.session["llm_calls"], bench.cap.reserved) == (sent, sent, 0)
