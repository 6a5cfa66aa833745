"""Why the sidecar would not start, and why it refused a request."""

from typing import Any, Final, Literal, NamedTuple

from google.rpc.error_details_pb2 import BadRequest, RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode


class StartError(Exception):
    """A setting that the sidecar cannot run with. The message names the cause and the way out."""


class RefusalStatus(NamedTuple):
    """How a reason is reported over each protocol."""

    http: int
    grpc: StatusCode
    retry_seconds: int = 0
    """0 where a retry cannot help. Exporters give up on a delay that passes their ten-second deadline."""


Reason = Literal[
    "malformed", "unauthenticated", "forbidden", "unknown_path", "wrong_method", "too_large", "unsupported",
    "slow_sender", "busy", "queue_full", "disk", "store", "internal",
]  # fmt: skip

_REPLIES: Final[dict[Reason, RefusalStatus]] = {
    "malformed": RefusalStatus(400, StatusCode.INVALID_ARGUMENT),
    "unauthenticated": RefusalStatus(401, StatusCode.UNAUTHENTICATED),
    "forbidden": RefusalStatus(403, StatusCode.PERMISSION_DENIED),
    "unknown_path": RefusalStatus(404, StatusCode.UNIMPLEMENTED),
    "wrong_method": RefusalStatus(405, StatusCode.UNIMPLEMENTED),
    "too_large": RefusalStatus(413, StatusCode.RESOURCE_EXHAUSTED),
    "unsupported": RefusalStatus(415, StatusCode.UNIMPLEMENTED),
    # Not 408, 429 or 507: 503 is the one status that every OTLP exporter retries.
    "slow_sender": RefusalStatus(503, StatusCode.UNAVAILABLE, 1),
    "busy": RefusalStatus(503, StatusCode.UNAVAILABLE, 1),
    "queue_full": RefusalStatus(503, StatusCode.UNAVAILABLE, 2),
    "disk": RefusalStatus(503, StatusCode.UNAVAILABLE, 2),
    "store": RefusalStatus(503, StatusCode.UNAVAILABLE, 1),
    "internal": RefusalStatus(503, StatusCode.UNAVAILABLE, 2),
}


class RefusalError(Exception):
    """A request that is not acknowledged."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason: Reason = reason
        self.reply = _REPLIES[reason]

    def status(self) -> Status:
        """The body of OTLP's error reply."""
        status: Any = Status(code=self.reply.grpc.value[0], message=str(self))
        if self.reply.retry_seconds:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": self.reply.retry_seconds}))
        elif self.reason == "malformed":
            status.details.add().Pack(BadRequest(field_violations=[{"description": str(self)}]))
        return status
