"""LangChain's ways of running that look like a loop or like more calls than were made."""

import asyncio
import threading
from contextlib import ExitStack

import openai
import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from openinference.instrumentation.langchain import LangChainInstrumentor
from rig.application import Application
from rig.clients import read_all
from rig.model import Reply, call_then_answer
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard_all
from spanbrake.regulator import Regulator


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return f"Order {order_id} was not found."


@pytest.fixture(params=["guard", "instrumentor", "guard and instrumentor"])
def app(request, provider_env):
    with ExitStack() as stack:
        app = stack.enter_context(Application())
        if "instrumentor" in request.param:
            LangChainInstrumentor().instrument(tracer_provider=app.provider)
            stack.callback(LangChainInstrumentor().uninstrument)
        if "guard" in request.param:
            stack.enter_context(guard_all(app.brake))
        yield app


def test_runs_side_by_side_in_one_thread_may_each_make_the_same_lookup(app, model):
    runs, agent = 14, create_agent(ChatOpenAI(model="gpt-4o"), [lookup_order])
    together = threading.Barrier(runs)

    def reply(request):
        together.wait(20)
        return call_then_answer(request)

    async def ask_all():
        questions = ({"messages": [("user", f"What is rule {number * 7}?")]} for number in range(runs))
        await asyncio.gather(
            *(agent.ainvoke(each, {"configurable": {"thread_id": "s"}}) for each in questions)
        )

    model.script(reply)
    asyncio.run(ask_all())
    session = app.brake.regulator.session("s")
    assert (session["llm_calls"], session["decisions"]) == (2 * runs, [])


def test_branches_whose_output_limits_do_not_fit_in_the_cap_together_all_run(provider_env, model, waits):
    regulator, all_in = Regulator({"budgets": [{"name": "per-session", "usd": 1}]}), threading.Event()
    chat, graph = ChatOpenAI(model="gpt-4o", max_tokens=16_000), StateGraph(MessagesState)

    async def branch(state):
        return {"messages": [await chat.ainvoke(state["messages"])]}

    def answer_when_six_are_sent(_):
        try:
            wait_for(lambda: (len(model.requests), len(waits)) == (6, 4))
        finally:
            all_in.set()

    for name, node in {"answer": answer_when_six_are_sent, **dict.fromkeys("abcdefghij", branch)}.items():
        graph.add_node(name, node).add_edge(START, name)
    model.script(lambda sent: Reply(f"Part {sent.number}.", input_tokens=400, output_tokens=300, hold=all_in))
    with guard_all(regulator):
        asyncio.run(graph.compile().ainvoke({"messages": ["Write."]}, {"configurable": {"thread_id": "s"}}))
    session = regulator.session("s")
    assert (session["cost_usd"], session["estimated_usd"], session["decisions"]) == ("0.04", "0", [])


def test_reply_from_langchains_cache_is_no_call(app, model):
    chat = ChatOpenAI(model="gpt-4o", cache=InMemoryCache())
    for _ in range(3):
        chat.invoke("Hi", {"metadata": {"thread_id": "s"}})
    assert (
        [session["llm_calls"] for session in app.brake.regulator.sessions()] == [len(model.requests)] == [1]
    )


RUNS = {
    "invoke": lambda chat: chat.invoke("Hi"),
    "ainvoke": lambda chat: asyncio.run(chat.ainvoke("Hi")),
    "stream": lambda chat: list(chat.stream("Hi")),
    "astream": lambda chat: asyncio.run(read_all(chat.astream("Hi"))),
    "batch": lambda chat: chat.batch(["Hi"]),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(("fallback", "reason"), [("gpt-4o", "cost_cap_reached"), ("gpt-4o-mini", None)])
def test_refusal_of_a_fallback_is_found_behind_the_first_models_error(
    provider_env, model, run, fallback, reason
):
    model.script(lambda _: Reply(status=500))
    first, second = (
        ChatOpenAI(model=name, max_tokens=1000, max_retries=0) for name in ("gpt-4o-mini", fallback)
    )
    # 1,000 tokens of output cost $0.0006 from the small model and $0.01 from the large one.
    with (
        guard_all(Regulator({"budgets": [{"name": "cap", "usd": "0.005"}]}), session="s"),
        pytest.raises((openai.InternalServerError, BrakeError)) as raised,
    ):
        RUNS[run](first.with_fallbacks([second]))
    refusal = BrakeError.find(raised.value)
    assert (refusal and refusal.decision.reason) == reason
