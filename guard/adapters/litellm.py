"""LiteLLM. It calls some providers through OpenAI's client, and the rest through its own HTTP handlers.

The hook is beneath its functions, so it also covers those that were imported by name, and each fallback.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from ...semconv.providers import stream_reader
from ...semconv.providers.anthropic import MessagesRequest
from ..attempt import Attempt, attempt_for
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
        # With any other status, or none, its router would retry and take the deployment out of use.
        refusal.__dict__["status_code"] = 400
        return refusal
    return translate(*args, **kwargs)


def _retries(_: GuardOptions, count: Callable[..., Any], kwargs: Any, exception: Exception) -> Any:
    return (0, kwargs) if BrakeError.find(exception) else count(kwargs=kwargs, exception=exception)


def _native_attempt(options: GuardOptions, call: Any) -> Attempt | None:
    provider, _, model = str(call.resolved["model"]).rpartition("/")
    return attempt_for(
        options, MessagesRequest(dict(call.resolved), model=model, provider=provider, sealed=True)
    )


def _native_messages(
    options: GuardOptions, send: Callable[..., Any], hook: Any, call: Any, *rest: Any
) -> Any:
    """`litellm.anthropic.messages` sends from native code, past the HTTP handlers."""
    if (attempt := _native_attempt(options, call)) is None:
        return send(hook, call, *rest)
    with attempt:
        return _metered_reply(attempt, send(hook, call, *rest))


async def _native_messages_async(
    options: GuardOptions, send: Callable[..., Any], hook: Any, call: Any, *rest: Any
) -> Any:
    if (attempt := _native_attempt(options, call)) is None:
        return await send(hook, call, *rest)
    async with attempt:
        return _metered_reply(attempt, await send(hook, call, *rest))


def _metered_reply(attempt: Attempt, reply: Any) -> Any:
    if not attempt.request.streams:
        attempt.answered(200, dict(reply))
        return reply
    meter = attempt.metered_async if hasattr(reply, "__aiter__") else attempt.metered
    chunks = meter(reply, stream_reader(attempt.reply, "").feed)
    attempt.streaming(chunks)
    return chunks


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if not isinstance(client, _handlers.HTTPHandler | _handlers.AsyncHTTPHandler):
        raise TypeError(
            "guard takes LiteLLM's HTTPHandler or AsyncHTTPHandler; use guard_all for all of LiteLLM"
        )
    return _guarded_handler(client, options)


def patches() -> list[Patch]:
    # These are in some versions only.
    optional = (
        ("litellm", "exception_type", _exception_type),
        ("litellm.litellm_core_utils.streaming_handler", "exception_type", _exception_type),
        ("litellm.utils", "_get_wrapper_num_retries", _retries),
        ("litellm.messages.dispatch", "native_call_hook", _native_messages),
        ("litellm.messages.dispatch", "native_acall_hook", _native_messages_async),
    )
    return [
        Patch(_handlers.HTTPHandler, "post", _post),
        Patch(_handlers.AsyncHTTPHandler, "post", _post),
        Patch(sys.modules["litellm.main"], "exception_type", _exception_type),
        *(Patch(sys.modules[module], name, hook) for module, name, hook in optional if _has(module, name)),
    ]


def _has(module: str, name: str) -> bool:
    return module in sys.modules and name in vars(sys.modules[module])
