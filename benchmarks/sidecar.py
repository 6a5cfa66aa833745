"""The sidecar's CPU for a span, and how long a `check` takes while spans pour in."""

import base64
import json
import random
import re
import statistics
import threading
import time
import timeit
from functools import partial
from pathlib import Path

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from serving import JSON, PROTOBUF, connect, cpu_seconds, post, running_sidecar
from spanbrake.collector.otlp import count_items
from workload import PER_USER


def on_protobuf(batches):
    """The sidecar's CPU, with the default store, beside that of parsing and reading attributes into dicts.

    Each batch is parsed three times in a row and the best time counts, so the peer has warm caches.
    """
    bodies = [batch.SerializeToString() for batch in batches]
    return _ingest(bodies, PROTOBUF, _spans(batches[1:]), floor=_parse_and_read)


def on_json(batches):
    return _ingest([_as_json(batch) for batch in batches], JSON, _spans(batches[1:]))


def check_latency(batches):
    """`check`'s milliseconds while one sender posts batches back to back, and on the idle sidecar."""
    bodies = [batch.SerializeToString() for batch in batches]
    chance, idle, loaded = random.Random(0), [], []
    with running_sidecar(PER_USER, forward=True) as (_, port):
        sender, asker = connect(port), connect(port)

        def check():
            time.sleep(chance.uniform(0.002, 0.008))
            number = chance.randrange(100)
            asked = {"session": f"asker-{number}", "user": f"asker-{number}", "model": "gpt-4o-mini"}
            body = json.dumps(asked | {"input_tokens": 2000, "max_output_tokens": 500})
            started = time.perf_counter()
            admitted = json.loads(post(asker, "/v1/check", body, JSON))
            took = time.perf_counter() - started
            post(asker, "/v1/release", json.dumps({"reservation": admitted["reservation"]}), JSON)
            return took * 1000

        def send(part):
            for body in part:
                post(sender, "/v1/traces", body, PROTOBUF)

        send(bodies[:1])
        for _ in range(50):
            check()
        # The two states take turns, so that whatever else the machine does weighs on both.
        for start in range(1, len(bodies), 10):
            load = threading.Thread(target=send, args=(bodies[start : start + 10],))
            load.start()
            while load.is_alive():
                loaded.append(check())
            time.sleep(0.1)
            idle += [check() for _ in range(len(loaded) - len(idle))]
    (idle_p50, idle_p99), (p50, p99) = (statistics.quantiles(ms, n=100)[49::49] for ms in (idle, loaded))
    return {"p50": (p50, idle_p50), "p99": (p99, idle_p99)}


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


def _ingest(bodies, kind, spans, floor=None):
    """The first batch only warms the sidecar up."""
    with running_sidecar(forward=True) as (process, port):
        connection, floor_seconds = connect(port), 0
        post(connection, "/v1/traces", bodies[0], kind)
        time.sleep(0.2)
        before = cpu_seconds(process)
        for body in bodies[1:]:
            post(connection, "/v1/traces", body, kind)
            if floor:
                floor_seconds += min(
                    timeit.repeat(partial(floor, body), timer=time.thread_time, number=1, repeat=3)
                )
        time.sleep(0.2)
        seconds = cpu_seconds(process) - before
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
