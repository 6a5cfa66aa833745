"""Observations for the engine, a clock to move by hand, and each kind of store."""

from contextlib import contextmanager
from datetime import UTC, datetime

from spanbrake.regulator import Cost, Observation, ToolResult, Usage

from .valkey import Valkey

SECOND = 10**9
STORES = ["memory", "sqlite", "valkey"]
PRICES = {"dear": {"input": 100, "output": 100}, "cheap": {"input": 1, "output": 1}}
"""A thousand tokens cost $0.10 on `dear` and $0.001 on `cheap`."""


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


NOON = at("2026-06-15T12:00Z")
MIDDAY_ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
"""A time zone in which no day or month ends while the tests run, for budgets on the real clock."""


class Clock:
    def __init__(self, now=NOON):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += int(seconds * SECOND)


@contextmanager
def store_url(kind, folder):
    if kind == "valkey":
        with Valkey(folder) as server:
            yield server.url
    else:
        yield "memory" if kind == "memory" else f"sqlite:///{folder}/ledger.sqlite"


def cost(tokens=1000, model="dear", **more):
    return Cost(model, Usage(tokens) if tokens else None, **more)


def span(
    number, parent=0, *, trace=1, start=0, seconds=1, time=NOON, session=None, user=None, names=(), **more
):
    given = {"session": session, "user": user, **dict(names)}
    begin = time + int(start * SECOND)
    return Observation(
        f"{trace:032x}",
        f"{number:016x}",
        f"{parent:016x}" if parent else "",
        begin,
        begin + int(seconds * SECOND),
        {key: value for key, value in given.items() if value} or None,
        **more,
    )


def call(number, parent=0, *, tokens=1000, model="dear", id="", firsthand=False, error="", **more):
    return span(
        number, parent, cost=cost(tokens, model, response_id=id, firsthand=firsthand, error=error), **more
    )


def agent(number, parent=0, *, tokens=1000, **more):
    return span(number, parent, cost=cost(tokens, operation="agent"), **{"seconds": 100, **more})


def tool(number, parent=0, *, name="search", result="nothing", failed=False, kind="tool", **more):
    return span(number, parent, tool=kind, events=[ToolResult(name, result, failed, arguments="{}")], **more)
