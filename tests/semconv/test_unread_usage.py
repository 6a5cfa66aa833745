"""Usage that no dialect reads is never a silent zero, and the config can describe it."""

import json
from decimal import Decimal

import httpx
import pytest
from google.protobuf.json_format import MessageToJson
from rig.application import Application
from rig.batches import logs, record, span, traces
from rig.telemetry import CAPTURES, CHAT, captured, read
from spanbrake.collector.cli import app as cli
from spanbrake.collector.config import load_whole_config
from spanbrake.collector.otlp import all_plain, observations
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import ConfigError, load_config
from spanbrake.regulator.events import Usage
from spanbrake.regulator.runtime.log import last_seen
from spanbrake.semconv import Reader, reader_for
from typer.testing import CliRunner

ACME = {"acme.model": "gpt-4o", "acme.tokens.in": 1000, "acme.tokens.out": 100, "acme.cached": 500}
EMITTER = {
    "name": "Acme",
    "scope": "acme",
    "model": "acme.model",
    "input_tokens": "acme.tokens.in",
    "output_tokens": "acme.tokens.out",
    "cache_read_tokens": "acme.cached",
    "input_includes_cache": False,
}


def acme_spans(scope="acme.llm"):
    request = traces(span(ACME))
    request.resource_spans[0].scope_spans[0].scope.name = scope
    return request


def acme_logs(scope="acme.llm"):
    request = logs(record("called", ACME))
    request.resource_logs[0].scope_logs[0].scope.name = scope
    return request


@pytest.mark.parametrize(
    "attributes",
    [
        {"prompt_tokens": 5},
        {"acme.usage.completionTokens": "5"},
        {"llm.tokens.output": 5},
        {"total_token_count": 5.0},
        {"acme.token_usage": '{"in": 5}'},
    ],
)
@pytest.mark.parametrize("beside", [{}, CHAT], ids=["alone", "on a chat span"])
def test_usage_under_an_unknown_name_is_noticed(attributes, beside):
    assert read(beside | attributes).unread == list(attributes)
    assert not all_plain(traces(span(attributes)).SerializeToString(), Reader())


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.request.max_output_tokens": 5},
        {"ratelimit.remaining.input_tokens": 5},
        {"auth.token": "5", "csrf_token_count": 5, "cpu.usage": 5},
        {"input_tokens": 0, "output_tokens": "abc"},
        CHAT | {"gen_ai.usage.input_tokens": 5, "acme.input_tokens": 5},
    ],
)
def test_limits_other_tokens_and_usage_that_was_read_raise_no_notice(attributes):
    assert not read(attributes).unread


def test_no_known_library_raises_the_notice():
    reader = Reader()
    requests = [
        request for folder in CAPTURES.parent.glob("*/*/expected.json") for request in captured(folder.parent)
    ]
    assert len(requests) > 100
    assert {
        each.scope for request in requests for each in observations(request, reader) if each.unread
    } == set()


@pytest.mark.parametrize("make", [acme_spans, acme_logs])
def test_replay_names_the_scope_and_its_attributes(make, tmp_path):
    file = tmp_path / "acme.jsonl"
    file.write_text(MessageToJson(make(), indent=None))
    report = json.loads(CliRunner().invoke(cli, ["replay", str(file), "--json"]).stdout)
    assert report["unread"] == [
        {"scope": "acme.llm", "attributes": ["acme.tokens.in", "acme.tokens.out"], "count": 1}
    ]
    assert 'Scope "acme.llm" (1): acme.tokens.in' in CliRunner().invoke(cli, ["replay", str(file)]).stdout


def test_sidecar_logs_the_scope_once_and_counts_every_item(caplog):
    last_seen.clear()
    with Sidecar(store="memory") as sidecar:
        for signal, request in (("traces", acme_spans()), ("logs", acme_logs())):
            headers = {"content-type": "application/x-protobuf"}
            httpx.post(
                f"{sidecar.http_url}/v1/{signal}", content=request.SerializeToString(), headers=headers
            )
        assert 'spanbrake_unread_total{scope="acme.llm"} 2' in httpx.get(sidecar.metrics_url).text
    assert caplog.text.count("Scope 'acme.llm' reports model usage") == 1


def test_processor_logs_the_scope_and_counts_a_mapped_emitter(caplog):
    last_seen.clear()
    with Application({"emitters": [EMITTER]}) as app:
        for scope in ("acme.llm", "other"):
            app.provider.get_tracer(scope).start_span("call", attributes=ACME).end()
        (session,) = app.brake.regulator.sessions()
    # 1,000 fresh tokens at $2.50 a million, 500 cached at $1.25, and 100 out at $10.
    assert Decimal(session["cost_usd"]) == Decimal("0.004125")
    assert "Scope 'other'" in caplog.text
    assert "acme.llm" not in caplog.text


@pytest.mark.parametrize("make", [acme_spans, acme_logs])
def test_a_mapped_emitter_is_read_in_its_scope_alone(make):
    reader = reader_for(load_config({"emitters": [EMITTER]}))
    (mapped,), (other,) = observations(make(), reader), observations(make("other"), reader)
    assert (mapped.dialect, mapped.cost.model, mapped.cost.usage) == ("Acme", "gpt-4o", Usage(1500, 100, 500))
    assert (mapped.unread, other.cost, len(other.unread)) == ((), None, 2)


@pytest.mark.parametrize(
    ("emitter", "message"),
    [
        ({"name": "a", "model": "m"}, r"emitters\[0\]: name the attribute for input_tokens"),
        (
            EMITTER | {"output_token": "x"},
            r'emitters\[0\].output_token: unknown key; did you mean "output_tokens"',
        ),
    ],
)
def test_a_mistake_in_a_mapping_is_refused_at_start(emitter, message):
    with pytest.raises(ConfigError, match=message):
        load_whole_config({"emitters": [emitter]})
