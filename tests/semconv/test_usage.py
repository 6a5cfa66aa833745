import pytest
from rig.telemetry import CHAT, START, chat, read, said
from spanbrake.regulator import Regulator
from spanbrake.regulator.events import Usage
from spanbrake.semconv import GAPS

NAMES = {
    "i": "input_tokens",
    "o": "output_tokens",
    "read": "cache_read.input_tokens",
    "write": "cache_creation.input_tokens",
    "think": "reasoning.output_tokens",
    "total": "total_tokens",
}


def counted(**counts):
    return CHAT | {f"gen_ai.usage.{NAMES[name]}": value for name, value in counts.items()}


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        pytest.param(
            {"i": 100, "o": 9, "read": 60, "think": 4, "total": 109}, Usage(100, 9, 60, 0, 4), id="whole"
        ),
        pytest.param(
            {"i": 20, "o": 9, "read": 60, "write": 5}, Usage(85, 9, 60, 5), id="cache exceeds input"
        ),
        pytest.param({"i": 100, "o": 9, "read": 60, "total": 169}, Usage(160, 9, 60), id="total shows cache"),
        pytest.param(
            {"i": 100, "o": 9, "think": 4, "total": 113}, Usage(100, 13, 0, 0, 4), id="total shows thinking"
        ),
        pytest.param({"i": 100, "o": 9, "think": 40}, Usage(100, 49, 0, 0, 40), id="thinking exceeds output"),
        pytest.param({"i": 100, "o": 9, "total": 139}, Usage(100, 39, 0, 0, 30), id="thinking not reported"),
        pytest.param(
            {"i": 100, "o": 9, "read": 60, "think": 4, "total": 173},
            Usage(160, 13, 60, 0, 4),
            id="both apart",
        ),
        pytest.param({"total": 12}, Usage(12), id="total alone"),
        pytest.param({"i": 10, "total": 12}, Usage(10, 2), id="no output"),
        pytest.param({"i": "100", "o": 9.0, "read": ""}, Usage(100, 9), id="strings and floats"),
        pytest.param({"i": 0, "o": 0}, None, id="zeros"),
    ],
)
def test_usage_is_converted_to_include_cache_and_reasoning(counts, usage):
    observation = read(counted(**counts))
    assert (observation.cost.usage, observation.faults) == (usage, ())


def test_unreported_cache_in_a_claude_total_is_not_priced_as_output():
    observation = read(counted(i=100, o=9, total=5109) | {"gen_ai.request.model": "anthropic.claude-3-haiku"})
    assert observation.cost.usage == Usage(100, 9)


def test_old_names_are_read():
    old = {"gen_ai.usage.prompt_tokens": 7, "gen_ai.usage.completion_tokens": 3}
    cost = read({"gen_ai.system": "OpenAI", "gen_ai.request.model": "gpt-4o", **old}).cost
    assert (cost.operation, cost.provider, cost.usage) == ("chat", "openai", Usage(7, 3))


@pytest.mark.parametrize("bad", [-1, 10**15, 10**400, "many", float("nan"), float("inf"), 1.5, True, [1]])
def test_malformed_count_costs_only_that_field(bad):
    observation = read(counted(i=100, o=bad))
    assert (observation.cost.usage, observation.faults) == (Usage(100), ["usage"])


@pytest.mark.parametrize(
    ("given", "kept"),
    [((5, START), (0, START)), ((START, 2**63), (START, 0)), ((START + 1, START), (START, START))],
)
def test_absurd_time_costs_only_that_field(given, kept):
    observation = read(counted(i=100), start=given[0], end=given[1])
    assert ((observation.start, observation.end), observation.faults, observation.cost.usage) == (
        kept,
        ["time"],
        Usage(100),
    )


def test_unmetered_call_is_guessed_from_its_text():
    observation = read(chat([said("user", "x" * 3000)], [said("assistant", "語" * 100)]))
    assert (observation.cost.usage, observation.cost.guess, observation.gaps) == (
        None,
        Usage(1004, 104),
        ["no_usage"],
    )


def test_unmetered_call_with_only_its_reply_is_charged_that_and_the_assumed_prompt():
    regulator = Regulator()
    regulator.ingest([read(chat(reply=[said("assistant", "x" * 288)]) | {"session.id": "s"})])
    # 8,000 tokens at $2.50 and 100 at $10 a million.
    assert regulator.session("s")["estimated_usd"] == "0.021"


def test_unmetered_completion_is_guessed_from_its_text():
    completion = {"openinference.span.kind": "LLM", "llm.prompts": ["x" * 300], "output.value": "x" * 30}
    assert read(completion | {"llm.model_name": "gpt-4o"}).cost.guess == Usage(104, 14)
    assert read(completion | {"llm.model_name": "gpt-4o"}, failed=True).cost.guess is None


def test_request_that_fails_validation_at_once_is_free():
    assert read(CHAT | {"error.type": "ValidationError"}, failed=True, end=START + 10**6).cost.guess is None


@pytest.mark.parametrize(
    ("evidence", "estimate"),
    [
        ({}, "0"),
        ({"gen_ai.response.id": "req_1"}, "0"),
        # The prompt is 400 tokens at $2.50 a million. The reply is 100 tokens, or 201 for its second, at $10.
        (chat(reply=[said("assistant", "x" * 288)]), "0.002"),
        ({"gen_ai.response.id": "chatcmpl-1"}, "0.00301"),
        ({"gen_ai.response.id": "chatcmpl-1", "gen_ai.request.max_tokens": 16}, "0.00116"),
        ({"error.type": "openai.LengthFinishReasonError"}, "0.00301"),
        ({"error.type": "pydantic_core.ValidationError"}, "0.00301"),
        ({"error.type": "ParamValidationError"}, "0"),
    ],
)
def test_failed_call_is_free_unless_the_model_had_begun_to_answer(evidence, estimate):
    failed = chat([said("user", "x" * 1188)]) | {"session.id": "s", "error.type": "APIError"}
    regulator = Regulator()
    regulator.ingest([read(failed | evidence, failed=True)])
    assert (regulator.session("s")["cost_usd"], regulator.session("s")["estimated_usd"]) == ("0", estimate)


def test_claudes_span_with_no_output_count_is_charged_an_estimate_for_it():
    regulator = Regulator()
    started = CHAT | {"gen_ai.usage.input_tokens": 400, "session.id": "s"}
    regulator.ingest([read(started, scope="com.anthropic.sdk.python")])
    assert (regulator.session("s")["cost_usd"], regulator.session("s")["estimated_usd"]) == (
        "0.001",
        "0.00201",
    )


def test_response_model_goes_before_the_request_model():
    cost = read(CHAT | {"gen_ai.response.model": "gpt-4o-2024-08-06"}).cost
    assert (cost.model, cost.request_model) == ("gpt-4o-2024-08-06", "gpt-4o")


@pytest.mark.parametrize(
    ("operation", "charged_as"),
    [("embeddings", "embeddings"), ("invoke_agent", "agent"), ("rerank", "agent"), ("fetch_response", None)],
)
def test_operation_decides_how_usage_is_charged(operation, charged_as):
    cost = read(counted(i=5) | {"gen_ai.operation.name": operation}).cost
    assert (cost and cost.operation) == charged_as


def test_agent_span_has_no_cost_without_usage_and_never_repeats_messages():
    observation = read(
        chat([said("user", "Hi")], [said("assistant", "Hello")]) | {"gen_ai.operation.name": "invoke_agent"}
    )
    assert (observation.cost, observation.events) == (None, ())


def test_span_that_only_mentions_a_model_is_no_call():
    assert read({"gen_ai.request.model": "gpt-4o"}).cost is None


@pytest.mark.parametrize(
    ("attributes", "more", "error"),
    [
        ({"error.type": "timeout"}, {}, "timeout"),
        ({}, {"failed": True, "events": [("exception", {"exception.type": "a.Boom"})]}, "a.Boom"),
        ({}, {"failed": True, "status_message": "RateLimitError: my secret prompt"}, "RateLimitError"),
        ({}, {"failed": True, "status_message": "my secret prompt"}, "error"),
    ],
)
def test_failed_call_names_the_kind_of_error_and_never_its_text(attributes, more, error):
    observation = read(CHAT | attributes, **more)
    assert (observation.cost.error, observation.gaps) == (error, [])


def test_the_guards_refusal_is_neither_a_call_nor_a_failure():
    refusal = {"error.type": "spanbrake.guard.BrakeError"}
    assert read(CHAT | refusal, failed=True).cost is None
    tool = read(
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "delegate"} | refusal, failed=True
    )
    assert not tool.events[0].failed


@pytest.mark.parametrize(
    ("counts", "state", "gaps"),
    [
        ({"i": 2000}, "", ["no_content", "no_cache_figures"]),
        ({"i": 2000, "read": 0}, "ot=th:0", ["no_content"]),
        ({"i": 20}, "x=1,ot=rv:abc;th:e666", ["no_content", "sampled"]),
    ],
)
def test_gaps_say_what_the_span_leaves_out(counts, state, gaps):
    assert read(counted(**counts), trace_state=state).gaps == gaps
    assert set(gaps) <= set(GAPS)


def failure(kind, *causes, **more):
    trace = "\n".join(
        f"Traceback (most recent call last):\n  raise ConnectError\n{name}: x" for name in causes
    )
    return {"events": [("exception", {"exception.type": kind, "exception.stacktrace": trace})], **more}


@pytest.mark.parametrize(
    ("how", "billed"),
    [
        (failure("openai.APITimeoutError", "httpx.ReadTimeout"), True),
        (failure("client_timeout_error"), True),
        (failure("asyncio.exceptions.CancelledError"), True),
        (failure("openai.APIConnectionError", "httpx.RemoteProtocolError"), True),
        (failure("openai.InternalServerError", status_message="Error code: 504 - upstream"), True),
        (failure("524"), True),
        (failure("openai.APITimeoutError", "httpx.ConnectTimeout"), False),
        (failure("openai.APITimeoutError", end=START + 10**6), False),
        (failure("openai.APIConnectionError", "httpx.ConnectError"), False),
        (failure("openai.APIConnectionError"), False),
        (failure("openai.RateLimitError", "openai.APITimeoutError"), False),
        (failure("openai.BadRequestError", status_message="Error code: 400 - timeout must be 504"), False),
    ],
)
def test_call_that_was_sent_and_never_answered_is_charged_an_estimate(how, billed):
    cost = read(chat([said("user", "x" * 1188)]), failed=True, **how).cost
    assert cost.guess == (Usage(400, 201) if billed else None)


def test_error_that_is_recorded_as_a_plain_exception_is_known_by_its_text():
    def cost(text):
        raised = [("exception", {"exception.type": "Exception", "exception.message": text})]
        return read(chat([said("user", "x" * 1188)]), failed=True, events=raised).cost

    assert cost("APITimeoutError('Request timed out.')").guess == Usage(400, 201)
    assert (cost("RateLimitError('Slow down')").error, cost("secret").error) == (
        "RateLimitError",
        "Exception",
    )
    assert cost("BrakeError('circuit_break (cost_cap_reached): Stop here.')") is None


def test_timeout_in_claudes_own_span_is_charged_the_assumed_prompt():
    regulator, timed_out = Regulator(), CHAT | {"error.type": "client_timeout_error", "session.id": "s"}
    regulator.ingest([read(timed_out, failed=True, scope="com.anthropic.sdk.python")])
    # 8,000 tokens at $2.50 and 201 at $10 a million.
    assert regulator.session("s")["estimated_usd"] == "0.02201"
