import asyncio
import subprocess
import sys
from decimal import Decimal

import pytest
from openai.types.chat import ChatCompletionMessage
from rig.guarded import CONFIG, capped, usd
from spanbrake.guard import BrakeError, guarded_call
from spanbrake.regulator import Regulator, ToolCall, TurnComplete, estimate_tokens


def call_on(bench, **options):
    request = {"input_tokens": 100, "max_output_tokens": 100, "session": "s", "user": "u", **options}
    return guarded_call(bench.brake, "big", **request)


@pytest.fixture(params=["with", "async with"])
def inside(request):
    """Runs a function of the call within its block."""

    async def enter_async(call, work):
        async with call:
            work(call)

    def enter(call, work):
        if request.param == "async with":
            asyncio.run(enter_async(call, work))
        else:
            with call:
                work(call)
        return call

    return enter


def test_worst_case_is_held_and_then_replaced_by_the_real_cost(bench, inside):
    def work(call):
        assert bench.money == (0, Decimal("0.011"))
        call.record(100, 20, cache_read_tokens=50)

    inside(call_on(bench), work)
    assert bench.money == usd("0.00255")


def test_reasoning_that_exceeds_the_output_is_added_to_it(bench):
    with call_on(bench) as call:
        call.record(100, 20, reasoning_tokens=30)
    assert (bench.regulator.session("s")["output_tokens"], bench.money) == (50, usd("0.006"))


def test_flag_has_the_key_that_it_has_on_a_span(bench):
    bench.regulator.reconfigure({**CONFIG, "budgets": [{"name": "plans", "per": "trial", "calls": 9}]})
    with call_on(bench, attributes={"trial": True}):
        pass
    assert [state.key for state in bench.regulator.budgets()] == ["true"]


def test_refused_call_never_enters_its_block(bench, inside):
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        inside(call_on(bench, max_output_tokens=20_000), pytest.fail)


def failing(error, first=lambda call: None):
    def work(call):
        first(call)
        raise error

    return work


@pytest.mark.parametrize(
    ("error", "spent"),
    [
        (KeyError(), "0"),
        (ConnectionRefusedError(), "0"),
        (TimeoutError(), "0.011"),
        (ConnectionResetError(), "0.011"),
    ],
)
def test_error_is_charged_only_if_the_model_may_have_worked(bench, inside, error, spent):
    with pytest.raises(type(error)):
        inside(call_on(bench), failing(error))
    assert bench.money == usd(spent)


def test_recorded_usage_is_charged_whatever_follows(bench, inside):
    with pytest.raises(KeyError):
        inside(call_on(bench), failing(KeyError(), lambda call: call.record(100, 20)))
    assert bench.money == usd("0.003")


@pytest.mark.parametrize("work", [lambda call: None, lambda call: call.record(0, 0)])
def test_call_with_no_figures_is_not_free(bench, inside, work):
    inside(call_on(bench), work)
    assert (bench.money, bench.session["unmetered_calls"]) == (usd("0.011"), 1)


def test_released_call_is_free(bench, inside):
    inside(call_on(bench), lambda call: call.release())
    assert (bench.money, bench.session["llm_calls"]) == (usd("0"), 0)


def test_callers_own_price_is_exact(bench):
    for _ in range(10):
        with call_on(bench) as call:
            call.record(usd=0.1)
    assert bench.money == usd("1")


@pytest.mark.parametrize(
    "figures",
    [
        {"input_tokens": -1},
        {"output_tokens": 1.5},
        *({"usd": usd} for usd in (-1, "nan", float("inf"), "lots")),
    ],
)
def test_bad_figure_is_refused_by_name_and_the_call_is_still_charged(bench, figures):
    with pytest.raises(ValueError, match=next(iter(figures))), call_on(bench) as call:
        call.record(**figures)
    assert bench.money == usd("0.011")


def test_call_needs_a_size_and_is_entered_once(bench):
    with pytest.raises(TypeError, match="messages or input_tokens"):
        guarded_call(bench.brake, "big")
    with pytest.raises(ValueError, match="input_tokens"):
        call_on(bench, input_tokens=-1)
    with call_on(bench) as call, pytest.raises(RuntimeError, match="once"), call:
        pass


def test_block_is_told_the_cheaper_model():
    regulator = Regulator(capped(usd="0.001", on_exceed="degrade_model", degrade_to={"big": "small"}))
    with guarded_call(regulator, "big", messages="Hello", user="u", session="s") as call:
        assert (call.model, call.decision.kind) == ("small", "degrade_model")
        call.record(100, 20)
    assert regulator.session("s")["cost_usd"] == "0.0003"


def test_block_is_given_a_prompt_and_a_limit_that_fit():
    regulator = Regulator(capped(tokens=1000, on_exceed="truncate"))
    old = [
        {"role": "user", "content": "old " * 2000},
        ChatCompletionMessage(role="assistant", content="Yes."),
    ]
    new = [{"role": "user", "content": "New"}]
    with guarded_call(regulator, "big", messages=old + new, max_output_tokens=1000, user="u") as call:
        assert call.messages == new
        assert 64 <= call.max_output_tokens <= 1000 - estimate_tokens(new)
        call.release()
    with guarded_call(regulator, "big", input_tokens=900, max_output_tokens=1000, user="u") as call:
        assert call.max_output_tokens == 100


def test_decision_on_the_answer_is_there_after_the_block():
    regulator = Regulator({**CONFIG, "guardrail": {"output": ["napalm"]}})
    with guarded_call(regulator, "big", messages="Hello", session="s") as call:
        call.record(100, 20, events=[TurnComplete("Try napalm.")])
    assert call.decision.kind == "guardrail_block"


def test_session_is_read_from_the_same_attributes_as_on_a_span():
    regulator, named = Regulator(), {"traceloop.association.properties.session_id": "S"}
    with guarded_call(regulator, "gpt-4o", input_tokens=10, attributes=named) as call:
        call.record(10, 10)
    assert [session["id"] for session in regulator.sessions()] == ["S"]


def test_loop_in_bedrocks_messages_is_stopped():
    regulator, messages = Regulator(), [{"role": "user", "content": [{"text": "Find order 5"}]}]

    def run():
        for number in range(30):
            ids = {"toolUseId": f"c{number}"}
            with guarded_call(regulator, "gpt-4o", messages=messages, session="s") as call:
                call.record(100 + number, 10, events=[ToolCall("find", '{"id":5}', f"c{number}")])
            asked, result = (
                {**ids, "name": "find", "input": {"id": 5}},
                {**ids, "content": [{"text": "none"}]},
            )
            messages.append({"role": "assistant", "content": [{"toolUse": asked}]})
            messages.append({"role": "user", "content": [{"toolResult": result}]})

    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        run()


def test_guard_is_imported_without_pydantic():
    program = "import sys, spanbrake.guard; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
