"""Where two places name different tenants, the one that was entered later decides."""

import asyncio
import gc
import time
import weakref
from contextlib import ExitStack, contextmanager

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import Client, traceable, tracing_context
from openai import InternalServerError, OpenAI
from openinference.instrumentation import using_metadata
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import baggage, context
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from rig.application import Application, tenants
from rig.guarded import HELLO
from rig.model import Reply
from spanbrake.guard import BrakeError, guard_all

BUDGETS = {"budgets": [{"name": "plan", "per": "tenant.id", "calls": 100}]}
INSTRUMENTORS = {"none": None, "LangChain": LangChainInstrumentor, "OpenAI": OpenAIInstrumentor}


@pytest.fixture(params=INSTRUMENTORS)
def app(request, model, provider_env):
    model.script(lambda _: "Hi")
    with Application(BUDGETS) as app, guard_all(app.brake), ExitStack() as stack:
        if instrumentor := INSTRUMENTORS[request.param]:
            instrumentor().instrument(tracer_provider=app.provider)
            stack.callback(instrumentor().uninstrument)
        yield app


def ask(config=None):
    ChatOpenAI(model="gpt-4o").invoke("Hi", config)


def graph_that_runs(work):
    graph = StateGraph(MessagesState).add_node("work", lambda _: work() and None)
    return graph.add_edge(START, "work").compile()


def in_span(app, tenant, work):
    with app.tracer.start_as_current_span("request", attributes={"tenant.id": tenant}):
        work()


@contextmanager
def tenant_in_baggage(tenant):
    token = context.attach(baggage.set_baggage("tenant.id", tenant))
    try:
        yield
    finally:
        context.detach(token)


def inside(naming, work):
    with naming:
        work()


def in_graph(**given):
    return lambda work: graph_that_runs(work).invoke({"messages": []}, **given)


GRAPHS = {
    "configurable": lambda _, name, work: in_graph(config={"configurable": {"tenant.id": name}})(work),
    "metadata": lambda _, name, work: in_graph(config={"metadata": {"tenant.id": name}})(work),
    "context": lambda _, name, work: in_graph(context={"tenant.id": name})(work),
}
CONTEXTS = {
    "span": in_span,
    "baggage": lambda _, name, work: inside(tenant_in_baggage(name), work),
    "using_metadata": lambda _, name, work: inside(using_metadata({"tenant.id": name}), work),
}


def in_chain(_, name, work):
    RunnableLambda(lambda _: work()).invoke(None, {"configurable": {"tenant.id": name}})


def on_model(_, name, __):
    ask({"configurable": {"tenant.id": name}})


def check_inner_decides(app, outer, inner):
    regulator = app.brake.regulator
    regulator.set_limit("plan", "outer", 0), regulator.set_limit("plan", "inner", 1)
    outer(app, "outer", lambda: inner(app, "inner", ask))
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        outer(app, "other", lambda: inner(app, "inner", ask))
    assert tenants(app) == {"inner": 1}
    regulator.reset_budget("plan", "inner")


def test_config_overrules_what_was_named_around_it(app):
    for outer in (*GRAPHS.values(), *CONTEXTS.values(), in_chain):
        for inner in GRAPHS.values():
            check_inner_decides(app, outer, inner)
    for outer in CONTEXTS.values():
        check_inner_decides(app, outer, in_chain)
    # OpenInference writes `using_metadata` on the model's own span, which is nearer than any config.
    for outer in (*GRAPHS.values(), in_span, CONTEXTS["baggage"], in_chain):
        check_inner_decides(app, outer, on_model)


@pytest.mark.parametrize("app", ["none", "OpenAI"], indirect=True)
def test_span_or_context_inside_a_graph_overrules_its_config(app):
    for outer in GRAPHS.values():
        for inner in CONTEXTS.values():
            check_inner_decides(app, outer, inner)
    check_inner_decides(app, in_chain, in_span)


@pytest.mark.parametrize("app", ["LangChain"], indirect=True)
@pytest.mark.parametrize("traced_twice", [False, True])
@pytest.mark.parametrize("method", ["invoke", "stream"])
@pytest.mark.parametrize("key", ["tenant.id", "session.id", "user.id"])
def test_call_under_a_span_that_contradicts_its_graph_is_charged_once(
    app, key, method, traced_twice, request
):
    def work():
        with app.tracer.start_as_current_span("step", attributes={key: "inner"}):
            list(getattr(ChatOpenAI(model="gpt-4o"), method)("Hi"))

    if traced_twice:
        OpenAIInstrumentor().instrument(tracer_provider=app.provider)
        request.addfinalizer(OpenAIInstrumentor().uninstrument)
    names = dict.fromkeys(("tenant.id", "session_id", "user_id"), "outer")
    in_graph(config={"metadata": names})(work)
    [session] = [each for each in app.brake.regulator.sessions() if each["llm_calls"]]
    [(tenant, calls)] = tenants(app).items()
    found = {"tenant.id": tenant, "session.id": session["id"], "user.id": session["user"]}
    assert found == dict.fromkeys(found, "outer") | {key: "inner"}
    assert calls == session["llm_calls"] == 1


@pytest.mark.parametrize("app", ["LangChain"], indirect=True)
@pytest.mark.parametrize("inner", ["span", "baggage"])
def test_failed_call_that_is_traced_twice_for_two_tenants_gets_one_estimate(app, model, inner, request):
    def work():
        with pytest.raises(InternalServerError):
            ChatOpenAI(model="gpt-4o", max_retries=0).invoke("Hi")

    model.script(lambda _: time.sleep(0.3) or Reply(status=504))
    OpenAIInstrumentor().instrument(tracer_provider=app.provider)
    request.addfinalizer(OpenAIInstrumentor().uninstrument)
    GRAPHS["metadata"](app, "outer", lambda: CONTEXTS[inner](app, "inner", work))
    assert tenants(app) == {"inner": 1}


def test_inner_name_holds_in_a_graph_that_names_nothing(app):
    def two_deep(app, name, work):
        GRAPHS["context"](app, name, lambda: in_graph()(work))

    check_inner_decides(app, GRAPHS["metadata"], two_deep)


@pytest.mark.parametrize("outer", CONTEXTS)
def test_call_is_sent_where_a_graph_has_a_dict_called_metadata(app, outer):
    run = in_graph(context={"metadata": {"tenant.id": "inner", "user_id": "u"}})
    CONTEXTS[outer](app, "outer", lambda: run(ask))
    assert sum(tenants(app).values()) == 1


def test_worker_that_began_in_a_request_charges_each_job_to_its_own_thread_user_and_tenant(app):
    async def work():
        for name in "ab":
            config = {"configurable": {"thread_id": name, "tenant.id": name, "user_id": name}}
            await graph_that_runs(ask).ainvoke({"messages": []}, config)

    async def serve():
        names = dict.fromkeys(("gen_ai.conversation.id", "tenant.id", "enduser.id"), "first")
        with app.tracer.start_as_current_span("request", attributes=names):
            worker = asyncio.create_task(work())
        await worker

    asyncio.run(serve())
    sessions = app.brake.regulator.sessions()
    assert {each["id"]: each["user"] for each in sessions if each["llm_calls"]} == {"a": "a", "b": "b"}
    assert tenants(app) == {"a": 1, "b": 1}


@pytest.mark.parametrize("app", ["none", "OpenAI"], indirect=True)
def test_graph_keeps_the_session_of_a_request_that_ends_while_it_runs(app):
    with app.tracer.start_as_current_span(
        "request", attributes={"session.id": "s"}, end_on_exit=False
    ) as span:
        in_graph(config={"configurable": {"thread_id": "t"}})(lambda: (ask(), span.end(), ask()))
    assert {each["id"]: each["llm_calls"] for each in app.brake.regulator.sessions()} == {"s": 2}


def test_runs_that_each_start_the_next_do_not_stay_in_memory(app):
    class Document:
        pass

    documents, runs = [], []

    def start():
        documents.append(weakref.ref(document := Document()))
        config = {"configurable": {"thread_id": str(len(documents)), "document": document}}
        runs.append(asyncio.create_task(graph.ainvoke({"messages": []}, config)))

    async def work(_):
        with app.tracer.start_as_current_span("step"):
            if len(documents) < 30:
                start()
                return
            while runs:
                await asyncio.sleep(0)
            gc.collect()
            # A thread that began or last worked in a run may hold that one. A chain would hold them all.
            assert sum(each() is not None for each in documents[:25]) <= 5

    async def run_all():
        start()
        while runs:
            await runs.pop(0)

    graph = StateGraph(MessagesState).add_node("work", work).add_edge(START, "work").compile()
    asyncio.run(run_all())


@pytest.mark.parametrize("session", [{}, {"session.id": "night"}])
def test_call_beside_the_spans_of_several_tenants_is_charged_to_none_of_them(app, session):
    def summarise():
        OpenAI().chat.completions.create(model="gpt-4o", messages=HELLO)

    app.brake.regulator.set_limit("plan", "a", 1), app.brake.regulator.set_limit("plan", "b", 1)
    with app.tracer.start_as_current_span("nightly", attributes=session):
        in_span(app, "a", summarise), in_span(app, "b", summarise)
        summarise()
    assert tenants(app) == {"a": 1, "b": 1, "unattributed": 1}


@pytest.mark.parametrize("app", ["none"], indirect=True)
def test_langsmiths_metadata_may_hold_an_array_and_an_id_of_zero(app, model):
    class Array:
        def __bool__(self):
            raise ValueError("The truth value of an array is ambiguous")

    client = Client(api_url=model.openai_url, api_key="test", info={}, auto_batch_tracing=False)
    with tracing_context(enabled="local", client=client):
        call = traceable(OpenAI().chat.completions.create, metadata={"embedding": Array(), "user_id": 0})
        call(model="gpt-4o", messages=HELLO)
    assert [each["user"] for each in app.brake.regulator.sessions()] == ["0"]
