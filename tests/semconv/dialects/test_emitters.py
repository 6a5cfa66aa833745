"""Coding agents, frameworks and gateways: what the recordings' totals do not show."""

import json
from decimal import Decimal

import pytest
from rig.telemetry import CHAT, START, TRACE, answers, asks, chat, read, record, said, span
from spanbrake.regulator import Regulator, totals
from spanbrake.regulator.events import Extras, ToolResult, TurnStart, Usage
from spanbrake.semconv import RawSpan, Reader

CLAUDE_LOGS, CLAUDE_SPANS = "com.anthropic.claude_code.events", "com.anthropic.claude_code.tracing"
SECOND = 10**9
REQUEST = {"session.id": "s", "model": "claude-sonnet-4-5", "input_tokens": 10, "output_tokens": "20"}


def logged(name, attributes, scope="", tick=0):
    return record("", None, {"event.name": name, **attributes}, tick, span_id="", scope=scope)


def claude_span(name, attributes, span_id="1", parent_id="", tick=0):
    times = (START + tick - SECOND, START + tick)
    return RawSpan(TRACE, span_id * 16, parent_id * 16, name, *times, attributes, {}, CLAUDE_SPANS)


def ingested(*items):
    regulator, reader = Regulator(), Reader()
    for item in items:
        regulator.ingest([reader.span(item)] if isinstance(item, RawSpan) else reader.logs([item]))
    return regulator.sessions()


@pytest.mark.parametrize("order", [1, -1], ids=["records first", "spans first"])
def test_like_calls_pair_one_to_one_and_the_record_is_believed(order):
    ticks = [0, SECOND, 59 * SECOND]
    stated = REQUEST | {"request_id": "req_1", "cost_usd": 0.5}
    records = [logged("api_request", stated, CLAUDE_LOGS, tick) for tick in ticks]
    spans = [
        claude_span(
            "claude_code.llm_request",
            REQUEST | {"gen_ai.response.id": "msg_1"},
            str(n),
            tick=tick + 2 * SECOND,
        )
        for n, tick in enumerate(ticks, 1)
    ]
    found = totals(ingested(*(records + spans)[::order]))
    assert (found["llm_calls"], Decimal(found["cost_usd"])) == (3, Decimal("1.5"))


@pytest.mark.parametrize(
    ("other", "tick"),
    [({"session.id": "other"}, 0), ({"output_tokens": 21}, 30 * SECOND), ({}, 700 * SECOND)],
    ids=["another session", "later with another output", "much later"],
)
def test_a_span_and_a_record_that_only_look_alike_are_two_calls(other, tick):
    unrelated = claude_span("claude_code.llm_request", REQUEST | other, tick=tick)
    assert totals(ingested(logged("api_request", REQUEST, CLAUDE_LOGS), unrelated))["llm_calls"] == 2


@pytest.mark.parametrize("order", [1, -1], ids=["record first", "span first"])
@pytest.mark.parametrize("seconds", [-590, -11, 11, 95, 590])
def test_a_span_that_ends_long_before_or_after_its_record_is_the_same_call(seconds, order):
    late = claude_span("claude_code.llm_request", REQUEST, tick=seconds * SECOND)
    assert totals(ingested(*[logged("api_request", REQUEST, CLAUDE_LOGS), late][::order]))["llm_calls"] == 1


def test_a_late_span_of_gemini_cli_pairs_though_it_leaves_out_the_thoughts():
    counts = {"input_token_count": 100, "output_token_count": 50, "thoughts_token_count": 5}
    usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 50}
    late = span(usage | {"gen_ai.operation.name": "llm_call"}, scope="gemini-cli", end=START + 40 * SECOND)
    found = totals(ingested(logged("gemini_cli.api_response", counts), late))
    assert (found["llm_calls"], found["output_tokens"]) == (1, 55)


def test_a_gateways_span_of_a_logged_call_is_not_charged_again():
    call = logged("api_request", REQUEST | {"request_id": "req_1", "duration_ms": 2000}, CLAUDE_LOGS, SECOND)
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 20, "gen_ai.response.id": "msg_1"}
    gateway = span(CHAT | usage | {"gen_ai.request.model": "claude-sonnet-4-5"})
    assert [(session["id"], session["llm_calls"]) for session in ingested(gateway, call)] == [("s", 1)]


def test_a_failed_call_counts_once_from_both_signals():
    failure = {"session.id": "s", "model": "claude-sonnet-4-5"}
    error = logged("api_error", failure | {"status_code": 529, "error": "secret"}, CLAUDE_LOGS)
    assert Reader().logs([error])[0].cost.error == "529"
    failed = claude_span("claude_code.llm_request", failure | {"success": False})
    assert totals(ingested(error, failed))["llm_calls"] == 1


def test_claude_codes_price_for_another_makers_model_is_only_an_estimate():
    (call,) = Reader().logs(
        [logged("api_request", REQUEST | {"model": "glm-5", "cost_usd": "0.25"}, CLAUDE_LOGS)]
    )
    assert (call.cost.billed_usd, call.cost.library_usd) == (None, Decimal("0.25"))


def test_claude_codes_tool_reads_the_same_from_its_record_and_its_spans():
    tool = {"session.id": "s", "tool_name": "Bash", "tool_use_id": "t"}
    given = json.dumps({"command": "make", "description": "Try again"})
    reader = Reader()
    (from_record,) = reader.logs(
        [
            logged(
                "tool_result",
                tool | {"success": "false", "error": "Failed", "tool_input": given},
                CLAUDE_LOGS,
            )
        ]
    )
    reader.span(
        claude_span("claude_code.tool.execution", tool | {"success": False, "error": "Failed"}, "8", "9")
    )
    from_span = reader.span(claude_span("claude_code.tool", tool | {"full_command": "make"}, "9"))
    assert from_record.events == from_span.events == (ToolResult("Bash", "Failed", True, "t", "make"),)


@pytest.mark.parametrize("prompt", ["<REDACTED>", "[REDACTED]", None])
def test_a_withheld_prompt_still_begins_a_turn(prompt):
    assert Reader().logs([logged("codex.user_prompt", {"prompt": prompt})])[0].events == (TurnStart(""),)


@pytest.mark.parametrize("code", [0, 2])
def test_codex_command_fails_by_its_exit_code_and_loses_its_id_and_time(code):
    status = f"Process exited with code {code}\n"
    output = f"Chunk ID: 1a2b\nWall time: 0.0310 seconds\n{status}Original token count: 4\nOutput:\nhi"
    (tool,) = Reader().logs(
        [logged("codex.tool_result", {"tool_name": "exec", "success": "true", "output": output})]
    )
    assert tool.events == (ToolResult("exec", status + "Output:\nhi", bool(code)),)


def test_codex_call_takes_the_model_of_a_turn_that_ends_after_many_spans():
    usage = {"gen_ai.usage.input_tokens": 10**6, "codex.usage.total_tokens": 10**6}
    calls = [
        RawSpan(TRACE, f"{n:016x}", "f" * 16, "call", START, START + n, usage, {}) for n in range(1, 101)
    ]
    names = {"thread.id": "s", "model": "gpt-5", "codex.turn.token_usage.input_tokens": 1}
    (session,) = ingested(*calls, RawSpan(TRACE, "f" * 16, "", "turn", START, START + SECOND, names, {}))
    assert (session["id"], list(session["models"]), Decimal(session["cost_usd"])) == ("s", ["gpt-5"], 125)


def test_gemini_adds_thoughts_to_the_output_and_its_own_tools_to_the_input():
    counts = {
        "input_token_count": 100,
        "tool_token_count": 7,
        "output_token_count": 50,
        "thoughts_token_count": 5,
    }
    (call,) = Reader().logs([logged("gemini_cli.api_response", counts)])
    assert call.cost.usage == Usage(107, 55, 0, 0, 5)


@pytest.mark.parametrize(
    ("kind", "calls"), [("consecutive_identical_tool_calls", 1), ("llm_detected_loop", 0)]
)
def test_stream_that_gemini_cli_leaves_for_a_loop_is_an_unmetered_call(kind, calls):
    record = logged("loop_detected", {"session.id": "s", "loop_type": kind}, "gemini-cli")
    assert sum(session["unmetered_calls"] for session in ingested(record)) == calls


def test_another_programs_record_with_a_coding_agents_event_name_is_no_call():
    assert Reader().logs([logged("api_request", {"model": "m", "duration_ms": 5}, "shop")]) == []


@pytest.mark.parametrize(
    ("attributes", "scope", "session"),
    [
        (CHAT | {"gen_ai.conversation.id": "resp_1"}, "agent_framework", None),
        (CHAT | {"gen_ai.conversation.id": "request-1"}, "copilot-chat", None),
        ({"codex.turn.reasoning_effort": "low", "thread.id": 4}, "codex_exec", None),
        ({"thread.id": "worker", "user.id": "ann"}, "shop", None),
        ({"mlflow.spanType": '"AGENT"', "session.id": '"s"'}, "mlflow", "s"),
    ],
)
def test_only_a_real_session_id_names_a_session(attributes, scope, session):
    assert (read(attributes, scope=scope).names or {}).get("session") == session


@pytest.mark.parametrize(("given", "provider"), [("groq.chat", "groq"), ("aws.bedrock", "aws.bedrock")])
def test_mastras_provider_loses_the_name_of_its_api(given, provider):
    assert read(CHAT | {"mastra.span.type": "model", "gen_ai.provider.name": given}).cost.provider == provider


def test_llamaindex_preparing_a_request_is_no_call():
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o"}
    assert read(attributes, name="OpenAI._prepare_chat_with_tools").cost is None
    assert read(attributes, name="OpenAI.achat").cost.model == "gpt-4o"


@pytest.mark.parametrize(
    ("details", "usage"),
    [
        (
            {
                "input": 5,
                "input_cache_read": 60,
                "input_cache_creation": 7,
                "output": 2,
                "output_reasoning": 8,
            },
            Usage(72, 10, 60, 7, 8),
        ),
        ({"input": 5, "input_cache_creation_5m": 3, "input_cache_creation_1h": 4}, Usage(12, 0, 0, 7, 0, 4)),
        ({"input": 65, "input_cached_tokens": 60, "output": 2, "total": 67}, Usage(65, 2, 60)),
        ({"input": 5, "input_priority": 5, "output": 2, "output_priority": 2}, Usage(5, 2)),
        ({"input": 5, "input_audio": 9}, Usage(14, extras=Extras(input_audio_tokens=9))),
        ({"input_tokens": 5, "cache_read_input_tokens": 60, "output_tokens": 2}, Usage(65, 2, 60)),
    ],
)
def test_langfuses_counts_are_added_up_once(details, usage):
    given = {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": json.dumps(details),
    }
    assert read(given).cost.usage == usage


def test_a_recorded_reply_gives_searches_fast_mode_region_and_advisors():
    advisor = {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 30, "output_tokens": 4}
    usage = {
        "input_tokens": 10,
        "output_tokens": 2,
        "speed": "fast",
        "inference_geo": "us",
        "iterations": [advisor],
    }
    reply = {
        "id": "m",
        "model": "claude-sonnet-4-5",
        "usage": usage | {"server_tool_use": {"web_search_requests": 3}},
    }
    cost = read({"openinference.span.kind": "LLM", "output.value": json.dumps(reply)}).cost
    assert (cost.usage, cost.service_tier, cost.region) == (
        Usage(10, 2, extras=Extras(web_searches=3)),
        "fast",
        "us",
    )
    assert [(call.model, call.usage) for call in cost.side_calls] == [("claude-opus-4-5", Usage(30, 4))]


def test_litellms_usage_repr_gives_audio_searches_fast_mode_and_region():
    usage = {
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 4},
        "prompt_tokens_details": {"audio_tokens": 6},
        "server_tool_use": {"web_search_requests": 2},
        "speed": "fast",
        "inference_geo": "us",
    }
    counts = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5}
    cost = read(CHAT | counts | {"metadata.usage_object": repr(usage)}).cost
    extras = Extras(input_audio_tokens=6, output_audio_tokens=4, web_searches=2)
    assert (cost.usage.extras, cost.service_tier, cost.region) == (extras, "fast", "us")


@pytest.mark.parametrize(
    ("attributes", "scope"),
    [
        ({"server.address": "API.groq.com"}, ""),
        ({"gen_ai.openai.api_base": "https://me:secret@api.groq.com/v1?key=secret"}, "traceloop.tracer"),
        ({"gen_ai.provider.name": "api.groq.com"}, "livekit-agents"),
    ],
)
def test_host_is_the_servers_name_alone(attributes, scope):
    assert read(CHAT | attributes, scope=scope).cost.host == "api.groq.com"


@pytest.mark.parametrize("stated", [0, -1, "free", float("nan"), 1e30, True])
def test_an_absurd_or_zero_stated_cost_leaves_the_price_to_the_list(stated):
    assert read(CHAT | {"gen_ai.usage.total_cost": stated}, scope="openrouter").cost.billed_usd is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_turn_reaches_the_session_that_only_a_duplicate_in_another_trace_names(order):
    prompt = [said("user", "Why?"), said("assistant", asks("c", "find")), said("tool", answers("c", "found"))]
    call = chat(prompt, [said("assistant", "So.")]) | {
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.response.id": "r",
    }
    named, unnamed = span(call | {"session.id": "s"}, scope="langchain"), span(call, scope="openai")
    unnamed.trace_id = "c" * 32
    sessions = ingested(*[unnamed, named][::order])
    assert [(each["id"], each["llm_calls"], each["turns"]) for each in sessions] == [("s", 1, 1)]


def stops(sessions):
    return [
        each["reason"] for one in sessions for each in one["decisions"] if each["kind"] == "circuit_break"
    ]


@pytest.mark.parametrize(("gap", "stopped"), [(20, True), (300, False)], ids=["slow model", "wait"])
def test_the_time_between_a_coding_agents_tools_is_no_wait_unless_it_is_long(gap, stopped):
    tool = {
        "conversation.id": "s",
        "tool_name": "exec",
        "arguments": "ls",
        "output": "a.py",
        "duration_ms": 5,
    }
    records = [
        logged("codex.tool_result", tool | {"call_id": f"c{n}"}, tick=n * gap * SECOND) for n in range(15)
    ]
    assert bool(stops(ingested(*records))) is stopped


def test_smolagents_code_and_its_output_are_a_tool_exchange():
    call = {
        "id": "call_3",
        "type": "function",
        "function": {"name": "python_interpreter", "arguments": "f()"},
    }
    messages = [
        ("assistant", "<code>f()</code>"),
        ("tool-call", f"Calling tools:\n{[call]}"),
        ("tool-response", "None"),
    ]
    attributes = {"openinference.span.kind": "LLM", "output.value": '{"content": "<code>f()</code>"}'}
    attributes["llm.output_messages.0.message.content"] = "<code>f()</code>"
    for place, (role, text) in enumerate(messages):
        prefix = f"llm.input_messages.{place}.message."
        attributes |= {prefix + "role": role, prefix + "contents.0.message_content.text": text}
    assert read(attributes, scope="openinference.instrumentation.smolagents").events == [
        ToolResult("python_interpreter", "None", False, "call_3", "'f()'", True)
    ]


@pytest.mark.parametrize(
    ("model", "output"),
    [
        *((model, 90) for model in ("openai/o4-mini", "gemini/gemini-2.5-pro", "gpt-5")),
        *(
            (model, 154)
            for model in ("gemini-2.5-pro", "claude-sonnet-4-6", "projects/p/locations/l/endpoints/1")
        ),
    ],
)
def test_reasoning_that_adk_adds_twice_for_openai_and_litellm_counts_once(model, output):
    usage = {"gen_ai.usage.output_tokens": 154, "gen_ai.usage.reasoning.output_tokens": 64}
    cost = read(CHAT | usage | {"gen_ai.request.model": model}, scope="gcp.vertex.agent").cost
    assert (cost.usage.output_tokens, cost.usage.reasoning_tokens) == (output, 64)


def test_genkits_embedder_is_an_unmetered_call_with_an_estimate():
    embedder = {"genkit:metadata:subtype": "embedder", "genkit:name": "openai/text-embedding-3-small"}
    [session] = ingested(span(embedder))
    assert (session["unmetered_calls"], Decimal(session["estimated_usd"]) > 0) == (1, True)


@pytest.mark.parametrize(
    ("scope", "name", "lost"), [("shop", "request", True), ("shop", "litellm_request", False)]
)
def test_litellms_call_on_the_applications_own_span_is_reported(scope, name, lost, caplog):
    call = CHAT | {"metadata.usage_object": "{}", "gen_ai.usage.input_tokens": 5}
    assert ("overwritten_calls" in read(call, scope=scope, name=name).gaps) == lost
    assert ("USE_OTEL_LITELLM_REQUEST_SPAN" in caplog.text) == lost


def test_transcription_with_no_length_is_logged(caplog):
    read({"gen_ai.request.model": "nova-3"}, scope="livekit-agents", name="user_turn")
    assert "Speech-to-text with no length of audio" in caplog.text


@pytest.mark.parametrize(("status", "failed"), [("", False), (" status='error'", True)])
def test_tool_message_that_openlit_wrote_with_str_is_read_without_its_ids(status, failed):
    written = f"content='No such order.' name='find' id='lc_fa859671' tool_call_id='call_1'{status}"
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
    [result] = read(tool | {"gen_ai.tool.call.result": written}, scope="openlit.instrumentation").events
    assert (result.result, result.failed) == ("No such order.", failed)


def langfuse_generation(usage, **metadata):
    given = {"type": "generation", "model.name": "gpt-4o", "usage_details": json.dumps(usage)}
    given |= {f"metadata.{key}": json.dumps(value) for key, value in metadata.items()}
    return {f"langfuse.observation.{key}": value for key, value in given.items()}


def test_langfuses_handler_for_langchain_is_told_from_its_wrapper_of_openai():
    usage = {"input": 100, "output": 20}
    handler = read(langfuse_generation(usage, ls_provider="openai"), scope="langfuse-sdk")
    assert handler.scope != read(langfuse_generation(usage), scope="langfuse-sdk").scope
    assert read(langfuse_generation(usage | {"total_cost": 0}, ls_provider="openai")).cost is None


@pytest.mark.parametrize(("named", "session"), [({}, "chat-7"), ({"session.id": "s"}, "s")])
def test_thread_in_langfuses_metadata_is_the_session_where_nothing_else_is(named, session):
    another_runs = {"langfuse.trace.metadata.thread_id": '"chat-8"'}
    [found] = ingested(span(langfuse_generation({"input": 100}, thread_id="chat-7") | another_runs | named))
    assert found["id"] == session


def test_reply_from_langchains_cache_is_no_call_under_langsmith():
    def call(**more):
        usage = json.dumps({"input_tokens": 100, **more})
        return read(CHAT | {"langsmith.span.kind": "llm", "langsmith.metadata.usage_metadata": usage}).cost

    assert (call().usage, call(total_cost=0)) == (Usage(100), None)


def test_langsmiths_span_has_failed_if_it_has_an_exception_whatever_its_status():
    raised = [("exception", {"exception.type": "Exception", "exception.message": "RateLimitError('Wait')"})]
    assert read(CHAT | {"langsmith.span.kind": "llm"}, events=raised).cost.error == "RateLimitError"
    assert read(CHAT, events=raised).cost.error == ""


def test_langfuses_metadata_names_a_budgets_key_without_its_json_quotes():
    given = {"langfuse.trace.metadata.tenant": '"acme"', "tenant.id": '"quoted"'}
    names = Reader(attributes=list(given)).span(span(CHAT | given)).names
    assert names == {"langfuse.trace.metadata.tenant": "acme", "tenant.id": '"quoted"'}


def test_dspys_usage_and_response_id_are_read_from_its_repr():
    counts = "input_tokens=1000, output_tokens=20, cache_read_tokens=600, cache_write_tokens=None"
    lines = ("Response(", "text='Hi',", "model='gpt-4o',", "finish_reason='stop',", f"usage=Usage({counts}),")
    written = "\n    ".join((*lines, "id='resp_1',"))
    given = {"openinference.span.kind": "LLM", "output.value": json.dumps(written)}
    cost = read(given, scope="openinference.instrumentation.dspy").cost
    assert (cost.usage, cost.response_id) == (Usage(1000, 20, 600), "resp_1")


@pytest.mark.parametrize(
    ("streamed", "counted", "cached", "is_hidden"),
    [(True, 10, 0, True), (True, 10, 3000, False), (True, 3010, 0, False), (False, 10, 0, False)],
)
def test_openlits_stream_that_counts_too_little_of_its_prompt_is_a_gap(streamed, counted, cached, is_hidden):
    given = chat([said("user", "Hi " * 3000)]) | {"gen_ai.request.stream": streamed}
    given |= {"gen_ai.usage.input_tokens": counted, "gen_ai.usage.cache_read.input_tokens": cached}
    assert ("hidden_cache" in read(given, scope="openlit.instrumentation.anthropic").gaps) == is_hidden


def test_screenshot_in_openlits_prompt_is_no_sign_of_a_hidden_cache():
    image = [{"type": "image", "source": {"type": "base64", "data": "QUJD" * 50_000}}]
    result = {"role": "user", "parts": [{"type": "tool_call_response", "id": "t", "response": str(image)}]}
    given = chat([result]) | {"gen_ai.request.stream": True, "gen_ai.usage.input_tokens": 1600}
    assert "hidden_cache" not in read(given, scope="openlit.instrumentation.anthropic").gaps


def test_cancelled_call_whose_openlit_span_has_only_its_name_is_charged_an_estimate():
    named = {"name": "chat gpt-4o", "scope": "openlit.instrumentation.openai"}
    [found] = ingested(span({"error.type": "CancelledError"}, **named))
    assert (found["llm_calls"], found["unmetered_calls"]) == (1, 1)
