"""Four agents through a real sidecar, and what became of them."""

import json
import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any
from urllib.request import urlopen

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Tracer

from ...guard import BrakeError, SidecarClient
from ...semconv.metrics import STOPPED
from ..sidecar import Sidecar
from .agent import Agent, Script, Step
from .backend import Arrival, backend
from .story import Story

_HEALTHY = Script(
    "Where is my order A-1042?",
    [
        Step("lookup_order", {"order": "A-1042"}, "shipped as parcel P-77"),
        Step("track_parcel", {"parcel": "P-77"}, "out for delivery"),
    ],
    "Your order A-1042 has shipped and is out for delivery.",
)
_LOOPING = Script(
    "Where is my order B-2077?",
    [Step("lookup_order", {"order": "B-2077"}, "order service unavailable (503)", failed=True)] * 19,
    "I could not find out where your order B-2077 is.",
)
_LENGTHY = Script(
    "Have my seven orders shipped?",
    [Step("lookup_order", {"order": f"C-{number}"}, f"shipped as parcel P-{number}") for number in range(7)],
    "All seven of your orders have shipped.",
)
_TRIAL = {
    "name": "free-trial",
    "per": "user",
    "where": {"user": "trial-*"},
    "usd": "0.05",
    "on_exceed": "degrade_model",
    "degrade_to": {"gpt-4o": "gpt-4o-mini"},
}


def run_demo() -> None:
    story, arrivals = Story(), SimpleQueue[Arrival]()
    story.open()
    with ExitStack() as stack:
        stack.enter_context(_no_settings())
        queue = stack.enter_context(tempfile.TemporaryDirectory(prefix="spanbrake-demo-"))
        config = {"budgets": [_TRIAL], "sidecar": {"queue": {"directory": queue}}}
        sidecar = stack.enter_context(Sidecar(config, "memory", stack.enter_context(backend(arrivals))))
        tracer = stack.enter_context(_tracer(sidecar))
        _play(story, tracer, sidecar, arrivals)
    story.close()


def _play(story: Story, tracer: Tracer, sidecar: Sidecar, arrivals: SimpleQueue[Arrival]) -> None:
    def record(session: str) -> dict[str, Any]:
        return json.loads(_get(f"{sidecar.http_url}/v1/sessions/{session}"))

    Agent(tracer, "healthy", "user-1").run(_HEALTHY)
    story.healthy(record("healthy"))

    Agent(tracer, "looping", "user-2").run(_LOOPING)
    while (arrival := arrivals.get(timeout=15)).fields["kind"] != "circuit_break":
        pass
    scraped = _get(sidecar.metrics_url).splitlines()
    gauge = [
        line for line in scraped if line.startswith(STOPPED.prometheus) and arrival.fields["reason"] in line
    ]
    story.looping(record("looping"), arrival, gauge[0])

    brake = SidecarClient(sidecar.http_url)
    try:
        Agent(tracer, "guarded", "user-3", brake).run(_LOOPING)
    except BrakeError as refusal:
        story.stopped(record("guarded"), refusal.decision, record("looping"))

    Agent(tracer, "on-trial", "trial-4", brake).run(_LENGTHY)
    story.degraded(record("on-trial"))


def _get(url: str) -> str:
    with urlopen(url, timeout=15) as response:
        return response.read().decode()


@contextmanager
def _tracer(sidecar: Sidecar) -> Generator[Tracer]:
    provider = TracerProvider(resource=Resource({"service.name": "shop-support"}))
    # A scripted model answers at once, so a batching processor would send nothing until all was over.
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(sidecar.grpc_address, insecure=True)))
    try:
        yield provider.get_tracer("spanbrake.demo")
    finally:
        provider.shutdown()


@contextmanager
def _no_settings() -> Generator[None]:
    """The user's samplers, tokens, endpoints and proxies are meant for their own programs."""
    names = [
        name
        for name in os.environ
        if name.startswith(("OTEL_", "SPANBRAKE_")) or name.lower().endswith("_proxy")
    ]
    hidden = {name: os.environ.pop(name) for name in names}
    os.environ["NO_PROXY"] = "*"  # macOS and Windows also keep proxies outside the environment.
    try:
        yield
    finally:
        del os.environ["NO_PROXY"]
        os.environ.update(hidden)
