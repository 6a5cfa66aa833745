"""The client of a brake that is a sidecar."""

import logging
import math
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from ssl import SSLContext
from typing import Any

from platformdirs import user_state_path
from xxhash import xxh3_64_hexdigest

from ..regulator.admission import Admission, CallRequest, UnknownReservationError
from ..regulator.decisions import AnyDecision, Continue
from ..regulator.ids import id_text
from ..regulator.runtime import log_once
from ..semconv.api import translation
from .api_client import ApiClient, check_token
from .brake import FinishedCall, RejectedError, UnreachableError
from .open_spans import current_span, resource_of

_api_client = lru_cache(maxsize=16)(ApiClient)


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
        if not 0 < self.timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        check_token(self.token)
        _api_client(self.url, self.timeout, self.tls)

    @property
    def config(self) -> None:
        """Only the sidecar knows its config."""

    @property
    def may_be_capped(self) -> bool:
        """Always, for the same reason."""
        return True

    @property
    def journals(self) -> Path | None:
        """The folder in which settlements wait while this sidecar is unreachable."""
        return user_state_path("spanbrake") / "settlements" / xxh3_64_hexdigest(self.url.rstrip("/").encode())

    def decide(self, session: str | int, *, user: str | int = "") -> AnyDecision:
        """The decision that stands for a session. While the sidecar is unreachable, that is `Continue`."""
        try:
            return self._ask("decide", {"session": id_text(session), "user": id_text(user)}).decision
        except UnreachableError as error:
            log_once("decide", logging.WARNING, "No decision could be read (%s)", error, name="guard")
            return Continue(reason="unchecked", session=id_text(session))

    def check(self, request: CallRequest) -> Admission:
        """Ask before a model call, and reserve its worst case."""
        body = translation.check_body(request) | {"resource": resource_of(current_span())}
        if (admission := self._ask("check", body)).caps is None:
            raise self._not_a_sidecar()
        return admission

    def settle(self, reservation: str, call: FinishedCall) -> AnyDecision:
        """Replace a reservation with the real cost."""
        body = {"reservation": reservation, **translation.outcome_body(call.cost, call.events)}
        try:
            return self._ask("settle", body).decision
        except RejectedError as error:
            raise (UnknownReservationError(reservation) if error.status == 404 else error) from None

    def charge(self, call: FinishedCall) -> AnyDecision:
        """Settle a call that has no reservation."""
        body = translation.charge_body(call.id, call.request, call.start, call.end)
        return self._ask("charge", body | translation.outcome_body(call.cost, call.events)).decision

    def release(self, reservation: str) -> None:
        """Free the reservation of a call that cost nothing."""
        self._post("release", {"reservation": reservation})

    def _ask(self, operation: str, body: dict[str, Any]) -> Admission:
        reply = self._post(operation, body)
        try:
            return translation.read_admission(reply)
        except (ValueError, LookupError, TypeError):
            raise self._not_a_sidecar() from None

    def _not_a_sidecar(self) -> RejectedError:
        return RejectedError(f"{self.url} does not answer as a spanbrake sidecar does")

    def _post(self, operation: str, body: dict[str, Any]) -> dict[str, Any]:
        api = _api_client(self.url, self.timeout, self.tls)
        try:
            return api.call("POST", f"/v1/{operation}", self.token.strip(), body)
        except RejectedError as error:
            if error.status == 401:
                raise RejectedError(f"{error}; set SPANBRAKE_TOKEN to the sidecar's token", 401) from None
            raise
