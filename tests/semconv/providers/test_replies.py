"""Streams give what the whole reply gives, and nothing that a provider sends can raise."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import model as scripted
from spanbrake.regulator import ToolCall, Usage
from spanbrake.semconv.providers import read_request, stream_reader

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": "/v1beta/models/m:streamGenerateContent",
    "converse": "/model/m/converse-stream",
    "invoke": "/model/m/invoke-with-response-stream",
}
BODY = {"model": "m", "stream": True, "stream_options": {"include_usage": True}, "anthropic_version": "1"}


@pytest.mark.parametrize("api", PATHS)
@given(size=st.integers(1, 400))
def test_stream_is_read_and_passed_on_whole_however_it_is_cut(api, size):
    said = scripted.Reply(
        "Let me look.", [scripted.Tool("find", {"q": "東京"})], 1000, 50, cache_read_tokens=600
    )
    content_type, data = scripted.streamed(api, BODY, said)
    reply = read_request(PATHS[api], BODY).reply()
    reader = stream_reader(reply, content_type)
    assert (
        b"".join(reader.feed(data[at : at + size]) for at in range(0, len(data), size)) + reader.flush()
        == data
    )
    cost, (call,) = reply.outcome()
    assert (cost.usage, type(call), json.loads(call.arguments)) == (
        Usage(1000, 50, 600),
        ToolCall,
        {"q": "東京"},
    )


def test_ollamas_lines_are_metered():
    reply = read_request("/api/chat", {"model": "llama3.2", "stream": True}).reply()
    stream_reader(reply, "application/x-ndjson").feed(
        b'{"done":false}\n{"prompt_eval_count":7,"eval_count":3}\n'
    )
    assert reply.outcome()[0].usage == Usage(7, 3)


WORDS = """
type delta message content choices output response usage candidates parts text id model index tool_calls role
message_start message_delta content_block_start content_block response.completed metadata messages input tools
contents system user tool_result finish_reason usageMetadata max_tokens n thinking
"""
KEYS = st.sampled_from(WORDS.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=3)


@pytest.mark.parametrize("api", PATHS)
@given(body=OBJECTS, events=st.lists(OBJECTS, max_size=2), whole=st.booleans())
def test_malformed_request_or_reply_is_never_free(api, body, events, whole):
    request = read_request(PATHS[api], body)
    request.call_request()
    reply = request.reply()
    for event in events:
        (reply.read_body if whole else reply.read_event)(event)
    cost, _ = reply.outcome()
    assert cost.metered or cost.guess is not None
