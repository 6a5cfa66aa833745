"""How the sidecar listens and forwards. Secrets come from the environment, never from this file."""

from pathlib import Path
from typing import Annotated, Literal, Self

from platformdirs import user_state_path
from pydantic import ByteSize, Field, model_validator

from ...regulator.config import Seconds, Section

_MIB = 2**20
Size = Annotated[ByteSize, Field(ge=1024)]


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
    concurrency: int = Field(default=4, ge=1, le=64)
    """Requests in flight for traces, and as many for logs. Metrics go one at a time, in order."""
    request_size: Size = ByteSize(4 * _MIB)
    """Larger batches are split, since gRPC servers refuse more than this by default."""
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _cert_has_its_key(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("give both cert and key, or neither")
        return self


class Queueing(Section):
    """`sidecar.queue`: where requests wait on disk, and how much room they get."""

    directory: Path | None = None
    size: Size = ByteSize(1024 * _MIB)
    dead_letter_size: Size = ByteSize(256 * _MIB)

    @property
    def path(self) -> Path:
        return (self.directory or user_state_path("spanbrake") / "queue").expanduser()


class RequestLimits(Section):
    """`sidecar.limits`: bounds on what senders may make the sidecar hold."""

    request_size: Annotated[Size, Field(le=1024 * _MIB)] = ByteSize(64 * _MIB)
    """Before and after decompression."""
    requests_in_flight: int = Field(default=64, ge=1, le=1024)
    bytes_in_flight: Size = ByteSize(256 * _MIB)
    read_timeout: Seconds = 30
    """How long a sender may take over a request's body."""

    @model_validator(mode="after")
    def _one_request_fits(self) -> Self:
        if self.bytes_in_flight < 2 * self.request_size:
            raise ValueError(
                "bytes_in_flight must be twice request_size or more, to hold a compressed request"
            )
        return self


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
