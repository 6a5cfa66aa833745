"""OTLP requests made by hand, for a model that costs $1 and $2 a million tokens."""

import itertools
import json
import time

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

PRICES = {"prices": {"acme-1": {"input": 1, "output": 2}}}
_numbers = itertools.count(1)


def capped(usd, per="session"):
    return PRICES | {"budgets": [{"name": "cap", "per": per, "usd": usd, "on_exceed": "halt"}]}


def value(held):
    match held:
        case dict():
            return {"kvlist_value": {"values": pairs(held)}}
        case list():
            return {"array_value": {"values": [value(item) for item in held]}}
    kinds = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}
    return {f"{kinds[type(held)]}_value": held}


def pairs(attributes):
    return [{"key": key, "value": value(held)} for key, held in attributes.items()]


def span(attributes=None, **fields):
    """A root span with new ids, which ended just now."""
    number, now = next(_numbers), time.time_ns()
    ids = {"trace_id": number.to_bytes(16), "span_id": number.to_bytes(8), "name": "work"}
    times = {"start_time_unix_nano": now - 1000, "end_time_unix_nano": now}
    return Span(**ids | times | fields, attributes=pairs(attributes or {"http.route": "/"}))


def call(session="s", more=None, **fields):
    """A model call that costs $0.10: 60,000 tokens in and 20,000 out."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "acme-1",
        "gen_ai.conversation.id": session,
        "gen_ai.usage.input_tokens": 60_000,
        "gen_ai.usage.output_tokens": 20_000,
    }
    return span(attributes | (more or {}), **fields)


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def traces(*spans):
    resource = {"attributes": pairs({"service.name": "shop"})}
    scopes = [{"scope": {"name": "tests"}, "spans": spans}]
    return ExportTraceServiceRequest(resource_spans=[{"resource": resource, "scope_spans": scopes}])


def record(body, attributes=None, of=None, **fields):
    ids = {"trace_id": of.trace_id, "span_id": of.span_id} if of else {}
    return LogRecord(
        body=value(body), attributes=pairs(attributes or {}), time_unix_nano=time.time_ns(), **ids, **fields
    )


def logs(*records):
    resource = {"attributes": pairs({"service.name": "shop"})}
    return ExportLogsServiceRequest(
        resource_logs=[{"resource": resource, "scope_logs": [{"log_records": records}]}]
    )


def gauge(reading):
    metric = {"name": "depth", "gauge": {"data_points": [{"as_int": reading}]}}
    return ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])
