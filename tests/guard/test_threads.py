"""A call in another thread belongs to the code that handed that thread its work."""

import asyncio
import gc
import inspect
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from multiprocessing.pool import ThreadPool

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import OpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from rig.application import Application, tenants
from rig.guarded import HELLO
from rig.model import always_call, call_then_answer
from spanbrake.guard import BrakeError, guard_all
from spanbrake.guard.threads import track_threads

BUDGETS = {"budgets": [{"name": "cap", "calls": 40}, {"name": "plan", "per": "tenant.id", "calls": 100}]}
NAMES = {"session.id": "s", "tenant.id": "acme"}


def in_pool(job):
    with ThreadPoolExecutor() as pool:
        return pool.submit(job).result()


def in_thread(job):
    done = Future()

    def run():
        try:
            done.set_result(job())
        except BrakeError as error:
            done.set_exception(error)

    threading.Thread(target=run).start()
    return done.result(60)


def in_loops_executor(job):
    async def run():
        return await asyncio.get_running_loop().run_in_executor(None, job)

    return asyncio.run(run())


def in_pool_of_a_pool(job):
    return in_pool(lambda: in_pool(job))


def ask():
    OpenAI().chat.completions.create(model="gpt-4o", messages=HELLO)


def lookup(order_id: str) -> str:
    """Look up an order."""
    return "Not found."


INSIDE_A_TOOL = {
    "a client": (ask, 1),
    "a model": (lambda: ChatOpenAI(model="gpt-4o").invoke("Rewrite the query."), 1),
    "a sub-agent": (lambda: create_agent("openai:gpt-4o", [lookup]).invoke({"messages": ["Search."]}), 2),
}


def agent_whose_tool_runs(job):
    def search(order_id: str) -> str:
        """Search for an order."""
        in_pool(job)
        return "Not found."

    return create_agent("openai:gpt-4o", [search])


def calls(app):
    return {each["id"]: each["llm_calls"] for each in app.brake.regulator.sessions() if each["llm_calls"]}


@pytest.fixture(autouse=True)
def threads_get_no_context(monkeypatch):
    """Strands, in another test, has turned on OpenTelemetry's instrumentor for threads."""
    track_threads()
    for owner, name in (
        (threading.Thread, "start"),
        (threading.Thread, "run"),
        (ThreadPoolExecutor, "submit"),
    ):
        monkeypatch.setattr(owner, name, inspect.unwrap(vars(owner)[name]))
    track_threads.__wrapped__()


@pytest.fixture(params=["guard", "guard and instrumentor"])
def app(request, model, provider_env):
    model.script(lambda asked: call_then_answer(asked) if asked.body.get("tools") else "A summary.")
    with Application(BUDGETS) as app, guard_all(app.brake), ExitStack() as stack:
        if "instrumentor" in request.param:
            LangChainInstrumentor().instrument(tracer_provider=app.provider)
            stack.callback(LangChainInstrumentor().uninstrument)
        yield app


@pytest.mark.parametrize("elsewhere", [in_pool, in_thread, in_loops_executor, in_pool_of_a_pool])
def test_cap_holds_for_calls_in_another_thread(app, model, elsewhere):
    app.brake.regulator.set_limit("plan", "acme", 2)
    with app.tracer.start_as_current_span("request", attributes=NAMES):
        elsewhere(ask), elsewhere(ask)
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            elsewhere(ask)
    assert (len(model.requests), calls(app), tenants(app)) == (2, {"s": 2}, {"acme": 2})


@pytest.mark.parametrize("inside", INSIDE_A_TOOL)
@pytest.mark.parametrize("thread", [{"thread_id": "s"}, {}], ids=["named", "unnamed"])
def test_tools_pool_is_in_the_session_and_tenant_of_its_graph(app, inside, thread):
    job, count = INSIDE_A_TOOL[inside]
    agent_whose_tool_runs(job).invoke({"messages": ["Hi"]}, {"configurable": thread | {"tenant.id": "acme"}})
    assert (list(calls(app).values()), tenants(app)) == ([2 + count], {"acme": 2 + count})


@pytest.mark.parametrize("inside", INSIDE_A_TOOL)
@pytest.mark.usefixtures("steady_clock")
def test_loop_is_stopped_though_its_tool_calls_a_model_from_a_pool(app, model, inside):
    def reply(asked):
        if "Where is it?" in str(asked.body["messages"][0]):
            return always_call(asked)
        return call_then_answer(asked) if asked.body.get("tools") else "A summary."

    model.script(reply)
    agent = agent_whose_tool_runs(INSIDE_A_TOOL[inside][0])
    with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        agent.invoke({"messages": ["Where is it?"]}, {"configurable": {"thread_id": "s"}})
    assert sum("Where is it?" in str(each.body["messages"][0]) for each in model.requests) <= 7


@pytest.mark.usefixtures("steady_clock")
def test_healthy_fan_out_of_like_sub_agents_is_left_alone(app):
    def search(number):
        create_agent("openai:gpt-4o", [lookup]).invoke({"messages": [f"What is rule {number * 7}?"]})

    with app.tracer.start_as_current_span("request", attributes=NAMES), ThreadPoolExecutor(4) as pool:
        list(pool.map(search, range(12)))
    assert (calls(app), app.brake.regulator.session("s")["decisions"]) == ({"s": 24}, [])


def test_shared_pool_names_each_job_by_its_own_caller(app):
    with ThreadPoolExecutor(1) as pool:
        for name in ("a", "b"):
            with app.tracer.start_as_current_span("request", attributes=dict.fromkeys(NAMES, name)):
                pool.submit(ask).result()
        with app.tracer.start_as_current_span("request", attributes={"session.id": "c"}):
            pool.submit(ask).result()
    assert (calls(app), tenants(app)) == ({"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 1, "unattributed": 1})


def test_job_keeps_a_session_that_it_names_itself(app):
    def job():
        with app.tracer.start_as_current_span("job", attributes={"session.id": "own"}):
            ask()

    with app.tracer.start_as_current_span("request", attributes=NAMES):
        in_pool(job)
    assert (calls(app), tenants(app)) == ({"own": 1}, {"acme": 1})


def test_jobs_of_a_span_that_names_nothing_stay_apart(app):
    with app.tracer.start_as_current_span("batch"):
        in_pool(ask), in_pool(ask)
    assert list(calls(app).values()) == [1, 1]


def test_thread_that_outlives_its_request_is_no_longer_part_of_it(app):
    go = threading.Event()
    worker = threading.Thread(target=lambda: go.wait(60) and ask())
    with app.tracer.start_as_current_span("request", attributes=NAMES):
        worker.start()
    go.set()
    worker.join(60)
    assert tenants(app) == {"unattributed": 1}


def test_job_keeps_its_arguments_and_does_not_see_its_callers_span(app):
    with app.tracer.start_as_current_span("request"), ThreadPoolExecutor() as pool:
        assert not pool.submit(trace.get_current_span).result().is_recording()
        assert pool.submit(dict, job=1, self=2, of_job=3).result() == {"job": 1, "self": 2, "of_job": 3}


def test_jobs_that_submit_each_other_let_go_of_early_contexts(app):
    class Held:
        pass

    def job(left):
        return pool.submit(job, left - 1) if left else (gc.collect(), done.set_result(first()))

    def begin():
        variable.set(held := Held())
        pool.submit(gate.wait, 60), pool.submit(job, 20)
        return weakref.ref(held)

    variable, done, gate = ContextVar("held"), Future(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = copy_context().run(begin)
        gate.set()
        assert done.result(60) is None


@pytest.mark.parametrize("method", ["map", "imap", "imap_unordered", "starmap", "apply"])
def test_multiprocessings_thread_pool_names_each_job_by_its_own_caller(app, method):
    def give(pool):
        list(getattr(pool, method)(lambda *_: ask() or (), [[1]]))

    with app.tracer.start_as_current_span("request", attributes=NAMES), ThreadPool(1) as pool:
        give(pool)
        with app.tracer.start_as_current_span("other", attributes=dict.fromkeys(NAMES, "b")):
            give(pool)
    assert (calls(app), tenants(app)) == ({"s": 1, "b": 1}, {"acme": 1, "b": 1})


def test_worker_of_a_pool_keeps_nothing_of_the_code_that_started_it():
    track_threads()
    variable, started = ContextVar("document"), threading.Event()

    def submit(pool):
        variable.set(document := threading.Event())
        assert pool.submit(print).cancel()
        return weakref.ref(document)

    with ThreadPoolExecutor(1, initializer=started.wait, initargs=(60,)) as pool:
        document = copy_context().run(submit, pool)
        started.set()
        worker = pool._threads.copy().pop()
    gc.collect()
    assert (worker.is_alive(), document()) == (False, None)
