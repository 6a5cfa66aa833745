"""The Python guard's own attempt, run in the sidecar for a guard that sends it raw requests and responses.

The sidecar keeps nothing of a call between its check and its settlement, so it may restart, and the two may
reach different replicas. The settlement brings the request again, and the attempt is replayed from `state`.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, Final, TypeVar

import msgspec
from msgspec.structs import replace
from opentelemetry import trace

from ..regulator.admission import Admission
from ..regulator.decisions import COST_CAP, Continue
from ..regulator.money import to_pico
from ..semconv.api import replies
from ..semconv.api.raw_calls import RawCheck, RawRoute, RawSettle
from ..semconv.providers import (
    AdviceNote,
    ProviderRequest,
    path_for_model,
    read_request,
    stream_reader,
    unread_api,
)
from ..semconv.providers.bodies import decode, encode
from ..semconv.providers.event_patterns import events_to_hide, events_to_hold
from ..semconv.providers.openai import ResponsesRequest
from .allowance import CallerKey, worst_usage
from .attempt import BAD_REQUEST, Attempt
from .brake import FinishedCall
from .error import BrakeError
from .options import GuardOptions, guard_options
from .retrieval import Retrieval, retrieved_id
from .settlement import Settlement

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
    """It has no allowance and no backlog. A store outage is the caller's to ride out, so it is raised."""

    _replayed: _CallState | None = None
    _finished: RawSettle | None = None

    def check(self, given: RawCheck) -> dict[str, Any]:
        """A `RawAdmissionReply`."""
        try:
            self._check()
        except BrakeError as refusal:
            left = {"calls": "0"} if refusal.decision.reason == COST_CAP else None
            nothing = dict.fromkeys(("send", "reservation", "worst_case"))
            return replies.decided_body(refusal.decision) | nothing | {"left": left}
        admission, asked, left, worst_case = self._admitted, self._asked, None, None
        if room := admission.headroom:
            left = _amounts(None if room.usd is None else to_pico(room.usd), room.tokens, room.calls)
            if (
                admission.model == asked.model
                and admission.max_input_tokens is None
                and not asked.unknown_size
            ):
                usage = worst_usage(asked)
                worst_case = _amounts(to_pico(room.reserved_usd), usage.input_tokens + usage.output_tokens, 1)
        return replies.decided_body(self.decision) | {
            "send": self._sending(given, _CallState(admission)),
            "reservation": admission.reservation,
            "left": left,
            "worst_case": worst_case,
        }

    def settle(self, given: RawSettle, state: _CallState) -> dict[str, Any]:
        """A `RawSettled`."""
        self._replayed, response, resend, notes = state, given.response, None, ""
        # The call was made, so it is charged even if what is left of its request cannot be cut to fit again.
        with suppress(BrakeError):
            self._check()
        self._finished, self._unsettled = given, [True]
        for complaint in state.complaints:
            self.should_resend(complaint)
        complaint = response.body[:_MAX_COMPLAINT_BYTES]
        if (
            given.can_resend
            and given.state
            and response.status in BAD_REQUEST
            and self.should_resend(complaint)
        ):
            resend = self._sending(given, replace(state, complaints=[*state.complaints, complaint]))
        elif 200 <= response.status < 300:
            self._read(given)
            self._settle(self._ending("" if self.reply.ended else response.error))
            notes = encode((self._caller, self.notes)).decode() if self.notes else ""
        elif response.status or response.ending == "not_sent":
            self.answered(response.status)
            self._settle(self._outcome(None))
        else:
            self._settle(self._ending(response.error))
        return replies.decided_body(self.decision) | {"resend": resend, "notes": notes}

    def _read(self, given: RawSettle) -> None:
        response = given.response
        self._keep_advice()
        if self.request.streams:
            reader = stream_reader(self.reply, response.content_type)
            reader.feed(response.body)
            reader.flush()
        elif response.ending == "complete":
            self.answered(response.status, response.body)

    def _sending(self, given: RawCheck, state: _CallState) -> dict[str, Any]:
        request, path = self.request, given.request.path
        return {
            "state": encode(state).decode(),
            "path": path if request.model == request.asked_model else path_for_model(path, request.model),
            "body": encode(request.body).decode() if request.changed else None,
            "hide_events": events_to_hide(request),
            "hold_events": events_to_hold(request),
        }

    def _admission(self) -> Admission:
        if self._replayed:
            return self._replayed.admission
        self._admitted = self._brake.check(self._asked)
        if self._admitted.reservation is None:
            raise BrakeError(self._admitted.decision)
        return self._admitted

    def _deliver(self, settlement: Settlement) -> None:
        if self._replayed and not self._finished:
            return
        if (given := self._finished) and (call := settlement.call):
            start, end = map(replies.nanoseconds, (given.start, given.end))
            settlement.call = self._dated(call._replace(end=end), given.call, start)
            if given.abridged:  # Calls that differ only in what was cut would look like a loop.
                settlement.drop_text()
        self.decision = settlement.send() or self.decision

    def _dated(self, call: FinishedCall, id: str, start: int) -> FinishedCall:
        return call._replace(id=id, start=start)


class _RawRetrieval(_RawAttempt, Retrieval):
    def _dated(self, call: FinishedCall, id: str, start: int) -> FinishedCall:
        """A response keeps its own id and the time of its creation, however often it is retrieved."""
        return call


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
    unchecked = _CallState(Admission(Continue(reason="unchecked"), None, attempt.request.model))
    state = _opened("state", given.state, _CallState) if given.state else unchecked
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
        options.state.advice.remember(*_opened("notes", given.notes, tuple[CallerKey, list[AdviceNote]]))
    return options


def _callers_span(given: RawCheck) -> AbstractContextManager[object]:
    """Makes current the span that is current in the caller's process."""
    ids = trace.SpanContext(int(given.trace_id or "0", 16), int(given.span_id or "0", 16), is_remote=True)
    return trace.use_span(trace.NonRecordingSpan(ids))


def _opened(field: str, text: str, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError:
        raise RawCallError(f"{field}: not as a sidecar returned it") from None


def _amounts(picodollars: int | None, tokens: int | None, calls: int | None) -> dict[str, str]:
    amounts = {"picodollars": picodollars, "tokens": tokens, "calls": calls}
    return {unit: str(amount) for unit, amount in amounts.items() if amount is not None}
