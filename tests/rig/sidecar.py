"""`spanbrake serve` as a real process on free loopback ports.

with SidecarProcess(tmp_path, config={...}, forward=backend.http_url) as sidecar:
    sidecar.post(request); sidecar.session("s-1"); sidecar.metric("spanbrake_calls_total")

Its state is under the folder, so a second one on the same folder is a restart.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import grpc
import httpx
from google.protobuf.message import Message
from prometheus_client.parser import text_string_to_metric_families
from spanbrake.collector.otlp import SIGNALS

from .programs import wait_for
from .saved import spanbrake

_MAIN = "from spanbrake.collector.cli import main; main()"
QUICK_RETRIES = (
    "from spanbrake.collector.sidecar.forwarding import retry\n"
    "retry._FIRST_WAIT, retry._LONGEST_WAIT = 0.005, 0.02"
)
"""A `prelude` that shortens the forwarder's pauses."""


class SidecarProcess:
    """`config` is a mapping or YAML text. `prelude` is Python that runs first, as to set a resource limit."""

    def __init__(self, folder, config=None, *, env=None, args=(), verify=True, prelude="", **flags):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.config_path = self.folder / "spanbrake.yaml"
        flags = {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", "metrics": "127.0.0.1:0", **flags}
        if config is not None:
            self.configure(config)
            flags["config"] = self.config_path
        options = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        self._command = [sys.executable, "-c", f"{prelude}\n{_MAIN}", "serve", *options, *args]
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("SPANBRAKE_")}
        self._env |= {"XDG_STATE_HOME": str(self.folder / "state"), **(env or {})}
        self._verify = verify

    def configure(self, config):
        self.config_path.write_text(config if isinstance(config, str) else json.dumps(config, default=str))

    def __enter__(self):
        self._spawn()
        pattern = re.compile(r"listening: grpc=(\S+) http=(\S+) metrics=(\S+)\n")
        try:
            wait_for(lambda: pattern.search(self.log) or self.process.poll() is not None)
            found = pattern.search(self.log)
            assert found, self.log
        except BaseException:
            self.kill()
            raise
        self.grpc_address, self.http_url, self.metrics_url = (
            each.replace("0.0.0.0", "127.0.0.1") for each in found.groups()
        )
        token = self._env.get("SPANBRAKE_TOKEN", "").strip()
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(
            base_url=self.http_url, headers=self._headers, verify=self._verify, timeout=60, trust_env=False
        )
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.kill()

    def refusal(self):
        """What it says when it will not start."""
        self._spawn()
        try:
            assert self.process.wait(60) == 1, self.log
        finally:
            self.kill()
        assert "Traceback" not in self.log, self.log
        return self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def reload(self, config):
        before = self.log.count("reloaded")
        self.configure(config)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.count("reloaded") > before)

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def post(self, request, signal="traces", **headers):
        """OTLP/HTTP: a message or bytes as protobuf, a dict or text as JSON."""
        if isinstance(request, Message):
            request = request.SerializeToString()
        elif isinstance(request, dict):
            request = json.dumps(request)
        kind = "application/json" if isinstance(request, str) else "application/x-protobuf"
        headers = {"content-type": kind} | {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(f"/v1/{signal}", content=request, headers=headers)

    def export(self, request, signal="traces", credentials=None, **options):
        """OTLP/gRPC. Raises grpc.RpcError on a refusal."""
        data = request.SerializeToString() if isinstance(request, Message) else request
        address = self.grpc_address
        with (
            grpc.secure_channel(address, credentials)
            if credentials
            else grpc.insecure_channel(address) as channel
        ):
            call = channel.unary_unary(f"/{SIGNALS[signal].service}/Export")
            reply = call(data, **{"timeout": 60, "metadata": tuple(self._headers.items()), **options})
        return SIGNALS[signal].response.FromString(reply)

    def session(self, session_id):
        reply = self.http.get(f"/v1/sessions/{session_id}")
        return None if reply.status_code == 404 else reply.raise_for_status().json()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get(self.metrics_url).raise_for_status().text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def drain(self):
        """Wait until the queue is empty."""
        wait_for(lambda: self.metric("spanbrake_queue_size_bytes") == 0)

    def command(self, *arguments):
        """Run another `spanbrake` command, in this process, with the sidecar's state and variables."""
        with patch.dict(os.environ, self._env, clear=True):
            return spanbrake(*arguments)

    def _spawn(self):
        with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".log", delete=False) as log:
            self._log_path = Path(log.name)
            self.process = subprocess.Popen(
                self._command, env=self._env, cwd=self.folder, stdout=log, stderr=log
            )
