"""Shapes that the captures lack, as each library's source writes them."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from rig.telemetry import CHAT, chat, events, read, said
from spanbrake.collector.otlp import observations
from spanbrake.regulator.events import Token, ToolCall, ToolResult, TurnComplete, TurnStart, Usage
from spanbrake.semconv import Reader

TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
LLM = {"openinference.span.kind": "LLM"}
ARGUMENTS = '{"q":1}'
TOOL_MESSAGE = {"content": "down", "tool_call_id": "c", "id": "fresh", "status": "error"}


def traceloop(given, result):
    return {
        "traceloop.span.kind": "tool",
        "traceloop.entity.name": "find",
        "traceloop.entity.input": json.dumps(given),
        "traceloop.entity.output": json.dumps(result),
    }


def openinference(given, result):
    return {
        "openinference.span.kind": "TOOL",
        "tool.name": "find",
        "input.value": given,
        "output.value": result,
    }


def adk(given, result):
    return TOOL | {"gcp.vertex.agent.tool_call_args": given, "gcp.vertex.agent.tool_response": result}


TOOL_SPANS = {
    "content off": (TOOL, ToolResult("find")),
    "structured": (
        TOOL | {"gen_ai.tool.call.arguments": {"q": 1}, "gen_ai.tool.call.result": {"rows": [2]}},
        ToolResult("find", '{"rows":[2]}', arguments=ARGUMENTS),
    ),
    "JSON that only looks like a wrapper": (
        TOOL | {"gen_ai.tool.call.result": '{"type":"text","size":2,"name":"a"}'},
        ToolResult("find", '{"type":"text","size":2,"name":"a"}'),
    ),
    "OpenLLMetry decorator": (
        traceloop({"args": [], "kwargs": {"q": 1}}, "found"),
        ToolResult("find", "found", arguments=ARGUMENTS),
    ),
    "OpenLLMetry positional": (
        traceloop({"args": [1], "kwargs": {}}, 2),
        ToolResult("find", "2", arguments='{"args":[1],"kwargs":{}}'),
    ),
    "OpenLLMetry LangChain": (
        traceloop(
            {"input_str": "x", "metadata": {"step": 7}, "inputs": {"q": 1}, "kwargs": {"tool_call_id": "c"}},
            {"output": {"lc": 1, "kwargs": TOOL_MESSAGE}, "kwargs": {"tags": ["seq:7"]}},
        ),
        ToolResult("find", "down", True, "c", ARGUMENTS),
    ),
    "OpenInference LangChain": (
        openinference(ARGUMENTS, json.dumps({"type": "tool", "data": TOOL_MESSAGE})),
        ToolResult("find", "down", True, "c", ARGUMENTS),
    ),
    "OpenInference hidden": (openinference("__REDACTED__", "__REDACTED__"), ToolResult("find")),
    "ADK hidden": (adk("{}", "{}") | {"gen_ai.tool.call.id": "<not specified>"}, ToolResult("find")),
    "ADK no arguments": (adk("{}", '{"result": "found"}'), ToolResult("find", "found", arguments="{}")),
    "ADK error": (
        adk("{}", '{"error": "down"}'),
        ToolResult("find", '{"error": "down"}', True, arguments="{}"),
    ),
    "Strands hidden error": (
        TOOL
        | {
            "gen_ai.system": "strands-agents",
            "gen_ai.tool.status": "error",
            "gen_ai.tool.call.result": "[REDACTED]",
        },
        ToolResult("find", failed=True),
    ),
    "Vercel string": (
        {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "find", "ai.toolCall.result": '"found"'},
        ToolResult("find", "found"),
    ),
    "Anthropic tool runner": (
        TOOL | {"anthropic.tool_result.content": '[{"type":"text","text":"found"}]'},
        ToolResult("find", "found"),
    ),
}


@pytest.mark.parametrize("shape", TOOL_SPANS)
def test_tool_span_is_one_result_without_its_wrappers(shape):
    attributes, result = TOOL_SPANS[shape]
    observation = read(attributes)
    assert (observation.tool, list(observation.events), observation.cost) == ("tool", [result], None)


def test_failed_tool_has_its_error_as_the_result():
    raised = [("exception", {"exception.type": "KeyError", "exception.message": "q"})]
    assert read(TOOL, failed=True, events=raised).events[0] == ToolResult("find", "KeyError: q", True)


@pytest.mark.parametrize(
    ("attributes", "more", "arguments"),
    [
        (TOOL | {"mcp.method.name": "tools/call"}, {}, None),
        ({"mcp.method.name": "tools/call"}, {"name": "MCP send tools/call find"}, None),
        (
            traceloop({"tool_name": "find", "arguments": {"q": 1}}, "found"),
            {"scope": "opentelemetry.instrumentation.mcp.instrumentation"},
            ARGUMENTS,
        ),
    ],
)
def test_mcp_call_is_a_tool_of_its_own_kind(attributes, more, arguments):
    observation = read(attributes, **more)
    assert (observation.tool, observation.events[0].name, observation.events[0].arguments) == (
        "mcp",
        "find",
        arguments,
    )


@pytest.mark.parametrize(
    ("attributes", "scope"),
    [
        pytest.param({"mcp.method.name": "tools/list"}, "", id="MCP listing"),
        pytest.param(adk("N/A", "[]") | {"gen_ai.tool.name": "(merged tools)"}, "", id="ADK summary"),
        pytest.param(
            TOOL | {"pydantic_ai.tool.deferral.name": "ApprovalRequired"}, "pydantic-ai", id="deferred"
        ),
        pytest.param(
            {"gen_ai.provider.name": "anthropic", "gen_ai.request.model": "m"},
            "com.anthropic.sdk.python",
            id="count_tokens",
        ),
        pytest.param(
            CHAT | {"litellm.call_id": "1", "litellm.cache_hit": True, "gen_ai.usage.input_tokens": 5},
            "",
            id="LiteLLM cache hit",
        ),
        pytest.param(CHAT | {"gen_ai.operation.name": "embeddings"}, "gen_ai", id="Vercel embedMany"),
        pytest.param(openinference("a", "b") | {"tool.name": "handoff to b"}, "", id="handoff"),
        pytest.param({"openinference.span.kind": "CHAIN", "llm.model_name": "m"}, "", id="chain"),
    ],
)
def test_span_that_is_no_call_of_its_own_gives_nothing(attributes, scope):
    observation = read(attributes, scope=scope)
    assert (observation.cost, observation.tool, observation.events) == (None, "", ())


def test_openllmetrys_numbered_messages_are_read_in_the_order_of_their_numbers():
    attributes = {"llm.request.type": "chat", "gen_ai.request.model": "gpt-4o"}
    for n in reversed(range(11)):
        attributes |= {
            f"gen_ai.prompt.{n}.role": "assistant" if n % 2 else "user",
            f"gen_ai.prompt.{n}.content": f"m{n}",
        }
    attributes |= {
        "gen_ai.prompt.11.role": "assistant",
        "gen_ai.prompt.11.tool_calls.0.id": "c",
        "gen_ai.prompt.11.tool_calls.0.name": "find",
        "gen_ai.prompt.11.tool_calls.0.arguments": ARGUMENTS,
        "gen_ai.prompt.12.role": "user",
        "gen_ai.prompt.12.content": '[{"type": "tool_result", "tool_use_id": "c", "content": "found"}]',
        "gen_ai.completion.0.role": "thinking",
        "gen_ai.completion.0.content": "Hm.",
        "gen_ai.completion.1.role": "assistant",
        "gen_ai.completion.1.content": "Because.",
    }
    assert read(attributes).events == [
        TurnStart("m10", 6, False, ["m4", "m5", "m6", "m7", "m8", "m9"]),
        ToolResult("find", "found", False, "c", ARGUMENTS, True),
        TurnComplete("Because."),
    ]


def test_prompt_whose_start_fell_to_the_attribute_limit_tells_a_turn_only_as_it_opens():
    def tail(*roles):
        return LLM | {
            f"llm.input_messages.{place}.message.{key}": value
            for place, role in enumerate(roles, 40)
            for key, value in (("role", role), ("content", "text"))
        }

    assert len(events(read(tail("assistant", "user")), TurnStart)) == 1
    assert events(read(tail("user", "assistant", "tool")), TurnStart) == []


def test_openinference_finds_id_tier_hour_cache_and_logprobs_in_the_recorded_response():
    response = {
        "choices": [{"logprobs": {"content": [{"token": "Yes", "logprob": -0.25}]}}],
        "id": "r1",
        "usage": {"service_tier": "priority", "cache_creation": {"ephemeral_1h_input_tokens": 30}},
    }
    observation = read(
        LLM
        | {
            "output.value": json.dumps(response),
            "llm.token_count.prompt": 100,
            "llm.token_count.prompt_details.cache_write": 50,
            "llm.output_messages.0.message.content": "Yes",
        }
    )
    assert (observation.cost.response_id, observation.cost.service_tier) == ("r1", "priority")
    assert observation.cost.usage == Usage(100, 0, 0, 50, 0, 30)
    assert observation.events == [Token("Yes", -0.25), TurnComplete("Yes")]


def test_openinference_call_without_arguments_has_empty_ones():
    observation = read(LLM | {"llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "find"})
    assert observation.events == [ToolCall("find", "{}")]


def test_failed_openinference_call_takes_its_model_from_the_request():
    assert (
        read(LLM | {"llm.invocation_parameters": '{"model": "gpt-4o"}'}, failed=True).cost.model == "gpt-4o"
    )


def test_vercel_object_is_an_answer_and_its_embedding_is_a_call():
    model = {"ai.model.id": "m", "ai.model.provider": "google.vertex.chat"}
    made = read(
        model
        | {
            "ai.operationId": "ai.generateObject.doGenerate",
            "ai.response.object": ARGUMENTS,
            "ai.usage.promptTokens": 5,
            "ai.usage.completionTokens": 2,
        }
    )
    assert (made.cost.provider, made.cost.usage, made.events) == (
        "google.vertex",
        Usage(5, 2),
        [TurnComplete(ARGUMENTS)],
    )
    for operation, kind in (("ai.embedMany.doEmbed", "embeddings"), ("ai.embedMany", "agent")):
        cost = read(model | {"ai.operationId": operation, "ai.usage.tokens": 8}).cost
        assert (cost.operation, cost.usage) == (kind, Usage(8))


def test_litellm_lists_parallel_calls_as_choices():
    calls = {f"gen_ai.completion.{n}.function_call.name": name for n, name in enumerate(("find", "send"))}
    observation = read({"litellm.call_id": "1", "llm.request.type": "acompletion", **calls})
    assert observation.events == [ToolCall("find"), ToolCall("send")]


@pytest.mark.parametrize(("library", "inputs"), [("anthropic", 3000), ("langchain", 2000)])
def test_openlit_leaves_out_anthropics_cache_even_when_input_is_the_larger(library, inputs):
    counts = {"gen_ai.usage.input_tokens": 2000, "gen_ai.usage.cache_read.input_tokens": 1000}
    observation = read(
        CHAT | counts | {"gen_ai.provider.name": "anthropic"}, scope=f"openlit.instrumentation.{library}"
    )
    assert observation.cost.usage.input_tokens == inputs


@pytest.mark.parametrize(
    ("scope", "model"), [("openlit.instrumentation.langchain", ""), ("other", "anthropic")]
)
def test_providers_name_is_no_model_under_openlit(scope, model):
    named = dict.fromkeys(
        ("gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model"), "anthropic"
    )
    cost = read(CHAT | named, scope=scope).cost
    assert (cost.provider, cost.model, cost.request_model) == ("anthropic", model, model)


def test_anthropics_own_span_is_firsthand_and_pays_for_compaction():
    counts = {"gen_ai.usage.input_tokens": 10, "anthropic.usage.compaction.input_tokens": 900}
    cost = read(
        CHAT | counts | {"anthropic.usage.compaction.output_tokens": 70}, scope="com.anthropic.sdk.python"
    ).cost
    assert (cost.firsthand, cost.usage) == (True, Usage(910, 70))


def test_adks_older_span_holds_the_request_and_response():
    request = {
        "config": {"system_instruction": "Be brief."},
        "contents": [{"role": "user", "parts": [{"text": "Why?"}]}],
    }
    response = {
        "content": {"role": "model", "parts": [{"text": "So."}]},
        "logprobs_result": {"chosen_candidates": [{"token": "So.", "log_probability": -1.5}]},
    }
    observation = read(
        {
            "gen_ai.system": "gcp.vertex.agent",
            "gen_ai.request.model": "gemini-2.5-flash",
            "gcp.vertex.agent.llm_request": json.dumps(request),
            "gcp.vertex.agent.llm_response": json.dumps(response),
        }
    )
    assert observation.events == [
        TurnStart("Why?", 1, True, [], "Be brief."),
        Token("So.", -1.5),
        TurnComplete("So."),
    ]
    assert observation.cost.provider == ""


@pytest.mark.parametrize("kept", [{}, {"llm.token_count.prompt": 1000}])
def test_span_that_filled_up_before_its_usage_is_unmetered_and_its_stale_prompt_is_not_read(kept, caplog):
    asked = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Old news"}
    request = ExportTraceServiceRequest()
    span = request.resource_spans.add().scope_spans.add().spans.add(dropped_attributes_count=9)
    for key, value in (LLM | {"llm.model_name": "gpt-4o"} | asked | kept).items():
        span.attributes.add(key=key, value={"int_value" if type(value) is int else "string_value": value})
    [seen] = observations(request, Reader())
    assert (seen.cost.usage, seen.cost.guess, seen.events, seen.gaps) == (None, None, (), ["attribute_limit"])
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in caplog.text


def test_full_span_that_holds_the_request_and_the_reply_whole_is_read_from_those():
    asked = {"id": "c1", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": "c1", "content": "Nothing"},
    ]
    reply = {"model": "gpt-4o", "choices": [{"message": {"role": "assistant", "content": "No luck."}}]}
    bodies = {
        "input.value": json.dumps({"messages": messages}),
        "output.value": json.dumps(reply | {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}),
    }
    start = {"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Hi"}
    seen = read(LLM | bodies | start, dropped=9)
    assert (seen.cost.usage, seen.gaps) == (Usage(9, 2), [])
    assert [type(event) for event in seen.events] == [TurnStart, ToolResult, TurnComplete]


def test_adks_result_under_openinference_is_read_without_the_id_that_is_new_each_time():
    result = '{"id":"adk-216ea223","name":"find","response":{"result":"Nothing"}}'
    seen = read({"openinference.span.kind": "TOOL", "tool.name": "find", "output.value": result})
    assert seen.events[0].result == "Nothing"


def test_attribute_may_be_a_subclass_of_str():
    class AgentText(str):
        """What a tool of smolagents returns."""

    seen = read({"openinference.span.kind": "TOOL", "tool.name": "find", "output.value": AgentText("Found")})
    assert (seen.faults, seen.events[0].result) == ((), "Found")


def test_counting_a_prompts_tokens_is_no_model_call():
    assert read(LLM | {"llm.model_name": "claude-sonnet-4-6"}, name="messages.count_tokens").cost is None


def test_refusal_that_a_framework_only_quotes_is_no_failed_call():
    quoted = "Error getting response: {'error': 'circuit_break (cost_cap_reached): Stop.'}"
    assert read(LLM, failed=True, status_message=quoted).cost is None


def test_smolagents_result_is_no_turn_of_the_users_under_the_clients_instrumentor():
    call = "[{'id': 'c1', 'type': 'function', 'function': {'name': 'find', 'arguments': {}}}]"
    prompt = [
        said("user", "Hi"),
        said("assistant", f"Calling tools:\n{call}"),
        said("user", "Observation:\nNothing"),
    ]
    turn, result = read(chat(prompt)).events
    assert (turn.text, turn.opens, result.call_id) == ("Hi", False, "c1")
