"""The guard finds the session that the spans will name, and its decisions can be found in a backend."""

import json
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest
from langchain_core.runnables import RunnableLambda
from openinference.instrumentation import using_attributes, using_metadata
from opentelemetry import context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rig.application import Application
from rig.backend import Backend
from rig.guarded import PRICES, ask, capped, plain_client, served
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar
from spanbrake.guard import BrakeError, guard


def span(**attributes):
    return TRACER.start_as_current_span("step", attributes=attributes)


TRACER = TracerProvider(shutdown_on_exit=False).get_tracer("shop")


@contextmanager
def association_properties():
    token = context.attach(context.set_value("association_properties", {"session_id": "s", "user_id": "u"}))
    yield
    context.detach(token)


@contextmanager
def open_ancestors():
    outer = {"gen_ai.conversation.id": "farther", "user.id": "u"}
    with span(**outer), span(**{"session.id": "s"}), span(), span():
        yield


@pytest.fixture(params=["in process", "sidecar"])
def client(request, bench):
    with served(bench.regulator) if request.param == "sidecar" else nullcontext(bench.regulator) as brake:
        yield guard(plain_client(bench.model, "chat"), brake)


def owners(bench):
    return [(session["id"], session["user"]) for session in bench.regulator.sessions()]


@pytest.mark.parametrize(
    "naming", [lambda: using_attributes(session_id="s", user_id="u"), association_properties, open_ancestors]
)
def test_session_and_user_come_from_the_context(bench, client, naming):
    with naming():
        ask(client, "chat")
    assert owners(bench) == [("s", "u")]


@pytest.mark.parametrize(("root", "session"), [({}, "7"), ({"session.id": "root"}, "root")])
def test_langgraphs_thread_names_a_session_that_no_span_does(bench, client, root, session):
    with span(**root):
        RunnableLambda(lambda _: ask(client, "chat")).invoke(None, {"configurable": {"thread_id": 7}})
    assert owners(bench) == [(session, None)]


def test_langchains_metadata_names_the_agent_and_a_budgets_key(bench, client):
    bench.regulator.reconfigure(capped(per="tenant.id", usd=1))
    metadata = {"tenant.id": "acme", "lc_agent_name": "support"}
    RunnableLambda(lambda _: ask(client, "chat")).invoke(None, {"metadata": metadata})
    [row] = bench.regulator.spend("all", by=["tenant.id", "agent"])["rows"]
    assert (row["tenant.id"], row["agent"], row["cost_usd"]) == ("acme", "support", "0.003")


def test_langchains_configurable_gives_its_names_and_none_of_its_secrets(bench, client):
    names = {"tenant.id": "acme", "plan": "free", "api_key_id": "k7"}
    secrets = {"crm.password": "hunter2", "apiKey": "sk-1", "db": "postgres://a:b@c", "prompt": "Be. " * 99}
    bench.regulator.reconfigure({"prices": PRICES, "history": {"attributes": [*names, *secrets]}})
    config = {"configurable": {"thread_id": "s", **names, **secrets}}
    RunnableLambda(lambda _: ask(client, "chat")).invoke(None, config)
    rows = {key: bench.regulator.spend("all", by=[key])["rows"] for key in names | secrets}
    assert {key: row[key] for key, [row] in rows.items()} == names | dict.fromkeys(secrets)


@pytest.mark.parametrize("naming", [using_metadata, lambda given: span(metadata=json.dumps(given))])
def test_openinferences_metadata_names_a_budgets_key_but_no_session(bench, client, naming):
    bench.regulator.reconfigure(capped(per="tenant", calls=1))
    with span(), naming({"tenant": "acme", "session.id": "s"}):
        ask(client, "chat")
    with naming({"tenant": "acme"}), pytest.raises(BrakeError, match="cost_cap_reached"):
        ask(client, "chat")
    assert [state.key for state in bench.regulator.budgets("cap")] == ["acme"]
    assert "s" not in [session for session, _ in owners(bench)]


@pytest.mark.parametrize(
    ("api", "given"),
    [
        ("chat", {"user": "ann"}),
        ("responses", {"safety_identifier": "ann"}),
        ("messages", {"metadata": {"user_id": "ann"}}),
    ],
)
def test_request_names_the_user_where_nothing_else_does(bench, api, given):
    client = guard(plain_client(bench.model, api), bench.regulator)
    with span(**{"session.id": "a"}):
        ask(client, api, **given)
    with span(**{"session.id": "b", "user.id": "bob"}):
        ask(client, api, **given)
    assert sorted(owners(bench)) == [("a", "ann"), ("b", "bob")]


def test_key_that_is_named_only_after_the_call_is_logged(bench, client, caplog):
    with span(**{"session.id": "a", "user.id": "ann"}):
        ask(client, "chat")
    assert not caplog.messages
    with span():
        ask(client, "chat")
        assert 'checked before anything names its user, so the budget "cap"' in caplog.text


def test_calls_that_nothing_names_go_by_their_trace(bench, client):
    with span() as root:
        ask(client, "chat"), ask(client, "chat")
    assert owners(bench) == [(f"{root.context.trace_id:032x}", None)]


def test_refusal_is_exported_in_the_callers_trace_and_resource_with_its_session(model):
    brake, exported = RegulatorSpanProcessor(capped(usd=0), "memory"), InMemorySpanExporter()
    providers = [
        TracerProvider(resource=Resource({"project": name}), shutdown_on_exit=False) for name in "ab"
    ]
    for provider in providers:
        provider.add_span_processor(brake)
        provider.add_span_processor(SimpleSpanProcessor(exported))
    client = guard(plain_client(model, "chat"), brake, session="s", user="u")
    with (
        providers[1].get_tracer("shop").start_as_current_span("request") as request,
        pytest.raises(BrakeError),
    ):
        ask(client, "chat")
    brake.shutdown()
    decision = exported.get_finished_spans()[0]
    assert (decision.context.trace_id, decision.parent.span_id) == (
        request.context.trace_id,
        request.context.span_id,
    )
    assert dict(decision.resource.attributes) == {"project": "b"}
    assert (
        dict(decision.attributes).items()
        >= {"session.id": "s", "spanbrake.decision.kind": "circuit_break"}.items()
    )


def test_sidecar_exports_a_refusal_with_the_callers_resource(model):
    provider = TracerProvider(
        resource=Resource({"service.name": "shop", "project": "b"}), shutdown_on_exit=False
    )
    with (
        Backend() as backend,
        Sidecar(capped(usd=0), "memory", forward=backend.http_url, environment={}) as running,
    ):
        client = guard(plain_client(model, "chat"), running.http_url, session="s", user="u")
        with provider.get_tracer("shop").start_as_current_span("request"), pytest.raises(BrakeError):
            ask(client, "chat")
    (group,) = (group for request in backend.requests("traces") for group in request.resource_spans)
    resource, marks = (
        {pair.key: pair.value.string_value for pair in holder.attributes}
        for holder in (group.resource, group.scope_spans[0].spans[0])
    )
    assert resource == {"service.name": "shop", "project": "b"}
    assert (marks["session.id"], marks["spanbrake.decision.kind"]) == ("s", "circuit_break")


def test_agent_that_google_adk_runs_as_a_tool_is_in_its_callers_session(bench, client):
    adk = TracerProvider(shutdown_on_exit=False).get_tracer("gcp.vertex.agent")
    with (
        adk.start_as_current_span("invoke_agent", attributes={"gen_ai.conversation.id": "s"}),
        adk.start_as_current_span("execute_tool"),
        adk.start_as_current_span("generate_content", attributes={"gen_ai.conversation.id": "made up"}),
    ):
        ask(client, "chat")
    assert owners(bench) == [("s", None)]


def test_sub_agent_of_an_unnamed_pydantic_ai_run_is_in_its_callers_session(bench, client):
    """The span of the client's instrumentor, or the baggage, has only the id that the sub-agent made up."""
    outer, inner = (f"01a2d0e3-9227-77cb-9185-df1141d0b2b{digit}" for digit in "01")
    own = {"gen_ai.agent.call.id": "2", "gen_ai.conversation.id": inner}
    with span(**own, **{"pydantic_ai.root_conversation_id": outer}), span(**own):
        ask(client, "chat")
    assert owners(bench) == [(outer, None)]


@pytest.mark.parametrize(("named_late", "spent"), [("bob", {"ann": 1, "bob": 1}), (None, {"ann": 2})])
def test_user_taken_from_the_session_gives_way_to_one_that_the_root_names_later(model, named_late, spent):
    with Application({"budgets": [{"name": "cap", "per": "user", "calls": 9}]}) as app:
        client = guard(plain_client(model, "chat"), app.brake)
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s", "user.id": "ann"}):
            ask(client, "chat")
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}) as root:
            ask(client, "chat")
            root.set_attributes({"user.id": named_late} if named_late else {})
        assert {state.key: state.spent for state in app.brake.regulator.budgets()} == spent


@pytest.mark.parametrize(
    ("budget", "key"),
    [
        ({"per": "tenant.id"}, "7"),
        ({"per": "user"}, "u"),
        ({"per": "global", "where": {"stage": "prod"}}, "global"),
    ],
)
def test_budget_on_the_resource_holds_across_sessions(bench, client, budget, key):
    bench.regulator.reconfigure({"budgets": [{"name": "cap", "calls": 2, **budget}]})
    resource = Resource({"tenant.id": 7, "user.id": "u", "stage": "prod"})
    tracer = TracerProvider(resource=resource, shutdown_on_exit=False).get_tracer("shop")
    for session in "ab":
        with tracer.start_as_current_span("request", attributes={"session.id": session}):
            ask(client, "chat")
    with tracer.start_as_current_span("request", attributes={"session.id": "c"}), pytest.raises(BrakeError):
        ask(client, "chat")
    assert [(state.key, state.spent) for state in bench.regulator.budgets()] == [(key, 2)]


def test_any_open_span_overrules_the_resource(bench, client):
    resource = Resource({"gen_ai.conversation.id": "job", "user.id": "nobody"})
    tracer = TracerProvider(resource=resource, shutdown_on_exit=False).get_tracer("shop")
    named = {"session.id": "s", "user.id": "u"}
    with tracer.start_as_current_span("request", attributes=named), tracer.start_as_current_span("step"):
        ask(client, "chat")
    assert owners(bench) == [("s", "u")]


def test_urls_on_the_resource_are_not_passed_on(bench):
    check, requests = bench.regulator.check, []
    bench.regulator.check = lambda request: requests.append(request) or check(request)
    resource = Resource(
        {"db.url": "postgres://u:secret@db", "process.command_line": "x --key=k", "team": "a"}
    )
    with TracerProvider(resource=resource, shutdown_on_exit=False).get_tracer("t").start_as_current_span("r"):
        ask(bench.client("chat"), "chat")
    assert requests[0].attributes == {"team": "a"}


TENANT = "2f1c9a3e-7b4d-4e0a-9c55-0d6b1f8e2a47"


@pytest.mark.parametrize("place", ["configurable", "metadata"])
@pytest.mark.parametrize(
    ("tenant", "key"),
    [
        (UUID(TENANT), TENANT),
        (Enum("Tenant", {"ACME": "acme"}, type=str).ACME, "acme"),
        (Decimal(17), "17"),
        (object(), "unattributed"),
    ],
)
def test_id_that_is_an_object_goes_by_its_text(bench, client, place, tenant, key):
    bench.regulator.reconfigure({"budgets": [{"name": "plan", "per": "tenant.id", "calls": 9}]})
    RunnableLambda(lambda _: ask(client, "chat")).invoke("", {place: {"tenant.id": tenant}})
    assert [(each.key, each.spent) for each in bench.regulator.budgets("plan")] == [(key, 1)]


@pytest.mark.parametrize(
    ("place", "kind", "key"),
    [
        *((place, str, "acme") for place in ("span", "arguments", "config")),
        *((place, None, "Tenant.ACME") for place in ("arguments", "config")),
    ],
)
def test_enum_has_the_key_that_it_has_on_a_span_wherever_it_is_given(bench, client, place, kind, key):
    budgets, named = ["session", "user", "tenant.id"], Enum("Tenant", {"ACME": "acme"}, type=kind).ACME
    bench.regulator.reconfigure({"budgets": [{"name": per, "per": per, "calls": 9} for per in budgets]})
    ids = {"user.id": named, "tenant.id": named}
    if place == "span":
        tracer = TracerProvider(shutdown_on_exit=False).get_tracer("t")
        with tracer.start_as_current_span("request", attributes=ids | {"session.id": named}):
            ask(client, "chat")
    elif place == "arguments":
        ask(guard(client, bench.regulator, session=named, user=named, attributes=ids), "chat")
    else:
        RunnableLambda(lambda _: ask(client, "chat")).invoke("", {"configurable": ids | {"thread_id": named}})
    assert [each.key for per in budgets for each in bench.regulator.budgets(per)] == [key] * 3
