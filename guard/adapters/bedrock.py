# pyright: reportMissingTypeStubs=false
"""Amazon Bedrock through boto3. botocore retries beneath this hook, so its events report each retry."""

import io
import weakref
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast
from urllib.parse import urlsplit

from botocore.client import BaseClient
from botocore.eventstream import EventStream
from botocore.exceptions import ClientError
from botocore.response import StreamingBody

from ...semconv.providers import ProviderRequest
from ...semconv.providers.bedrock import ConverseRequest, invoke_request
from ...semconv.providers.bodies import decode, encode
from ..attempt import Attempt, attempt_for, report_if_unread
from ..options import GuardOptions
from .patching import Patch, guard_instance, shallow_copy

_SERVICE = "bedrock-runtime"
_OPERATIONS = ("Converse", "ConverseStream", "InvokeModel", "InvokeModelWithResponseStream")
_ENDING = "spanbrake_ending"
_OnRetry = Callable[[int, Exception | None], object]
_on_retry: ContextVar[_OnRetry | None] = ContextVar("spanbrake bedrock retry", default=None)
_watched = weakref.WeakSet[Any]()


def _make_api_call(
    options: GuardOptions, send: Callable[..., Any], client: Any, operation: str, params: Any
) -> Any:
    attempt, params = read_call(options, client, operation, params)
    if attempt is None:
        return send(operation, params)
    with attempt, watching_retries(client, attempt.retry):
        while True:
            try:
                return metered_reply(attempt, send(operation, rebuilt(params, attempt)), MeteredEvents)
            except ClientError as error:
                if not attempt.should_resend(status_of(error), error):
                    raise


@contextmanager
def watching_retries(client: Any, on_retry: _OnRetry) -> Generator[None]:
    """Within the block, call `on_retry` before botocore sends a request again, with how the last ended."""
    if (events := client.meta.events) not in _watched:
        for event, handler in (("response-received", _note_ending), ("request-created", _before_sending)):
            events.register(f"{event}.{_SERVICE}", handler, unique_id=f"spanbrake {event}")
        _watched.add(events)
    token = _on_retry.set(on_retry)
    try:
        yield
    finally:
        _on_retry.reset(token)


def _note_ending(context: dict[str, Any], response_dict: Any, exception: Exception | None, **_: Any) -> None:
    context[_ENDING] = (response_dict["status_code"] if response_dict else 0, exception)


def _before_sending(request: Any, **_: Any) -> object:
    """aiobotocore awaits what this returns."""
    ending, on_retry = request.context.pop(_ENDING, None), _on_retry.get()
    return on_retry(*ending) if ending and on_retry else None


def read_call(options: GuardOptions, client: Any, operation: str, params: Any) -> tuple[Attempt | None, Any]:
    """The attempt if this is a model call, and the parameters with any file among them read."""
    service = client.meta.service_model
    if service.service_name != _SERVICE:
        return None, params
    if operation not in _OPERATIONS:
        route = service.operation_model(operation).http
        report_if_unread(route["method"], route["requestUri"])
        return None, params
    if hasattr(params.get("body"), "read"):
        params = params | {"body": params["body"].read()}
    return attempt_for(options, _read(client, operation, params)), params


def status_of(error: ClientError) -> int:
    """The HTTP status of an error response."""
    return cast(Any, error).response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _read(client: Any, operation: str, params: dict[str, Any]) -> ProviderRequest:
    where: dict[str, Any] = {
        "host": urlsplit(str(client.meta.endpoint_url)).hostname,
        "stream": operation.endswith("Stream"),
    }
    if operation.startswith("Converse"):
        return ConverseRequest(params, **where)
    return invoke_request(decode(params.get("body", b"")), model=str(params.get("modelId", "")), **where)


def rebuilt(params: dict[str, Any], attempt: Attempt) -> dict[str, Any]:
    """The parameters for the attempt's request as it now stands."""
    if not (request := attempt.request).changed:
        return params
    return (
        params | {"modelId": request.model, "body": encode(request.body)}
        if "body" in params
        else request.body
    )


def metered_reply(attempt: Attempt, result: dict[str, Any], events: "type[MeteredEvents]") -> dict[str, Any]:
    """The result to hand on, which the attempt has read or will read as it streams."""
    if attempt.request.streams:
        key = "stream" if "stream" in result else "body"
        result[key] = events(result[key], attempt)
        attempt.streaming(result[key])
    elif "body" in result:
        content = result["body"].read()
        result["body"] = StreamingBody(io.BytesIO(content), len(content))
        invoked(attempt, result, content)
    else:
        attempt.answered(200, result)
    return result


def invoked(attempt: Attempt, result: dict[str, Any], content: bytes) -> None:
    """Take a reply of InvokeModel, whose token counts may be only in its headers."""
    headers = result["ResponseMetadata"]["HTTPHeaders"]
    counts = {
        f"{side}_tokens": headers.get(f"x-amzn-bedrock-{side}-token-count") for side in ("input", "output")
    }
    attempt.answered(200, {"usage": counts} | decode(content))


class MeteredEvents(EventStream):
    """A subclass, since OpenTelemetry's instrumentor tests for the class."""

    def __init__(self, events: Any, attempt: Attempt) -> None:
        self._events, self._attempt = events, attempt

    def __iter__(self) -> Generator[Any]:
        yield from self._attempt.metered(self._events, self._read)
        self._attempt.close()

    def _read(self, event: dict[str, Any]) -> dict[str, Any]:
        self._attempt.read_event(decode(event["chunk"]["bytes"]) if "chunk" in event else event)
        return event

    def close(self) -> None:
        try:
            self._events.close()
        finally:
            self._attempt.close()


def guarded_copy(client: Any, options: GuardOptions, hook: Callable[..., Any] = _make_api_call) -> Any:
    if (service := client.meta.service_model.service_name) != _SERVICE:
        raise TypeError(f"guard takes boto3's {_SERVICE} client, not its {service} client")
    copy = shallow_copy(client)
    guard_instance(copy, "_make_api_call", hook, options)
    return copy


def patches() -> list[Patch]:
    return [Patch(BaseClient, "_make_api_call", _make_api_call)]
