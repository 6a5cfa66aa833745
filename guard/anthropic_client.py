"""Guarding Anthropic's client through its middleware."""

from typing import Any

from .endpoints import MESSAGES
from .exchange import Exchange
from .prompt import fields_of
from .relay import metered, metered_async
from .ticket import Gate


def guard_anthropic(client: Any, gate: Gate, *, is_async: bool) -> Any:
    if not hasattr(client, "middleware"):
        raise TypeError("this version of anthropic has no middleware; upgrade it, or use guarded_call")
    # Ours goes innermost, so that it sees each request which a fallback or another middleware makes.
    others = [layer for layer in client.middleware if not isinstance(layer, _Layer)]
    return client.with_options(middleware=[*others, (_AsyncMiddleware if is_async else _Middleware)(gate)])


class _Layer:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def _exchange(self, request: Any) -> Exchange | None:
        guarded = request.method.upper() == "POST" and request.path.endswith("/v1/messages")
        return Exchange(self._gate, MESSAGES, fields_of(request.json)) if guarded else None


class _Middleware(_Layer):
    def __call__(self, request: Any, call_next: Any) -> Any:
        if (exchange := self._exchange(request)) is None:
            return call_next(request)
        exchange.open()
        try:
            response = call_next(request.copy(body=exchange.body) if exchange.changed else request)
            response.http_response = metered(response.http_response, exchange)
        except BaseException as error:
            exchange.ticket.end(exchange.failed(error))
            raise
        return response


class _AsyncMiddleware(_Layer):
    async def __call__(self, request: Any, call_next: Any) -> Any:
        if (exchange := self._exchange(request)) is None:
            return await call_next(request)
        await exchange.ticket.open_off_loop(exchange.open)
        try:
            response = await call_next(request.copy(body=exchange.body) if exchange.changed else request)
            response.http_response = await metered_async(response.http_response, exchange)
        except BaseException as error:
            await exchange.ticket.end_off_loop(exchange.failed(error), error)
            raise
        return response
