"""What a request reserves, and how it is changed to fit a decision."""

import copy

import pytest
from spanbrake.regulator import Admission, Continue
from spanbrake.semconv.providers import path_for_model, prompt, read_request

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, CONVERSE = (
    "/v1beta/models/gemini-3.5-flash:generateContent",
    "/model/anthropic.claude-opus-5/converse",
)
HELLO = [{"role": "user", "content": "Hello"}]


def holding(part, key="content"):
    return [{"role": "user", key: [part]}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": holding({"type": "file", "file": {"file_id": "f"}})}),
        (CHAT, {"messages": holding({"type": "input_audio", "input_audio": {"data": "AA"}})}),
        (CHAT, {"messages": HELLO, "web_search_options": {}}),
        (RESPONSES, {"input": holding({"type": "input_file", "file_url": "https://example.com/a.pdf"})}),
        (RESPONSES, {"input": "Hi", "conversation": "conv_1"}),
        (RESPONSES, {"input": "Hi", "tools": [{"type": "file_search"}]}),
        (MESSAGES, {"messages": holding({"type": "document", "source": {"type": "url", "url": "u"}})}),
        (GEMINI, {"contents": holding({"fileData": {"mimeType": "video/mp4", "fileUri": "u"}}, "parts")}),
        (GEMINI, {"contents": [], "cachedContent": "cachedContents/1"}),
        (CONVERSE, {"messages": holding({"document": {"format": "pdf", "source": {"bytes": b"%PDF"}}})}),
    ],
)
def test_input_that_the_request_does_not_show_is_of_unknown_size(path, body):
    assert read_request(path, body).unknown_size


@pytest.mark.parametrize(
    "part",
    [
        {"type": "document", "source": {"type": "text", "data": "word " * 5000}},
        {"type": "tool_use", "input": {"type": "file", "text": "word " * 5000}},
        {"type": "thinking", "thinking": "", "signature": "QUJD" * 5000},
        {"type": "image", "source": {"type": "url", "url": "u"}},
    ],
)
def test_input_that_can_be_bounded_is_reserved_in_full(part):
    request = read_request(MESSAGES, {"model": "claude-opus-5", "messages": holding(part)})
    assert (request.unknown_size, 4784 <= request.input_tokens < 10_000) == (False, True)


def test_tools_count_with_the_instructions_that_the_provider_adds_for_them():
    tool = {"name": "find", "description": "word " * 1000, "input_schema": {"type": "object"}}
    assert read_request(MESSAGES, {"messages": HELLO, "tools": [tool]}).input_tokens > 1000 + 700


def test_message_that_was_seen_before_is_not_measured_again(monkeypatch):
    talk, measured, measure = (
        [{"role": "user", "content": f"Question {n}"} for n in range(50)],
        [],
        prompt.measure,
    )
    before = read_request(CHAT, {"messages": talk}).input_tokens
    monkeypatch.setattr(prompt, "measure", lambda content: measured.append(content) or measure(content))
    talk = copy.deepcopy(talk)
    talk[7]["content"] += " and more words than it had"
    assert read_request(CHAT, {"messages": talk}).input_tokens > before
    assert measured == [talk[7]]


ADAPTIVE = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "xhigh"}}


@pytest.mark.parametrize(
    ("path", "settings", "cheaper", "left"),
    [
        (
            MESSAGES,
            ADAPTIVE | {"speed": "fast", "max_tokens": 128_000},
            "claude-haiku-4-5",
            {"max_tokens": 64_000},
        ),
        (MESSAGES, ADAPTIVE, "claude-sonnet-4-6", ADAPTIVE | {"output_config": {"effort": "high"}}),
        (
            MESSAGES,
            {"temperature": 0, "thinking": {"type": "enabled", "budget_tokens": 2000}},
            "claude-haiku-5-5",
            {},
        ),
        (CHAT, {"reasoning_effort": "high", "temperature": 0}, "gpt-4o-mini", {"temperature": 0}),
        (CHAT, {"max_tokens": 50, "temperature": 0}, "gpt-5-mini", {"max_completion_tokens": 50}),
        (RESPONSES, {"reasoning": {"effort": "none"}}, "gpt-5-nano", {"reasoning": {"effort": "minimal"}}),
        (RESPONSES, {"reasoning": {}, "include": ["reasoning.encrypted_content"]}, "gpt-4.1-mini", {}),
        (GEMINI, {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOW"}}}, "gemini-2.5-flash", {}),
        (CONVERSE, {"additionalModelRequestFields": ADAPTIVE}, "us.anthropic.claude-haiku-4-5", {}),
        (CHAT, {"reasoning_effort": "high"}, "our-own-model", {"reasoning_effort": "high"}),
    ],
)
def test_degraded_request_has_no_setting_that_the_cheaper_model_lacks(path, settings, cheaper, left):
    given = copy.deepcopy(settings)
    request = read_request(path, given)
    assert request.obey(Admission(Continue(), "r", cheaper))
    assert (request.model, request.body, given) == (cheaper, left, settings)


@pytest.mark.parametrize(
    ("thinking", "left"), [({"type": "adaptive"},) * 2, ({"type": "enabled", "budget_tokens": 1024}, None)]
)
def test_no_signed_thinking_follows_a_cut(thinking, left):
    signed, call = (
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "tool_use", "id": "c", "name": "f"},
    )
    result = holding({"type": "tool_result", "tool_use_id": "c", "content": "ok"})
    old = [{"role": "user", "content": "old " * 2000}, {"role": "assistant", "content": [signed]}]
    talk = [*old, *HELLO, {"role": "assistant", "content": [signed, call]}, *result]
    request = read_request(
        MESSAGES, {"model": "m", "max_tokens": 2000, "thinking": thinking, "messages": talk}
    )
    assert request.obey(Admission(Continue(), "r", "m", 500, 2000))
    assert request.body["messages"] == [*HELLO, {"role": "assistant", "content": [call]}, *result]
    assert request.body.get("thinking") == left


@pytest.mark.parametrize(
    ("path", "changed"),
    [
        (GEMINI, "/v1beta/models/a%2Fb:generateContent"),
        (CONVERSE, "/model/a%2Fb/converse"),
        ("/openai/deployments/big/chat/completions", "/openai/deployments/a%2Fb/chat/completions"),
        (CHAT, CHAT),
    ],
)
def test_model_is_changed_where_the_url_names_it(path, changed):
    assert path_for_model(path, "a/b") == changed


@pytest.mark.parametrize("path", ["/v1/messages/count_tokens", "/v1/files", "/v1beta/models/m:countTokens"])
def test_other_paths_are_no_model_calls(path):
    assert read_request(path, {}) is None


def written(number, result):
    call = {"id": f"c{number}", "type": "function", "function": {"name": "find", "arguments": {"id": 5}}}
    asked = [{"type": "text", "text": f"Let me look.\nCalling tools:\n{[call]}"}]
    return [{"role": "assistant", "content": asked}, {"role": "user", "content": result}]


@pytest.mark.parametrize(
    ("said", "turn", "result"),
    [
        ("Observation:\nNone", ("Hello", 1), ("Observation:\nNone", False)),
        ("Call id: c2\nError:\nNo such id", ("Hello", 1), ("Error:\nNo such id", True)),
        ("Observation:\nNone\nNew task:\nStop", ("New task:\nStop", 2), ("Observation:\nNone", False)),
    ],
)
def test_tool_exchange_that_smolagents_writes_as_text_is_no_turn(said, turn, result):
    read = read_request(
        CHAT, {"messages": [*HELLO, *written(1, "Observation:\n7"), *written(2, said)]}
    ).prompt
    (found,) = read.results
    assert (read.turn.text, read.turn.index) == turn
    assert (found.name, found.call_id, found.result, found.failed) == ("find", "c2", *result)


def test_user_who_begins_with_the_word_observation_has_a_turn():
    talk = [*HELLO, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Observation:\nRain"}]
    assert read_request(CHAT, {"messages": talk}).prompt.turn.index == 2


@pytest.mark.parametrize(
    ("name", "is_one_model"), [("support", True), ("model-router", False), ("ModelRouter", False)]
)
def test_azure_deployment_stands_for_one_model_unless_it_is_named_as_a_router(name, is_one_model):
    request = read_request(f"/openai/deployments/{name}/chat/completions", {"messages": []})
    assert request.call_request().deployment == is_one_model


@pytest.mark.parametrize(
    ("host", "is_deployment"), [("shop.openai.azure.com", True), ("gateway.eastus.cloudapp.azure.com", False)]
)
def test_gateway_that_only_runs_on_azure_has_no_deployments(host, is_deployment):
    request = read_request("/openai/v1/chat/completions", {"model": "support", "messages": []}, host=host)
    assert request.call_request().deployment == is_deployment
