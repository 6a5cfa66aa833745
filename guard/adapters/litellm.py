"""LiteLLM. It calls some providers through OpenAI's client, and the rest through its own HTTP handlers.

The hook is beneath its functions, so it also covers those that were imported by name, and each fallback.
"""

import importlib
from collections.abc import Callable
from typing import Any

from ..error import BrakeError
from ..options import GuardOptions
from .httpx_calls import GuardedHttpClient, guarded_http_client
from .patching import Patch, guard_instance, shallow_copy

_handlers: Any = importlib.import_module("litellm.llms.custom_httpx.http_handler")


def _guarded_handler(handler: Any, options: GuardOptions) -> Any:
    copy = shallow_copy(handler)
    copy.client = guarded_http_client(handler.client, options)
    copy.unguarded_handler = handler  # It would close the connections if it were collected.
    if isinstance(handler, _handlers.AsyncHTTPHandler):
        guard_instance(copy, "single_connection_request", _retry_on_new_client, options)
    return copy


def _retry_on_new_client(options: GuardOptions, send: Callable[..., Any], _: object, **kwargs: Any) -> Any:
    return send(**kwargs | {"client": guarded_http_client(kwargs["client"], options)})


def _post(options: GuardOptions, post: Callable[..., Any], handler: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(handler.client, GuardedHttpClient):
        return post(*args, **kwargs)
    return _guarded_handler(handler, options).post(*args, **kwargs)


def _exception_type(_: GuardOptions, translate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """LiteLLM would report a refusal as the provider's error, and retry it."""
    if refusal := BrakeError.find(kwargs.get("original_exception")):
        return refusal
    return translate(*args, **kwargs)


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if not isinstance(client, _handlers.HTTPHandler | _handlers.AsyncHTTPHandler):
        raise TypeError(
            "guard takes LiteLLM's HTTPHandler or AsyncHTTPHandler; use guard_all for all of LiteLLM"
        )
    return _guarded_handler(client, options)


def patches() -> list[Patch]:
    modules = map(
        importlib.import_module, ("litellm", "litellm.main", "litellm.litellm_core_utils.streaming_handler")
    )
    return [
        Patch(_handlers.HTTPHandler, "post", _post),
        Patch(_handlers.AsyncHTTPHandler, "post", _post),
        *(Patch(module, "exception_type", _exception_type) for module in modules),
    ]
