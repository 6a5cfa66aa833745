# pyright: reportMissingTypeStubs=false
"""Amazon Bedrock through boto3. botocore retries beneath this hook, so a call's attempts count as one."""

import io
from collections.abc import Callable, Generator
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


def _make_api_call(
    options: GuardOptions, send: Callable[..., Any], client: Any, operation: str, params: Any
) -> Any:
    service = client.meta.service_model
    if service.service_name != _SERVICE:
        return send(operation, params)
    if operation not in _OPERATIONS:
        route = service.operation_model(operation).http
        report_if_unread(route["method"], route["requestUri"])
        return send(operation, params)
    if hasattr(params.get("body"), "read"):
        params = params | {"body": params["body"].read()}
    if (attempt := attempt_for(options, _read(client, operation, params))) is None:
        return send(operation, params)
    with attempt:
        while True:
            try:
                return _metered_reply(attempt, send(operation, _rebuilt(params, attempt.request)))
            except ClientError as error:
                status = cast(Any, error).response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
                if not attempt.should_resend_after(status, error):
                    raise


def _read(client: Any, operation: str, params: dict[str, Any]) -> ProviderRequest:
    where: dict[str, Any] = {
        "host": urlsplit(str(client.meta.endpoint_url)).hostname,
        "stream": operation.endswith("Stream"),
    }
    if operation.startswith("Converse"):
        return ConverseRequest(params, **where)
    return invoke_request(decode(params.get("body", b"")), model=str(params.get("modelId", "")), **where)


def _rebuilt(params: dict[str, Any], request: ProviderRequest) -> dict[str, Any]:
    if not request.changed:
        return params
    return (
        params | {"modelId": request.model, "body": encode(request.body)}
        if "body" in params
        else request.body
    )


def _metered_reply(attempt: Attempt, result: dict[str, Any]) -> dict[str, Any]:
    if attempt.request.streams:
        key = "stream" if "stream" in result else "body"
        result[key] = _MeteredEvents(result[key], attempt)
        attempt.streaming(result[key])
    elif "body" in result:
        content, headers = result["body"].read(), result["ResponseMetadata"]["HTTPHeaders"]
        result["body"] = StreamingBody(io.BytesIO(content), len(content))
        counts = {
            f"{side}_tokens": headers.get(f"x-amzn-bedrock-{side}-token-count")
            for side in ("input", "output")
        }
        attempt.answered(200, {"usage": counts} | decode(content))
    else:
        attempt.answered(200, result)
    return result


class _MeteredEvents(EventStream):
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


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if (service := client.meta.service_model.service_name) != _SERVICE:
        raise TypeError(f"guard takes boto3's {_SERVICE} client, not its {service} client")
    copy = shallow_copy(client)
    guard_instance(copy, "_make_api_call", _make_api_call, options)
    return copy


def patches() -> list[Patch]:
    return [Patch(BaseClient, "_make_api_call", _make_api_call)]
