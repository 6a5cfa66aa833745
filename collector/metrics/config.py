"""Limits on the metrics, and where they are pushed."""

from typing import Annotated
from urllib.parse import urlsplit

from ...regulator.config import Seconds, Section
from ...regulator.config.values import is_url, within


def _otlp_url(url: str) -> str:
    # The URL may hold a password, so no message repeats it.
    if not is_url(url, ("http", "https", "grpc", "grpcs")):
        raise ValueError("expected a URL such as http://host:4318 or grpc://host:4317 (https, grpcs for TLS)")
    if "@" in urlsplit(url).netloc:
        raise ValueError("put credentials in OTEL_EXPORTER_OTLP_METRICS_HEADERS, not in the URL")
    return url


class MetricsSettings(Section):
    """The `metrics` section of the config."""

    max_label_values: Annotated[int, within(4, 100_000)] = 100
    """Distinct values of one label, such as `model`. Later ones read `other`."""
    max_label_sets: Annotated[int, within(10, 1_000_000)] = 1000
    """Distinct combinations of labels in one metric. Later ones read `other` throughout."""
    top_spenders: Annotated[int, within(0, 100)] = 10
    """How many of the most expensive sessions are named."""
    budget_keys: Annotated[int, within(1, 1000)] = 20
    """How many of each budget's fullest keys are shown."""
    name_budget_keys: bool = False
    """Name the keys of per-session and per-user budgets too."""
    hold: Seconds = 10
    """How long a provisional charge waits for a better report before it is counted."""
    push: Annotated[str, _otlp_url] | None = None
    """Where the sidecar pushes its metrics over OTLP."""
    push_interval: Seconds = 60
