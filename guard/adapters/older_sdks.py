"""Older versions of OpenAI's and Anthropic's clients, and their like, have no hook for a single attempt.

They retry any `Exception` from their HTTP client and then report a connection error. So a refusal
crosses them as a `BaseException`.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

from ..error import BrakeError
from ..options import GuardOptions
from .httpx_calls import GuardedHttpClient, guarded_http_client
from .patching import Patch, shallow_copy


class _Refused(BaseException):
    def __init__(self, refusal: BrakeError) -> None:
        self.refusal = refusal


@contextmanager
def _unwrapped() -> Generator[None]:
    try:
        yield
    except _Refused as refused:
        raise refused.refusal from None


def _guarded(client: Any, options: GuardOptions) -> Any:
    copy = shallow_copy(client)
    copy._client = guarded_http_client(client._client, options, _Refused)
    return copy


def _request(
    options: GuardOptions, request: Callable[..., Any], client: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(client._client, GuardedHttpClient):
        return request(*args, **kwargs)
    with _unwrapped():
        return _guarded(client, options).request(*args, **kwargs)


async def _request_async(
    options: GuardOptions, request: Callable[..., Any], client: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(client._client, GuardedHttpClient):
        return await request(*args, **kwargs)
    with _unwrapped():
        return await _guarded(client, options).request(*args, **kwargs)


def request_patches(sync_client: type, async_client: type) -> list[Patch]:
    """The patches for a library's two base classes."""
    return [Patch(sync_client, "request", _request), Patch(async_client, "request", _request_async)]
