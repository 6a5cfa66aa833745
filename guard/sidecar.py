"""The link to a sidecar's decision API."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import to_builtins
from msgspec.structs import asdict

from ..regulator.admission import Admission, CallRequest, UnknownReservationError
from ..regulator.decisions import AnyDecision, iso_time
from ..regulator.events import Token, ToolCall, ToolResult, TurnComplete, Usage
from .link import Charge, RejectedError, UnreachableError

if TYPE_CHECKING:
    from ssl import SSLContext

    import httpx


@dataclass(frozen=True)
class SidecarClient:
    """A sidecar's HTTP port, for where a bare URL does not say enough."""

    url: str
    token: str = field(default_factory=lambda: os.environ.get("SPANBRAKE_TOKEN", ""), repr=False)
    timeout: float = field(default=5.0, compare=False)
    """Seconds to wait before the sidecar counts as unreachable."""
    tls: SSLContext | None = None
    """For a private authority or a client certificate."""

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or "@" in parts.netloc:
            raise ValueError(
                "a sidecar's URL has the form http://127.0.0.1:4318; a token goes in SPANBRAKE_TOKEN"
            )
        if not (self.token.isascii() and self.token.strip().isprintable()):
            raise ValueError("the sidecar's token must be printable ASCII")
        if not 0 < self.timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}")

    def identity_keys(self) -> tuple[Sequence[str], Sequence[str]]:
        return (), ()

    def check(self, request: CallRequest) -> Admission:
        fields = msgspec.to_builtins(request)
        fields["message"] = fields.pop("turn")
        return self._post("check", fields)

    def settle(self, reservation: str, charge: Charge) -> AnyDecision:
        return self._post("settle", {"reservation": reservation, **_outcome(charge)}).decision

    def charge(self, charge: Charge) -> AnyDecision:
        names = ("session", "user", "service", "attributes", "trace_id", "span_id")
        caller = {name: getattr(charge.request, name) for name in names}
        times = {"start": iso_time(charge.start), "end": iso_time(charge.end)}
        return self._post("charge", {"call": charge.call, **caller, **times, **_outcome(charge)}).decision

    def release(self, reservation: str) -> None:
        self._send("release", {"reservation": reservation})

    def _post(self, call: str, fields: dict[str, Any]) -> Admission:
        response = self._send(call, fields)
        try:
            reply = response.json()
            time = reply["decision"]["time"]
            reply["decision"]["time"] = (
                round(datetime.fromisoformat(time).timestamp() * 1e6) * 1000 if time else 0
            )
            return msgspec.convert({"reservation": None, "model": "", **reply}, Admission)
        except (ValueError, LookupError, TypeError):
            raise RejectedError(f"{self.url} does not answer as a spanbrake sidecar does") from None

    def _send(self, call: str, fields: dict[str, Any]) -> httpx.Response:
        import httpx

        headers = {"Authorization": f"Bearer {self.token.strip()}"} if self.token.strip() else {}
        try:
            response = _http(os.getpid(), self.tls).post(
                f"{self.url.rstrip('/')}/v1/{call}",
                content=json.dumps(fields, ensure_ascii=False, default=str).encode(errors="replace"),
                headers={"Content-Type": "application/json", **headers},
                timeout=self.timeout,
            )
        except httpx.RequestError as error:
            raise UnreachableError(f"{self.url}: {type(error).__name__}") from None
        status = response.status_code
        if status >= 500 or status in (408, 429):
            raise UnreachableError(f"{self.url}: HTTP {status}")
        if status == 404 and call == "settle":
            raise UnknownReservationError(fields["reservation"])
        if status != 200:
            hint = "; set SPANBRAKE_TOKEN to the sidecar's token" if status == 401 else ""
            raise RejectedError(f"{self.url} answered HTTP {status} {response.text[:300]!r}{hint}")
        return response


@lru_cache(maxsize=8)
def _http(_process: int, tls: SSLContext | None) -> httpx.Client:
    """One pool for each process, since a forked child must not use its parent's connections."""
    import ssl

    import httpx

    # Idle connections go before the server would close them, which could race with a request.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2)
    return httpx.Client(verify=tls or ssl.create_default_context(), trust_env=False, limits=limits)


def _counts(usage: Usage) -> dict[str, Any]:
    return asdict(usage) | {"extras": to_builtins(usage.extras)}


def _outcome(charge: Charge) -> dict[str, Any]:
    cost, events = charge.cost, charge.events
    return {
        **{name: value for name, value in asdict(cost).items() if name not in ("usage", "firsthand")},
        **(_counts(cost.usage) if cost.usage else {}),
        "guess": cost.guess and _counts(cost.guess),
        "side_calls": [{"model": call.model, **_counts(call.usage)} for call in cost.side_calls],
        "tool_results": [
            {name: value for name, value in asdict(event).items() if name not in ("quoted", "agent")}
            for event in events
            if isinstance(event, ToolResult)
        ],
        "tool_calls": [asdict(event) for event in events if isinstance(event, ToolCall)],
        "logprobs": [asdict(event) for event in events if isinstance(event, Token)],
        "answer": next((event.text for event in events if isinstance(event, TurnComplete)), None),
    }
