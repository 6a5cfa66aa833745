"""The sidecar as the whole of a process: its signals, its log and the interpreter's settings."""

import gc
import logging
import signal
import sys
from queue import Empty, SimpleQueue

from ...regulator.runtime import log_once
from .fault_log import log
from .server import Sidecar

_SWITCH_SECONDS = 0.0002
"""A check lets go of the GIL a dozen times, and by default waits 5 ms for it each time during ingestion."""


def serve(sidecar: Sidecar) -> None:
    """Run until SIGTERM or SIGINT, and then drain. SIGHUP reloads the config."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("spanbrake").setLevel(logging.INFO)
    # uvicorn would warn of every request that is not HTTP, such as gRPC's on the wrong port.
    logging.getLogger("uvicorn.error").addFilter(_log_once)
    stops = (signal.SIGTERM, signal.SIGINT)
    received: SimpleQueue[int] = SimpleQueue()
    for number in (*stops, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, lambda number, _: received.put(number))
    with sidecar:
        sys.setswitchinterval(_SWITCH_SECONDS)
        # A batch makes thousands of short-lived objects, and collecting among them would stall a check.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info(
            "listening: grpc=%s http=%s metrics=%s",
            sidecar.grpc_address,
            sidecar.http_url,
            sidecar.metrics_url,
        )
        if sidecar.destination:
            log.info("forwarding to %s", sidecar.destination)
        else:
            log.info("no --forward, so telemetry is counted and judged but goes no further")
        while _next_signal(received) not in stops:
            sidecar.reload()
        for number in stops:
            signal.signal(number, signal.SIG_DFL)
        log.info("stopping; a second signal stops at once, and what is queued stays on disk")


def _next_signal(received: SimpleQueue[int]) -> int:
    # A signal that the kernel gives to another thread does not wake this one, so it must look.
    while True:
        try:
            return received.get(timeout=0.2)
        except Empty:
            continue


def _log_once(record: logging.LogRecord) -> bool:
    """A filter that hands each of uvicorn's records to `log_once` in its place."""
    error = record.exc_info[1] if record.exc_info else None
    log_once(
        f"{record.pathname}:{record.lineno}", record.levelno, record.getMessage(), error=error, name="sidecar"
    )
    return False
