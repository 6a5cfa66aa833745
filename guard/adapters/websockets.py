"""The `websockets` library, on which the providers' SDKs open realtime sessions. These are only reported."""

import importlib
import re
from collections.abc import Callable
from typing import Any

from ..attempt import report_unread
from ..options import GuardOptions
from .patching import Patch

_MODEL_PATH = re.compile(r"/(v1|openai)/(realtime|responses|live)\b|BidiGenerate")


def _send_request(_: GuardOptions, send: Callable[..., Any], _protocol: object, request: Any) -> Any:
    if _MODEL_PATH.search(request.path):
        report_unread("a model over a WebSocket")
    return send(request)


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    raise TypeError("guard cannot read a WebSocket; use guarded_call")


def patches() -> list[Patch]:
    # An application that serves with an old version must still be able to call `guard_all`.
    protocol = getattr(importlib.import_module("websockets.client"), "ClientProtocol", None)
    return [Patch(protocol, "send_request", _send_request)] if protocol else []
