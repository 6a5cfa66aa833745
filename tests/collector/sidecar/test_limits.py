"""Past a stated limit comes a quick, clear refusal, and the sidecar goes on."""

import gzip
import resource
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest
from google.rpc.status_pb2 import Status
from rig.batches import span, traces
from rig.compression import zstd
from rig.programs import wait_for
from rig.sidecar import SidecarProcess
from spanbrake.collector.otlp import SIGNALS

MIB = 2**20


def peak_mib(sidecar):
    status = Path(f"/proc/{sidecar.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def begin_upload(sidecar, size, sent=b"", path="/v1/traces", headers=""):
    connection = socket.create_connection(("127.0.0.1", sidecar.http.base_url.port), timeout=60)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
    connection.sendall(f"{head}{headers}Content-Length: {size}\r\n\r\n".encode() + sent)
    return connection


def grpc_code(sidecar, data, **options):
    try:
        sidecar.export(data, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.heavy
def test_64_mib_is_the_limit_before_and_after_decompression_under_a_memory_cap(tmp_path):
    with SidecarProcess(tmp_path, env={"OPENBLAS_NUM_THREADS": "1"}) as sidecar:
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
        start = peak_mib(sidecar)
        with begin_upload(sidecar, 64 * MIB + 1) as connection:
            assert connection.recv(99).startswith(b"HTTP/1.1 413")
        four_gib = gzip.compress(bytes(16 * MIB)) * 256
        for reply in (
            sidecar.post(bytes(MIB) for _ in range(65)),
            *(sidecar.post(four_gib, content_encoding="gzip") for _ in range(6)),
            sidecar.post(zstd.compress(bytes(16 * MIB)) * 256, content_encoding="zstd"),
        ):
            assert reply.status_code == 413
            assert "64.0MiB" in Status.FromString(reply.content).message
        assert grpc_code(sidecar, bytes(64 * MIB + 1)) == "RESOURCE_EXHAUSTED"
        assert grpc_code(sidecar, bytes(400 * MIB), compression=grpc.Compression.Gzip) == "RESOURCE_EXHAUSTED"
        assert peak_mib(sidecar) - start < 300
        many = traces()
        many.resource_spans[0].scope_spans[0].MergeFromString(b"\x12\x00" * 1_000_001)
        assert "1,000,000 items" in Status.FromString(sidecar.post(many).content).message

        largest = traces(*(span(name="x" * (MIB - 200)) for _ in range(64)))
        assert 63.9 * MIB < largest.ByteSize() <= 64 * MIB
        assert (sidecar.post(largest).status_code, grpc_code(sidecar, largest)) == (200, "OK")
        assert "Traceback" not in sidecar.log


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    limits = {"request_size": "10KiB", "bytes_in_flight": "20KiB", "requests_in_flight": 3}
    with SidecarProcess(tmp_path_factory.mktemp("tight"), {"sidecar": {"limits": limits}}) as sidecar:
        yield sidecar


@pytest.mark.parametrize(
    ("uploads", "sent", "limit"), [(3, 0, "requests_in_flight"), (2, 10_000, "bytes_in_flight")]
)
def test_requests_and_bytes_in_flight_are_bounded_but_checks_go_on(tight, uploads, sent, limit):
    batch = traces(span(name="x" * 1000))
    wait_for(lambda: tight.post(batch).status_code == 200)
    with ExitStack() as stack:
        for _ in range(uploads):
            upload = begin_upload(tight, 10_001, bytes(sent), headers="Expect: 100-continue\r\n")
            assert stack.enter_context(upload).recv(99).startswith(b"HTTP/1.1 100")
        assert (
            tight.http.post(
                "/v1/check", json={"session": "s", "model": "gpt-4o", "input_tokens": 9}
            ).status_code
            == 200
        )
        reply = tight.post(batch)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert limit in Status.FromString(reply.content).message
        assert grpc_code(tight, batch) == "UNAVAILABLE"
    wait_for(lambda: grpc_code(tight, batch) == "OK")


def test_nesting_past_the_limit_is_refused_by_name(tight):
    deep = traces(span())
    value = deep.resource_spans[0].scope_spans[0].spans[0].attributes[0].value
    for _ in range(49):
        value = value.array_value.values.add()
    reply = tight.post(deep)
    assert reply.status_code == 400
    assert "nested" in Status.FromString(reply.content).message
    assert "nested" in tight.post('{"resourceSpans":' + "[" * 10_000).json()["message"]


def test_sender_that_stalls_loses_its_place(tmp_path):
    limits = {"read_timeout": 0.3, "requests_in_flight": 1}
    with SidecarProcess(tmp_path, {"sidecar": {"limits": limits}}) as sidecar:
        for path in ("/v1/traces", "/v1/check"):
            with begin_upload(sidecar, 100, path=path) as connection:
                assert connection.recv(99).startswith(b"HTTP/1.1 503")
        over = threading.Event()
        with grpc.insecure_channel(sidecar.grpc_address) as channel, pytest.raises(grpc.RpcError) as caught:
            channel.stream_unary(f"/{SIGNALS['traces'].service}/Export")(iter(over.wait, True), timeout=60)
        over.set()
        assert caught.value.code() == grpc.StatusCode.CANCELLED
        wait_for(lambda: sidecar.post(traces(span())).status_code == 200)
    assert "Traceback" not in sidecar.log
