"""Putting the sidecar's parts together, and taking them apart in an order that loses nothing."""

import math
import os
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Self

from platformdirs import user_state_path

from ...regulator import Config, ConfigError, Regulator, StoreError, load_config
from ...regulator.config import ConfigSource
from ...semconv import metrics as m
from .. import api, page
from ..decision_log import DecisionLog
from ..metrics import Metrics, push
from .access import Access
from .address import Address
from .destination import Destination
from .errors import StartError
from .faults import Faults, log
from .forwarder import Forwarder
from .gate import Gate
from .in_flight import InFlight
from .intake import Intake
from .receive_grpc import GrpcReceiver
from .receive_http import HttpReceiver
from .right_of_way import RightOfWay
from .web import WebServer, health_routes

_SWEEP_SECONDS = 2
_CALLS_IN_FLIGHT = 1024


class Sidecar:
    """Runs on background threads within a `with` block. A port of 0 takes any free one.

    Tokens and the backend's headers come from `environment`, which is this process's unless given.
    """

    regulator: Regulator
    grpc_address: str
    http_url: str
    metrics_url: str
    """The URL to scrape, with its path."""

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | None = None,
        forward: str | None = None,
        grpc: str = "127.0.0.1:0",
        http: str = "127.0.0.1:0",
        metrics: str = "127.0.0.1:0",
        *,
        allow_unauthenticated: bool = False,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self._source, self._config = config, load_config(config)
        self._store = (
            store or self._config.store or f"sqlite:///{user_state_path('spanbrake') / 'sidecar.sqlite'}"
        )
        self._access = Access(self._config.sidecar, environment)
        self.destination = Destination(forward, environment) if forward else None
        given = {"--grpc": grpc, "--http": http, "--metrics": metrics}
        self._addresses = {flag: Address.parse(flag, text) for flag, text in given.items()}
        for flag, address in self._addresses.items():
            if not allow_unauthenticated:
                self._access.require_closed(flag, address)
            if self.destination and address.is_reached_by(self.destination.host, self.destination.port):
                raise StartError(
                    f"--forward: {self.destination} is this sidecar's own {flag} address, so spans would go "
                    "round for ever; give the backend's address, or move one of the two to another port"
                )
        self._deadline = 0.0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        seconds = self._config.sidecar.drain
        self._deadline = time.monotonic() + seconds
        with self._stack:
            for web in self._webs:
                web.stop()
            self._grpc.stop(seconds / 2)

    def reload(self) -> None:
        """Read the config again. A bad one leaves the old one in force."""
        try:
            config = load_config(self._source)
            self.regulator.reconfigure(config)
        except (ConfigError, StoreError) as error:
            self._metrics.count(m.CONFIG_RELOADS, result="failed")
            log.error("the config was not reloaded, and the old one stays in force: %s", error)
            return
        self._intake.reconfigure()
        self._metrics.count(m.CONFIG_RELOADS, result="ok")
        started, now = _fixed_at_start(self._config), _fixed_at_start(config)
        waiting = ", ".join(key for key in now if now[key] != started[key])
        log.info("reloaded the config%s", waiting and f"; changes to {waiting} need a restart")

    def _start(self, stack: ExitStack) -> None:
        config, settings = self._config, self._config.sidecar
        # A port that is taken is the commonest failure, and should leave no new files behind.
        self._addresses["--grpc"].listen("--grpc").close()
        listeners = [
            stack.enter_context(self._addresses[flag].listen(flag)) for flag in ("--http", "--metrics")
        ]
        http, scraped = (
            self._addresses[flag]._replace(port=listener.getsockname()[1])
            for flag, listener in zip(("--http", "--metrics"), listeners, strict=True)
        )

        self.regulator = regulator = Regulator(config, self._store)
        stack.callback(regulator.close)
        self._metrics = metrics = Metrics(regulator)
        stack.callback(metrics.close)
        stack.callback(push.start(metrics, config.metrics))
        if config.decision_log:
            stack.callback(DecisionLog(config.decision_log, regulator).close)
        faults, way = Faults(metrics), RightOfWay()
        forwarder = self.destination and Forwarder(self.destination, settings, metrics, faults)
        if forwarder:
            stack.callback(lambda: forwarder.close(self._deadline - time.monotonic()))
        self._intake = intake = Intake(regulator, forwarder, way, metrics, faults)
        stack.callback(intake.release_held, math.inf)

        stopping = threading.Event()
        sweeper = threading.Thread(
            target=self._sweep, args=(stopping, faults), name="spanbrake-sweep", daemon=True
        )
        sweeper.start()
        stack.callback(sweeper.join)
        stack.callback(stopping.set)

        batches = InFlight(settings.limits)
        calls = InFlight(settings.limits.model_copy(update={"requests_in_flight": _CALLS_IN_FLIGHT}))
        self._grpc = GrpcReceiver(intake, self._access, batches, faults)
        self.grpc_address = str(self._grpc.start(self._addresses["--grpc"], settings.tls))
        stack.callback(self._grpc.join)
        receiver = HttpReceiver(intake, batches)
        stack.callback(receiver.close)
        health = health_routes(regulator, metrics)
        routes = [*receiver.routes, *api.routes(regulator), *page.routes(), *health]
        self._webs: list[WebServer] = []
        for served, address, listener in zip((routes, health), (http, scraped), listeners, strict=True):
            gate = Gate(served, address, self._access, calls, way, faults)
            self._webs.append(WebServer(gate, listener, settings))
            stack.callback(self._webs[-1].join)
        scheme = "https" if settings.tls else "http"
        self.http_url, self.metrics_url = f"{scheme}://{http}", f"{scheme}://{scraped}/metrics"

    def _sweep(self, stopping: threading.Event, faults: Faults) -> None:
        while not stopping.wait(_SWEEP_SECONDS):
            try:
                self._intake.release_held(time.monotonic())
                self.regulator.sweep()
            except StoreError as error:
                self._metrics.count(m.STORE_ERRORS)
                faults.note("sweep", f"could not expire old records: {error}")
            except Exception:
                faults.contained("expiring old records")


def _fixed_at_start(config: Config) -> dict[str, object]:
    sidecar = config.sidecar.model_dump(exclude={"forward": {"content"}})
    others = config.model_dump(include={"store", "decision_log", "metrics"})
    return others | {f"sidecar.{key}": value for key, value in sidecar.items()}
