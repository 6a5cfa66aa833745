"""Starting the sidecar's components, and stopping them in an order that loses nothing."""

import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Self

from msgspec.structs import asdict, replace
from platformdirs import user_state_path

from ...regulator import Config, ConfigError, StoreError
from ...regulator.config import ConfigSource
from ...regulator.engine import JournaledRegulator
from ...regulator.runtime import Worker
from ...regulator.stores import StoreUnavailableError, open_store
from ...semconv import metrics as m
from .. import api
from ..config import load_whole_config
from ..decision_log import DecisionLog
from ..metrics import Metrics, push
from ..metrics.config import MetricsSettings
from ..page import document
from .access import AccessControl
from .address import Address
from .config import SidecarSettings
from .errors import StartError
from .fault_log import FaultLog, log
from .forwarding import Destination, Forwarder, QueueOwner, report_left_behind
from .health import health_routes
from .in_flight import InFlightLimiter
from .ingest import Ingester
from .ingest_throttle import IngestThrottle
from .middleware import RequestMiddleware
from .receive_grpc import GrpcReceiver
from .receive_http import HttpReceiver
from .web_server import WebServer

_DEFERRED_SECONDS = 2
_CALLS_IN_FLIGHT = 1024


class Sidecar:
    """Runs on background threads within a `with` block. A port of 0 takes any free one.

    Tokens and the backend's headers come from `environment`, which is this process's unless given.
    """

    regulator: JournaledRegulator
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
        self._source, self._config = config, load_whole_config(config)
        self._settings = self._config.sidecar.read(SidecarSettings)
        named = store or self._config.store
        self._store = named or f"sqlite:///{user_state_path('spanbrake') / 'sidecar.sqlite'}"
        self._project = "" if named else os.getcwd()
        """All of a user's projects share the default store, though each may send to an account of its own."""
        self._follows = bool(store) and config is None
        """Only a store that is named can be another application's, with budgets to go by."""
        self._access = AccessControl(self._settings, environment)
        self.destination = Destination(forward, environment) if forward else None
        given = {"--grpc": grpc, "--http": http, "--metrics": metrics}
        self._addresses = {flag: Address.parse(flag, text) for flag, text in given.items()}
        for flag, address in self._addresses.items():
            if not allow_unauthenticated:
                self._access.require_protected(flag, address)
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
        seconds = self._settings.drain
        self._deadline = time.monotonic() + seconds
        with self._stack:
            for web in self._webs:
                web.stop()
            self._grpc.stop(seconds / 2)

    def reload(self) -> None:
        """Read the config again. A bad one leaves the old one in force."""
        try:
            config = load_whole_config(self._source)
            if not self._follows:
                self.regulator.reconfigure(config)
        except (ConfigError, StoreError) as error:
            self._metrics.count(m.CONFIG_RELOADS, result="failed")
            log.error("the config was not reloaded, and the old one stays in force: %s", error)
            return
        self._metrics.count(m.CONFIG_RELOADS, result="ok")
        started, now = _fixed_at_start(self._config), _fixed_at_start(config)
        waiting = ", ".join(key for key in now if now[key] != started[key])
        log.info("reloaded the config%s", waiting and f"; changes to {waiting} need a restart")

    def _start(self, stack: ExitStack) -> None:
        config, settings = self._config, self._settings
        # A port that is taken is the commonest failure, and should leave no new files behind.
        self._addresses["--grpc"].listen("--grpc").close()
        listeners = [
            stack.enter_context(self._addresses[flag].listen(flag)) for flag in ("--http", "--metrics")
        ]
        http, scraped = (
            self._addresses[flag]._replace(port=listener.getsockname()[1])
            for flag, listener in zip(("--http", "--metrics"), listeners, strict=True)
        )

        # Whoever gives the queue a volume of its own needs the journal to outlive the process too.
        opener = partial(open_store, self._store, state=settings.queue.directory and settings.queue.path)
        self.regulator = regulator = JournaledRegulator(
            None if self._follows else config, opener, wait=True, on_error=self._failed
        )
        regulator.prices.preload()
        regulator.open()
        stack.callback(self._survive_outage, regulator.close)
        self._metrics = metrics = Metrics(regulator)
        stack.callback(metrics.close)
        self._faults = faults = FaultLog(metrics)
        self._survive_outage(regulator.probe)
        stack.callback(push.start(metrics, config.metrics.read(MetricsSettings)))
        if config.decision_log:
            stack.callback(DecisionLog(config.decision_log, regulator).close)
        throttle = IngestThrottle()
        forwarder = None
        if self.destination:
            owner = QueueOwner(self.destination.identity_with(self._store, self._project), str(http))
            forwarder = Forwarder(self.destination, owner, settings, metrics, faults)
            stack.callback(lambda: forwarder.close(self._deadline - time.monotonic()))
        report_left_behind(settings.queue.path, forwarder and forwarder.folder, metrics, faults)
        self._ingester = ingester = Ingester(regulator, forwarder, throttle, metrics, faults)
        stack.callback(ingester.emit_deferred, math.inf)

        # Counting the journal can raise decisions, so it must come before the forwarder closes.
        stack.callback(self._survive_outage, regulator.flush)
        deferred = Worker(self._emit_deferred, self._failed, _DEFERRED_SECONDS, "spanbrake-decisions")
        for worker in (regulator.worker, deferred):
            worker.start()
            stack.callback(worker.stop)

        batches = InFlightLimiter(settings.limits)
        calls = InFlightLimiter(replace(settings.limits, requests_in_flight=_CALLS_IN_FLIGHT))
        self._grpc = GrpcReceiver(ingester, self._access, batches, faults)
        self.grpc_address = str(self._grpc.start(self._addresses["--grpc"], settings.tls))
        stack.callback(self._grpc.join)
        receiver = HttpReceiver(ingester, batches)
        stack.callback(receiver.close)
        health = health_routes(regulator, metrics)
        routes = [*receiver.routes, *api.routes(regulator), *document.routes(), *health]
        self._webs: list[WebServer] = []
        for served, address, listener in zip((routes, health), (http, scraped), listeners, strict=True):
            app = RequestMiddleware(served, address, self._access, calls, throttle, faults)
            self._webs.append(WebServer(app, listener, settings))
            stack.callback(self._webs[-1].join)
        scheme = "https" if settings.tls else "http"
        self.http_url, self.metrics_url = f"{scheme}://{http}", f"{scheme}://{scraped}/metrics"

    def _emit_deferred(self) -> None:
        self._ingester.emit_deferred(time.monotonic())
        self._metrics.count_missing_logs()

    def _survive_outage(self, work: Callable[[], None]) -> None:
        """A store that is out of reach is only logged. A wrong password or format still raises."""
        try:
            work()
        except StoreUnavailableError as error:
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        if isinstance(error, StoreError):
            self._metrics.count(m.STORE_ERRORS)
            self._faults.warn("store", f"spans wait in the journal while the store fails: {error}")
        else:
            self._faults.internal_error("updating the ledger", error)


def _fixed_at_start(config: Config) -> dict[str, object]:
    sidecar = config.sidecar.read(SidecarSettings)
    sidecar = replace(sidecar, forward=replace(sidecar.forward, content="keep"))
    others: dict[str, object] = {"store": config.store, "decision_log": config.decision_log}
    others["metrics"] = config.metrics.read(MetricsSettings)
    return others | {f"sidecar.{key}": value for key, value in asdict(sidecar).items()}
