"""Pushing the sidecar's metrics over OTLP."""

from collections.abc import Callable
from urllib.parse import urlsplit
from uuid import uuid4

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from .config import MetricsSettings
from .recorder import Metrics

_TIMEOUT_SECONDS = 5


def start(metrics: Metrics, settings: MetricsSettings) -> Callable[[], None]:
    """Push to `settings.push`, if it is set. What is returned pushes once more and stops."""
    if settings.push is None:
        return lambda: None
    reader = PeriodicExportingMetricReader(_exporter(settings.push), settings.push_interval * 1000)
    # Without an instance id, replicas would overwrite each other's counters.
    resource = Resource.create({"service.name": "spanbrake", "service.instance.id": str(uuid4())})
    provider = MeterProvider(
        [reader], resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
    )
    metrics.publish(provider)

    def stop() -> None:
        metrics.flush()
        provider.shutdown()

    return stop


def _exporter(url: str) -> MetricExporter:
    parts = urlsplit(url)
    if parts.scheme.startswith("grpc"):
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter as OverGrpc

        return OverGrpc(parts.netloc, insecure=parts.scheme == "grpc", timeout=_TIMEOUT_SECONDS)
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter as OverHttp

    return OverHttp(f"{url.rstrip('/').removesuffix('/v1/metrics')}/v1/metrics", timeout=_TIMEOUT_SECONDS)
