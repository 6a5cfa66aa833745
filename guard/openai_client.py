"""Guarding OpenAI's client through its `http_client` option."""

import json
import re
from typing import Any
from urllib.parse import quote

from .endpoints import CHAT, EMBEDDINGS, RESPONSES
from .exchange import Exchange
from .relay import derived, library_of, metered, metered_async
from .ticket import Gate

_ENDPOINTS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/embeddings": EMBEDDINGS}
_AZURE_DEPLOYMENT = re.compile(rb"(?<=/deployments/)[^/]+")
_BAD_REQUEST = (400, 422)


def guard_openai(client: Any, gate: Gate) -> Any:
    if (client.workload_identity or dict[str, str]()).get("type") == "x509":
        raise TypeError("an X.509 workload identity sends past the client's http_client; use guarded_call")
    # The SDK has a public way to set its HTTP client, and none to read it.
    http = client._client
    http = http.inner if isinstance(http, _Forwarding) else http
    library = library_of(http)
    kinds = (_Http, library.Client) if isinstance(http, library.Client) else (_AsyncHttp, library.AsyncClient)
    return client.with_options(http_client=derived(*kinds)(http, gate))


class _Forwarding:
    """Stands in for the user's HTTP client, whose settings, hooks and connections all stay in use."""

    def __init__(self, inner: Any, gate: Gate) -> None:
        self.inner = inner
        self._gate = gate

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    def build_request(self, *args: Any, **kwargs: Any) -> Any:
        return self.inner.build_request(*args, **kwargs)

    def _exchange(self, request: Any) -> Exchange | None:
        endpoint = next((e for path, e in _ENDPOINTS.items() if request.url.path.endswith(path)), None)
        if request.method != "POST" or endpoint is None:
            return None
        sealed = request.headers.get("authorization", "").startswith("AWS4-")
        return Exchange(self._gate, endpoint, json.loads(request.content), sealed=sealed)

    def _rebuilt(self, request: Any, exchange: Exchange) -> Any:
        if not exchange.changed:
            return request
        url = request.url
        if exchange.degraded:
            model = quote(exchange.body["model"], safe="").encode()
            url = url.copy_with(raw_path=_AZURE_DEPLOYMENT.sub(model, url.raw_path))
        return library_of(request).Request(
            request.method,
            url,
            headers=[
                (name, value) for name, value in request.headers.raw if name.lower() != b"content-length"
            ],
            content=json.dumps(exchange.body, ensure_ascii=False).encode(),
            extensions=request.extensions,
        )


class _Http(_Forwarding):
    def send(self, request: Any, **options: Any) -> Any:
        if (exchange := self._exchange(request)) is None:
            return self.inner.send(request, **options)
        exchange.open()
        try:
            response = self.inner.send(self._rebuilt(request, exchange), **options)
            if response.status_code in _BAD_REQUEST and exchange.withdraw_usage(response.read()):
                response = self.inner.send(self._rebuilt(request, exchange), **options)
            return metered(response, exchange)
        except BaseException as error:
            exchange.ticket.end(exchange.failed(error))
            raise

    def close(self) -> None:
        self.inner.close()


class _AsyncHttp(_Forwarding):
    async def send(self, request: Any, **options: Any) -> Any:
        if (exchange := self._exchange(request)) is None:
            return await self.inner.send(request, **options)
        await exchange.ticket.open_off_loop(exchange.open)
        try:
            response = await self.inner.send(self._rebuilt(request, exchange), **options)
            if response.status_code in _BAD_REQUEST and exchange.withdraw_usage(await response.aread()):
                response = await self.inner.send(self._rebuilt(request, exchange), **options)
            return await metered_async(response, exchange)
        except BaseException as error:
            await exchange.ticket.end_off_loop(exchange.failed(error), error)
            raise

    async def aclose(self) -> None:
        await self.inner.aclose()
