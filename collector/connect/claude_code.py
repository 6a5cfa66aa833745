"""Claude Code takes its telemetry settings as variables, which its settings file can set."""

import os
from pathlib import Path

from ...semconv.hooks import HOOK_DIALECTS
from ...semconv.values import dig, is_map
from .connection import Connection, Setup
from .settings_file import SettingsFile
from .syntaxes import Edit

_OTLP = "OTEL_EXPORTER_OTLP"
_SIGNALS = tuple(f"{_OTLP}_{signal}_" for signal in ("LOGS", "METRICS", "TRACES"))
_TIMEOUT_SECONDS = 2


def setup(connection: Connection) -> Setup:
    """The changes to `~/.claude/settings.json`."""
    folder = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()
    file = SettingsFile(folder / "settings.json", "json")
    present = {**os.environ, **(own if is_map(own := file.values.get("env")) else {})}
    exporter = {
        "PROTOCOL": "http/protobuf",
        "ENDPOINT": connection.url,
        "HEADERS": ",".join(f"{name}={value}" for name, value in connection.headers.items()),
    }
    # Where a signal has settings of its own, the general ones may serve another backend, and must stay.
    apart = any(name.startswith(_SIGNALS) and name.endswith(tuple(exporter)) for name in present)
    prefix = f"{_OTLP}_LOGS" if apart else _OTLP
    exporter["ENDPOINT"] += "/v1/logs" if apart else ""
    variables = {"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "OTEL_LOGS_EXPORTER": "otlp"}
    variables |= {f"{prefix}_{name}": value for name, value in exporter.items()}
    variables["OTEL_LOGS_EXPORT_INTERVAL"] = "1000"
    edits = connection.hooks(HOOK_DIALECTS["claude-code"], file, timeout=_TIMEOUT_SECONDS)
    edits[file][:0] = [Edit(("env", name), value) for name, value in variables.items()]

    # With its telemetry off, an endpoint in the shell's variables is some other program's.
    used = present if present.get("CLAUDE_CODE_ENABLE_TELEMETRY") else own
    endpoint = dig(used, f"{prefix}_ENDPOINT") or dig(used, f"{_OTLP}_ENDPOINT")
    notes: list[str] = []
    if file.values.get("disableAllHooks"):
        notes.append(f"Remove disableAllHooks from {file.path}, or nothing is stopped.")
    if "otelHeadersHelper" in file.values:
        notes.append(f"Remove otelHeadersHelper from {file.path}, or its headers may replace the sidecar's.")
    return Setup(edits, connection.other_endpoints(endpoint, headers=dig(used, f"{prefix}_HEADERS")), notes)
