"""The package as `npm pack` makes it, installed beside the real SDKs, in a Node process with a sidecar."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from rig.guarded import HELLO, Bench
from rig.programs import free_port, need
from spanbrake.collector.sidecar import Sidecar

HERE = Path(__file__).parent
PACKAGE = HERE.parents[2] / "guard" / "node"


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    folder, npm = tmp_path_factory.mktemp("node"), need("npm")
    for path in (HERE / "package.json", HERE / "app.js", HERE / "typed.ts"):
        shutil.copy(path, folder)
    subprocess.run([npm, "pack", "--silent", PACKAGE], cwd=folder, check=True, timeout=120)
    (archive,) = folder.glob("*.tgz")
    subprocess.run(
        [npm, "install", "--loglevel=error", "--no-audit", "--prefer-offline", archive],
        cwd=folder,
        check=True,
        timeout=600,
    )
    return folder


@contextmanager
def node_app(project, stderr=None, **env):
    command, pipes = [need("node"), project / "app.js"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        command, env={"PATH": os.environ["PATH"], **env}, text=True, stderr=stderr, **pipes
    ) as app:
        try:
            yield app
        finally:
            app.kill()


@pytest.fixture(scope="session")
def shared_app(project):
    with node_app(project) as app:
        yield app


class NodeBench(Bench):
    """The guard's session is `s` and its user `u`. The sidecar keeps its port and ledger when it restarts."""

    def __init__(self, model, project, app, folder, stack):
        self.model, self.app, self._project, self._folder, self._stack = model, app, project, folder, stack
        self.address = f"127.0.0.1:{free_port()}"
        # The guard keeps its state by URL and token, so each test starts afresh.
        self.guard = {
            "url": f"http://{self.address}",
            "token": secrets.token_hex(8),
            "session": "s",
            "user": "u",
        }
        self._running = stack.enter_context(ExitStack())

    def start(self, config=None):
        self._config = config or self._config
        store, environment = (
            f"sqlite:///{self._folder}/ledger.sqlite",
            {"SPANBRAKE_TOKEN": self.guard["token"]},
        )
        sidecar = Sidecar(self._config, store, http=self.address, environment=environment)
        self.regulator = self._running.enter_context(sidecar).regulator
        return self

    def stop(self):
        self._running.close()

    def own_process(self, **env):
        self.app = self._stack.enter_context(node_app(self._project, subprocess.PIPE, **env))

    def traced(self):
        headers = f"authorization=Bearer%20{self.guard['token']}"
        self.own_process(SPANS_TO=self.guard["url"], OTEL_EXPORTER_OTLP_HEADERS=headers)

    def order(self, sdk="chat", guard=None, **call):
        usual = {
            "provider": self.model.anthropic_url,
            "model": "big",
            "messages": HELLO,
            "limit": 100,
            "times": 1,
        }
        usual["state"] = os.environ["XDG_STATE_HOME"]
        print(
            json.dumps(usual | call | {"sdk": sdk, "guard": self.guard | (guard or {})}), file=self.app.stdin
        )
        self.app.stdin.flush()

    def seen(self):
        return json.loads(self.app.stdout.readline())

    def at_once(self, times, sdk="chat", **call):
        self.order(sdk, times=times, **call)
        return self.seen()

    def ask(self, sdk="chat", **call):
        """The text that the application got, its SDK's attempts, and any refusal or error."""
        return self.at_once(1, sdk, **call)[0]


@pytest.fixture
def node(model, project, shared_app, tmp_path):
    with ExitStack() as stack:
        yield NodeBench(model, project, shared_app, tmp_path, stack)


@pytest.fixture(params=["chat", "responses", "messages", "ai-openai", "ai-anthropic"])
def sdk(request):
    return request.param
