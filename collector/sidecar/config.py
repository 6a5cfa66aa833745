"""How the sidecar listens and forwards. Secrets come from the environment, never from this file."""

import math
import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_state_path

from ...regulator.config import Seconds, Section
from ...regulator.config.values import Before, within

_MIB = 2**20


def _to_bytes(size: object) -> object:
    """A size such as `4MiB` or `1.5 GB` as bytes."""
    if not (isinstance(size, str) and re.search("[a-zA-Z.]", size)):
        return int(size) if isinstance(size, float) and math.isfinite(size) else size
    if not (found := re.fullmatch(r"\s*(\d*\.?\d+)\s*(?:([kmgtpe])(i)?)?(b|bit)?\s*", size.lower())):
        raise ValueError(f'"{size}" is not a size; write bytes, or a form such as 512KiB, 4MiB or 1GB')
    scale = (1024 if found[3] else 1000) ** " kmgtpe".index(found[2] or " ")
    return int(Decimal(found[1]) * scale / (8 if found[4] == "bit" else 1))


Size = Annotated[int, Before(_to_bytes), within(1024)]


class Tls(Section):
    """PEM files for all three ports."""

    cert: Path
    key: Path
    client_ca: Path | None = None
    """Require of every client a certificate that this authority signed."""


class Forwarding(Section):
    """`sidecar.forward`: what is sent to the backend, and how."""

    signals: tuple[Literal["traces", "logs", "metrics"], ...] = ("traces", "logs", "metrics")
    """What the backend takes. The others are still counted and judged, but go no further."""
    content: Literal["keep", "mask", "strip"] = "keep"
    compression: Literal["none", "gzip"] = "none"
    timeout: Seconds = 30
    concurrency: Annotated[int, within(1, 64)] = 4
    """Requests in flight for traces, and as many for logs. Metrics go one at a time, in order."""
    request_size: Size = 4 * _MIB
    """Larger batches are split, since gRPC servers refuse more than this by default."""
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def check(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both cert and key, or neither")


class Queueing(Section):
    """`sidecar.queue`: where requests wait on disk, and how much room they get."""

    directory: Path | None = None
    size: Size = 1024 * _MIB
    dead_letter_size: Size = 256 * _MIB

    @property
    def path(self) -> Path:
        return (self.directory or user_state_path("spanbrake") / "queue").expanduser()


class RequestLimits(Section):
    """`sidecar.limits`: bounds on what senders may make the sidecar hold."""

    request_size: Annotated[Size, within(1024, 1024 * _MIB)] = 64 * _MIB
    """Before and after decompression."""
    requests_in_flight: Annotated[int, within(1, 1024)] = 64
    bytes_in_flight: Size = 256 * _MIB
    read_timeout: Seconds = 30
    """How long a sender may take over a request's body."""

    def check(self) -> None:
        if self.bytes_in_flight < 2 * self.request_size:
            raise ValueError(
                "bytes_in_flight must be twice request_size or more, to hold a compressed request"
            )


class SidecarSettings(Section):
    """The `sidecar` section of the config."""

    tls: Tls | None = None
    allowed_hosts: tuple[str, ...] = ()
    """Names that a request's Host may have, besides localhost and IP addresses."""
    forward: Forwarding = Forwarding()
    queue: Queueing = Queueing()
    limits: RequestLimits = RequestLimits()
    drain: Seconds = 8
    """How long shutting down may take. Docker allows ten seconds."""
