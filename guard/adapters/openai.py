"""OpenAI's clients. `guard` uses their `http_client` option."""

from collections.abc import Callable
from functools import partial
from typing import Any

import openai
from openai._base_client import AsyncAPIClient, SyncAPIClient

from ..error import BrakeError
from ..options import GuardOptions
from .httpx_calls import GuardedHttpClient, derived, guarded_http_client, send_guarded, send_guarded_async
from .older_sdks import request_patches
from .patching import Patch, copy_that_stays_guarded


def _as_openai_error(refusal: BrakeError) -> BrakeError:
    """Version 2 of the library retries every error that is not an `OpenAIError`."""
    return derived(BrakeError, openai.OpenAIError)(refusal.decision)


_REFUSAL = _as_openai_error if openai.__version__.startswith("2.") else None
_HAS_SEND_HOOK = hasattr(SyncAPIClient, "_send_request")


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if not (_HAS_SEND_HOOK and hasattr(client, "with_options")):
        raise TypeError("guard needs a client of openai 2.32 or later; use guard_all for an older one")
    if (client.workload_identity or dict[str, str]()).get("type") == "x509":
        raise TypeError("an X.509 workload identity sends past http_client; use guard_all or guarded_call")
    # The SDK has a public way to set its HTTP client, and none to read it.
    http = guarded_http_client(client._client, options, _REFUSAL)
    return copy_that_stays_guarded(client, partial(guarded_copy, options=options), http_client=http)


def _send_request(
    guarded: Callable[..., Any], options: GuardOptions, send: Any, client: Any, request: Any, **settings: Any
) -> Any:
    if isinstance(client._client, GuardedHttpClient):
        return send(request, **settings)
    return guarded(options, _REFUSAL, send, request, **settings)


def patches() -> list[Patch]:
    if not _HAS_SEND_HOOK:
        return request_patches(SyncAPIClient, AsyncAPIClient)
    # Azure's and Bedrock's clients are subclasses of these two.
    return [
        Patch(openai.OpenAI, "_send_request", partial(_send_request, send_guarded)),
        Patch(openai.AsyncOpenAI, "_send_request", partial(_send_request, send_guarded_async)),
    ]
