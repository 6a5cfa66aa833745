"""The Python guard's own attempt, run in the sidecar for a guard that sends it raw requests and responses.

The sidecar keeps nothing of a call between its check and its settlement, so it may restart, and the two may
reach different replicas. The settlement brings the request again, and the attempt is replayed from `state`.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Final, TypeVar

import msgspec
from msgspec.structs import asdict, replace
from opentelemetry import trace

from ..regulator.admission import Admission, CallRequest, Caps, call_with_name
from ..regulator.decisions import Continue, Decision
from ..regulator.money import to_pico
from ..regulator.owner_keys import SESSION, USER
from ..semconv.api import translation
from ..semconv.api.raw_calls import RawCheck, RawResponse, RawRoute, RawSettle
from ..semconv.identity import identity_for
from ..semconv.providers import (
    AdviceNote,
    ProviderRequest,
    path_for_model,
    read_request,
    stream_reader,
    unread_api,
)
from ..semconv.providers.bodies import decode, encode
from ..semconv.providers.openai import ResponsesRequest
from ..semconv.providers.reply import worst_usage
from ..semconv.providers.stream_filters import events_to_hide, events_to_hold
from .allowance import CallerKey, quote_for
from .attempt import BAD_REQUEST, Attempt
from .lifecycle import Outcome
from .options import GuardOptions, guard_options
from .retrieval import Retrieval, retrieved_id

if TYPE_CHECKING:
    from ..regulator import Regulator

_T = TypeVar("_T")
_MAX_COMPLAINT_BYTES: Final = 8192
_BYTES_PER_TOKEN: Final = 3
_NO_MODEL_CALL: Final = "request.path: no model is called there; ask /v1/raw/route first"


class RawCallError(ValueError):
    """A field of a raw call is at fault. The message names it."""


class _CallState(msgspec.Struct):
    admission: Admission
    complaints: list[bytes] = []
    """The provider's refusals so far, each of which undid one change to the request."""


class _RawAttempt(Attempt):
    """Takes an attempt's steps in separate requests. A store outage is raised, for the caller to ride out."""

    def check(self, given: RawCheck) -> dict[str, Any]:
        """A `RawAdmissionReply`."""
        self._name = given.reservation or self._name
        self.request.refuses_limit = given.refuses_limit
        self._prepare()
        admission = self._brake.check(replace(self._asked, may_wait=given.may_wait, waited=given.waited))
        assert admission.caps, "the answer to a check always has its caps"
        caps = {"caps": _raw_caps(self._asked, admission.caps), "wait_for": admission.wait_for}
        if admission.reservation is None:
            return _refused(admission.decision) | caps
        if not self._obey(admission):
            self._brake.release(admission.reservation)
            return _refused(self._too_expensive(admission).decision) | caps
        return translation.decided_body(self.decision) | {
            "send": self._sending(given, _CallState(replace(admission, caps=None))),
            "reservation": admission.reservation,
            "worst_case": _worst_case(self._asked, admission),
            "if_killed": self._estimate(admission.reservation, admission.caps),
            **caps,
        }

    def _estimate(self, reservation: str, caps: Caps) -> str:
        """A `Charge`. It has the id of the call's own settlement, so only one of the two can count."""
        call = self._if_killed(caps.names)
        body = translation.charge_body(call_with_name(reservation), call.request, call.start, call.end)
        return encode(body | {"model": call.cost.model} | translation.outcome_body(call.cost, ())).decode()

    def settle(self, given: RawSettle, state: _CallState) -> dict[str, Any]:
        """A `RawSettled`."""
        self._prepare()
        self._identify(given, state.admission.reservation)
        # The call was made, so it is charged even if an abridged request cannot be cut to fit again.
        self._obey(state.admission)
        for complaint in state.complaints:
            self._undo_change(complaint)
        response, resend, notes = given.response, None, ""
        complaint = response.body[:_MAX_COMPLAINT_BYTES]
        may_resend = given.can_resend and given.state and response.status in BAD_REQUEST
        # A request that has lost its limit needs a new check, so it is settled as any that was turned down.
        if may_resend and self._undo_change(complaint) and not self._lost_limit:
            resend = self._sending(given, replace(state, complaints=[*state.complaints, complaint]))
        else:
            self._charge(given, self._read(response))
            if 200 <= response.status < 300 and self.notes:
                notes = encode((self._caller, self.notes)).decode()
        return translation.decided_body(self.decision) | {
            "resend": resend,
            "refuses_limit": self._lost_limit,
            "notes": notes,
        }

    def _identify(self, given: RawSettle, reservation: str | None) -> None:
        self._ended = translation.nanoseconds(given.end)
        # A response keeps its own id and the time of its creation, however often it is retrieved.
        if not isinstance(self, Retrieval):
            self._id = call_with_name(reservation) if reservation else given.call
            self._start = translation.nanoseconds(given.start)

    def _read(self, response: RawResponse) -> Outcome:
        if not response.status:
            return None if response.ending == "not_sent" else self._unanswered_cost(response.error)
        if not 200 <= response.status < 300:
            self.answered(response.status)
            return self._outcome(None)
        self._keep_advice()
        if self.request.streams:
            reader = stream_reader(self.reply, response.content_type)
            reader.feed(response.body)
            reader.flush()
        elif response.ending == "complete":
            self.answered(response.status, response.body)
        return self._cost_so_far("" if self.reply.ended else response.error)

    def _charge(self, given: RawSettle, outcome: Outcome) -> None:
        if settlement := self._claim(outcome):
            if given.abridged:  # Calls that differ only in what was cut would look like a loop.
                settlement.drop_text()
            self.decision = settlement.send() or self.decision

    def _end(self) -> int:
        return self._ended

    def _sending(self, given: RawCheck, state: _CallState) -> dict[str, Any]:
        request, path = self.request, given.request.path
        return {
            "state": encode(state).decode(),
            "path": path if request.model == request.asked_model else path_for_model(path, request.model),
            "body": encode(request.body).decode() if request.changed else None,
            "hide_events": events_to_hide(request),
            "hold_events": events_to_hold(request),
        }


class _RawRetrieval(_RawAttempt, Retrieval):
    """The retrieval of a background response, which has a settlement and no check."""


def describe_route(given: RawRoute) -> dict[str, Any]:
    """A `RouteReply`."""
    request = read_request(given.path, {}) if given.method == "POST" else None
    return {
        "checked": request is not None,
        "settled": request is not None or bool(retrieved_id(given.method, given.path)),
        "unread": unread_api(given.path) if given.method == "POST" else "",
        "model_field": request.model_field if request else "",
        "price_fields": [*request.limit_fields, request.choices_field, request.tier_field] if request else [],
    }


def check_raw(regulator: Regulator, given: RawCheck) -> dict[str, Any]:
    """Reserve a request, and say what to send in its place."""
    if (request := _request(given)) is None:
        raise RawCallError(_NO_MODEL_CALL)
    with _callers_span(given):
        return _RawAttempt(_options(regulator, given, given.advise), request).check(given)


def settle_raw(regulator: Regulator, given: RawSettle) -> dict[str, Any]:
    """Charge what a response says that its call cost, or say how to send the request again."""
    sent, request = given.request, _request(given)
    options = _options(regulator, given, given.advise and bool(given.state) and not given.abridged)
    if request is not None:
        request.count_also(given.omitted_bytes // _BYTES_PER_TOKEN)
        attempt = _RawAttempt(options, request)
    elif response_id := retrieved_id(sent.method, sent.path):
        streams = "event-stream" in given.response.content_type
        attempt = _RawRetrieval(options, ResponsesRequest({}, host=sent.host, stream=streams), response_id)
    else:
        raise RawCallError(_NO_MODEL_CALL)
    unchecked = _CallState(
        Admission(Continue(reason="unchecked"), given.reservation or None, attempt.request.model)
    )
    state = _decoded("state", given.state, _CallState) if given.state else unchecked
    with _callers_span(given):
        return attempt.settle(given, state)


def _request(given: RawCheck) -> ProviderRequest | None:
    sent = given.request
    if sent.method != "POST":
        return None
    body = decode(sent.body)
    return read_request(sent.path, body, host=sent.host, sealed=sent.sealed or not body)


def _options(regulator: Regulator, given: RawCheck, advise: bool) -> GuardOptions:
    attributes = ({"service.name": given.service} if given.service else {}) | given.attributes
    options = guard_options(
        regulator, given.session, given.user, attributes, advise=advise, cache_prompts=given.cache_prompts
    )
    if given.notes:
        # They name their own caller, so that one user's words never reach another's prompt.
        options.state.advice.remember(*_decoded("notes", given.notes, tuple[CallerKey, list[AdviceNote]]))
    return options


class _CallersSpan(trace.NonRecordingSpan):
    """Like the SDK's spans, it has a resource."""

    resource: object


def _callers_span(given: RawCheck) -> AbstractContextManager[object]:
    """Makes current the span that is current in the caller's process."""
    ids = trace.SpanContext(int(given.trace_id or "0", 16), int(given.span_id or "0", 16), is_remote=True)
    span = _CallersSpan(ids)
    span.resource = SimpleNamespace(attributes=given.resource)
    return trace.use_span(span)


def _decoded(field: str, text: str, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        raise RawCallError(f"{field}: not as a sidecar returned it") from None


def _refused(decision: Decision) -> dict[str, Any]:
    nothing = dict.fromkeys(("send", "reservation", "worst_case", "if_killed"))
    return translation.decided_body(decision) | nothing


def _worst_case(asked: CallRequest, admission: Admission) -> dict[str, str] | None:
    """The amounts by which the caller counts an unchecked call like this one, which it sends as written."""
    quote, usage = quote_for(asked, admission), worst_usage(asked.input_tokens, asked.max_output_tokens)
    if quote is None or quote.usage != usage or asked.unknown_size:
        return None
    tokens = usage.input_tokens + usage.output_tokens
    return {"picodollars": str(to_pico(quote.usd)), "tokens": str(tokens), "calls": "1"}


def _raw_caps(asked: CallRequest, caps: Caps) -> dict[str, Any]:
    """The caps for a caller that has no decimals, and knows neither the dialects nor its request's model."""
    budgets = [
        asdict(cap)
        | {"unit": "picodollars" if cap.unit == "usd" else cap.unit}
        | {
            name: str(to_pico(amount) if cap.unit == "usd" else int(amount))
            for name, amount in (("fresh", cap.fresh), ("left", cap.left))
        }
        for cap in caps.budgets
    ]
    identity = identity_for(tuple(caps.identity[SESSION]), tuple(caps.identity[USER])).ranked
    model = caps.model if caps.model == asked.model else ""
    return asdict(caps) | {"budgets": budgets, "identity": identity, "model": model}
