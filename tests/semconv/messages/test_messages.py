import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.telemetry import CHAT, answers, asks, chat, events, read, said, span
from spanbrake.regulator.events import Token, ToolCall, ToolResult, TurnComplete, TurnStart, Usage
from spanbrake.semconv import Reader, read_prompt, read_reply

QUESTION = {"role": "user", "content": "Why?"}
ARGUMENTS = '{"q":1}'
EXCHANGES = {
    "conventions": [said("assistant", asks("c", "find", q=1)), said("tool", answers("c", "found"))],
    "conventions, as the user": [
        said("assistant", asks("c", "find", q=1)),
        said("user", answers("c", "found")),
    ],
    "OpenAI chat": [
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "found"}]},
    ],
    "OpenAI responses": [
        {"type": "function_call", "id": "fc", "call_id": "c", "name": "find", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c", "output": "found"},
    ],
    "Anthropic": [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"q": 1}}],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c", "content": "found"},
                {"type": "text", "text": "<system-reminder>Keep going.</system-reminder>"},
            ],
        },
    ],
    "Vercel": [
        {
            "role": "assistant",
            "content": [{"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": {"q": 1}}],
        },
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "found"}}
            ],
        },
    ],
    "Gemini": [
        {"role": "model", "parts": [{"function_call": {"id": "c", "name": "find", "args": {"q": 1}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "find", "response": {"result": "found"}}}]},
    ],
    "Bedrock": [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c", "name": "find", "input": {"q": 1}}}],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "found"}]}}]},
    ],
    "ids that do not match": [
        said("assistant", asks("c", "find", q=1)),
        said("tool", answers("other", "found")),
    ],
}


@pytest.mark.parametrize("shape", EXCHANGES)
@pytest.mark.parametrize("encode", [json.dumps, tuple], ids=["json", "structured"])
def test_every_shape_of_tool_exchange_reads_the_same(shape, encode):
    observation = read(CHAT | {"gen_ai.input.messages": encode([QUESTION, *EXCHANGES[shape]])})
    assert observation.events == [
        TurnStart("Why?", 1, False),
        ToolResult("find", "found", False, "c", ARGUMENTS, True),
    ]


@pytest.mark.parametrize("shape", EXCHANGES)
def test_messages_of_a_request_read_as_those_of_a_span(shape):
    assert read_prompt([QUESTION, *EXCHANGES[shape]], [{"text": "Be brief."}]) == [
        TurnStart("Why?", 1, False, (), "Be brief."),
        ToolResult("find", "found", False, "c", ARGUMENTS, True),
    ]
    assert read_reply(EXCHANGES[shape][0]).calls == [ToolCall("find", ARGUMENTS, "c")]


def ran(code):
    return [{"stdout": "out", "stderr": "err", "outcome": {"type": "exit", "exit_code": code}}]


@pytest.mark.parametrize(
    ("name", "field", "output", "result", "failed"),
    [
        ("shell", "action", {"output": ran(0)}, "out\nerr", False),
        ("shell", "action", {"output": ran(2)}, "out\nerr", True),
        ("local_shell", "action", {"output": "out"}, "out", False),
        ("apply_patch", "operation", {"status": "failed", "output": "no match"}, "no match", True),
        ("computer", "actions", {"output": {"type": "computer_screenshot"}}, None, False),
    ],
)
def test_built_in_tools_of_openai_are_calls_and_results(name, field, output, result, failed):
    call = {"type": f"{name}_call", "id": "item", "call_id": "c", field: {"q": 1}}
    prompt = [call, {"type": f"{name}_call_output", "call_id": "c", **output}]
    assert read_reply([call]).calls == [ToolCall(name, ARGUMENTS, "c")]
    assert read_prompt(prompt) == [ToolResult(name, result, failed, "c", ARGUMENTS, True)]


def test_tool_that_the_provider_ran_leaves_the_reply_a_final_answer():
    call = {"type": "shell_call", "call_id": "c", "action": {}}
    output = [
        call,
        {"type": "shell_call_output", "call_id": "c", "output": ran(0)},
        said("assistant", "Done"),
    ]
    reply = read_reply(output, "resp_1")
    assert (reply.text, list(reply.calls)) == ("Done", [])


@pytest.mark.parametrize(
    "image",
    [
        lambda data: {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{data}"},
        lambda data: [{"type": "image", "source": {"type": "base64", "data": data}}],
        lambda data: [{"text": "Clicked"}, {"image": {"source": {"bytes": data}}}],
    ],
)
def test_image_result_is_short_and_changes_only_with_the_image(image):
    first, again, other = (
        read_prompt([said("tool", answers("c", image("A" * 9999 + end)))])[0].result for end in "AAB"
    )
    assert first == again != other
    assert len(first) < 40


def test_turn_is_the_last_user_message_with_six_texts_before_it():
    prompt = [said("system", "Be brief.")]
    for n in range(5):
        prompt += [said("user", f"q{n}"), *EXCHANGES["Anthropic"], said("assistant", f"a{n}")]
    observation = read(chat([*prompt, said("user", "last")], [said("assistant", "Because.")]))
    assert observation.events == [
        TurnStart("last", 6, True, ["q2", "a2", "q3", "a3", "q4", "a4"], "Be brief."),
        TurnComplete("Because."),
    ]


def test_only_the_latest_parallel_results_are_quoted_each_with_its_own_arguments():
    latest = [
        said("assistant", asks("a", "find", q=2), asks("b", "find", q=3)),
        said("tool", answers("b", "three")),
        said("tool", answers("a", "two")),
    ]
    results = events(read(chat([QUESTION, *EXCHANGES["conventions"], *latest])), ToolResult)
    assert [(r.arguments, r.result) for r in results] == [('{"q":3}', "three"), ('{"q":2}', "two")]


def test_parallel_calls_that_share_one_id_keep_their_own_arguments():
    calls = said("assistant", asks("0", "find", q=1), asks("0", "find", q=2))
    results = events(
        read(chat([QUESTION, calls, said("tool", answers("0", "a"), answers("0", "b"))])), ToolResult
    )
    assert [(r.arguments, r.result) for r in results] == [('{"q":1}', "a"), ('{"q":2}', "b")]


@pytest.mark.parametrize("words", ["And then?", {"type": "text"}], ids=["content on", "content off"])
def test_words_joined_to_a_result_begin_a_turn(words):
    prompt = [QUESTION, said("assistant", asks("c", "find")), said("user", answers("c", "found"), words)]
    turn, result = read(chat(prompt)).events
    assert (turn.index, turn.opens, result.name) == (2, True, "find")


@pytest.mark.parametrize(
    "text", ["For context: [helper] said: hi", "1 error\n\nFix the errors and try again."]
)
def test_framework_speaking_as_the_user_begins_no_turn(text):
    (turn,) = read(chat([QUESTION, said("assistant", "{"), said("user", text)])).events
    assert (turn.text, turn.index, turn.opens) == ("Why?", 1, False)


@pytest.mark.parametrize(
    ("response", "failed"),
    [
        ("Error: no such order", True),
        ("requests.ConnectionError: refused", True),
        ("Traceback (most recent call last):", True),
        ({"error": "denied"}, True),
        ({"type": "error-text", "value": "denied"}, True),
        ({"content": [{"type": "text", "text": "denied"}], "isError": True}, True),
        ({"error": None, "rows": 3}, False),
        ("Errors found: 0", False),
        ("The log says Error: disk full", False),
    ],
)
def test_quoted_result_fails_only_by_a_flag_or_unmistakable_text(response, failed):
    prompt = [said("assistant", asks("c", "find")), said("tool", answers("c", response))]
    assert read(chat(prompt)).events[0].failed is failed


def test_reply_that_asks_for_a_tool_is_no_final_answer():
    assert read(chat(reply=[said("assistant", "Let me see.", asks("c", "find", q=1))])).events == [
        ToolCall("find", ARGUMENTS, "c")
    ]
    unlisted = chat(reply=[said("assistant", "Let me see.")]) | {
        "gen_ai.response.finish_reasons": ["tool_calls"]
    }
    assert read(unlisted).events == []


@pytest.mark.parametrize(("response_id", "calls"), [("", ["a"]), ("resp_1", ["a", "b"])])
def test_second_message_is_another_choice_except_under_the_responses_api(response_id, calls):
    reply = [said("assistant", asks(name, "find")) | {"finish_reason": "tool_call"} for name in "ab"]
    observation = read(chat(reply=reply) | {"gen_ai.response.id": response_id})
    assert [call.call_id for call in observation.events] == calls


def test_truncated_messages_keep_the_usage_and_the_names_of_the_calls():
    whole = chat(
        [QUESTION], [said("assistant", asks("a", "find", q=1), asks("b", "write", path="p", text="x" * 99))]
    )
    cut = {key: value[:-25] if key.endswith("messages") else value for key, value in whole.items()}
    observation = read(cut | {"gen_ai.usage.input_tokens": 9})
    assert observation.events == [ToolCall("find", ARGUMENTS, "a"), ToolCall("write", None, "b")]
    assert (observation.cost.usage, observation.faults) == (Usage(9), ["messages"])


def test_nan_and_half_a_surrogate_pair_do_not_cost_the_messages():
    prompt = [
        said("user", "cut \ud83d"),
        said("assistant", asks("c", "f")),
        said("tool", answers("c", [float("nan")])),
    ]
    turn, result = read(chat(prompt)).events
    assert (turn.text, result.result) == ("cut ?", "[null]")


def test_deep_nesting_costs_only_the_messages():
    deep = "[" * 200_000 + "]" * 200_000
    observation = read(
        CHAT | {"gen_ai.input.messages": deep, "gen_ai.output.messages": deep, "gen_ai.usage.input_tokens": 9}
    )
    assert (observation.cost.usage, observation.faults) == (Usage(9), ["messages"])


def test_tokens_of_the_first_choice_come_before_the_answer():
    logprobs = {
        "content": [{"token": "Yes", "logprob": -0.5, "top_logprobs": [{"token": "No", "logprob": -1}]}]
    }
    observation = read(chat(reply=[said("assistant", "Yes") | {"logprobs": logprobs}]))
    assert observation.events == [Token("Yes", -0.5), TurnComplete("Yes")]


STEPS = [[said("user", "more")], [said("assistant", "so")], *EXCHANGES.values()]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 3)), max_size=12))
def test_a_long_history_reads_the_same_whatever_came_before_it(steps):
    reader, history = Reader(), [said("user", "x" * 9000)]
    for step, forgotten in steps:
        history = history[: max(1, len(history) - forgotten // 2)] + step
        assert reader.span(span(chat(history))) == read(chat(history))


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.sampled_from("ab"), st.integers(0, 4)), max_size=12))
def test_a_sliding_window_reads_the_same_whatever_came_before_it(steps):
    reader, history = Reader(), [said("user", "x" * 9000)]
    reader.span(span(chat(history)))
    for step, letter, dropped in steps:
        history = [history[0], *history[1 + dropped :], said("assistant", letter * 3000), *step]
        # With no usage, the guess counts every message.
        unmetered = {key: value for key, value in chat(history).items() if "usage" not in key}
        assert reader.span(span(unmetered)) == read(unmetered)


@given(
    st.lists(st.sampled_from("abc"), max_size=3), st.lists(st.sampled_from("abc"), max_size=3), st.booleans()
)
def test_results_pair_with_the_same_calls_in_json_as_in_dicts(asked, answered, apart):
    calls = [asks(call_id, f"find{at}", q=at) for at, call_id in enumerate(asked)]
    results = [answers(call_id, f"found {at}") for at, call_id in enumerate(answered)]
    ending = [said("tool", result) for result in results] if apart else [said("tool", *results)]
    prompt = [said("user", "Why?"), said("assistant", "Looking.", *calls), *ending]
    assert list(read(chat(prompt)).events) == read_prompt(prompt)


def test_system_prompts_of_one_length_are_told_apart():
    given = ["Be brief.", "Be witty.", "Be brief."]
    assert [read_prompt([QUESTION], text)[0].instructions for text in given] == given


@pytest.mark.parametrize(("status", "failed"), [("completed", False), ("failed", True)])
def test_a_patch_with_no_output_has_its_status_as_the_result(status, failed):
    output = {"type": "apply_patch_call_output", "call_id": "c1", "status": status}
    [result] = events(read(chat([said("user", "Fix it"), said("tool", output)])), ToolResult)
    assert (result.result, result.failed) == (status, failed)
