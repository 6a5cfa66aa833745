"""While its store is out of reach, the sidecar acknowledges and forwards, and counts once it is back."""

import signal
import sqlite3
from contextlib import closing

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from rig.batches import PRICES, call, capped, said, span, traces
from rig.programs import wait_for
from rig.sidecar import SidecarProcess
from rig.valkey import Valkey
from spanbrake.collector.otlp import attributes


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path, password="right") as server:
        yield server


def probes(sidecar):
    return [sidecar.http.get(path).status_code for path in ("/healthz", "/readyz")]


def spend(sidecar):
    wait_for(lambda: sidecar.http.get("/v1/sessions/s").is_success)
    return sidecar.session("s")["cost_usd"]


@pytest.mark.heavy
def test_stock_exporter_loses_nothing_while_the_ledger_is_locked(tmp_path, backend):
    with SidecarProcess(tmp_path, PRICES, forward=backend.http_url) as sidecar:
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{sidecar.http_url}/v1/traces")))
        tracer = provider.get_tracer("web")
        with closing(sqlite3.connect(tmp_path / "state/spanbrake/sidecar.sqlite", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(20):
                tracer.start_span("GET /cart").end()
                tracer.start_span("chat", attributes=attributes(call().attributes)).end()
            provider.shutdown()
            wait_for(lambda: len(backend.spans()) == 40)
            assert probes(sidecar) == [200, 503]
        assert spend(sidecar) == "2"
        wait_for(lambda: probes(sidecar) == [200, 200])


def test_sidecar_starts_in_an_outage_and_what_it_journals_beside_the_queue_outlives_a_kill(
    tmp_path, backend, valkey
):
    config = PRICES | {"sidecar": {"queue": {"directory": tmp_path / "volume"}}}
    asked = call(more={"gen_ai.input.messages": said("user", "my diagnosis")})
    valkey.stop()
    with SidecarProcess(
        tmp_path / "first pod", config, store=valkey.url, forward=backend.http_url
    ) as sidecar:
        sidecar.export(traces(asked, call(), span()))
        sidecar.drain()
        assert (len(backend.spans()), probes(sidecar)) == (3, [200, 503])
        assert sidecar.metric("spanbrake_store_up") == 0
        sidecar.kill()
    assert "wait in the journal" in sidecar.log
    journal = b"".join(file.read_bytes() for file in (tmp_path / "volume").rglob("*.journal"))
    assert (b"acme-1" in journal, b"diagnosis" in journal) == (True, False)
    with SidecarProcess(tmp_path / "next pod", config, store=valkey.url, forward=backend.http_url) as sidecar:
        sidecar.export(traces(asked, call()))
        valkey.start()
        assert spend(sidecar) == "0.3"


def test_sigterm_in_an_outage_exits_cleanly_and_the_next_start_counts_the_journal(tmp_path, valkey):
    with SidecarProcess(tmp_path, PRICES, store=valkey.url) as sidecar:
        valkey.stop()
        sidecar.export(traces(call()))
        assert (sidecar.stop(), "Traceback" in sidecar.log) == (0, False)
    valkey.start()
    with SidecarProcess(tmp_path, PRICES, store=valkey.url) as sidecar:
        assert spend(sidecar) == "0.1"


def test_cap_that_is_crossed_in_an_outage_reaches_the_backend_once(tmp_path, backend, valkey):
    with SidecarProcess(tmp_path, capped(0.25), store=valkey.url, forward=backend.http_url) as sidecar:
        sidecar.export(traces(call(), call()))
        valkey.stop()
        sidecar.export(traces(call()))
        valkey.start()
        assert (spend(sidecar), sidecar.session("s")["state"]) == ("0.3", "circuit_break")
        assert sidecar.stop() == 0
    assert len(backend.decisions("circuit_break")) == 1


def test_store_that_answers_reads_but_takes_no_writes_is_not_ready(tmp_path, valkey):
    with SidecarProcess(tmp_path, store=valkey.url) as sidecar:
        assert probes(sidecar) == [200, 200]
        valkey.client.config_set("min-replicas-to-write", 1)
        assert httpx.get(sidecar.metrics_url.replace("metrics", "readyz"), trust_env=False).status_code == 503
        valkey.client.config_set("min-replicas-to-write", 0)
        wait_for(lambda: probes(sidecar) == [200, 200])


def test_wrong_password_is_no_outage_and_fails_at_start(tmp_path, valkey):
    assert "password" in SidecarProcess(tmp_path, store=valkey.url.replace("right", "wrong")).refusal()


@pytest.mark.heavy
def test_store_that_hangs_leaves_senders_time_before_their_deadline(tmp_path, backend, valkey):
    with SidecarProcess(tmp_path, PRICES, store=valkey.url, forward=backend.http_url) as sidecar:
        sidecar.export(traces(call()))
        valkey.process.send_signal(signal.SIGSTOP)
        for _ in range(10):
            sidecar.export(traces(call()), timeout=10)  # An exporter's default.
        wait_for(lambda: len(backend.spans()) == 11)
        valkey.process.send_signal(signal.SIGCONT)
        assert spend(sidecar) == "1.1"
