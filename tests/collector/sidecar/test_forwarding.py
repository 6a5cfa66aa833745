"""The forwarder against the OTLP specification, with a backend that is down, slow or unwilling."""

import base64
import gc
import sys
import time
from email.utils import formatdate

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from rig.backend import BAD_DATA, DOWN, Answer, Backend
from rig.batches import PRICES, call, gauge, logs, record, span, traces
from rig.programs import free_port, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.collector.sidecar.config import Forwarding
from spanbrake.collector.sidecar.forwarding import Destination
from spanbrake.collector.sidecar.forwarding.transports import Delivered, Failed, open_transport

both = pytest.mark.parametrize("protocol", ["http", "grpc"])
DATA = traces(span()).SerializeToString()


def send_once(url, environment=None, **settings):
    destination = Destination(url, environment or {})
    transport = open_transport(destination, Forwarding(**settings))
    try:
        return transport.send("traces", DATA)
    finally:
        transport.close()


def test_only_a_status_about_the_data_is_blamed_on_the_request(backend):
    transport, causes = open_transport(Destination(backend.http_url, {}), Forwarding()), {}
    for status in (307, 400, 401, 403, 404, 408, 413, 415, 422, 429, 500, 501, 502, 503, 504):
        backend.answer = Answer(status)
        causes.setdefault(transport.send("traces", DATA).cause, []).append(status)
    assert causes == {
        "data": [400, 422],
        "size": [413],
        "busy": [429, 502, 503],
        "destination": [307, 401, 403, 404, 408, 415, 500, 501, 504],
    }


def test_only_a_grpc_code_about_the_data_is_blamed_on_the_request(backend):
    transport, causes = open_transport(Destination(backend.grpc_url, {}), Forwarding()), {}
    for code in grpc.StatusCode:
        backend.answer = Answer(grpc=code.name)
        if code.name != "OK" and (cause := transport.send("traces", DATA).cause) != "destination":
            causes[code.name] = cause
    assert causes == {"INVALID_ARGUMENT": "data", "RESOURCE_EXHAUSTED": "busy", "UNAVAILABLE": "busy"}
    backend.answer = Answer(grpc="RESOURCE_EXHAUSTED", message="later", delay=7)
    assert transport.send("traces", DATA) == Failed("RESOURCE_EXHAUSTED", "later", "busy", 7)
    assert transport.send("traces", bytes(5 * 2**20)).cause == "size"


@both
@pytest.mark.parametrize("backend_is", ["up", "unwilling", "gone"])
def test_sent_request_is_freed_without_the_garbage_collector(backend, protocol, backend_is):
    backend.answer = Answer() if backend_is == "up" else DOWN
    url = f"{protocol}://127.0.0.1:{free_port()}" if backend_is == "gone" else backend.url(protocol)
    holders = sys.getrefcount(DATA)
    gc.disable()
    try:
        assert isinstance(send_once(url), Delivered if backend_is == "up" else Failed)
        assert sys.getrefcount(DATA) <= holders
    finally:
        gc.enable()


def test_retry_after_is_seconds_or_a_date(backend):
    backend.script.extend(
        Answer(429, delay=d) for d in (7, formatdate(time.time() + 3600, usegmt=True), "soon")
    )
    assert [send_once(backend.http_url).delay for _ in range(3)] == [7, pytest.approx(3600, abs=60), 0]


@both
def test_backend_that_never_answers_is_retried(backend, protocol):
    backend.awake.clear()
    assert send_once(backend.url(protocol), timeout=0.1).cause == "destination"


@both
def test_headers_and_compression_reach_the_backend(backend, protocol):
    environment = {"SPANBRAKE_FORWARD_HEADERS": "X-Team=a%2Cb, Authorization=Bearer%20t=="}
    assert send_once(backend.url(protocol), environment, compression="gzip") == Delivered()
    (got,) = backend.attempts
    assert (got.data, got.headers["x-team"], got.headers["authorization"]) == (DATA, "a,b", "Bearer t==")
    assert got.headers["user-agent"].startswith("spanbrake/")


@pytest.mark.parametrize(
    ("given", "path"), [("/otel/", "/otel/v1/traces"), ("/v1/traces?a=1", "/v1/traces?a=1")]
)
def test_signals_path_follows_the_base_url(backend, given, path):
    send_once(backend.http_url + given)
    assert backend.attempts[0].path == path


@both
def test_tls_checks_the_backend_and_presents_our_certificate(pem, protocol):
    with Backend(tls={"cert": pem["cert"], "key": pem["key"], "client_ca": pem["ca"]}) as backend:
        ours = {"cert": pem["client_cert"], "key": pem["client_key"]}
        assert isinstance(send_once(backend.url(protocol), **ours), Failed)
        assert isinstance(send_once(backend.url(protocol), ca=pem["ca"]), Failed)
        assert backend.attempts == []
        assert send_once(backend.url(protocol), ca=pem["ca"], **ours) == Delivered()


@both
@pytest.mark.heavy
def test_unwilling_backend_is_counted_logged_once_and_given_the_delay_it_asks(tmp_path, backend, protocol):
    backend.script.extend(
        [BAD_DATA, BAD_DATA, Answer(rejected=1, message="too old"), Answer(message="slow down")]
    )
    backend.script.extend([DOWN, Answer(429, "RESOURCE_EXHAUSTED", delay=1)])
    with SidecarProcess(tmp_path, forward=backend.url(protocol)) as sidecar:
        for _ in range(5):
            sidecar.export(traces(span(), span(), span()))
            sidecar.drain()
        assert len(backend.attempts) == 7
        assert backend.attempts[5].time - backend.attempts[4].time >= 0.125
        assert backend.attempts[6].time - backend.attempts[5].time >= 1
        counts = [
            sidecar.metric(f"spanbrake_forward_{name}_total") for name in ("rejected", "sent", "retries")
        ]
    assert counts == [3 + 3 + 1, 2 + 3 + 3, 2]
    assert [sidecar.log.count(said) for said in ("bad data", "too old", "slow down")] == [1, 1, 1]


@both
def test_queue_outlives_a_kill_and_drains_when_the_backend_comes(tmp_path, protocol):
    port, calls = free_port(), [call() for _ in range(6)]
    url = f"{protocol}://127.0.0.1:{port}"
    with SidecarProcess(tmp_path, PRICES, forward=url) as sidecar:
        for each in calls:
            sidecar.export(traces(each))
        for reading in range(5):
            sidecar.export(gauge(reading), "metrics")
        assert sidecar.session("s")["cost_usd"] == "0.6"
        sidecar.kill()
    with SidecarProcess(tmp_path, PRICES, forward=url) as sidecar:
        wait_for(lambda: sidecar.metric("spanbrake_forward_retries_total", signal="metrics"))
        assert sidecar.metric("spanbrake_queue_age_seconds") > 0
        with Backend(**{f"{protocol}_port": port}) as backend:
            sidecar.drain()
    assert sorted(each.span_id for each in backend.spans()) == [each.span_id for each in calls]
    assert backend.requests("metrics") == [gauge(reading) for reading in range(5)]


def test_slow_backend_holds_up_no_sender_until_the_queue_is_full(tmp_path, backend):
    backend.awake.clear()
    batches = [traces(call(name="x" * 30_000)) for _ in range(4)]
    with SidecarProcess(
        tmp_path, PRICES | {"sidecar": {"queue": {"size": "100KiB"}}}, forward=backend.http_url
    ) as sidecar:
        replies = [sidecar.post(batch) for batch in batches]
        assert [reply.status_code for reply in replies] == [200, 200, 200, 503]
        assert replies[3].headers["retry-after"] == "2"
        with pytest.raises(grpc.RpcError) as caught:
            sidecar.export(batches[3])
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        status = Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
        assert RetryInfo.FromString(status.details[0].value).retry_delay.seconds == 2
        assert sidecar.session("s")["cost_usd"] == "0.4"
        wait_for(lambda: len(backend.attempts) == 3)
        backend.awake.set()
        sidecar.drain()
        sidecar.export(batches[3])
        sidecar.drain()
        assert (sidecar.session("s")["cost_usd"], len(backend.spans())) == ("0.4", 4)


def test_requests_that_always_fail_hold_up_no_others_and_a_large_batch_is_split(tmp_path, backend):
    backend.answer = lambda attempt: DOWN if b"cursed" in attempt.data else Answer()
    spans = [span(name="x" * 2**20) for _ in range(9)]
    with SidecarProcess(tmp_path, forward=backend.grpc_url) as sidecar:
        for _ in range(5):
            sidecar.export(traces(span(name="cursed")))
            sidecar.export(logs(record("cursed")), "logs")
        sidecar.export(traces(*spans))
        wait_for(lambda: len(backend.spans()) == 9)
        sidecar.kill()
    assert sorted(each.span_id for each in backend.spans()) == [each.span_id for each in spans]
    assert len(backend.requests()) == 3


def test_without_forward_nothing_is_queued(tmp_path):
    with SidecarProcess(tmp_path, PRICES) as sidecar:
        sidecar.export(traces(call()))
        assert sidecar.session("s")["cost_usd"] == "0.1"
    assert {file.name.partition(".")[0] for file in (tmp_path / "state/spanbrake").iterdir()} == {"sidecar"}


def test_credentials_reach_the_backend_but_no_log_error_metric_or_file(tmp_path, backend):
    backend.answer = lambda attempt: Answer(400, message=f"bad {attempt.headers}, {attempt.path}, walrus")
    secrets = {
        "SPANBRAKE_TOKEN": "ocelot",
        "SPANBRAKE_ADMIN_TOKEN": "narwhal",
        "SPANBRAKE_FORWARD_HEADERS": "k=gibbon",
    }
    url = backend.http_url.replace("//", "//me:walrus@") + "/?k=tapir"
    with SidecarProcess(tmp_path, forward=url, env=secrets) as sidecar:
        sidecar.post(traces(span())).raise_for_status()
        sidecar.drain()
        seen = sidecar.post(b"", authorization="Bearer wombat").text + sidecar.http.get("/metrics").text
    basic = base64.b64encode(b"me:walrus").decode()
    assert backend.attempts[0].headers["authorization"] == f"Basic {basic}"
    assert "HTTP 400" in sidecar.log
    seen += "".join(f"{file}{file.read_text('latin-1')}" for file in tmp_path.rglob("*") if file.is_file())
    assert [
        word for word in ("ocelot", "narwhal", "gibbon", "walrus", "tapir", "wombat", basic) if word in seen
    ] == []
