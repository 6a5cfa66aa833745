"""What every agent is told about the sidecar, and the hook that calls it."""

import json
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...semconv.hooks import HookDialect
from ...semconv.sender_header import ATTRIBUTES_HEADER, ATTRIBUTES_PATTERN, read_attributes, write_attributes
from ...semconv.values import dig, is_list
from .settings_file import SettingsFile
from .syntaxes import Edit

_HOOK_SECONDS = 0.8
_CATCH_UP_SECONDS = 30
_ATTRIBUTES_IN_HOOK = re.compile(rf"{ATTRIBUTES_HEADER}: ({ATTRIBUTES_PATTERN})")
_NO_ANSWER = (
    "The spanbrake sidecar did not answer or refused the token, so no cap applies to this prompt. "
    "Its spend is sent when the sidecar answers again."
)


class Setup(NamedTuple):
    """All that connecting one agent takes."""

    edits: Mapping[SettingsFile, Sequence[Edit]]
    replaces: Sequence[str]
    """Other places that the agent's telemetry goes to now, and would go to no longer."""
    notes: Sequence[str]
    """What the person must still do, or the agent is not braked."""

    def present_attributes(self) -> dict[str, str]:
        """Whose the spend is by the hooks that the files have now."""
        found = _ATTRIBUTES_IN_HOOK.search(str([file.values.get("hooks") for file in self.edits]))
        return read_attributes({ATTRIBUTES_HEADER: found[1]}) if found else {}


@dataclass(frozen=True)
class Connection:
    """A sidecar, and whose spend it is told that the agent's is."""

    url: str
    attributes: Mapping[str, str]
    token: str = ""

    @property
    def headers(self) -> dict[str, str]:
        """For the telemetry. The hooks send the same."""
        token = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return {ATTRIBUTES_HEADER: write_attributes(self.attributes), **token}

    def other_endpoints(self, *endpoints: object, headers: object = None) -> list[str]:
        """Those of an agent's present endpoints that are not a sidecar's, given its present `headers`."""
        if ATTRIBUTES_HEADER in str(headers):
            return []
        found = (str(each).rstrip("/").removesuffix("/v1/logs") for each in endpoints if each)
        return [
            each for each in dict.fromkeys(found) if each.replace("//localhost:", "//127.0.0.1:") != self.url
        ]

    def hooks(
        self, dialect: HookDialect, file: SettingsFile, **settings: object
    ) -> dict[SettingsFile, list[Edit]]:
        """One hook for each event, beside any others. `settings` are the agent's own, such as a timeout."""
        path, edits = f"/v1/hooks/{dialect.agent}", list[Edit]()
        # On the command line, other users of the machine would see the token.
        secret = SettingsFile(file.path.with_name("spanbrake-token"), "headers")
        note = str(file.path.with_name("spanbrake-outage.1"))
        ask = shlex.join(self._curl(path, secret.path, _HOOK_SECONDS))
        # Without -P, Python would import from the folder that the agent works in.
        catch_up = [sys.executable, "-P", "-m", f"{__package__}.catch_up", dialect.agent, note]
        catch_up += self._curl("/v1/logs", secret.path, _CATCH_UP_SECONDS)
        detached = f"{shlex.join(catch_up)} </dev/null >/dev/null 2>&1 &"
        leave_note = f"umask 077; date +%s 2>/dev/null >>{shlex.quote(note)}"
        notice = f"echo {shlex.quote(json.dumps({'systemMessage': _NO_ANSWER}))}"
        for event, moment in dialect.events.items():
            # Some of curl's exit codes would make an agent deny the tool.
            failed = f"{leave_note}; {notice if moment == 'prompt' else 'true'}"
            # The person's own shell may run this, and fish has no `if ...; then`.
            command = (
                f"{ask} || exec sh -c {shlex.quote(failed)}; "
                f"test ! -e {shlex.quote(note)} || sh -c {shlex.quote(detached)}"
            )
            handler = {"type": "command", "command": command, **settings}
            edits += _with_handler(event, dig(file.values, "hooks", event), handler, path)
        token = [Edit(("Authorization",), f"Bearer {self.token}")]
        return ({secret: token} if self.token else {}) | {file: edits}

    def _curl(self, path: str, token_file: Path, seconds: float) -> list[str]:
        """Claude Code has HTTP hooks too, but they may not reach a private address."""
        words = ["curl", "-q", "-sf", "-m", str(seconds), "--data-binary", "@-"]
        headers = ["Content-Type: application/json", "Expect:"]
        headers += [f"{ATTRIBUTES_HEADER}: {self.headers[ATTRIBUTES_HEADER]}"]
        headers += [f"@{token_file}"] if self.token else []
        words += (word for header in headers for word in ("-H", header))
        if urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1"):
            words += ["--noproxy", "*"]
        return [*words, self.url + path]


def _with_handler(event: str, groups: object, handler: dict[str, Any], path: str) -> list[Edit]:
    """Edits that bring the handlers that call `path` up to date, or add one if there is none."""
    groups = groups if is_list(groups) else ()
    ours = [
        Edit(("hooks", event, group, "hooks", place, "command"), handler["command"])
        for group, entry in enumerate(groups)
        if is_list(handlers := dig(entry, "hooks"))
        for place, other in enumerate(handlers)
        if path in str(dig(other, "command"))
    ]
    return ours or [Edit(("hooks", event, len(groups)), {"hooks": [handler]})]
