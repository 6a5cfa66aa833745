"""The `websockets` library, on which the providers' SDKs open realtime sessions. These are only reported."""

import functools
import re
from typing import Any

import wrapt

from ..attempt import report_unread

_MODEL_PATH = re.compile(r"/(v1|openai)/(realtime|responses|live)\b|BidiGenerate")


@functools.cache
def report_websockets() -> None:
    """From now on, log a WebSocket to a model. No client has a hook for one, so this covers the process."""
    wrapt.register_post_import_hook(_patch, "websockets.client")


def _patch(module: Any) -> None:
    if protocol := getattr(module, "ClientProtocol", None):  # An old version has none.
        send = protocol.send_request

        @functools.wraps(send)
        def reporting_send(self: object, request: Any) -> Any:
            if _MODEL_PATH.search(request.path):
                report_unread("a model over a WebSocket")
            return send(self, request)

        protocol.send_request = reporting_send
