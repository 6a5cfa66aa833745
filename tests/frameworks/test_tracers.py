"""A cap holds for the names that a tracing library is given in its own way.

Each library takes over the global tracer provider, so each runs in a process of its own.
"""

import json
import os
import subprocess
import sys
import time

import pytest
from rig.backend import Backend
from rig.model import Reply

START = """
import json, sys
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, guard_all

def ask(client):
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])

provider = TracerProvider()
trace.set_tracer_provider(provider)
brake = RegulatorSpanProcessor({"budgets": [{"name": "cap", "per": sys.argv[1], "calls": 2}]}, "memory")
"""
END = """
provider.add_span_processor(brake)
guard_all(brake)
refused = []
for name in "aaab":
    try:
        run(name)
    except BrakeError:
        refused.append(name)
    except Exception as error:
        assert error.status_code == 504
flush(), provider.force_flush()
spent = {state.key: int(state.spent) for state in brake.regulator.budgets("cap") if state.spent}
print(json.dumps([refused, spent, sum(session["llm_calls"] for session in brake.regulator.sessions())]))
"""
START_LANGFUSE = """
from langfuse import Langfuse

keys = {"public_key": "pk-test", "secret_key": "sk-test", "base_url": str(OpenAI().base_url)}
flush = Langfuse(**keys, tracer_provider=provider, span_exporter=InMemorySpanExporter()).flush
"""
START_LANGSMITH = """
from langsmith import Client

client = Client(api_url=str(OpenAI().base_url), api_key="test", info={}, tracing_mode="otel")
flush = client.flush
"""
LANGFUSE = f"""{START_LANGFUSE}
from langfuse import propagate_attributes
from langfuse.openai import OpenAI

def run(name):
    with propagate_attributes(session_id=name, user_id=name, metadata=dict(tenant=name)):
        ask(OpenAI())
"""
LANGFUSE_HANDLER = f"""{START_LANGFUSE}
import asyncio
from langchain.agents import create_agent
from langfuse.langchain import CallbackHandler

agent, runner = create_agent("openai:gpt-4o"), asyncio.Runner()

def run(name):
    metadata = dict(langfuse_session_id=name, langfuse_user_id=name, tenant=name)
    config = dict(callbacks=[CallbackHandler()], metadata=metadata, configurable=dict(thread_id="t"))
    runner.run(agent.ainvoke(dict(messages=["Hi"]), config))
"""
LANGSMITH = f"""{START_LANGSMITH}
from langsmith import traceable, tracing_context
from langsmith.wrappers import wrap_openai

def run(name):
    with tracing_context(enabled=True, client=client):
        metadata = dict(thread_id=name, user_id=name, tenant=name)
        traceable(lambda: ask(wrap_openai(OpenAI())), name="request", metadata=metadata)()
"""
TRACED_AGENTS = {
    "Langfuse": START_LANGFUSE
    + "from langfuse.langchain import CallbackHandler\nhandler = CallbackHandler()",
    "LangSmith": START_LANGSMITH
    + "from langchain_core.tracers import LangChainTracer\nhandler = LangChainTracer(client=client)",
}
TWO_SESSIONS = """
import asyncio, contextlib
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

llm = ChatOpenAI(model="gpt-4o", streaming=streaming, stream_usage=True, max_retries=0)
agent, runner = create_agent(llm), asyncio.Runner()

async def answer(name):
    names = {"metadata": {"session_id": name, "tenant": name}, "configurable": {"thread_id": "t"}}
    with trace.get_tracer("shop").start_as_current_span("request") if in_a_span else contextlib.nullcontext():
        await agent.ainvoke({"messages": ["Hi"]}, names | {"callbacks": [handler]})

def run(name):
    runner.run(answer(name))
"""
MLFLOW = """
import mlflow

mlflow.openai.autolog()
flush = provider.force_flush

def run(name):
    with mlflow.start_span("request", attributes={"session.id": name, "user.id": name, "tenant": name}):
        ask(OpenAI())
"""
OPENLLMETRY = """
from traceloop.sdk import Traceloop
from traceloop.sdk.tracing.tracing import set_conversation_id

Traceloop.init("shop", exporter=InMemorySpanExporter(), telemetry_enabled=False)
flush = provider.force_flush

def run(name):
    set_conversation_id(name)
    Traceloop.set_association_properties({"user_id": name, "tenant": name})
    ask(OpenAI())
"""
LIBRARIES = {
    "Langfuse": (LANGFUSE, "langfuse.trace.metadata.tenant", {}),
    "Langfuse's handler in an async agent": (LANGFUSE_HANDLER, "tenant", {}),
    "LangSmith": (LANGSMITH, "langsmith.metadata.tenant", {}),
    "MLflow": (MLFLOW, "tenant", {}),
    "MLflow on the global provider": (MLFLOW, "tenant", {"MLFLOW_USE_DEFAULT_TRACER_PROVIDER": "false"}),
    "OpenLLMetry": (OPENLLMETRY, "traceloop.association.properties.tenant", {}),
}


@pytest.fixture
def run(model, tmp_path):
    """Runs four calls under a cap of two. Gives the names refused, the spend by name, and the total."""

    def run(program, per, settings):
        # Our own servers stand where each library's would.
        ours = dict.fromkeys(("MLFLOW_TRACKING_URI", "TRACELOOP_BASE_URL"), model.openai_url)
        ours["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = backend.grpc_url.replace("grpc", "http")
        command, env = [sys.executable, "-c", START + program + END, per], os.environ | ours | settings
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    model.script(lambda _: "Hello")
    with Backend() as backend:
        yield run


@pytest.mark.parametrize("per", ["session", "user", "tenant"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_third_call_under_a_cap_of_two_is_refused_and_each_call_counts_once(run, library, per):
    program, tenant, settings = LIBRARIES[library]
    assert run(program, tenant if per == "tenant" else per, settings) == [["a"], {"a": 2, "b": 1}, 3]


@pytest.mark.parametrize("in_a_span", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("tracer", TRACED_AGENTS)
def test_call_counts_once_where_the_guard_and_the_tracer_name_different_sessions(
    run, tracer, streaming, in_a_span
):
    program = f"streaming, in_a_span = {streaming}, {in_a_span}" + TRACED_AGENTS[tracer] + TWO_SESSIONS
    assert run(program, "tenant", {}) == [["a"], {"a": 2, "b": 1}, 3]


@pytest.mark.parametrize("tracer", TRACED_AGENTS)
@pytest.mark.parametrize("reply", [Reply(status=504), Reply("Hello", metered=False)], ids=["504", "no usage"])
def test_estimate_is_charged_once_where_they_name_different_sessions(run, model, tracer, reply):
    model.script(lambda _: time.sleep(0.3) or reply)
    program = "streaming = in_a_span = False" + TRACED_AGENTS[tracer] + TWO_SESSIONS
    assert run(program, "tenant", {}) == [["a"], {"a": 2, "b": 1}, 3]


@pytest.mark.parametrize("library", ["MLflow", "MLflow on the global provider"])
def test_call_is_sent_where_mlflow_fails_to_start_its_span(run, library):
    settings = LIBRARIES[library][2] | {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": ""}
    assert run(MLFLOW, "user", settings) == [["a", "b"], {"unattributed": 2}, 2]
