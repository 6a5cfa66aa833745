"""Limits on the metrics, and where they are pushed."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ...regulator.config import Seconds, Section


def _otlp_url(url: str) -> str:
    # The URL may hold a password, so no message repeats it.
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https", "grpc", "grpcs") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("expected a URL such as http://host:4318 or grpc://host:4317 (https, grpcs for TLS)")
    if "@" in urlsplit(url).netloc:
        raise ValueError("put credentials in OTEL_EXPORTER_OTLP_METRICS_HEADERS, not in the URL")
    return url


class MetricsSettings(Section):
    """The `metrics` section of the config."""

    max_label_values: int = Field(default=100, ge=4, le=100_000)
    """Distinct values of one label, such as `model`. Later ones read `other`."""
    max_label_sets: int = Field(default=1000, ge=10, le=1_000_000)
    """Distinct combinations of labels in one metric. Later ones read `other` throughout."""
    top_spenders: int = Field(default=10, ge=0, le=100)
    """How many of the most expensive sessions are named."""
    budget_keys: int = Field(default=20, ge=1, le=1000)
    """How many of each budget's fullest keys are shown."""
    name_budget_keys: bool = False
    """Name the keys of per-session and per-user budgets too."""
    hold: Seconds = 10
    """How long a provisional charge waits for a better report before it is counted."""
    push: Annotated[str, AfterValidator(_otlp_url)] | None = None
    """Where the sidecar pushes its metrics over OTLP."""
    push_interval: Seconds = 60
