"""Sends the calls that a coding agent made while its hooks failed. The next hook that succeeds starts this.

Each hook that fails adds the time as a line to a note, which lies beside the agent's settings.
"""

import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...regulator.events import SECOND
from ...semconv import RawLog
from ...semconv.raw import Attributes
from ...semconv.sender_header import ATTRIBUTES_HEADER
from ...semconv.transcripts import read_transcripts
from .earlier_users import earlier_users

_LOOK_BACK_SECONDS = 600
"""The sidecar went down at some time before the first hook failed."""
_BATCH = 500


def catch_up(agent: str, note: Path, curl: Sequence[str]) -> None:
    """`curl` posts its input to the sidecar. If this raises, the note stays for the next hook."""
    with note.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        text, opened = file.read(), os.fstat(file.fileno())
        failures = [int(line) for line in text.split() if line.isdigit() and len(line) == 10]
        first = min([int(opened.st_mtime), *failures])
        records = read_transcripts(agent, note.parent, (first - _LOOK_BACK_SECONDS) * SECOND)
        for until, header in earlier_users(note.parent):
            _send([each for each in records if each.time < until], _with_header(curl, header))
            records = [each for each in records if each.time >= until]
        _send(records, curl)
        # If another hook has failed meanwhile, there may be more to send.
        if os.path.samestat(now := note.stat(), opened) and now.st_size == len(text):
            note.unlink()


def _send(records: Sequence[RawLog], curl: Sequence[str]) -> None:
    for start in range(0, len(records), _BATCH):
        subprocess.run(curl, input=_request(records[start : start + _BATCH]), check=True)


def _with_header(curl: Sequence[str], value: str) -> list[str]:
    name = f"{ATTRIBUTES_HEADER}: "
    return [name + value if word.startswith(name) else word for word in curl]


def _request(records: Sequence[RawLog]) -> bytes:
    """OTLP's JSON."""
    groups = [
        {
            "resource": {"attributes": _pairs(each.resource)},
            "scopeLogs": [
                {"logRecords": [{"timeUnixNano": str(each.time), "attributes": _pairs(each.attributes)}]}
            ],
        }
        for each in records
    ]
    return json.dumps({"resourceLogs": groups}).encode()


def _pairs(attributes: Attributes) -> list[dict[str, object]]:
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in attributes.items()
    ]


if __name__ == "__main__":
    with suppress(OSError):
        os.setsid()  # So that it outlives the agent and its terminal.
    with suppress(OSError, subprocess.CalledProcessError):
        catch_up(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
