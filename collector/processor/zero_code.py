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
    """The entry point that `opentelemetry-instrument` loads."""

    def instrument(self, **_: object) -> None:
        """Install the processors and, with SPANBRAKE_GUARD, the guard."""
        tracers = trace.get_tracer_provider()
        if not isinstance(tracers, TracerProvider):
            _fail("no SDK was set up. Install opentelemetry-distro.")
            return
        try:
            brake = RegulatorSpanProcessor(stamp=_is_on("SPANBRAKE_STAMP"))
        except (ConfigError, StoreError) as error:
            _fail(error)
            return
        RegulatorSpanProcessor.automatic = brake
        tracers.add_span_processor(brake)
        join_global_logs(brake)
        if _is_on("SPANBRAKE_GUARD"):
            _guard(brake)
            brake.on_replaced = _guard


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def _guard(brake: RegulatorSpanProcessor) -> None:
    from ...guard import guard_all

    try:
        skip = os.environ.get("SPANBRAKE_GUARD_SKIP", "").replace(",", " ").split()
        guard_all(brake, cache_prompts=_is_on("SPANBRAKE_CACHE_PROMPTS"), skip=skip)
    except (RuntimeError, ValueError) as error:
        _fail(error)


def _fail(cause: object) -> None:
    """An ordinary error would keep later instrumentors from loading, and let the program run all the same."""
    if _is_on("SPANBRAKE_GUARD"):
        raise SystemExit(f"spanbrake cannot guard this program: {cause}")
    _log.error("spanbrake is not running: %s", cause)
