"""Codex has its telemetry settings in one file and its hooks in another."""

import os
import socket
from pathlib import Path

from ...semconv.hooks import HOOK_DIALECTS
from ...semconv.values import dig
from .connection import Connection, Setup
from .settings_file import SettingsFile
from .syntaxes import Edit

_TIMEOUT_SECONDS = 2


def setup(connection: Connection) -> Setup:
    """The changes to `~/.codex/config.toml` and `~/.codex/hooks.json`."""
    folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()
    config, hooks = SettingsFile(folder / "config.toml", "toml"), SettingsFile(folder / "hooks.json", "json")
    exporter = {"endpoint": f"{connection.url}/v1/logs", "protocol": "binary", "headers": connection.headers}
    present = dig(config.values, "otel", "exporter")
    if isinstance(tls := dig(present, "otlp-http", "tls"), dict) and connection.url.startswith("https"):
        exporter["tls"] = tls
    edits = {config: [Edit(("otel", "exporter"), {"otlp-http": exporter})]}
    edits |= connection.hooks(dialect := HOOK_DIALECTS["codex"], hooks, timeout=_TIMEOUT_SECONDS)

    endpoints = (dig(present, protocol, "endpoint") for protocol in ("otlp-http", "otlp-grpc"))
    notes = [
        "Codex runs no new or changed hook until you trust it. Start codex, and review them under /hooks."
    ]
    if _daemon_runs(folder):
        # It is not restarted here, as it would take this process's variables, and so may lose its API key.
        notes.append(
            "Codex's background server is running, and keeps its old settings even when codex is restarted. "
            f"Until it has the new ones, spend is not counted as this user's. {dialect.restart}"
        )
    if any(dig(config.values, "features", name) is False for name in ("hooks", "codex_hooks")):
        notes.append(f"Turn hooks on under [features] in {config.path}, or nothing is stopped.")
    return Setup(edits, connection.other_endpoints(*endpoints, headers=present), notes)


def _daemon_runs(folder: Path) -> bool:
    """A daemon that was killed leaves its socket behind, so only a connection tells."""
    # The link's own path may be too long for a socket's address.
    address = os.path.realpath(folder / "app-server-control" / "app-server-control.sock")
    if not os.path.exists(address):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(address)
        except OSError as error:
            return not isinstance(error, ConnectionRefusedError)
    return True
