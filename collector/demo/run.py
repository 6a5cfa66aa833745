"""Five agents through a real sidecar, and what became of them."""

import json
import logging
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
from .agent import AgentScript, ScriptedAgent, ToolStep
from .backend import ReceivedDecision, backend
from .narration import Narration

_HEALTHY = AgentScript(
    "Where is my order A-1042?",
    [
        ToolStep("lookup_order", {"order": "A-1042"}, "shipped as parcel P-77"),
        ToolStep("track_parcel", {"parcel": "P-77"}, "out for delivery"),
    ],
    "Your order A-1042 has shipped and is out for delivery.",
)
_LOOPING = AgentScript(
    "Where is my order B-2077?",
    [ToolStep("lookup_order", {"order": "B-2077"}, "order service unavailable (503)", failed=True)] * 19,
    "I could not find out where your order B-2077 is.",
)
_LENGTHY = AgentScript(
    "Have my seven orders shipped?",
    [
        ToolStep("lookup_order", {"order": f"C-{number}"}, f"shipped as parcel P-{number}")
        for number in range(7)
    ],
    "All seven of your orders have shipped.",
)
_UNCACHED = _LENGTHY._replace(
    provider="anthropic", model="claude-sonnet-4-5", system_tokens=12_000, cache_read_tokens=0
)
_TRIAL = {
    "name": "free-trial",
    "per": "user",
    "where": {"user": "trial-*"},
    "usd": "0.05",
    "on_exceed": "degrade_model",
    "degrade_to": {"gpt-4o": "gpt-4o-mini"},
}


class _UnjournaledClient(SidecarClient):
    """The demo's sidecar ends with the process, so its guard must leave no file."""

    @property
    def journals(self) -> None:
        return None


def run_demo() -> None:
    """Play every scene, on loopback and in a scratch folder."""
    narration, decisions = Narration(), SimpleQueue[ReceivedDecision]()
    narration.open()
    with ExitStack() as stack:
        stack.enter_context(_no_settings())
        # The second agent ignores its break on purpose, so the warning about that would only mislead.
        log = logging.getLogger("spanbrake")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        queue = stack.enter_context(tempfile.TemporaryDirectory(prefix="spanbrake-demo-"))
        config = {"budgets": [_TRIAL], "sidecar": {"queue": {"directory": queue}}}
        sidecar = stack.enter_context(Sidecar(config, "memory", stack.enter_context(backend(decisions))))
        tracer = stack.enter_context(_tracer(sidecar))
        _play(narration, tracer, sidecar, decisions)
    narration.close()


def _play(
    narration: Narration, tracer: Tracer, sidecar: Sidecar, decisions: SimpleQueue[ReceivedDecision]
) -> None:
    def record(session: str) -> dict[str, Any]:
        return json.loads(_get(f"{sidecar.http_url}/v1/sessions/{session}"))

    ScriptedAgent(tracer, "healthy", "user-1").run(_HEALTHY)
    narration.healthy(record("healthy"))

    ScriptedAgent(tracer, "looping", "user-2").run(_LOOPING)
    while (received := decisions.get(timeout=15)).fields["kind"] != "circuit_break":
        pass
    scraped = _get(sidecar.metrics_url).splitlines()
    gauge = [
        line for line in scraped if line.startswith(STOPPED.prometheus) and received.fields["reason"] in line
    ]
    narration.looping(record("looping"), received, gauge[0])

    brake = _UnjournaledClient(sidecar.http_url)
    try:
        ScriptedAgent(tracer, "guarded", "user-3", brake).run(_LOOPING)
    except BrakeError as refusal:
        narration.stopped(record("guarded"), refusal.decision, record("looping"))

    ScriptedAgent(tracer, "on-trial", "trial-4", brake).run(_LENGTHY)
    narration.degraded(record("on-trial"))

    ScriptedAgent(tracer, "uncached", "user-5").run(_UNCACHED)
    narration.report(json.loads(_get(f"{sidecar.http_url}/v1/spend?by=model")))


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
