"""LangChain's ways of running that look like a loop or like more calls than were made."""

import asyncio
import threading
from contextlib import ExitStack, suppress

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, SummarizationMiddleware
from langchain.tools import ToolRuntime
from langchain_core.caches import InMemoryCache
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send
from openinference.instrumentation.langchain import LangChainInstrumentor
from rig.application import Application
from rig.clients import read_all
from rig.model import Reply, Tool, always_call, call_then_answer
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard_all
from spanbrake.regulator import Regulator


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return f"Order {order_id} was not found."


def graph_of(node):
    return StateGraph(MessagesState).add_node("only", node).add_edge(START, "only").compile()


@pytest.fixture(autouse=True)
def no_kept_connections(model, monkeypatch):
    """LangChain shares one async client, whose connections would outlive their event loop."""
    monkeypatch.setattr(model, "keep_alive", False)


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


def stuck_on_one_question(request):
    """Calls the tool for ever on "Where is it?", and otherwise calls any tool once."""
    if "Where is it?" in str(request.body["messages"][0]):
        return always_call(request)
    return call_then_answer(request) if request.body.get("tools") else "A summary."


def stuck_requests(model):
    return sum("Where is it?" in str(each.body["messages"][0]) for each in model.requests)


INSIDE_A_TOOL = {
    "a model": lambda chat: chat.invoke("Rewrite the query."),
    "a model with instructions": lambda chat: chat.invoke([("system", "Rewrite."), ("user", "The query.")]),
    "a model with examples": lambda chat: chat.invoke([("user", "One."), ("ai", "1"), ("user", "Two.")]),
    "a sub-agent": lambda chat: create_agent(chat, [lookup_order]).invoke({"messages": ["Search."]}),
}


@pytest.mark.parametrize("inside", INSIDE_A_TOOL)
@pytest.mark.parametrize(("app", "calls"), [("guard", 7), ("guard and instrumentor", 6)], indirect=["app"])
@pytest.mark.usefixtures("steady_clock")
def test_loop_is_stopped_though_its_tool_calls_a_model(app, model, inside, calls):
    chat, config = ChatOpenAI(model="gpt-4o"), {"configurable": {"thread_id": "s"}, "recursion_limit": 40}

    def search(order_id: str) -> str:
        """Search for an order."""
        INSIDE_A_TOOL[inside](chat)
        return "Not found."

    model.script(stuck_on_one_question)
    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        create_agent(chat, [search]).invoke({"messages": ["Where is it?"]}, config)
    # One new result and five repeats. With no tool spans, it takes one more call to quote the last.
    assert stuck_requests(model) == calls
    answer = create_agent(chat, [lookup_order]).invoke({"messages": ["Then try my other order."]}, config)
    assert answer["messages"][-1].text == "Done."


@pytest.mark.parametrize("app", ["guard", "guard and instrumentor"], indirect=True)
@pytest.mark.usefixtures("steady_clock")
def test_loop_in_one_branch_is_stopped_while_other_branches_keep_starting(app, model):
    agent, graph = create_agent(ChatOpenAI(model="gpt-4o"), [lookup_order]), StateGraph(MessagesState)
    questions = ["Where is it?", *(f"What is rule {number * 7}?" for number in range(40))]
    graph.add_node("work", lambda state: agent.invoke(state, {"recursion_limit": 40}) and None)
    graph.add_conditional_edges(START, lambda _: [Send("work", {"messages": [each]}) for each in questions])
    model.script(stuck_on_one_question)
    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        graph.compile().invoke({}, {"configurable": {"thread_id": "s"}, "max_concurrency": 3})
    assert stuck_requests(model) <= 7


@pytest.mark.parametrize("app", ["guard"], indirect=True)
def test_healthy_run_whose_tool_calls_a_model_is_left_alone(app, model):
    chat, config = ChatOpenAI(model="gpt-4o"), {"configurable": {"thread_id": "s", "user.id": "u"}}

    def search(order_id: str) -> str:
        """Search for an order."""
        return f"Order {order_id} is on its way. {chat.invoke('Write a greeting for a customer.').text}"

    def reply(request):
        step = len(request.body["messages"]) // 2
        wanted = request.body.get("tools") and step < 15
        return Reply(tools=[Tool("search", {"order_id": f"A-{step}"})]) if wanted else "Hello."

    model.script(reply)
    create_agent(chat, [search]).invoke({"messages": ["Find all of my orders."]}, config)
    session = app.brake.regulator.session("s")
    assert (session["llm_calls"], session["turns"], session["decisions"]) == (31, 1, [])


@pytest.mark.parametrize("middleware", ["summaries", "tool selection"])
@pytest.mark.parametrize("app", ["guard", "guard and instrumentor"], indirect=True)
@pytest.mark.usefixtures("steady_clock")
def test_loop_is_stopped_though_a_middleware_calls_a_model(app, model, middleware):
    chat, config = ChatOpenAI(model="gpt-4o"), {"configurable": {"thread_id": "s"}, "recursion_limit": 60}
    added, says = {
        "summaries": (
            SummarizationMiddleware(chat, trigger=("messages", 8), keep=("messages", 2)),
            lambda request: f"The user wants an order, and the search has failed {'again ' * request.number}",
        ),
        "tool selection": (LLMToolSelectorMiddleware(model=chat), lambda _: '{"tools": ["lookup_order"]}'),
    }[middleware]
    model.script(lambda request: always_call(request) if request.tools else says(request))
    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        create_agent(chat, [lookup_order], middleware=[added]).invoke({"messages": ["Where is it?"]}, config)
    assert sum(bool(request.tools) for request in model.requests) <= 7


@pytest.mark.usefixtures("steady_clock")
def test_loop_of_a_tool_that_returns_a_command_is_seen(app, model):
    def take_note(runtime: ToolRuntime):
        """Take a note."""
        return Command(update={"messages": [ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)]})

    model.script(always_call)
    config = {"configurable": {"thread_id": "s"}, "recursion_limit": 30}
    with pytest.raises((BrakeError, GraphRecursionError)):
        create_agent(ChatOpenAI(model="gpt-4o"), [take_note]).invoke({"messages": ["Go."]}, config)
    assert app.brake.decide("s").reason == "repeated_tool_call_loop"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("app", ["guard"], indirect=True)
def test_each_run_of_a_graph_that_names_no_thread_is_one_session(app, model, is_async):
    chat = ChatOpenAI(model="gpt-4o")

    def ask_a_colleague(order_id: str) -> str:
        """Ask about an order."""
        return create_agent(chat, [lookup_order]).invoke({"messages": ["Search."]})["messages"][-1].text

    model.script(call_then_answer)
    agent, question = create_agent(chat, [ask_a_colleague]), {"messages": ["Where is it?"]}
    for _ in range(2):
        asyncio.run(agent.ainvoke(question)) if is_async else agent.invoke(question)
    assert [(each["llm_calls"], each["turns"]) for each in app.brake.regulator.sessions()] == [(4, 1)] * 2


@pytest.mark.parametrize("app", ["guard"], indirect=True)
@pytest.mark.usefixtures("steady_clock")
def test_loop_that_runs_a_graph_for_each_step_is_one_session(app, model):
    model.script(always_call)
    step = create_agent(ChatOpenAI(model="gpt-4o"), [lookup_order], interrupt_after=["tools"])
    state = {"messages": ["Where is it?"]}
    with suppress(BrakeError):
        for _ in range(12):
            state = step.invoke(state)
    sessions = app.brake.regulator.sessions()
    assert [each["llm_calls"] for each in sessions] == [len(model.requests)]
    assert len(model.requests) <= 7


@pytest.mark.parametrize("app", ["guard"], indirect=True)
def test_task_that_outlives_the_graph_that_started_it_leaves_its_session(app, model):
    chat, is_over, tasks = ChatOpenAI(model="gpt-4o"), asyncio.Event(), []

    async def serve():
        await is_over.wait()
        for number in range(2):
            await chat.ainvoke(f"Question {number}")
            await create_agent(chat).ainvoke({"messages": [f"Job {number}"]})

    async def start_worker(_):
        tasks.append(asyncio.create_task(serve()))

    async def main():
        await graph_of(start_worker).ainvoke({"messages": []})
        is_over.set()
        await tasks[0]

    asyncio.run(main())
    assert [each["llm_calls"] for each in app.brake.regulator.sessions()] == [1] * 4


@pytest.mark.parametrize("thread", [{}, {"thread_id": "s"}])
@pytest.mark.parametrize("app", ["guard"], indirect=True)
@pytest.mark.usefixtures("steady_clock")
def test_job_that_loops_does_not_stop_the_next_job_of_the_same_graph(app, model, thread):
    agent, done = create_agent(ChatOpenAI(model="gpt-4o"), [lookup_order]), []

    def work(_):
        for job in ("First", "Stuck", "Third"):
            model.script(always_call if job == "Stuck" else call_then_answer)
            with suppress(BrakeError):
                agent.invoke({"messages": [job]}, {"configurable": thread})
                done.append(job)

    graph_of(work).invoke({"messages": []})
    assert done == ["First", "Third"]


def test_command_whose_tool_message_is_new_is_no_loop_though_another_message_follows(app, model):
    def next_page(runtime: ToolRuntime):
        """Read on."""
        page = ToolMessage("More " * len(runtime.state["messages"]), tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [page, {"role": "assistant", "content": "Reading on."}]})

    model.script(lambda request: always_call(request) if request.number <= 15 else "Done.")
    config = {"configurable": {"thread_id": "s"}}
    create_agent(ChatOpenAI(model="gpt-4o"), [next_page]).invoke({"messages": ["Read."]}, config)
    session = app.brake.regulator.session("s")
    assert (session["llm_calls"], session["decisions"]) == (16, [])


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
