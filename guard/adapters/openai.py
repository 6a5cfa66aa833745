"""OpenAI's client, versions 2 and 3. `guard` uses its `http_client` option."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

import openai

from .. import error
from ..options import GuardOptions
from .httpx_calls import GuardedHttpClient, guarded_http_client, send_guarded, send_guarded_async
from .patching import Patch

_WRAPS_FOREIGN_ERRORS = openai.__version__.startswith("2.")


class BrakeError(error.BrakeError, openai.OpenAIError):
    """Version 2 retries any error but its own, and then reports it as a connection error."""


@contextmanager
def _final_refusals() -> Generator[None]:
    try:
        yield
    except error.BrakeError as refusal:
        if _WRAPS_FOREIGN_ERRORS:
            raise BrakeError(refusal.decision) from None
        raise


def _send(options: GuardOptions, send: Callable[..., Any], request: Any, **settings: Any) -> Any:
    with _final_refusals():
        return send_guarded(options, send, request, **settings)


async def _send_async(options: GuardOptions, send: Callable[..., Any], request: Any, **settings: Any) -> Any:
    with _final_refusals():
        return await send_guarded_async(options, send, request, **settings)


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if not hasattr(client, "workload_identity"):
        raise TypeError("guard needs a client of openai 2.32 or later; upgrade it, or use guarded_call")
    if (client.workload_identity or dict[str, str]()).get("type") == "x509":
        raise TypeError(
            "an X.509 workload identity sends past the client's http_client; use guard_all or guarded_call"
        )
    # The SDK has a public way to set its HTTP client, and none to read it.
    return client.with_options(http_client=guarded_http_client(client._client, options, _send, _send_async))


def patches() -> list[Patch]:
    def around(guarded: Callable[..., Any]) -> Callable[..., Any]:
        def send_request(options: GuardOptions, send: Any, client: Any, request: Any, **settings: Any) -> Any:
            if isinstance(client._client, GuardedHttpClient):
                return send(request, **settings)
            return guarded(options, send, request, **settings)

        return send_request

    # Azure's and Bedrock's clients are subclasses of these two.
    return [
        Patch(openai.OpenAI, "_send_request", around(_send)),
        Patch(openai.AsyncOpenAI, "_send_request", around(_send_async)),
    ]
