"""Frameworks whose telemetry makes one call look like two, or one run like several."""

import asyncio
import gc
import threading
import time
from contextlib import ExitStack, closing, nullcontext, suppress

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from rig.application import Application
from rig.ledger import Clock
from rig.model import Reply, Tool, always_call
from rig.programs import wait_for
from spanbrake.collector.otlp import observations
from spanbrake.guard import BrakeError, guard_all
from spanbrake.regulator import Regulator, totals
from spanbrake.semconv import Reader

with_and_without_the_guard = pytest.mark.parametrize("guarded", [False, True])
in_and_outside_a_span = pytest.mark.parametrize("in_a_span", [False, True])
HI = [{"role": "user", "content": "Hi"}]


def lookup_order(order_id: str) -> str:
    """Look up an order by its id."""
    return f"There is no order {order_id} in the shop."


@pytest.fixture
def start():
    """Starts an application with these instrumentors."""
    with ExitStack() as stack:

        def start(guarded, *instrumentors, **options):
            app = stack.enter_context(Application(**options))
            for instrumentor in instrumentors:
                instrumentor.instrument(tracer_provider=app.provider)
                stack.callback(instrumentor.uninstrument)
            if guarded:
                stack.enter_context(guard_all(app.brake))
            return app

        yield start


@pytest.fixture
def openllmetry(monkeypatch):
    """Its instrumentor of OpenAI, whose `uninstrument` leaves its wrappers. Ask for it before `start`."""
    from openai.resources.chat import AsyncCompletions, Completions
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    for client in (AsyncCompletions, Completions):
        monkeypatch.setattr(client, "create", client.create)
    return OpenAIInstrumentor()


def counts(regulator, *fields):
    return {session["id"]: tuple(session[field] for field in fields) for session in regulator.sessions()}


def spend(regulator):
    found = totals(regulator.sessions())
    return found["llm_calls"], found["cost_usd"], found["estimated_usd"]


def run(app, in_a_span):
    return app.tracer.start_as_current_span("run") if in_a_span else nullcontext()


async def cancel_once_sent(call, model, clock):
    """Cancel a call a second after the model has got its request."""
    task = asyncio.ensure_future(call)
    await asyncio.to_thread(wait_for, lambda: model.requests)
    await asyncio.sleep(0.2)  # For any first part of a stream.
    clock.advance(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task, 0)


def counts_from_spans(app, *fields):
    """As a sidecar counts the spans when each comes by itself."""
    with closing(Regulator({}, "memory")) as regulator:
        for span in app.spans:
            regulator.ingest(list(observations(encode_spans([span]), Reader())))
        return counts(regulator, *fields)


@with_and_without_the_guard
@pytest.mark.parametrize("metered", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_llamaindex_stream_is_one_call_when_its_client_is_traced_too(start, model, guarded, metered):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    app = start(guarded, LlamaIndexInstrumentor(), OpenAIInstrumentor())
    usage = {"stream_options": {"include_usage": True}} if metered else {}
    agent = FunctionAgent(tools=[lookup_order], llm=OpenAI(model="gpt-4o", additional_kwargs=usage))

    async def answer():
        await asyncio.gather(*(agent.run(f"Where is order {number}?") for number in range(3)))

    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        asyncio.run(answer())
    fields = ("llm_calls", "tool_calls", "input_tokens")
    assert counts(app.brake.regulator, *fields) == {"s": (6, 3, 600 if guarded or metered else 0)}
    assert counts_from_spans(app, *fields) == {"s": (6, 3, 600 if metered else 0)}


def run_adk(tools, *questions):
    from google.adk.agents import Agent
    from google.adk.runners import InMemoryRunner

    runner = InMemoryRunner(Agent(name="support", model="gemini-2.5-flash", tools=tools))
    asyncio.run(runner.run_debug(list(questions), user_id="u", session_id="s", quiet=True))


@with_and_without_the_guard
@pytest.mark.parametrize("stamp", [False, True])
@pytest.mark.parametrize("openinference", [False, True])
def test_adk_agent_tool_is_in_its_callers_session(start, model, monkeypatch, guarded, stamp, openinference):
    from google.adk.agents import Agent
    from google.adk.telemetry import tracing
    from google.adk.tools.agent_tool import AgentTool
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    app = start(guarded, *[GoogleADKInstrumentor()] * openinference, stamp=stamp)
    if not openinference:  # ADK's own tracer follows the global provider, which can be set only once.
        monkeypatch.setattr(tracing.tracer, "_real_tracer", app.provider.get_tracer("gcp.vertex.agent"))
    delegate, look_up = Tool("helper", {"request": "Find it"}), Tool("lookup_order", {"order_id": "7"})
    model.script(Reply(tools=[delegate]), Reply(tools=[look_up]), "Not found.", "It is lost.")
    run_adk([AgentTool(Agent(name="helper", model="gemini-2.5-flash", tools=[lookup_order]))], "Where is it?")
    assert counts(app.brake.regulator, "llm_calls", "tool_calls") == {"s": (4, 2)}
    assert counts_from_spans(app, "llm_calls", "tool_calls") == {"s": (4, 2)}


@with_and_without_the_guard
def test_adks_turns_under_openinference_survive_parallel_tool_calls(start, model, guarded):
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    def reply(request):
        calls = [Tool("lookup_order", {"order_id": f"{letter}{request.number}"}) for letter in "abcd"]
        return Reply(tools=calls) if request.number % 3 else "Done."

    app = start(guarded, GoogleADKInstrumentor())
    model.script(reply)
    run_adk([lookup_order], "Where is my order?", "And the other one?", "One more, please.")
    assert counts(app.brake.regulator, "turns") == counts_from_spans(app, "turns") == {"s": (3,)}


def test_crewai_retries_of_an_unnamed_task_share_a_cap_and_the_next_kickoff_has_its_own(model):
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    agent = Agent(role="Support", goal="Find orders", backstory="You work in a shop.", llm="gpt-4o")
    task = Task(description="Where is it?", expected_output="Where", agent=agent, tools=[tool(lookup_order)])
    crew, regulator = (
        Crew(agents=[agent], tasks=[task]),
        Regulator({"budgets": [{"name": "cap", "calls": 1}]}),
    )
    model.script(always_call)
    with guard_all(regulator):
        for _ in range(2):
            with pytest.raises(Exception, match="cost_cap_reached") as refusal:
                crew.kickoff()
            assert BrakeError.find(refusal.value)
    assert list(counts(regulator, "llm_calls").values()) == [(1,), (1,)]
    assert len(model.requests) == 2


@with_and_without_the_guard
@pytest.mark.parametrize("metered", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_langchain_stream_is_one_call_when_its_client_is_traced_too(start, model, guarded, metered):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    app = start(guarded, LangChainInstrumentor(), OpenAIInstrumentor())
    agent = create_agent(ChatOpenAI(model="gpt-4o", stream_usage=metered), [lookup_order])
    asked, thread = {"messages": [("user", "Where is it?")]}, {"configurable": {"thread_id": "s"}}
    assert list(agent.stream(asked, thread, stream_mode="messages"))
    fields = ("llm_calls", "tool_calls", "input_tokens")
    assert counts(app.brake.regulator, *fields) == {"s": (2, 1, 200 if guarded or metered else 0)}
    assert counts_from_spans(app, *fields) == {"s": (2, 1, 200 if metered else 0)}


def test_graph_that_names_no_thread_is_one_session_when_only_its_client_is_traced(start, model):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.openai import OpenAIInstrumentor

    app, chat = start(True, OpenAIInstrumentor()), ChatOpenAI(model="gpt-4o")

    def ask_a_colleague(order_id: str) -> str:
        """Ask about an order."""
        return create_agent(chat, [lookup_order]).invoke({"messages": ["Search."]})["messages"][-1].text

    create_agent(chat, [ask_a_colleague]).invoke({"messages": ["Where is it?"]})
    assert list(counts(app.brake.regulator, "llm_calls", "turns").values()) == [(4, 1)]


def test_llamaindex_chat_engine_that_keeps_its_answer_makes_no_second_call(start, model):
    from llama_index.core.chat_engine import SimpleChatEngine
    from llama_index.llms.openai import OpenAI
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    app = start(False, LlamaIndexInstrumentor())
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        response = SimpleChatEngine.from_defaults(llm=OpenAI(model="gpt-4o")).stream_chat("Hi")
        assert "".join(response.response_gen) == "Done."
        wait_for(lambda: any(span.name.endswith("write_response_to_history") for span in app.spans))
    assert counts(app.brake.regulator, "llm_calls") == {"s": (1,)}


@with_and_without_the_guard
@pytest.mark.parametrize("named_by", ["agent", "span"])
def test_agno_agent_with_no_session_is_in_its_callers(start, model, guarded, named_by):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat
    from openinference.instrumentation.agno import AgnoInstrumentor

    def helper(request: str) -> str:
        """Ask a helper."""
        return Agent(model=OpenAIChat(id="gpt-4o"), telemetry=False).run(request).content

    app, session = start(guarded, AgnoInstrumentor()), "s" if named_by == "agent" else None
    with app.tracer.start_as_current_span("request", attributes={} if session else {"session.id": "s"}):
        Agent(model=OpenAIChat(id="gpt-4o"), tools=[helper], session_id=session, telemetry=False).run("Hi")
    assert counts(app.brake.regulator, "llm_calls") == counts_from_spans(app, "llm_calls") == {"s": (3,)}


@pytest.mark.parametrize("seen_by", ["guard", "instrumentor", "guard and instrumentor"])
@pytest.mark.parametrize("form", ["plain", "async", "stream"])
def test_dspy_call_is_metered_once_though_it_has_a_client_of_its_own(start, model, seen_by, form):
    import dspy
    from openinference.instrumentation.dspy import DSPyInstrumentor

    def reply(_):
        time.sleep(0.01)  # A much quicker span is taken for a reply from DSPy's cache.
        return Reply("<answer>\nLost.\n</answer>", input_tokens=1000, cache_read_tokens=600)

    async def stream(**inputs):
        return [part async for part in dspy.streamify(predict)(**inputs)][-1]

    app, predict = (
        start("guard" in seen_by, *[DSPyInstrumentor()] * ("instr" in seen_by)),
        dspy.Predict("q -> answer"),
    )
    forms = {"async": predict.acall, "stream": stream}
    model.script(reply)
    with (
        dspy.context(lm=dspy.LM("openai/gpt-4o", cache=False)),
        app.tracer.start_as_current_span("request", attributes={"session.id": "s"}),
    ):
        assert (
            asyncio.run(forms[form](q="Where?")) if form in forms else predict(q="Where?")
        ).answer == "Lost."
    assert counts(app.brake.regulator, "llm_calls", "input_tokens", "cache_read_tokens") == {
        "s": (1, 1000, 600)
    }


each_langchain_set_up = pytest.mark.parametrize(
    ("provider", "guarded", "in_a_span"),
    [
        ("anthropic", False, True),
        ("anthropic", False, False),
        ("anthropic", True, True),
        ("anthropic", True, False),
        ("openai", True, False),
    ],
)


def traced_langchain_model(start, provider, guarded):
    from langchain.chat_models import init_chat_model
    from openinference.instrumentation.langchain import LangChainInstrumentor

    app = start(guarded, LangChainInstrumentor())
    chat = init_chat_model("anthropic:claude-haiku-4-5" if provider == "anthropic" else "openai:gpt-4o")
    if provider == "anthropic":
        chat._client = chat._client.with_options(open_telemetry={"tracer_provider": app.provider})
    return app, chat


@pytest.mark.parametrize("ending", ["left", "broken"])
@each_langchain_set_up
@pytest.mark.usefixtures("steady_clock")
def test_langchain_stream_that_ends_early_is_one_call(start, model, ending, provider, guarded, in_a_span):
    hold = threading.Event()
    model.script(Reply("A long answer.", **({"hold": hold} if ending == "left" else {"hang_up": True})))
    app, chat = traced_langchain_model(start, provider, guarded)
    with run(app, in_a_span):
        with (
            closing(chat.stream("Hi")) as stream,
            nullcontext() if ending == "left" else pytest.raises(Exception, match="onnection"),
        ):
            next(chunk for chunk in stream if chunk.text and ending == "left")
        gc.collect()
    hold.set()
    scopes = {span.instrumentation_scope.name for span in app.spans}
    assert ("com.anthropic.sdk.python" in scopes) == (provider == "anthropic")
    wait_for(lambda: not guarded or app.brake.regulator.sessions(), 10)
    assert sum(calls for (calls,) in counts(app.brake.regulator, "llm_calls").values()) == 1


@each_langchain_set_up
@pytest.mark.usefixtures("steady_clock")
def test_langchain_stream_whose_span_lacks_its_input_is_one_call(start, model, provider, guarded, in_a_span):
    model.script("Hi")
    app, chat = traced_langchain_model(start, provider, guarded)
    with run(app, in_a_span):
        list(chat.stream("Hi"))
    found = counts(app.brake.regulator, "llm_calls", "cost_usd", "estimated_usd").values()
    # 100 tokens in and 20 out, at $1 and $5 or at $2.50 and $10 a million.
    assert [each for each in found if each[0]] == [
        (1, "0.0002" if provider == "anthropic" else "0.00045", "0")
    ]


@with_and_without_the_guard
@pytest.mark.parametrize("library", ["OpenInference", "OpenLLMetry", "both"])
@pytest.mark.parametrize("ending", ["timed out", "cancelled"])
def test_call_that_gets_no_answer_is_charged_one_estimate(
    openllmetry, steady_clock, start, model, guarded, library, ending
):
    import httpx2
    from openai import APITimeoutError, AsyncOpenAI
    from openinference.instrumentation.openai import OpenAIInstrumentor

    async def ask():
        # The client's own limit begins once the request is sent. A second passes on the spans' clock.
        timeout = httpx2.Timeout(60, read=0.2 if ending == "timed out" else 60)
        hooks = {"request": [lambda _: asyncio.to_thread(steady_clock.advance, 1)]}
        http = httpx2.AsyncClient(event_hooks=hooks)
        async with AsyncOpenAI(timeout=timeout, max_retries=0, http_client=http) as client:
            call = client.chat.completions.create(model="gpt-4o", messages=HI)
            if ending == "cancelled":
                await cancel_once_sent(call, model, steady_clock)
            else:
                with pytest.raises(APITimeoutError):
                    await call
                wait_for(lambda: model.requests)

    instrumentors = {"OpenInference": OpenAIInstrumentor(), "OpenLLMetry": openllmetry}
    app = start(guarded, *(each for name, each in instrumentors.items() if library in (name, "both")))
    hold = threading.Event()
    model.script(Reply("Late.", hold=hold))
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        asyncio.run(ask())
    hold.set()
    gc.collect()
    app.provider.force_flush()
    assert counts(app.brake.regulator, "llm_calls", "unmetered_calls") == {"s": (1, 1)}


@pytest.mark.parametrize(
    ("ending", "seen_by", "expected"),
    [
        ("left at its last event", "guard", [(1, "0.0002", "0")]),
        ("left at its last event", "client", [(1, "0.0002", "0")]),
        ("rate limited", "guard", []),
        ("rate limited", "client", [(1, "0", "0")]),
        ("refused", "guard", []),
    ],
)
def test_stream_whose_span_openllmetry_drops_adds_no_estimate(
    steady_clock, start, model, ending, seen_by, expected
):
    from anthropic import Anthropic, RateLimitError
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

    def ask():
        telemetry = {"tracer_provider": app.provider} if seen_by == "client" else False
        client = Anthropic(max_retries=0, open_telemetry=telemetry)
        request = {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": "Hi"}]}
        with suppress(BrakeError, RateLimitError):
            manager = client.messages.stream(**request, max_tokens=100)
            steady_clock.advance(0.3)
            with manager as stream:
                next(event for event in stream if event.type == "message_stop")

    config = {"budgets": [{"name": "cap", "tokens": 10 if ending == "refused" else 1000}]}
    app = start(seen_by == "guard", AnthropicInstrumentor(), config=config)
    model.script(Reply("Hi", status=429 if ending == "rate limited" else 200))
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        ask()
    gc.collect()
    app.provider.force_flush()
    found = counts(app.brake.regulator, "llm_calls", "cost_usd", "estimated_usd").values()
    assert [each for each in found if each[0]] == expected


@with_and_without_the_guard
@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("clock_lag", [0, 5])
def test_background_response_that_is_polled_under_openinference_is_one_call(start, guarded, clock_lag):
    import httpx2
    from openai import OpenAI
    from openinference.instrumentation.openai import OpenAIInstrumentor

    head = {
        "id": "resp_1",
        "model": "gpt-4o",
        "background": True,
        "created_at": int(time.time()) + clock_lag,
        "output": [],
    }
    done = {"status": "completed", "usage": {"input_tokens": 100, "output_tokens": 20}}
    bodies = iter([head | {"status": "queued"}] * 3 + [head | done] * 3)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=next(bodies)))
    app = start(guarded, OpenAIInstrumentor())
    responses = OpenAI(http_client=httpx2.Client(transport=transport)).responses
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        responses.create(model="gpt-4o", input="Hi", background=True)
        for _ in range(5):
            responses.retrieve("resp_1")
    fields, expected = ("llm_calls", "cost_usd", "estimated_usd"), {"s": (1, "0.00045", "0")}
    assert counts(app.brake.regulator, *fields) == counts_from_spans(app, *fields) == expected


@pytest.mark.parametrize("background", [False, True])
def test_response_that_is_retrieved_again_the_next_day_under_openinference_is_one_call(start, background):
    import httpx2
    from openai import OpenAI
    from openinference.instrumentation.openai import OpenAIInstrumentor

    body = {"id": "resp_1", "model": "gpt-4o", "background": background, "created_at": int(time.time())}
    body |= {"output": [], "status": "completed", "usage": {"input_tokens": 100, "output_tokens": 20}}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    app, clock = start(False, OpenAIInstrumentor()), Clock(time.time_ns())
    responses = OpenAI(api_key="test", http_client=httpx2.Client(transport=transport)).responses
    responses.retrieve("resp_1") if background else responses.create(model="gpt-4o", input="Hi")
    responses.retrieve("resp_1")
    with closing(Regulator({}, "memory", clock=clock)) as regulator:
        for span in app.spans:
            regulator.ingest(list(observations(encode_spans([span]), Reader())))
            clock.advance(86400)
            regulator.sweep()
        assert spend(regulator) == (1, "0.00045", "0")


@pytest.mark.parametrize("client_is_traced", [False, True])
@in_and_outside_a_span
@pytest.mark.usefixtures("steady_clock")
def test_batch_of_a_langchain_text_model_is_one_call(start, client_is_traced, in_a_span):
    import httpx2
    from langchain_openai import OpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    body = {"id": "cmpl-1", "model": "gpt-3.5-turbo-instruct", "choices": [{"text": "Hello"}] * 3}
    body["usage"] = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body)))
    app = start(False, LangChainInstrumentor(), *[OpenAIInstrumentor()] * client_is_traced)
    with run(app, in_a_span):
        OpenAI(api_key="test", http_client=client).batch(["One", "Two", "Three"])
    # 100 tokens in and 20 out, at $1.50 and $2 a million.
    assert spend(app.brake.regulator) == (1, "0.00019", "0")


@with_and_without_the_guard
@in_and_outside_a_span
@pytest.mark.parametrize("form", ["plain", "stream"])
def test_cancelled_langchain_call_under_two_instrumentors_is_charged_one_estimate(
    openllmetry, steady_clock, start, model, guarded, in_a_span, form
):
    from langchain_core.runnables import RunnableLambda
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor

    app, hold = start(guarded, LangChainInstrumentor(), openllmetry), threading.Event()
    chain = RunnableLambda(str) | ChatOpenAI(model="gpt-4o", streaming=form == "stream")
    model.script(Reply("A long answer.", hold=hold))
    with run(app, in_a_span):
        asyncio.run(cancel_once_sent(chain.ainvoke("Hi"), model, steady_clock))
        gc.collect()
    hold.set()
    app.provider.force_flush()
    found = totals(app.brake.regulator.sessions())
    assert (found["llm_calls"], found["unmetered_calls"]) == (1, 1)


def test_cancelled_call_that_only_claudes_client_traced_is_estimated_by_its_limit(steady_clock, start, model):
    from anthropic import AsyncAnthropic

    app, hold = start(False), threading.Event()
    messages = AsyncAnthropic(open_telemetry={"tracer_provider": app.provider}).messages
    model.script(Reply("Late.", hold=hold))
    call = messages.create(model="claude-haiku-4-5", messages=HI, max_tokens=10)
    asyncio.run(cancel_once_sent(call, model, steady_clock))
    gc.collect()
    hold.set()
    # The span holds no prompt, so 8,000 tokens in and 10 out, at $1 and $5 a million.
    assert spend(app.brake.regulator) == (1, "0", "0.00805")


@with_and_without_the_guard
@in_and_outside_a_span
@pytest.mark.usefixtures("steady_clock")
def test_raw_stream_whose_span_openllmetry_ends_early_is_one_call(start, model, guarded, in_a_span):
    from anthropic import Anthropic
    from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

    app = start(guarded, AnthropicInstrumentor())
    messages = Anthropic(open_telemetry={"tracer_provider": app.provider}).messages.with_raw_response
    request = {
        "model": "claude-haiku-4-5",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 100,
    }
    model.script("Hi")
    with run(app, in_a_span):
        assert list(messages.create(**request, stream=True).parse())
    fields, expected = ("llm_calls", "cost_usd", "estimated_usd"), [(1, "0.0002", "0")]
    for found in (counts(app.brake.regulator, *fields), counts_from_spans(app, *fields)):
        assert [each for each in found.values() if each[0]] == expected


@in_and_outside_a_span
@pytest.mark.usefixtures("steady_clock")
def test_chain_is_one_call_where_only_langchains_span_has_the_usage(openllmetry, start, model, in_a_span):
    from langchain_core.runnables import RunnableLambda
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor

    app = start(False, LangChainInstrumentor(), openllmetry)
    # To get the headers, LangChain asks for a raw stream, whose usage OpenLLMetry does not see.
    chat = ChatOpenAI(model="gpt-4o", stream_usage=True, include_response_headers=True)
    model.script("Hi")
    with run(app, in_a_span):
        list((RunnableLambda(str) | chat).stream("Hi"))
    gc.collect()
    app.provider.force_flush()
    fields, expected = ("llm_calls", "cost_usd", "estimated_usd"), [(1, "0.00045", "0")]
    for found in (counts(app.brake.regulator, *fields), counts_from_spans(app, *fields)):
        assert [each for each in found.values() if each[0]] == expected


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize("ending", ["answer", "tool call", "left", "broken"])
@pytest.mark.usefixtures("steady_clock")
def test_chain_that_two_instrumentors_of_langchain_trace_apart_is_one_call(
    monkeypatch, start, model, content, ending
):
    from langchain_core.runnables import RunnableLambda
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor as OpenLLMetry

    # OpenLLMetry's `uninstrument` would leave LangGraph wrapped. OpenInference's restores the callbacks.
    monkeypatch.setattr(OpenLLMetry, "_wrap_langgraph_components", lambda *_: None)
    monkeypatch.setenv("TRACELOOP_TRACE_CONTENT", str(content))
    for part in ("INPUTS", "OUTPUTS"):
        monkeypatch.setenv(f"OPENINFERENCE_HIDE_{part}", str(not content))
    app = start(False, LangChainInstrumentor(), OpenLLMetry(disable_trace_context_propagation=True))
    hold, tools = threading.Event(), [Tool("lookup_order", {"order_id": "7"})]
    endings = {"tool call": {"tools": tools}, "left": {"hold": hold}, "broken": {"hang_up": True}}
    model.script(Reply("" if ending == "tool call" else "A long answer.", **endings.get(ending, {})))
    chain = RunnableLambda(str) | ChatOpenAI(model="gpt-4o", stream_usage=False, max_retries=0)
    with (
        closing(chain.stream("Hi")) as stream,
        pytest.raises(Exception, match="onnection") if ending == "broken" else nullcontext(),
    ):
        next((chunk for chunk in stream if chunk.text and ending == "left"), None)
    hold.set()
    assert len({span.context.trace_id for span in app.spans}) == 2
    for found in (counts(app.brake.regulator, "llm_calls"), counts_from_spans(app, "llm_calls")):
        assert sum(calls for (calls,) in found.values()) == 1


@pytest.mark.parametrize("differing", ["prompts", "answers"])
def test_unmetered_stream_keeps_its_estimate_beside_another_frameworks_call(
    steady_clock, start, model, differing
):
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from pydantic_ai import Agent
    from pydantic_ai.models.instrumented import InstrumentationSettings

    app, both_sent, streamed = start(False, LangChainInstrumentor()), threading.Barrier(2), threading.Event()
    chat, agent = ChatOpenAI(model="gpt-4o", stream_usage=False), Agent("openai-chat:gpt-4o")
    agent.instrument = InstrumentationSettings(tracer_provider=app.provider)

    def reply(request):
        both_sent.wait(30)
        if request.body.get("stream"):
            return "It is lost."
        return Reply("It is lost." if differing == "prompts" else "It came today.", hold=streamed)

    async def stream():
        async for _ in chat.astream("Is my parcel lost?" if differing == "prompts" else "Where is it?"):
            pass
        steady_clock.advance(0.1)
        streamed.set()

    async def ask_both():
        await asyncio.gather(stream(), agent.run("Where is it?"))

    model.script(reply)
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        asyncio.run(ask_both())
    fields = ("llm_calls", "unmetered_calls")
    assert counts(app.brake.regulator, *fields) == counts_from_spans(app, *fields) == {"s": (2, 1)}


@pytest.fixture
def serve(monkeypatch, model):
    """By the spans' clock, a model takes a second for each of its `slow` replies, and all else a few ms."""
    now = [time.time_ns()]

    def read_clock():
        now[0] += 3_000_000
        return now[0]

    def serve(*, slow, id=""):
        def reply(request):
            now[0] += 10**9 if len(model.requests) <= slow else 0
            answer = "<answer>\nLost.\n</answer>"
            return Reply(answer, id=id or f"chatcmpl-{request.number:029}", model="gpt-4o-2024-08-06")

        model.script(reply)

    monkeypatch.setattr("opentelemetry.sdk.trace.time_ns", read_clock)
    return serve


def assert_two_calls_are_charged(app, model):
    assert len(model.requests) == 2
    # Each has 100 tokens in and 20 out, at $2.50 and $10 a million.
    assert spend(app.brake.regulator) == (2, "0.0009", "0")
    assert sum(calls for (calls,) in counts_from_spans(app, "llm_calls").values()) == 2


def start_and_ask(start, library, questions, *, cache, **options):
    if library == "DSPy":
        import dspy
        from openinference.instrumentation.dspy import DSPyInstrumentor

        app = start(False, DSPyInstrumentor())
        with dspy.context(lm=dspy.LM("openai/gpt-4o", cache=cache)):
            for question in questions:
                dspy.Predict("q -> answer")(q=question)
        return app
    from langchain_core.caches import InMemoryCache
    from langchain_openai import ChatOpenAI
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    app = start(False, LangChainInstrumentor())
    chat = ChatOpenAI(model="gpt-4o", cache=InMemoryCache() if cache else None, **options)
    for question in questions:
        chat.invoke(question)
    return app


@pytest.mark.parametrize(
    ("library", "options"),
    [("LangChain", {}), ("LangChain", {"streaming": True, "use_responses_api": True}), ("DSPy", {})],
)
def test_slow_hit_in_a_frameworks_cache_is_not_charged(start, model, serve, library, options):
    serve(slow=2)
    app = start_and_ask(start, library, ("Where?", "Where?", "When?", "Where?"), cache=True, **options)
    assert_two_calls_are_charged(app, model)


@pytest.mark.parametrize("library", ["LangChain", "DSPy"])
def test_quick_repeat_from_a_server_with_one_response_id_is_charged(start, model, serve, library):
    serve(slow=1, id="chatcmpl-" + "x" * 29)
    assert_two_calls_are_charged(start_and_ask(start, library, ("Where?", "Where?"), cache=False), model)


def test_quick_stream_that_repeats_a_call_is_charged_under_openllmetry(monkeypatch, start, model, serve):
    from langchain_openai import ChatOpenAI
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    monkeypatch.setattr(LangchainInstrumentor, "_wrap_langgraph_components", lambda *_: None)
    app = start(False, LangchainInstrumentor(disable_trace_context_propagation=True))
    serve(slow=1)
    chat = ChatOpenAI(model="gpt-4o", stream_usage=True)
    chat.invoke("Where?")
    list(chat.stream("Where?"))
    assert_two_calls_are_charged(app, model)
