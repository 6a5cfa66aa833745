"""The CPU that the processor adds to a span, beside what batch export with OTLP encoding adds."""

import gc
import statistics
import tempfile
import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.otlp import attributes
from workload import GLOBAL

_TURN = 2000
_REQUEST = {
    "http.request.method": "GET",
    "http.route": "/orders/{id}",
    "http.response.status_code": 200,
    "server.address": "shop.internal",
    "url.path": "/orders/1042",
    "url.scheme": "https",
}


class _Encoding(SpanExporter):
    """All that an OTLP exporter does short of sending."""

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


def against_export(requests, turn=_TURN):
    """Microseconds of CPU that each set-up adds to a span, in all threads."""
    with tempfile.TemporaryDirectory() as folder:
        return _compare(
            _spans(requests),
            turn,
            export=BatchSpanProcessor(_Encoding(), max_queue_size=2 * _TURN),
            memory=RegulatorSpanProcessor(store="memory"),
            default=RegulatorSpanProcessor(GLOBAL, f"sqlite:///{folder}/ledger.sqlite"),
        )


def on_plain_spans():
    """Microseconds added to a span that is not about GenAI, and those of the bare SDK."""
    spans = [("GET", None, _REQUEST, None, None, False)] * 40_000
    figures = _compare(spans, _TURN, memory=RegulatorSpanProcessor(store="memory"))
    return figures["memory"], figures["bare"]


def span_end(requests):
    """The median milliseconds of CPU that `span.end()` takes on its own thread, with drift on and off."""
    times = ([], [])
    with tempfile.TemporaryDirectory() as folder:
        providers = [TracerProvider(shutdown_on_exit=False) for _ in times]
        for provider, drift in zip(providers, (True, False), strict=True):
            config = {"detectors": {"drift": {"enabled": drift}}}
            provider.add_span_processor(RegulatorSpanProcessor(config, f"sqlite:///{folder}/{drift}"))
        for number, (title, parent, given, *_) in enumerate(_spans(requests)):
            # Each span goes to one side only, so that neither finds its text in a cache.
            span = providers[number % 2].get_tracer("benchmark").start_span(title, parent, attributes=given)
            started = time.thread_time()
            span.end()
            times[number % 2].append(time.thread_time() - started)
        for provider in providers:
            provider.shutdown()
    return [statistics.median(taken) * 1000 for taken in times]


def _spans(requests):
    return [
        (
            span.name,
            _parent(span.trace_id),
            attributes(span.attributes),
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.status.code == 2,
        )
        for request in requests
        for group in request.resource_spans
        for scoped in group.scope_spans
        for span in scoped.spans
    ]


def _parent(trace_id):
    ids = trace.SpanContext(int.from_bytes(trace_id), 2**63, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(ids))


def _compare(spans, turn, **processors):
    """The bare SDK's cost, and what each processor adds. They take turns, to share any noise."""
    providers = {name: TracerProvider(shutdown_on_exit=False) for name in ("bare", *processors)}
    for name, processor in processors.items():
        providers[name].add_span_processor(processor)
    seconds = dict.fromkeys(providers, 0)
    gc.collect()
    gc.freeze()  # Collections would otherwise walk the input, at the expense of whoever allocates.
    for first in range(0, len(spans), turn):
        for name, provider in providers.items():
            tracer, started = provider.get_tracer("benchmark"), time.process_time()
            for title, parent, given, start, end, failed in spans[first : first + turn]:
                span = tracer.start_span(title, parent, attributes=given, start_time=start)
                if failed:
                    span.set_status(trace.StatusCode.ERROR)
                span.end(end)
            provider.force_flush()
            # The first turn only loads prices and fills caches.
            seconds[name] += time.process_time() - started if first else 0
    for provider in providers.values():
        provider.shutdown()
    each = {name: total / (len(spans) - turn) * 1e6 for name, total in seconds.items()}
    return {name: cost - (each["bare"] if name != "bare" else 0) for name, cost in each.items()}
