"""The sidecar's four speed ratios, each measured side by side against a real `spanbrake serve` (Linux).

python benchmarks/sidecar.py TRACES.jsonl...
"""

import base64
import http.client
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from spanbrake.collector.otlp import count_items, decode_json

BATCH = 512
PROTOBUF, JSON = "application/x-protobuf", "application/json"


def measure(requests):
    """All four, from a list of ExportTraceServiceRequest whose spans have distinct ids."""
    batches = rebatch(requests)
    genai = cpu_ratio(batches)
    return {
        "genai": genai,
        "plain": cpu_ratio(plain_batches(max(len(batches), 40))),
        "json": json_ratio(batches, genai),
        "check": check_ratio(batches),
    }


def cpu_ratio(batches, *, forward=True):
    """The sidecar's CPU, with the default store, over that of parsing and reading attributes into dicts.

    Each batch is parsed three times in a row and the best time counts, so the peer has warm caches.
    """
    bodies = [batch.SerializeToString() for batch in batches]
    figures = _ingest(bodies, PROTOBUF, _spans(batches[1:]), forward, floor=_parse_and_read)
    return figures | {"ratio": figures["us_per_span"] / figures["floor_us_per_span"]}


def json_ratio(batches, protobuf=None):
    """The sidecar's CPU on OTLP/JSON over its CPU on protobuf, which `cpu_ratio` may have measured."""
    base = (protobuf or cpu_ratio(batches))["us_per_span"]
    cost = _ingest([_as_json(batch) for batch in batches], JSON, _spans(batches[1:]), True)["us_per_span"]
    return {"ratio": cost / base, "us_per_span": cost, "protobuf_us_per_span": base}


def check_ratio(batches):
    """`check`'s p99 while one sender posts batches back to back, over its p99 on the idle sidecar."""
    bodies = [batch.SerializeToString() for batch in batches]
    config = {"budgets": [{"name": "month", "per": "user", "usd": 10**6, "window": "month"}]}
    chance, idle, loaded, seconds = random.Random(0), [], [], 0
    with running_sidecar(True, config) as (_, port):
        sender, asker = _connect(port), _connect(port)

        def check():
            time.sleep(chance.uniform(0.002, 0.008))
            number = chance.randrange(100)
            asked = {"session": f"asker-{number}", "user": f"asker-{number}", "model": "gpt-4o-mini"}
            body = json.dumps(asked | {"input_tokens": 2000, "max_output_tokens": 500})
            started = time.perf_counter()
            admitted = json.loads(_post(asker, "/v1/check", body, JSON))
            took = time.perf_counter() - started
            _post(asker, "/v1/release", json.dumps({"reservation": admitted["reservation"]}), JSON)
            return took * 1000

        def send(part):
            for body in part:
                _post(sender, "/v1/traces", body, PROTOBUF)

        send(bodies[:1])
        for _ in range(50):
            check()
        # The two states take turns, so that whatever else the machine does weighs on both.
        for start in range(1, len(bodies), 10):
            load = threading.Thread(target=send, args=(bodies[start : start + 10],))
            began = time.perf_counter()
            load.start()
            while load.is_alive():
                loaded.append(check())
            seconds += time.perf_counter() - began
            time.sleep(0.1)
            idle += [check() for _ in range(len(loaded) - len(idle))]
    (idle_p50, idle_p99), (p50, p99) = (statistics.quantiles(ms, n=100)[49::49] for ms in (idle, loaded))
    return {
        "ratio": p99 / idle_p99,
        "p99_ms": p99,
        "idle_p99_ms": idle_p99,
        "p50_ms": p50,
        "idle_p50_ms": idle_p50,
        "checks": len(loaded),
        "spans_per_second": _spans(batches[1:]) / seconds,
    }


def rebatch(requests):
    """The same spans in the same order, 512 to a request."""
    batches, room, heading = [], 0, None
    for group in (group for request in requests for group in request.resource_spans):
        for scoped in group.scope_spans:
            for span in scoped.spans:
                if not room:
                    batches.append(ExportTraceServiceRequest())
                    room, heading = BATCH, None
                if heading != (group.resource, scoped.scope):
                    heading = (group.resource, scoped.scope)
                    added = batches[-1].resource_spans.add(resource=group.resource)
                    target = added.scope_spans.add(scope=scoped.scope).spans
                target.append(span)
                room -= 1
    return batches


def plain_batches(count):
    """Traces of a web request and seven queries, as HTTP and database instrumentation writes them."""
    chance, now, request = random.Random(0), time.time_ns(), ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.add(key="service.name", value={"string_value": "shop"})
    spans = group.scope_spans.add().spans
    peer = {"server.address": "shop.internal", "server.port": 443, "network.peer.address": "10.1.2.3"}
    served = peer | {
        "http.request.method": "GET", "http.route": "/orders/{id}", "http.response.status_code": 200,
        "url.path": "/orders/1042", "url.scheme": "https", "network.protocol.version": "1.1",
        "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0",
    }  # fmt: skip
    queried = peer | {
        "db.system.name": "postgresql", "db.namespace": "shop", "db.operation.name": "SELECT",
        "db.collection.name": "orders", "db.query.text": "SELECT id, status, total FROM orders WHERE id = $1",
    }  # fmt: skip
    for _ in range(count * BATCH // 8):
        trace_id, root = chance.randbytes(16), chance.randbytes(8)
        for place in range(8):
            now += 10**6
            span = spans.add(
                trace_id=trace_id, name="work", start_time_unix_nano=now - 999, end_time_unix_nano=now
            )
            span.span_id, span.parent_span_id = (root, b"") if place == 7 else (chance.randbytes(8), root)
            for key, held in (served if place == 7 else queried).items():
                span.attributes.add(
                    key=key, value={"int_value" if type(held) is int else "string_value": held}
                )
    return rebatch([request])


def _parse_and_read(body):
    return [
        {
            pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "string_value")
            for pair in span.attributes
        }
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scoped in group.scope_spans
        for span in scoped.spans
    ]


def _ingest(bodies, kind, spans, forward, floor=None):
    """The first batch only warms the sidecar up."""
    with running_sidecar(forward) as (process, port):
        connection, floor_seconds = _connect(port), 0
        _post(connection, "/v1/traces", bodies[0], kind)
        time.sleep(0.2)
        before = _cpu_seconds(process)
        for body in bodies[1:]:
            _post(connection, "/v1/traces", body, kind)
            if floor:
                floor_seconds += min(
                    timeit.repeat(partial(floor, body), timer=time.thread_time, number=1, repeat=3)
                )
        time.sleep(0.2)
        seconds = _cpu_seconds(process) - before
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
    return {
        "us_per_span": seconds / spans * 1e6,
        "floor_us_per_span": floor_seconds / spans * 1e6,
        "spans_per_cpu_second": spans / seconds,
        "peak_mib": peak / 1024,
    }


def _spans(batches):
    return sum(count_items("traces", batch) for batch in batches)


def _as_json(batch):
    def with_hex_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    document = json.loads(
        MessageToJson(batch, use_integers_for_enums=True, indent=None), object_hook=with_hex_ids
    )
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()


def _cpu_seconds(process):
    """Of all its threads, from the process's own CPU clock, which is finer than /proc's ticks."""
    return time.clock_gettime((~process.pid << 3) | 2)


def _connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=120)


def _post(connection, path, body, kind):
    connection.request("POST", path, body, {"content-type": kind})
    reply = connection.getresponse()
    data = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path}: {reply.status} {data!r}")
    return data


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def running_sidecar(forward, config=None):
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        Path(folder, "config.yaml").write_text(json.dumps(config or {}))
        command = [sys.executable, "-c", "from spanbrake.collector.cli import main; main()", "serve"]
        command += [
            "--config=config.yaml",
            *(f"--{port}=127.0.0.1:0" for port in ("grpc", "http", "metrics")),
        ]
        command += [f"--forward=http://127.0.0.1:{sink.server_port}"] * forward
        env = {name: value for name, value in os.environ.items() if not name.startswith("SPANBRAKE_")}
        env["XDG_STATE_HOME"] = folder
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = ""
                while not (found := re.search(r"http=http://127.0.0.1:(\d+)", said)):
                    if not (line := process.stderr.readline()):
                        raise RuntimeError(f"the sidecar did not start: {said}")
                    said += line
                yield process, int(found[1])
            finally:
                process.terminate()
                process.communicate()
                sink.shutdown()


if __name__ == "__main__":
    lines = (line for name in sys.argv[1:] for line in Path(name).read_bytes().splitlines())
    print(json.dumps(measure([decode_json("traces", line) for line in lines]), indent=2))
