"""The calls of a guard that knows no provider's shapes, and hands over requests and responses as they are."""

from typing import Annotated, Literal

from pydantic import Base64Bytes, Field

from .calls import CallerFields, ReservationName, Time, Value, Waited
from .inputs import Id, Input, Name
from .replies import CapsReply, Decided, DecisionReply, Reply

Path = Annotated[str, Field(max_length=8192)]


class RawRoute(Input):
    """Where a request to a provider goes."""

    method: Name = "POST"
    path: Path
    """Of the provider's URL. Leave out the query, which may hold a key."""


class RawRequest(RawRoute):
    """A request to a provider, as the application wrote it."""

    host: Name = ""
    body: str = ""
    """The JSON that the application wrote."""
    sealed: bool = False
    """The request is signed, or is a form, so it cannot be changed."""


class RawCheck(CallerFields):
    """A request that is about to be sent."""

    request: RawRequest
    advise: bool = False
    """Add warnings and remembered corrections to the prompt."""
    cache_prompts: bool = False
    """Mark Claude's prompts for the provider's cache."""
    notes: str = ""
    """As this caller's last settlement returned them. With them, advice stays in place on any sidecar."""
    resource: dict[Name, Value] = Field({}, max_length=256)
    """Your OpenTelemetry resource. It gives the names and budgets' keys that `attributes` lacks."""
    reservation: ReservationName = ""
    """32 random hex digits to name the reservation, so that you can release it, or settle with no `state`."""
    may_wait: bool = False
    """You will ask again if the reply has calls to `wait_for`."""
    waited: Waited = 0.0
    """For how many seconds you have been asking again. Later calls leave room for the longest wait."""
    refuses_limit: bool = False
    """Set once a settlement has said so. The request is then given no output limit."""


class RawResponse(Input):
    """A provider's response, or the lack of one."""

    status: int = Field(0, ge=0, le=999)
    """0 if no response began."""
    content_type: Name = ""
    body: Base64Bytes = Field(b"", strict=False)
    """As much as came, decompressed."""
    ending: Literal["complete", "aborted", "failed", "not_sent"] = "complete"
    error: Name = ""
    """The kind of error, if it failed. Never the error's text."""


class RawSettle(RawCheck):
    """A request that was sent, with its response."""

    response: RawResponse
    state: str = ""
    """As the check, or the last settlement that asked for a resend, returned it. Empty if unchecked."""
    call: Id
    """Your own unique id for the call."""
    start: Time
    end: Time
    can_resend: bool = False
    """The application still waits, so a request that the provider refused may be sent again."""
    abridged: bool = False
    """Text was cut from the request or the response, so they are read only for the cost."""
    omitted_bytes: int = Field(0, ge=0, le=2**40)
    """How much text was cut from the request."""


class RouteReply(Reply):
    """What a guard must do for the requests of one route."""

    checked: bool
    """Check the request before you send it."""
    settled: bool
    """Settle its response. If not, the request is no concern of the sidecar's."""
    unread: str
    """The API's name, if the request costs money but cannot be read. Tell your user that it is unguarded."""
    model_field: str
    """The dotted path of the model's name in the body."""
    price_fields: list[str]
    """The other settings that the worst case of a call depends on."""


class Sending(Reply):
    """How to send a request, and how to pass on its stream."""

    state: str
    """Opaque. Pass it to the settlement."""
    path: str
    body: str | None
    """Null where the application's own body is to be sent."""
    hide_events: str | None
    """A regular expression for the server-sent events that only the guard asked for."""
    hold_events: str | None
    """From the first event that matches this, pass none on until the stream has ended."""


class RawAdmissionReply(Decided):
    """Whether a request may be sent, and how."""

    send: Sending | None
    """Null where the call is refused, or must wait."""
    reservation: str | None
    worst_case: dict[str, str] | None
    """The most `picodollars`, `tokens` and `calls` that the request can use as written. Null if not known."""
    if_killed: str | None
    """The JSON for `/v1/charge` with the estimate for a call that never ends. It holds none of the prompt."""
    caps: CapsReply
    wait_for: list[str]
    """The first 12 digits of each reservation in the call's way. Nothing is decided or reserved yet."""


class RawSettled(Reply):
    """The decision after a response."""

    decision: DecisionReply
    resend: Sending | None
    """Set where a change of the guard's may be why the provider refused. Nothing is settled yet."""
    refuses_limit: bool
    """The provider refused an output limit that was added. The reservation is released, so check again."""
    notes: str
    """Opaque. The advice that the request held."""
