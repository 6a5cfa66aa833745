"""Gemini CLI has all its settings in one file, which may hold comments."""

import os
from pathlib import Path

from ...semconv.hooks import HOOK_DIALECTS
from ...semconv.values import dig
from .connection import Connection, Setup
from .settings_file import SettingsFile
from .syntaxes import Edit

_TIMEOUT_MILLISECONDS = 2000
_OVERRULING = ("GEMINI_TELEMETRY_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def setup(connection: Connection) -> Setup:
    """The changes to `~/.gemini/settings.json`."""
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()).absolute()
    file = SettingsFile(home / ".gemini" / "settings.json", "json with comments")
    present = file.values.get("telemetry")
    telemetry: dict[str, object] = {
        "enabled": True,
        "target": "local",
        "otlpEndpoint": connection.url,
        "otlpProtocol": "http",
        "otlpHeaders": connection.headers,
    }
    if not dig(present, "enabled") and dig(present, "logPrompts") is None:
        telemetry["logPrompts"] = False  # Otherwise turning telemetry on would export every prompt.
    if outfile := dig(present, "outfile"):
        telemetry["outfile"] = ""  # It would take the endpoint's place.
    # With no name, Gemini CLI shows the whole command after each of the hook's messages.
    edits = connection.hooks(
        HOOK_DIALECTS["gemini-cli"], file, name="spanbrake", timeout=_TIMEOUT_MILLISECONDS
    )
    edits[file][:0] = [Edit(("telemetry", name), value) for name, value in telemetry.items()]

    replaces = connection.other_endpoints(dig(present, "otlpEndpoint"), headers=dig(present, "otlpHeaders"))
    replaces += filter(None, (outfile, dig(present, "target") == "gcp" and "Google Cloud"))
    notes = [
        f"Unset {name} where gemini runs. It overrules the settings, and nothing is counted."
        for name in _OVERRULING
        if connection.other_endpoints(os.environ.get(name))
    ]
    if dig(file.values, "hooksConfig", "enabled") is False:
        notes.append(f"Set hooksConfig.enabled to true in {file.path}, or nothing is stopped.")
    return Setup(edits, replaces, notes)
