"""LangChain's ways of running that look like a loop or like more calls than were made."""

import asyncio
import threading
from contextlib import ExitStack

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from rig.application import Application
from rig.model import call_then_answer
from spanbrake.guard import guard_all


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


def test_reply_from_langchains_cache_is_no_call(app, model):
    chat = ChatOpenAI(model="gpt-4o", cache=InMemoryCache())
    for _ in range(3):
        chat.invoke("Hi", {"metadata": {"thread_id": "s"}})
    assert (
        [session["llm_calls"] for session in app.brake.regulator.sessions()] == [len(model.requests)] == [1]
    )
