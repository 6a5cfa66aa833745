"""Gemini and Bedrock through their real clients and instrumentors. Only the model is scripted."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from google import genai
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.instrumentation.google_genai import GoogleGenAiSdkInstrumentor
from rig.telemetry import Recorder, events
from spanbrake.regulator.events import ToolCall, ToolResult, TurnComplete, TurnStart, Usage

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        reply = self.server.replies.pop(0)
        streamed = isinstance(reply, list)
        body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in reply) if streamed else json.dumps(reply)
        self.send_response(400 if "__type" in reply else 200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def instrument(monkeypatch):
    active = []

    def start(instrumentor, content):
        monkeypatch.setenv(CAPTURE, content)
        recorder = Recorder()
        # The Gemini instrumentor declares google-genai below 3, though it works on 3 too.
        instrumentor.instrument(
            tracer_provider=recorder.tracer_provider,
            logger_provider=recorder.logger_provider,
            skip_dep_check=True,
        )
        active.append(instrumentor)
        return recorder

    yield start
    for instrumentor in active:
        instrumentor.uninstrument()


def gemini(server):
    return genai.Client(api_key="test", vertexai=False, http_options={"base_url": server.url})


def gemini_reply(*parts, finished=True):
    usage = {"promptTokenCount": 2000, "cachedContentTokenCount": 1500, "candidatesTokenCount": 40}
    return {
        "candidates": [
            {"content": {"role": "model", "parts": parts}, **({"finishReason": "STOP"} if finished else {})}
        ],
        "usageMetadata": {**usage, "thoughtsTokenCount": 60, "totalTokenCount": 2100},
        "modelVersion": "gemini-2.5-flash",
    }


@pytest.mark.parametrize(("through", "calls", "gaps"), [("models", 1, 1), ("chats", 2, 0)])
def test_requests_that_geminis_automatic_function_calling_hides_are_a_gap(
    server, instrument, through, calls, gaps
):
    def weather(city: str) -> str:
        return "cold"

    recorder = instrument(GoogleGenAiSdkInstrumentor(), "SPAN_ONLY")
    call = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}
    server.replies = [gemini_reply(call), gemini_reply({"text": "Cold."})]
    settings = {"model": "gemini-2.5-flash", "config": {"tools": [weather]}}
    with gemini(server) as client:
        if through == "chats":
            client.chats.create(**settings).send_message("And Oslo?")
        else:
            client.models.generate_content(contents="And Oslo?", **settings)
    seen = recorder.read()
    assert sum(each.cost is not None for each in seen if each.source == "span") == calls
    assert sum("hidden_requests" in each.gaps for each in seen) == gaps


@pytest.mark.parametrize("content", ["SPAN_ONLY", "EVENT_ONLY"])
def test_gemini_parallel_calls_with_no_ids_are_paired_with_their_results(server, instrument, content):
    recorder = instrument(GoogleGenAiSdkInstrumentor(), content)
    calls = [{"functionCall": {"name": "weather", "args": {"city": city}}} for city in ("Oslo", "Lima")]
    results = [{"functionResponse": {"name": "weather", "response": {"result": r}}} for r in ("cold", "warm")]
    server.replies = [gemini_reply(*calls), gemini_reply({"text": "Hm.", "thought": True}, {"text": "Lima."})]
    contents = [{"role": "user", "parts": [{"text": "Which is warmer?"}]}]
    with gemini(server) as client:
        client.models.generate_content(model="gemini-2.5-flash", contents=contents)
        contents += [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]
        client.models.generate_content(model="gemini-2.5-flash", contents=contents)

    observation = recorder.read()
    costs = [one.cost for one in observation if one.source == "span"]
    assert [(c.model, c.usage) for c in costs] == [("gemini-2.5-flash", Usage(2000, 100, 1500, 0, 60))] * 2
    assert [(t.text, t.index, t.opens) for t in events(observation, TurnStart)] == [
        ("Which is warmer?", 1, True),
        ("Which is warmer?", 1, False),
    ]
    assert [call.name for call in events(observation, ToolCall)] == ["weather", "weather"]
    assert [(r.name, r.arguments, r.result) for r in events(observation, ToolResult)] == [
        ("weather", '{"city":"Oslo"}', "cold"),
        ("weather", '{"city":"Lima"}', "warm"),
    ]
    assert events(observation, TurnComplete) == [TurnComplete("Lima.")]


def test_gemini_stream_is_one_call_and_one_answer(server, instrument):
    recorder = instrument(GoogleGenAiSdkInstrumentor(), "SPAN_ONLY")
    server.replies = [[gemini_reply({"text": "Li"}, finished=False), gemini_reply({"text": "ma."})]]
    with gemini(server) as client:
        list(client.models.generate_content_stream(model="gemini-2.5-flash", contents="Which is warmer?"))

    (observation,) = [one for one in recorder.read() if one.source == "span"]
    assert observation.cost.usage == Usage(2000, 100, 1500, 0, 60)
    assert events(observation, TurnComplete) == [TurnComplete("Lima.")]


@pytest.fixture
def bedrock(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    session = boto3.Session(aws_access_key_id="test", aws_secret_access_key="test", region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return lambda: session.client("bedrock-runtime", endpoint_url=server.url, config=config)


def converse_twice(server, client):
    calls = [
        {"toolUse": {"toolUseId": f"t{n}", "name": "weather", "input": {"city": city}}}
        for n, city in enumerate(("Oslo", "Lima"))
    ]
    results = [
        {"toolResult": {"toolUseId": "t0", "content": [{"text": "no such city"}], "status": "error"}},
        {"toolResult": {"toolUseId": "t1", "content": [{"json": {"celsius": 24}}]}},
    ]
    usage = {"inputTokens": 3000, "outputTokens": 50, "cacheReadInputTokens": 1200, "totalTokens": 4250}
    server.replies = [
        {"output": {"message": {"role": "assistant", "content": parts}}, "stopReason": stop, "usage": usage}
        for parts, stop in ((calls, "tool_use"), ([{"text": "Lima."}], "end_turn"))
    ]
    messages = [{"role": "user", "content": [{"text": "Which is warmer?"}]}]
    client.converse(modelId=CLAUDE, messages=messages, system=[{"text": "Be brief."}])
    messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    client.converse(modelId=CLAUDE, messages=messages, system=[{"text": "Be brief."}])


def test_bedrock_input_gains_the_cache_and_its_results_are_read_once(server, instrument, bedrock):
    recorder = instrument(BotocoreInstrumentor(), "true")
    converse_twice(server, bedrock())

    observation = recorder.read()
    costs = [(one.cost.provider, one.cost.model, one.cost.usage) for one in observation if one.cost]
    assert costs == [("aws.bedrock", CLAUDE, Usage(4200, 50, 1200))] * 2
    assert [(t.index, t.opens, t.instructions) for t in events(observation, TurnStart)] == [
        (1, True, "Be brief."),
        (1, False, "Be brief."),
    ]
    assert [call.call_id for call in events(observation, ToolCall)] == ["t0", "t1"]
    assert [(r.arguments, r.result, r.failed) for r in events(observation, ToolResult)] == [
        ('{"city":"Oslo"}', "no such city", True),
        ('{"city":"Lima"}', '{"celsius":24}', False),
    ]
    assert events(observation, TurnComplete) == [TurnComplete("Lima.")]


def test_bedrock_without_content_has_one_turn_and_no_made_up_arguments(server, instrument, bedrock):
    recorder = instrument(BotocoreInstrumentor(), "false")
    converse_twice(server, bedrock())

    observation = recorder.read()
    assert [turn.index for turn in events(observation, TurnStart)] == [1, 1]
    assert [(r.name, r.arguments, r.result) for r in events(observation, ToolResult)] == [
        ("weather", None, None)
    ] * 2


def test_failed_bedrock_call_has_an_error_and_no_usage(server, instrument, bedrock):
    recorder = instrument(BotocoreInstrumentor(), "false")
    server.replies = [{"__type": "ValidationException", "message": "too long"}]
    with pytest.raises(ClientError):
        bedrock().converse(modelId=CLAUDE, messages=[{"role": "user", "content": [{"text": "Hi"}]}])

    (cost,) = [one.cost for one in recorder.read() if one.cost]
    assert (cost.error, cost.usage, cost.guess) == ("ValidationException", None, None)
