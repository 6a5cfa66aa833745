"""The sidecar as the whole of a process: its signals, its log and the interpreter's settings."""

import gc
import logging
import signal
import sys
from queue import Empty, SimpleQueue

from .faults import log
from .server import Sidecar

_SWITCH_SECONDS = 0.0002
"""A check lets go of the GIL a dozen times, and by default waits 5 ms for it each time during ingestion."""


def serve(sidecar: Sidecar) -> None:
    """Run until SIGTERM or SIGINT, and then drain. SIGHUP reloads the config."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("spanbrake").setLevel(logging.INFO)
    # uvicorn would warn of every request that is not HTTP, such as gRPC's on the wrong port.
    logging.getLogger("uvicorn.error").addFilter(_FirstOfEach())
    stops = (signal.SIGTERM, signal.SIGINT)
    heard: SimpleQueue[int] = SimpleQueue()
    for number in (*stops, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, lambda number, _: heard.put(number))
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
        while _next_signal(heard) not in stops:
            sidecar.reload()
        for number in stops:
            signal.signal(number, signal.SIG_DFL)
        log.info("stopping; a second signal stops at once, and what is queued stays on disk")


def _next_signal(heard: SimpleQueue[int]) -> int:
    # A signal that the kernel gives to another thread does not wake this one, so it must look.
    while True:
        try:
            return heard.get(timeout=0.2)
        except Empty:
            continue


class _FirstOfEach(logging.Filter):
    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        place = (record.pathname, record.lineno)
        first = place not in self._seen
        self._seen.add(place)
        return first
