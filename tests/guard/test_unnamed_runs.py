"""A run that nothing names is still one session, or the log says that it is not."""

import asyncio
from contextlib import nullcontext

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from rig.application import Application
from rig.guarded import HELLO, PRICES, ask, plain_client, served
from rig.model import Reply, always_call
from spanbrake.guard import BrakeError, guard, guard_all
from spanbrake.regulator import Regulator

pytestmark = pytest.mark.usefixtures("steady_clock")

THREE_CALLS = {"prices": PRICES, "budgets": [{"name": "cap", "calls": 3}]}
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {}}}]
REPORTED = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "big",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
}


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return f"Order {order_id} was not found."


@pytest.fixture
def regulator():
    return Regulator(THREE_CALLS)


@pytest.fixture(params=["in process", "sidecar"])
def run(request, regulator, provider_env):
    """Runs a LangGraph agent with no thread, no span and no instrumentor."""
    agent = create_agent(ChatOpenAI(model="big", max_tokens=100), [lookup_order])
    with served(regulator) if request.param == "sidecar" else nullcontext(regulator) as brake:
        handle = guard_all(brake)
        yield lambda: agent.ainvoke({"messages": [("user", "Where is my order?")]})
        handle.remove()


def test_cap_on_a_session_stops_it(run, model, regulator, caplog):
    model.script(*[always_call] * 20, "Never stopped.")
    with pytest.raises(BrakeError, match="cost_cap_reached") as refusal:
        asyncio.run(run())
    assert len(model.requests) == regulator.session(refusal.value.decision.session)["llm_calls"] == 3
    assert "Nothing shows" not in caplog.text


def test_loop_is_stopped(run, model, regulator):
    regulator.reconfigure({"prices": PRICES})
    model.script(*[always_call] * 20, "Never stopped.")
    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        asyncio.run(run())


def test_runs_side_by_side_on_one_question_are_sessions_of_their_own(run, regulator):
    async def many():
        return await asyncio.gather(*(run() for _ in range(12)))

    assert {state["messages"][-1].text for state in asyncio.run(many())} == {"Done."}
    assert [session["llm_calls"] for session in regulator.sessions()] == [2] * 12


@pytest.fixture
def client(model, regulator, monkeypatch):
    """Its server gives every tool call the same id, which says no more than Gemini's lack of one."""
    monkeypatch.setattr("rig.model._ids", iter(lambda: 0, 1))
    model.script(always_call)
    return guard(plain_client(model, "chat", max_retries=0), regulator)


def step(client, messages):
    """The messages after one more tool call and its result."""
    asked = ask(client, "chat", messages, tools=TOOLS).choices[0].message
    return [*messages, asked, {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "x"}]


def test_runs_whose_calls_have_no_ids_of_their_own_go_by_their_messages(client, regulator, caplog):
    runs = [HELLO] * 4
    for _ in range(3):
        runs = [step(client, messages) for messages in runs]
    assert [session["llm_calls"] for session in regulator.sessions()] == [3] * 4
    assert "Nothing shows" not in caplog.text
    for messages in runs * 2:  # A refused request that is sent again is refused again.
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            step(client, messages)


def test_new_run_on_the_same_question_owes_nothing_for_an_abandoned_one(client, regulator):
    for _ in range(2):
        step(client, step(client, step(client, HELLO)))
    assert [session["llm_calls"] for session in regulator.sessions()] == [3, 3]


def test_request_that_follows_no_known_one_stands_alone_and_that_is_logged(client, regulator, caplog):
    _, *exchange = step(client, HELLO)
    step(client, HELLO)
    step(client, [{"role": "user", "content": "Something else"}, *exchange])
    assert len(regulator.sessions()) == 3
    assert "Nothing shows which run" in caplog.text


def test_first_call_stays_with_its_run_where_each_call_has_a_span_that_is_never_current(model):
    model.script(always_call)
    with Application(THREE_CALLS) as app:
        client, messages = guard(plain_client(model, "chat"), app.brake), HELLO
        for _ in range(3):
            span = app.tracer.start_span("chat", attributes=REPORTED)
            messages = step(client, messages)
            span.end()
        assert [session["llm_calls"] for session in app.brake.regulator.sessions()] == [3]


def test_call_with_no_name_and_no_span_is_logged_where_a_cap_may_miss_it(model, regulator, caplog):
    ask(guard(plain_client(model, "chat"), Regulator()), "chat")
    ask(guard(plain_client(model, "chat"), regulator, user="u"), "chat")
    assert caplog.text == ""
    ask(guard(plain_client(model, "chat"), regulator), "chat")
    assert "set_tracer_provider" in caplog.text


@pytest.mark.parametrize("api", ["messages", "chat"])
def test_calls_in_traces_of_their_own_belong_to_the_langchain_run_that_made_them(model, api):
    """Anthropic's client traces itself. The other call is made in a span of the application's."""
    model.script(lambda _: Reply("Hi"))
    with Application(THREE_CALLS) as app:
        options = {"open_telemetry": {"tracer_provider": app.provider}} if api == "messages" else {}
        client = guard(plain_client(model, api, **options), app.brake)

        def step(_):
            for _ in range(10):
                with nullcontext() if options else app.tracer.start_as_current_span("own"):
                    ask(client, api)

        LangChainInstrumentor().instrument(tracer_provider=app.provider)
        try:
            with pytest.raises(BrakeError, match="cost_cap_reached"):
                RunnableLambda(step).invoke(None)
        finally:
            LangChainInstrumentor().uninstrument()
        [run] = [f"{span.context.trace_id:032x}" for span in app.spans if span.name == "step"]
        assert [(each["id"], each["llm_calls"]) for each in app.brake.regulator.sessions()] == [(run, 3)]


@pytest.mark.parametrize("names", [{}, {"user": "u"}, {"attributes": {"tenant.id": "acme"}}])
@pytest.mark.parametrize("per", ["session", ["session", "model"], "global"])
def test_calls_that_stand_alone_are_logged_under_a_session_cap_whatever_else_names_them(
    model, caplog, monkeypatch, names, per
):
    with Application({"budgets": [{"name": "cap", "per": per, "calls": 3}]}) as app:
        monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: app.provider)
        client = guard(plain_client(model, "chat"), app.brake, **names)
        for _ in range(2):
            ask(client, "chat")
    assert ("Nothing shows which run" in caplog.text) == (per != "global")
