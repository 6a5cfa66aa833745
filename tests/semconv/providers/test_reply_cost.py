import copy
import random
from decimal import Decimal

import pytest
from genai_prices.data import providers
from msgspec.structs import asdict
from spanbrake.regulator import Cost, Extras, SideCall, Usage
from spanbrake.semconv.providers.usage import read_usage, reply_cost


def modalities(**counts):
    return [{"modality": name, "tokenCount": count} for name, count in counts.items()]


CHAT = {
    "id": "chatcmpl-1",
    "model": "gpt-audio",
    "service_tier": "flex",
    "usage": {
        "prompt_tokens": 700,
        "completion_tokens": 750,
        "total_tokens": 1450,
        "prompt_tokens_details": {"audio_tokens": 600, "cached_tokens": 50, "cache_write_tokens": 20},
        "completion_tokens_details": {"audio_tokens": 610, "reasoning_tokens": 30},
    },
}
RESPONSE = {
    "model": "gpt-5-mini",
    "output": [{"type": "message"}],
    "usage": {
        "input_tokens": 900,
        "output_tokens": 80,
        "input_tokens_details": {"cached_tokens": 100, "cache_write_tokens": 700},
        "output_tokens_details": {"reasoning_tokens": 60},
    },
}
MESSAGE = {
    "model": "claude-opus-5",
    "usage": {
        "input_tokens": 5000,
        "output_tokens": 600,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_1h_input_tokens": 100},
        "server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2},
        "output_tokens_details": {"thinking_tokens": 40},
    },
}
GEMINI = {
    "modelVersion": "gemini-3-flash-preview",
    "responseId": "g1",
    "usageMetadata": {
        "promptTokenCount": 1000,
        "toolUsePromptTokenCount": 50,
        "cachedContentTokenCount": 400,
        "candidatesTokenCount": 1200,
        "thoughtsTokenCount": 70,
        "promptTokensDetails": modalities(TEXT=100, AUDIO=600, IMAGE=100, DOCUMENT=150, VIDEO=50),
        "cacheTokensDetails": modalities(AUDIO=300),
        "candidatesTokensDetails": modalities(IMAGE=1120),
    },
}
CONVERSE = {
    "output": {"message": {}},
    "usage": {
        "inputTokens": 900,
        "outputTokens": 20,
        "totalTokens": 1420,
        "cacheReadInputTokens": 200,
        "cacheWriteInputTokens": 300,
        "cacheDetails": [{"ttl": "5m", "inputTokens": 180}, {"ttl": "1h", "inputTokens": 120}],
    },
}
IMAGES = {
    "data": [{"b64_json": "AA=="}],
    "usage": {
        "input_tokens": 90,
        "output_tokens": 4200,
        "input_tokens_details": {"text_tokens": 20, "image_tokens": 70},
        "output_tokens_details": {"text_tokens": 40, "image_tokens": 4160},
    },
}
XAI = {
    "usage": {
        "prompt_tokens": 30,
        "completion_tokens": 100,
        "total_tokens": 170,
        "completion_tokens_details": {"reasoning_tokens": 40},
    }
}


@pytest.mark.parametrize(
    ("provider", "flavor", "reply"),
    [
        ("openai", "chat", CHAT),
        ("openai", "responses", RESPONSE),
        ("openai", "images", IMAGES),
        ("anthropic", "default", MESSAGE),
        ("google", "default", GEMINI),
        ("aws", "default", CONVERSE),
        ("x-ai", "chat", XAI),
    ],
)
def test_counts_agree_with_the_extractors_of_genai_prices(provider, flavor, reply):
    _, theirs = next(each for each in providers if each.id == provider).extract_usage(
        reply, api_flavor=flavor
    )
    ours = asdict(reply_cost(reply).usage)
    ours |= asdict(ours.pop("extras") or Extras())
    ours["output_reasoning_tokens"] = ours.pop("reasoning_tokens")
    assert ours == {name: theirs.reported_value(name) for name in ours}


def test_reply_names_the_call_and_the_caller_names_the_host():
    cost = reply_cost(CHAT, host="api.openai.com", provider="openai", request={"model": "alias"})
    assert (cost.model, cost.request_model, cost.response_id) == ("gpt-audio", "alias", "chatcmpl-1")
    assert (cost.provider, cost.host, cost.service_tier) == ("openai", "api.openai.com", "flex")
    assert reply_cost(CONVERSE, request_model="nova").model == "nova"
    assert reply_cost(GEMINI).response_id == "g1"


def test_plain_text_has_no_extras():
    reply = {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"audio_tokens": 0}}}
    assert reply_cost(reply) == Cost(usage=Usage(9))


def test_embeddings_are_told_by_their_data():
    cost = reply_cost({"data": [{"embedding": [0.1]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}})
    assert (cost.operation, cost.usage) == ("embeddings", Usage(8))


def test_gateway_that_adds_anthropics_keys_has_counted_the_cache_already():
    stated = {"prompt_tokens": 1000, "completion_tokens": 5, "cache_read_input_tokens": 300}
    assert read_usage(stated) == Usage(1000, 5, 300)


def test_twelve_hour_writes_are_kept_apart():
    details = {"cache_write_tokens": 90, "cache_write_tokens_details": {"ttl_12h_tokens": 60}}
    usage = read_usage({"input_tokens": 100, "input_tokens_details": details})
    assert usage == Usage(100, cache_write_tokens=90, extras=Extras(cache_write_12h_tokens=60))


@pytest.mark.parametrize(
    ("reply", "request_body", "tier", "region"),
    [
        ({"usage": {"service_tier": "standard", "speed": "fast", "inference_geo": "us"}}, {}, "fast", "us"),
        ({"usage": {"speed": "standard", "inference_geo": "global"}}, {"speed": "fast"}, "", ""),
        ({"service_tier": "default"}, {"service_tier": "priority"}, "default", ""),
        ({}, {"service_tier": "priority", "inference_geo": "us"}, "priority", "us"),
        ({"usageMetadata": {"trafficType": "ON_DEMAND_PRIORITY"}}, {}, "priority", ""),
        ({"serviceTier": {"type": "flex"}}, {}, "flex", ""),
    ],
)
def test_tier_and_region_are_the_replys_else_the_requests(reply, request_body, tier, region):
    cost = reply_cost(reply, request=request_body)
    assert (cost.service_tier, cost.region) == (tier, region)


def step(kind, inputs, outputs, model=None):
    return {"type": kind, "model": model, "input_tokens": inputs, "output_tokens": outputs}


def test_advisor_is_a_side_call_and_compaction_is_the_models_own():
    steps = [step("compaction", 700, 30), step("advisor_message", 200, 16, "big"), step("message", 410, 5)]
    cost = reply_cost({"usage": {"input_tokens": 410, "output_tokens": 5, "iterations": steps}})
    assert (cost.usage, cost.side_calls) == (Usage(1110, 35), (SideCall("big", Usage(200, 16)),))


@pytest.mark.parametrize(
    ("category", "outputs", "billed"), [("bio", 0, True), ("cyber", 0, False), ("cyber", 9, True)]
)
def test_attempt_that_declined_is_charged_only_where_anthropic_bills_it(category, outputs, billed):
    steps = [
        step("message", 535, outputs, "a"),
        step("message", 1, 1, "b"),
        step("fallback_message", 4, 2, "b"),
    ]
    reply = {
        "content": [{"type": "fallback", "from": {"model": "a"}, "trigger": {"category": category}}],
        "usage": {"input_tokens": 5, "output_tokens": 3, "iterations": steps},
    }
    assert reply_cost(reply).side_calls == (SideCall("a", Usage(535, outputs)),) * billed


def test_hosted_tools_are_counted_from_the_output_unless_the_reply_counts_them():
    output = [
        {"type": "web_search_call", "action": {"type": "search"}},
        {"type": "web_search_call", "action": {"type": "open_page"}},
        {"type": "file_search_call"},
        *[{"type": "code_interpreter_call", "container_id": "c"}] * 2,
    ]
    reply = RESPONSE | {"output": output}
    assert reply_cost(reply).usage.extras == Extras(web_searches=1, file_searches=1, code_executions=1)
    counted = reply | {"tool_usage": {"web_search": {"num_requests": 0}, "image_gen": {"output_tokens": 0}}}
    assert reply_cost(counted).usage.extras.web_searches == 0
    assert reply_cost(counted).side_calls == ()


def test_image_tool_is_a_side_call_on_the_model_that_the_request_names():
    reply = RESPONSE | {"output": [{"type": "image_generation_call", "status": "completed"}]}
    assert reply_cost(reply).side_calls == (SideCall("gpt-image-1", Usage(extras=Extras(images=1))),)
    reply["tool_usage"] = {"image_gen": {"input_tokens": 50, "output_tokens": 4160}}
    request = {"tools": [{"type": "image_generation", "model": "gpt-image-1.5"}]}
    drawn = Usage(50, 4160, extras=Extras(output_image_tokens=4160))
    assert reply_cost(reply, request=request).side_calls == (SideCall("gpt-image-1.5", drawn),)


def test_model_that_wrote_an_svg_is_a_side_call():
    svg = {"model": "gpt-5", "input_tokens": 10, "output_tokens": 90, "reasoning_tokens": 5}
    assert reply_cost(IMAGES | {"svg_usage": svg}).side_calls == (SideCall("gpt-5", Usage(10, 90, 0, 0, 5)),)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 2)])
def test_grounding_is_billed_by_the_prompt_before_gemini_3(model, searches):
    grounded = {
        "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}],
        "modelVersion": model,
    }
    assert reply_cost(GEMINI | grounded).usage.extras.web_searches == searches


@pytest.mark.parametrize(
    ("reply", "request_body", "extras"),
    [
        ({"data": [{"url": "u"}, {"url": "v"}]}, {}, Extras(images=2)),
        ({"text": "hi", "usage": {"type": "duration", "seconds": 8.2}}, {}, Extras(audio_seconds=9)),
        ({"text": "hi", "duration": 61.0}, {}, Extras(audio_seconds=61)),
        ({}, {"voice": "alloy", "input": "Hello"}, Extras(input_characters=5)),
        ({"usage_info": {"pages_processed": 4}}, {}, Extras(pages=4)),
    ],
)
def test_call_with_no_tokens_is_metered_in_its_own_unit(reply, request_body, extras):
    cost = reply_cost(reply, request=request_body)
    assert cost.usage == Usage(extras=extras)
    assert cost.metered


@pytest.mark.parametrize(
    ("host", "stated", "billed", "library"),
    [
        ("openrouter.ai", {"cost": 0.00115}, "0.00115", None),
        ("proxy", {"cost": 0.002, "is_byok": False}, "0.002", None),
        ("", {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, "1.05", None),
        ("openrouter.ai", {"cost": 0.05, "is_byok": True}, None, None),
        ("litellm.internal", {"cost": 0.002}, None, "0.002"),
        ("", {"cost": {"total_cost": 0.006}}, "0.006", None),
        ("", {"cost_in_usd_ticks": 37_756_000}, "0.0037756", None),
        ("openrouter.ai", {"cost": -1}, None, None),
        ("openrouter.ai", {"cost": float("nan")}, None, None),
    ],
)
def test_stated_cost_is_ranked_by_who_stated_it(host, stated, billed, library):
    cost = reply_cost({"usage": {"prompt_tokens": 1, **stated}}, host=host)
    assert (cost.billed_usd, cost.library_usd) == (billed and Decimal(billed), library and Decimal(library))


@pytest.mark.parametrize("inputs", [-5, "many", 1.5, 10**30, [1]])
def test_malformed_count_leaves_the_call_unmetered_and_not_cheap(inputs):
    assert not reply_cost({"usage": {"prompt_tokens": inputs, "completion_tokens": 1}}).metered


def test_no_value_anywhere_in_a_reply_raises():
    draw = random.Random(7)
    odd = [None, -1, 10**8, 10**400, 1e308, float("inf"), "x", "", [], {}, [None], [{}], {"a": []}, True]
    steps = [
        step(kind, 5, 5, "m") for kind in ("compaction", "advisor_message", "message", "fallback_message")
    ]
    rich = {
        "output": [
            {"type": f"{kind}_call"} for kind in ("web_search", "image_generation", "code_interpreter")
        ],
        "tool_usage": {"web_search": {"num_requests": 1}, "image_gen": {"output_tokens": 4}},
        "content": [{"type": "fallback", "from": {"model": "m"}}],
        "usage": MESSAGE["usage"] | {"iterations": steps, "cost": 1, "is_byok": True, "seconds": 1},
    }
    metered = 0
    for _ in range(3000):
        reply = node = copy.deepcopy(draw.choice([CHAT, GEMINI, CONVERSE, IMAGES, rich, rich]))
        while True:
            key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or not node[key] or draw.random() < 0.2:
                break
            node = node[key]
        node[key] = draw.choice(odd)
        metered += reply_cost(reply, request=reply).metered
    assert 0 < metered < 3000
