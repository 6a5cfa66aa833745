"""Sending dead letters, and the queues of stopped sidecars, at an operator's request."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ...otlp import EncodedRequest, Signal, halve
from .files import QueueFile, list_files, read_request
from .folders import DEAD_LETTERS, try_lock
from .transports import Delivered, Failed, Transport

_BUSY_ATTEMPTS, _SHORTEST_WAIT, _LONGEST_WAIT = 3, 0.5, 60


class Resent(NamedTuple):
    file: QueueFile
    outcome: Delivered | Failed


def resend(folder: Path, transport: Transport) -> Iterator[Resent]:
    """Send a folder's dead letters and, unless a sidecar runs on it, its queue. What fails stays there."""
    with ExitStack() as stack:
        for source in [folder / DEAD_LETTERS, *([folder] if try_lock(folder, stack) else [])]:
            for file in list_files(source):
                if (data := read_request(source / file.name)) is None:
                    yield Resent(file, Failed("a damaged file", str(source / file.name), "data"))
                    continue
                outcome = _send(transport, file.signal, EncodedRequest(data, file.items))
                if isinstance(outcome, Delivered):
                    (source / file.name).unlink(missing_ok=True)
                yield Resent(file, outcome)


def _send(transport: Transport, signal: Signal, part: EncodedRequest) -> Delivered | Failed:
    outcome = transport.send(signal, part.data)
    for _ in range(_BUSY_ATTEMPTS - 1):
        if isinstance(outcome, Failed) and outcome.cause == "busy":
            time.sleep(min(max(outcome.delay, _SHORTEST_WAIT), _LONGEST_WAIT))
            outcome = transport.send(signal, part.data)
    if isinstance(outcome, Delivered) or outcome.cause != "size" or part.items == 1:
        return outcome
    outcomes = [_send(transport, signal, half) for half in halve(signal, part.data)]
    failures = [each for each in outcomes if isinstance(each, Failed)]
    rejected = sum(each.rejected for each in outcomes if isinstance(each, Delivered))
    return failures[0] if failures else Delivered(rejected)
