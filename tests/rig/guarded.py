"""Real provider clients on the scripted model, behind the guard, and the decision API on a port."""

import asyncio
import functools
import inspect
import socket
import ssl
import threading
from contextlib import contextmanager
from decimal import Decimal

import anthropic
import httpx2
import openai
import uvicorn
from spanbrake.collector.api import routes
from spanbrake.guard import guard
from starlette.applications import Starlette

from .programs import wait_for

PRICES = {
    "big": {"input": 10, "output": 100, "cache_read": 1, "cache_write": 20},
    "small": {"input": 1, "output": 10},
    "dime": {"input": 0, "output": 1000},
}
CONFIG = {"prices": PRICES, "budgets": [{"name": "cap", "per": "user", "usd": 1}]}
HELLO = [{"role": "user", "content": "Hello"}]
APIS = ("chat", "responses", "messages")
_tls = functools.cache(ssl.create_default_context)  # Loading the authorities is most of a client's cost.


def capped(**budget):
    return {"prices": PRICES, "budgets": [{"name": "cap", "per": "user", **budget}]}


def plain_client(model, api, is_async=False, **options):
    if "http_client" not in options:
        options["http_client"] = (httpx2.AsyncClient if is_async else httpx2.Client)(verify=_tls())
    if api == "messages":
        kind, url = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic), model.anthropic_url
    else:
        kind, url = (openai.AsyncOpenAI if is_async else openai.OpenAI), model.openai_url
    return kind(**{"base_url": url, "api_key": "test", **options})


def ask(client, api, messages=HELLO, limit=100, model="big", **more):
    if api == "chat":
        return client.chat.completions.create(model=model, messages=messages, max_tokens=limit, **more)
    if api == "responses":
        return client.responses.create(model=model, input=messages, max_output_tokens=limit, **more)
    return client.messages.create(model=model, messages=messages, max_tokens=limit, **more)


def heard(client, api, **request):
    """Everything that the caller sees of one call, sync or async, plain or streamed."""

    async def hear(pending):
        async with client:
            reply = await pending
            return [event async for event in reply] if request.get("stream") else [reply]

    reply = ask(client, api, **request)
    if inspect.isawaitable(reply):
        return asyncio.run(hear(reply))
    return list(reply) if request.get("stream") else [reply]


class Bench:
    """The guard's session is `s` and its user `u`."""

    def __init__(self, model, regulator, brake=None):
        self.model, self.regulator, self.brake = model, regulator, brake or regulator

    def client(self, api, is_async=False, **options):
        return guard(plain_client(self.model, api, is_async, **options), self.brake, session="s", user="u")

    @property
    def session(self):
        return self.regulator.session("s")

    @property
    def cap(self):
        return self.regulator.budgets("cap", "u")[0]

    @property
    def money(self):
        """Spent and reserved."""
        return self.cap.spent, self.cap.reserved


def usd(text):
    return Decimal(text), 0


@contextmanager
def served(regulator, port=0, wrap=lambda app: app):
    """The decision API alone. Yields its URL."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = wrap(Starlette(routes=routes(regulator)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(60)
