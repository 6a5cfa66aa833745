"""What the name of an error says about its call. Each client library brings its own error classes."""

import re
from typing import Final

from ..regulator.events import SECOND

NEVER_SENT: Final = frozenset(
    (
        *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),
        *("LocalProtocolError", "ConnectionRefusedError", "ConnectTimeoutError", "EndpointConnectionError"),
        *("ClientConnectorError", "ConnectionTimeoutError", "ProxyConnectionError"),
    )
)
CONNECTION_LOST: Final = frozenset(
    (
        *("ReadError", "RemoteProtocolError", "ServerDisconnectedError", "ConnectionResetError"),
        *("EndOfStream", "ConnectionClosedError", "ChunkedEncodingError", "ClientPayloadError"),
        *("UND_ERR_SOCKET", "ECONNRESET"),
    )
)
"""The request had been sent by then."""
OUT_OF_TIME: Final = re.compile("time(?:out|limit|dout)|deadline_?exceeded", re.IGNORECASE)
"""Task queues raise their own errors in the middle of a call, such as Celery's `SoftTimeLimitExceeded`."""
GATEWAY_TIMEOUTS: Final = (504, 524)
"""The model goes on working behind a gateway that answers with one of these."""
_TOKENS_A_SECOND: Final = 200
"""Few models write faster."""


def tokens_written_in(nanoseconds: int) -> int:
    """A cautious count of what a model wrote for a call that failed after so long."""
    return max(nanoseconds, 0) * _TOKENS_A_SECOND // SECOND + 1
