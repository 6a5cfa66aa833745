# pyright: reportMissingTypeStubs=false
"""Amazon Bedrock through aiobotocore, and so through aioboto3. The requests are those of `bedrock.py`."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from botocore.exceptions import ClientError

from ..attempt import Attempt
from ..options import GuardOptions
from . import bedrock
from .patching import Patch


async def _make_api_call(
    options: GuardOptions, send: Callable[..., Any], client: Any, operation: str, params: Any
) -> Any:
    attempt, params = bedrock.read_call(options, client, operation, params)
    if attempt is None:
        return await send(operation, params)
    async with attempt:
        while True:
            try:
                with bedrock.watching_retries(client, attempt.retry_async):
                    result = await send(operation, bedrock.rebuilt(params, attempt))
                return await _metered_reply(attempt, result)
            except ClientError as error:
                if not await attempt.should_resend_async(bedrock.status_of(error), error):
                    raise


async def _metered_reply(attempt: Attempt, result: dict[str, Any]) -> dict[str, Any]:
    if attempt.request.streams or "body" not in result:
        return bedrock.metered_reply(attempt, result, _MeteredEvents)
    content = await result["body"].read()
    result["body"] = importlib.import_module("aiobotocore.response").StreamingBody(
        _ReadResponse(content), len(content)
    )
    bedrock.invoked(attempt, result, content)
    return result


class _MeteredEvents(bedrock.MeteredEvents):
    async def __aiter__(self) -> AsyncIterator[Any]:
        async for event in self._attempt.metered_async(self._events, self._read):
            yield event
        await self._attempt.aclose()


class _ReadResponse:
    """What a `StreamingBody` needs of aiohttp's response, for a body that has been read already."""

    def __init__(self, body: bytes) -> None:
        self.content = asyncio.StreamReader()
        self.content.feed_data(body)
        self.content.feed_eof()
        self.read = self.content.read

    def close(self) -> None:
        """The connection was released when the body was read."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    return bedrock.guarded_copy(client, options, _make_api_call)


def patches() -> list[Patch]:
    return [
        Patch(importlib.import_module("aiobotocore.client").AioBaseClient, "_make_api_call", _make_api_call)
    ]
