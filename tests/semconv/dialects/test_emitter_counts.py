"""Counts and prices for shapes that the recordings lack. Each cost is worked out from the list prices."""

import json
from decimal import Decimal

import pytest
from msgspec.structs import replace
from rig.telemetry import CHAT, START, TRACE, read, record, span
from spanbrake.regulator import Regulator, totals
from spanbrake.regulator.events import SECOND, Extras, Usage
from spanbrake.semconv import RawSpan, Reader

CACHE_READ = "gen_ai.usage.cache_read.input_tokens"
COUNTS = {"gen_ai.usage.input_tokens": 900, "gen_ai.usage.output_tokens": 70}
GEMINI = {"cached_content_token_count": 400, "thoughts_token_count": 20}


def charged(*spans):
    regulator, reader = Regulator(), Reader()
    for each in spans:
        regulator.ingest([reader.span(each)])
    found = totals(regulator.sessions())
    return found["llm_calls"], found["unpriced_calls"], Decimal(found["cost_usd"])


def langfuse(**details):
    return {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps(details),
    }


def haystack(component, **usage):
    output = {"replies": [{"meta": {"model": "m", "usage": usage}}]}
    return {"haystack.component.type": component, "haystack.component.output": json.dumps(output)}


CACHED_AND_REASONED = {
    "opencode's span with no total": (
        "com.opencode",
        {
            "openinference.span.kind": "LLM",
            "llm.token_count.prompt": 500,
            "llm.token_count.completion": 50,
            "llm.token_count.prompt_details.cache_read": 400,
            "llm.token_count.completion_details.reasoning": 20,
        },
    ),
    "Langfuse with strings": (
        "",
        langfuse(input="500", input_cache_read="400", output="50", output_reasoning="20"),
    ),
    "LangSmith with metadata alone": (
        "",
        CHAT
        | {
            "langsmith.span.kind": "llm",
            "langsmith.metadata.usage_metadata": '{"input_tokens": 900, "output_tokens": 70}',
            "gen_ai.usage.input_token_details": "{'audio': None, 'cache_read': 400}",
            "gen_ai.usage.output_token_details": "{'reasoning': 20}",
        },
    ),
    "Haystack on Gemini": (
        "",
        haystack("GoogleChatGenerator", prompt_tokens=900, completion_tokens=50, total_tokens=970, **GEMINI),
    ),
    "Haystack with Gemini's own object": (
        "",
        haystack(
            "MyGenerator", prompt_token_count=900, candidates_token_count=50, total_token_count=970, **GEMINI
        ),
    ),
    "Pipecat on Gemini, from the console": (
        "",
        CHAT
        | COUNTS
        | {
            "metrics.ttfb": 0.2,
            "gen_ai.provider.name": "gcp.gemini",
            "gen_ai.usage.output_tokens": 50,
            CACHE_READ: 400,
            "gen_ai.usage.reasoning.output_tokens": 20,
        },
    ),
}


@pytest.mark.parametrize("case", CACHED_AND_REASONED)
def test_input_holds_the_cache_and_output_the_reasoning(case):
    scope, attributes = CACHED_AND_REASONED[case]
    assert read(attributes, scope=scope).cost.usage == Usage(900, 70, 400, 0, 20)


def test_langfuses_total_alone_is_counted():
    assert read(langfuse(total=900)).cost.usage == Usage(900)


def test_mlflows_usage_counts_on_a_span_of_any_type():
    attributes = {
        "mlflow.spanType": '"UNKNOWN"',
        "mlflow.llm.model": '"gpt-4o"',
        "mlflow.chat.tokenUsage": '{"input_tokens": 900, "output_tokens": 70}',
    }
    assert charged(span(attributes)) == (1, 0, Decimal("0.00295"))


def test_claude_codes_record_is_known_by_its_body_alone():
    counts = {"input_tokens": 900, "output_tokens": 70}
    logged = record("", "claude_code.api_request", counts, scope="com.anthropic.claude_code.events")
    assert [seen.cost.usage for seen in Reader().logs([logged])] == [Usage(900, 70)]


def test_cached_audio_is_a_cache_read():
    audio = {"gen_ai.usage.audio.input_tokens": 800, "gen_ai.usage.audio.cache_read.input_tokens": 400}
    assert read(CHAT | COUNTS | audio).cost.usage.cache_read_tokens == 400


@pytest.mark.parametrize(
    "attributes",
    [
        haystack("OllamaChatGenerator", prompt_tokens=900, completion_tokens=70),
        CHAT | COUNTS | {"gen_ai.request.model": "acme/new-1:free", "server.address": "openrouter.ai"},
    ],
    ids=["Haystack on Ollama", "OpenRouter"],
)
def test_a_free_model_is_not_unpriced(attributes):
    assert charged(span(attributes)) == (1, 0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_servers_counts_take_the_model_of_a_client_that_has_none(order):
    client = span(CHAT, end=START + 3 * SECOND)
    counts = COUNTS | {"gen_ai.latency.e2e": 1.0}
    server = RawSpan(TRACE, "c" * 16, client.span_id, "llm_request", START, START + SECOND, counts, {})
    assert charged(*[client, server][::order]) == (1, 0, Decimal("0.00295"))


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_reports_the_one_with_the_bill_is_believed(order):
    call = CHAT | COUNTS | {"gen_ai.response.id": "gen-1"}
    billed = call | {"gen_ai.usage.total_cost": 0.5}
    broadcast = RawSpan("d" * 32, "c" * 16, "", "", START, START + 3 * SECOND, billed, {}, "openrouter")
    assert charged(*[span(call), broadcast][::order]) == (1, 0, Decimal("0.5"))


def speech(operation, model):
    return CHAT | {"gen_ai.operation.name": operation, "gen_ai.request.model": model}


def livekit_speech(model, provider="api.openai.com", **counts):
    metadata = {"model_name": model, "model_provider": provider}
    return {"lk.tts_metrics": json.dumps({"characters_count": 1000, "metadata": metadata, **counts})}


@pytest.mark.parametrize(
    ("scope", "attributes", "unpriced", "usd"),
    [
        ("pipecat", speech("tts", "tts-1") | {"metrics.character_count": 1000}, 0, "0.015"),
        ("pipecat", speech("stt", "whisper-1") | {"metrics.audio_seconds": 59.2}, 0, "0.006"),
        ("livekit-agents", livekit_speech("tts-1"), 0, "0.015"),
        ("livekit-agents", livekit_speech("voice-9", "Acme"), 1, "0"),
    ],
)
def test_speech_is_priced_by_characters_or_seconds(scope, attributes, unpriced, usd):
    assert charged(span(attributes, scope=scope)) == (1, unpriced, Decimal(usd))


def test_speech_that_reports_tokens_is_not_charged_for_characters_too():
    seen = read(livekit_speech("gpt-4o-mini-tts", input_tokens=10, output_tokens=200))
    assert seen.cost.usage == Usage(10, 200, extras=Extras(output_audio_tokens=200))


@pytest.mark.parametrize(
    ("scope", "name", "attributes"),
    [
        ("pipecat", "stt", speech("stt", "nova-3")),
        (
            "livekit-agents",
            "user_turn",
            {"gen_ai.request.model": "nova-3", "gen_ai.provider.name": "Deepgram"},
        ),
    ],
)
def test_transcription_of_unknown_length_is_estimated_from_its_duration(scope, name, attributes):
    regulator = Regulator({"prices": {"nova-3": {"input": 0, "each": {"audio_seconds": 0.0002}}}})
    spoken = replace(span(attributes, name=name, scope=scope), start=START, end=START + 29 * SECOND + 1)
    regulator.ingest([seen := Reader().span(spoken)])
    found = totals(regulator.sessions())
    assert (found["unmetered_calls"], found["cost_usd"], found["estimated_usd"]) == (1, "0", "0.006")
    assert seen.gaps == ["no_speech_usage"]


REPLY_META = {"model": "gpt-4o", "usage": {"prompt_tokens": 900, "completion_tokens": 70}}
REPLIES = {"replies": [{"meta": REPLY_META}]}


def component(name, **recorded):
    recorded = {f"haystack.component.{key}": json.dumps(value) for key, value in recorded.items()}
    return {"haystack.component.type": name, **recorded}


@pytest.mark.parametrize("output", [REPLIES, {"summary": "Hi", "meta": REPLY_META}, REPLY_META])
def test_a_custom_haystack_component_is_charged_for_the_usage_that_it_returns(output):
    assert charged(span(component("Summariser", input={}, output=output))) == (1, 0, Decimal("0.00295"))


@pytest.mark.parametrize(
    "recorded",
    [
        {"input": REPLIES, "output": REPLIES},
        {"input": {}, "output": {"messages": REPLIES["replies"]}},
        {"input_spec": {"replies": {}}, "output_spec": {"replies": {}}},
        {"input_spec": {"query": {}}, "output_spec": {"documents": {}}},
    ],
    ids=["passes a reply on", "recalls old replies", "a router with content off", "a retriever"],
)
def test_a_haystack_component_that_calls_no_model_is_no_call(recorded):
    assert read(component("Step", **recorded)).cost is None


def test_a_haystack_component_that_wraps_a_generator_is_not_charged_again():
    outer = span(component("SuperComponent", input={}, output=REPLIES))
    attributes = component("OpenAIChatGenerator", output=REPLIES)
    inner = RawSpan(TRACE, "c" * 16, outer.span_id, "run", START, START + 1, attributes, {})
    assert charged(inner, outer) == charged(outer, inner) == (1, 0, Decimal("0.00295"))


def test_with_content_off_a_custom_haystack_generator_is_an_unmetered_call():
    seen = read(component("Writer", input_spec={"prompt": {}}, output_spec={"replies": {}}))
    assert "no_usage" in seen.gaps


@pytest.mark.parametrize(
    ("prompt", "estimated"),
    [
        (
            {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "a" * 2988},
            "0.0025",
        ),
        ({}, "0.02"),
    ],
    ids=["1,000 tokens by its text", "the assumed 8,000 tokens"],
)
def test_stream_that_counted_only_its_output_is_charged_an_estimate_for_its_input(prompt, estimated):
    counted = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o", "llm.token_count.completion": 70}
    regulator = Regulator()
    regulator.ingest([read(counted | prompt, scope="openinference.instrumentation.langchain")])
    found = totals(regulator.sessions())
    assert (found["cost_usd"], found["estimated_usd"], found["unmetered_calls"]) == ("0.0007", estimated, 1)


def test_input_that_is_not_counted_is_estimated_under_any_library():
    counted = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
    regulator = Regulator()
    regulator.ingest([read(counted | {"gen_ai.usage.output_tokens": 70})])
    found = totals(regulator.sessions())
    # 70 tokens out at $10 a million, and the assumed 8,000 in at $2.50.
    assert (found["cost_usd"], found["estimated_usd"]) == ("0.0007", "0.02")
