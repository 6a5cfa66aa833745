"""Installing the processor under `opentelemetry-instrument`."""

import logging
import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from ...regulator import ConfigError, StoreError
from .logs import join_global_logs
from .spans import RegulatorSpanProcessor

_log = logging.getLogger("spanbrake")


def installed_processor() -> RegulatorSpanProcessor | None:
    """The processor that `opentelemetry-instrument` installed, if it did."""
    return RegulatorSpanProcessor.automatic


class Instrumentor:
    def instrument(self, **_: object) -> None:
        tracers = trace.get_tracer_provider()
        if not isinstance(tracers, TracerProvider):
            _log.error("spanbrake is not running: no SDK was set up. Install opentelemetry-distro.")
            return
        try:
            brake = RegulatorSpanProcessor(
                stamp=os.environ.get("SPANBRAKE_STAMP", "").lower() in ("1", "true")
            )
        except (ConfigError, StoreError) as error:
            # Raising would also keep every later instrumentor from loading.
            _log.error("spanbrake is not running: %s", error)
            return
        RegulatorSpanProcessor.automatic = brake
        tracers.add_span_processor(brake)
        join_global_logs(brake)
