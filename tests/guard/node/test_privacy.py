"""What the Node guard sends to the sidecar, as seen on the wire."""

import base64
import json

import pytest
from rig.guarded import CONFIG, served, usd
from rig.model import Reply
from rig.programs import wait_for
from spanbrake.regulator import Regulator

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("at_first", ["up", "down"])
def test_no_key_header_query_file_or_other_request_reaches_the_sidecar(node, at_first):
    node.regulator, heard = Regulator(CONFIG), []

    def recording(app):
        async def record(scope, receive, send):
            async def noted():
                message = await receive()
                heard.append((scope["headers"], message.get("body", b"")))
                return message

            await app(scope, noted, send)

        return record

    def work():
        node.model.script(Reply("Wrong key: provider-secret", status=401), "Done.")
        call = {"body": json.dumps({"model": "big", "max_tokens": 5, "messages": [{"content": "Hello"}]})}
        login = node.ask("fetch", path="/v1/oauth/token", init={"body": '{"assertion": "login-secret"}'})
        assert "is not scripted" in login["text"]
        assert "provider-secret" in node.ask()["error"]
        node.ask("fetch", path="/v1/images/edits", form={"model": "small", "prompt": "A cat", "n": "2"})
        node.ask("fetch", path="/v1/messages?key=query-secret", init=call | {"headers": {"x-key": "secret"}})

    if at_first == "down":
        work()
    with served(node.regulator, int(node.address.split(":")[1]), recording):
        if at_first == "up":
            work()
        wait_for(lambda: node.regulator.session("s") and node.money == usd("0.003"))
    replies = [
        base64.b64decode(json.loads(body)["response"]["body"]) for _, body in heard if b'"response"' in body
    ]
    assert ("Hello" in repr(heard), "Done." in repr(replies)) == (True, True)
    assert ("A cat" in repr(heard), "secret" in repr((heard, replies))) == (at_first == "up", False)
