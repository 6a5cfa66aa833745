"""Sample ledgers in each stored format, with what the release that wrote them read from them.

`cd tests && python -m rig.samples` writes the samples that are missing for the installed spanbrake's
format, and `--again` replaces them. The samples of a released format are never replaced.
"""

import gzip
import json
import re
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

from spanbrake.regulator import (
    CallRequest,
    QualityFeedback,
    Regulator,
    ToolCall,
    TurnComplete,
    TurnStart,
    UserCorrection,
)
from spanbrake.regulator.stores.backend import FORMAT

from .ledger import NOON, PRICES, agent, call, cost, span, tool
from .valkey import Valkey

SAMPLES = Path(__file__).parents[1] / "data" / "formats"
EXPIRY_SET = re.compile(r":expiries$|}:expiry:")
TASK = "Summarise the quarterly sales report for the board"
CONFIGS = {
    "ledger": {
        "prices": PRICES,
        "budgets": [
            {"name": "session", "usd": 5},
            {"name": "month", "per": "user", "usd": 10, "window": "month", "alert_at": [0.3]},
        ],
    },
    "busy": {
        "prices": PRICES,
        "budgets": [
            {"name": "session", "usd": 50, "overrides": {"capped": 0.15}},
            {"name": "month", "per": "user", "usd": 100, "window": "month", "alert_at": [0.2]},
            {"name": "tenant", "per": "tenant.id", "usd": 100, "window": "month"},
            {"name": "model", "per": "model", "usd": 1, "window": "day", "where": {"model": "gpt-*"}},
            {"name": "calls", "per": "global", "calls": 10_000},
            {"name": "request", "per": "request", "usd": 0.5, "on_exceed": "warn"},
        ],
    },
}


def long_session():
    return [call(n, 1, start=n, id=f"r{n}", session="long", user="u") for n in range(2, 42)]


def fill_ledger(regulator):
    regulator.ingest(long_session())
    regulator.ingest([tool(n, trace=2, start=n, failed=True, session="looping") for n in range(1, 9)])
    regulator.ingest([call(2, 1, trace=3), span(9, 1, trace=4)])
    for number in range(3):
        for event in (TurnStart(TASK), TurnComplete("Sales rose."), UserCorrection("Use a table")):
            regulator.on_event(f"corrected-{number}", event, user="v")
    request = CallRequest(model="dear", input_tokens=1000, max_output_tokens=0, session="long", user="u")
    return {"reservation": regulator.check(request).reservation}


def owner(name):
    """The same name for a span's session, user and tenant."""
    return {"session": name, "user": name, "names": {"tenant.id": name}}


def guarded(name, tokens, trace=0, model="dear"):
    """A request by `owner(name)`, beneath span 1 of `trace` if that is given."""
    ids = {"trace_id": f"{trace:032x}", "span_id": f"{1:016x}"} if trace else {}
    who = {"session": name, "user": name, "attributes": {"tenant.id": name}}
    return CallRequest(model=model, input_tokens=tokens, max_output_tokens=0, **who, **ids)


def busy_spans():
    """Each case has its own trace and its own token count, so that none is taken for another's duplicate."""
    dated = {1: "gpt-4o", 2: "gpt-4o-2024-08-06", 3: "gpt-4o-2024-11-20"}
    asked = [TurnStart(TASK), ToolCall("search", "{}", "call-1")]
    return [
        # Three names of one model, $0.10 each, and a fourth call whose root has yet to come.
        *(call(n, trace=1, start=n, tokens=40_000, model=m, **owner("dated")) for n, m in dated.items()),
        call(2, 1, trace=2, start=9, tokens=40_000, model=dated[2]),
        # Spend that waits for its root to name a tenant.
        *(call(n, 1, trace=3, start=n, tokens=1010, session="waiting") for n in (2, 3)),
        # Three agents in one trace. The span of the third, 4, has yet to come.
        *(call(10 + n, n, trace=4, start=10 * n + 1, tokens=1020) for n in (2, 3, 4)),
        *(span(n, 1, trace=4, start=10 * n, seconds=5, **owner(f"agent-{n}")) for n in (2, 3)),
        # 600 spans with no name and no root: 200 steps, each with a call and a tool.
        *(
            each
            for n in range(1000, 1200)
            for each in (
                call(n + 1000, n, trace=5, start=3 * n, tokens=100, id=f"large-{n}"),
                tool(n + 2000, n, trace=5, start=3 * n + 1, name=f"tool-{n % 50}", result=f"page {n}"),
                span(n, 1, trace=5, start=3 * n, seconds=3),
            )
        ),
        # More steps and decisions than one record holds.
        *(
            call(n, 1, trace=6, start=n, tokens=1000 if n % 15 else 6000, **owner("long"))
            for n in range(2, 302)
        ),
        span(1, trace=6, seconds=400),
        # Duplicates that are paired: by id, by usage, and one inside the other.
        call(1, trace=7, tokens=1030, id="paired", scope="framework", **owner("paired")),
        call(1, trace=8, tokens=1030, id="paired", scope="sdk", firsthand=True),
        call(2, 1, trace=9, tokens=1040, scope="framework"),
        call(3, 1, trace=9, tokens=1040, scope="sdk", firsthand=True),
        call(5, 4, trace=9, start=5, tokens=1050, scope="sdk"),
        call(4, 1, trace=9, start=5, seconds=2, tokens=1050, scope="framework"),
        # Reports whose duplicate has yet to come.
        call(1, trace=10, tokens=1060, id="alone", scope="framework", **owner("by-id")),
        call(1, trace=11, tokens=1070, scope="framework", **owner("by-usage")),
        call(1, trace=12, tokens=1080, scope="sdk", firsthand=True, **owner("by-usage-sdk")),
        *(call(n, 2, trace=13, start=n, tokens=1090, **owner("under-agent")) for n in (3, 4)),
        agent(2, 1, trace=14, tokens=2200, **owner("agent-first")),
        # Log records, with and without their span.
        call(1, trace=15, tokens=1110, id="log-1", source="log", events=asked, **owner("logged")),
        call(1, trace=16, tokens=1120, id="log-2", source="log", events=asked),
        call(1, trace=16, tokens=1120, id="log-2", **owner("logged-with-span")),
        # Traces with no model call so far.
        span(2, 1, trace=17, seconds=9),
        span(1, trace=17, seconds=10, **owner("plain")),
        span(2, 1, trace=18),
        # Calls with no price, no usage and an error.
        call(1, trace=19, tokens=1130, model="mystery", **owner("odd")),
        call(2, trace=19, start=2, tokens=0, model="cheap", **owner("odd")),
        call(3, trace=19, start=4, tokens=0, error="RateLimitError", **owner("odd")),
        # A loop that has been stopped, and one that has just begun.
        *(tool(n, trace=20, start=n, failed=True, session="looping") for n in range(1, 9)),
        *(tool(n, trace=21, start=n, failed=True, session="about-to-loop") for n in (1, 2)),
        call(1, trace=22, tokens=1140, **owner("reset")),
        call(1, trace=23, tokens=1150, **owner("capped")),
    ]


def fill_busy(regulator):
    spans = busy_spans()
    for start, end in pairwise(range(0, len(spans) + 64, 64)):
        regulator.ingest(spans[start:end])
    regulator.reset_budget("month", "reset")
    regulator.ingest([call(2, trace=22, start=2, tokens=500, **owner("reset"))])
    assert regulator.check(guarded("capped", 1000)).reservation is None
    for user in ("v", "w"):
        for number in range(3):
            turn = (TurnStart(TASK), TurnComplete("Sales rose."), QualityFeedback(0.9))
            for event in (*turn, UserCorrection("Use a table")):
                regulator.on_event(f"corrected-{user}{number}", event, user=user)
    regulator.on_event("direct", cost(1160), user="direct", attributes={"tenant.id": "direct"})

    requests = {
        "settled": guarded("settled", 2000, trace=30),
        "settled-with-span": guarded("settled-with-span", 2000, trace=31),
        "span-first": guarded("span-first", 2000, trace=32),
        "open": guarded("open", 40_000, model="gpt-4o-2024-11-20"),
        "released": guarded("released", 2000),
    }
    held = {name: regulator.check(request).reservation for name, request in requests.items()}
    regulator.settle(held["settled"], cost(1170))
    regulator.settle(held["settled-with-span"], cost(1180))
    regulator.release(held["released"])
    regulator.ingest(
        [call(2, 1, trace=31, tokens=1180), call(2, 1, trace=32, tokens=1190, **owner("span-first"))]
    )
    return {"reservations": held}


def readings(regulator):
    """All that a user can read from a ledger, as JSON would hold it."""
    fields = ("budget", "key", "spent", "reserved", "estimated", "requests")
    budgets = [{name: getattr(state, name) for name in fields} for state in regulator.budgets(limit=1000)]
    found = {
        "sessions": sorted(regulator.sessions(limit=1000, steps=True), key=lambda session: session["id"]),
        "budgets": sorted(budgets, key=lambda state: (state["budget"], state["key"])),
        "stopped": regulator.stopped(),
        "memory": json.loads(regulator.export_memory()),
    }
    return json.loads(json.dumps(found, default=str))


def samples(name):
    """The samples of one scenario in every format and store."""
    return sorted(path.name.removesuffix(".json.gz") for path in SAMPLES.glob(f"{name}-*.json.gz"))


def recorded(sample):
    """The readings and reservations that were recorded with a sample such as `busy-1.valkey`."""
    return json.loads(gzip.decompress((SAMPLES / f"{sample}.json.gz").read_bytes()))


@contextmanager
def restored(sample, folder):
    """The URL of a store that holds a sample."""
    data = gzip.decompress((SAMPLES / f"{sample}.gz").read_bytes())
    if sample.endswith(".sqlite"):
        (folder / "ledger").write_bytes(data)
        yield f"sqlite:///{folder}/ledger"
    else:
        with Valkey(folder) as server:
            load_keys(server.client, data)
            yield server.url


def dump_keys(client):
    """One line of JSON a key. Times to live and the scores in sets of expiries are milliseconds from now."""
    now, lines = time.time_ns() // 10**6, []
    for key in sorted(client.scan_iter()):
        kind = client.type(key).decode()
        if kind == "string":
            value = client.get(key).decode("latin-1")
        else:
            origin = now if EXPIRY_SET.search(key.decode()) else 0
            value = {name.decode(): score - origin for name, score in client.zscan_iter(key)}
        lines.append(json.dumps({"key": key.decode(), "type": kind, "ttl": client.pttl(key), "value": value}))
    return "\n".join(lines).encode()


def load_keys(client, data):
    now, pipeline = time.time_ns() // 10**6, client.pipeline()
    for entry in map(json.loads, data.splitlines()):
        key, value = entry["key"], entry["value"]
        if entry["type"] == "string":
            pipeline.set(key, value.encode("latin-1"))
        else:
            origin = now if EXPIRY_SET.search(key) else 0
            pipeline.zadd(key, {name: score + origin for name, score in value.items()})
        if entry["ttl"] > 0:
            pipeline.pexpire(key, entry["ttl"])
    pipeline.execute()


def make(name, store, folder):
    with Valkey(folder) as server:
        url = server.url if store == "valkey" else f"sqlite:///{folder}/ledger"
        with closing(Regulator(CONFIGS[name], url, lambda: NOON)) as regulator:
            found = {"ledger": fill_ledger, "busy": fill_busy}[name](regulator) | readings(regulator)
        data = dump_keys(server.client) if store == "valkey" else (folder / "ledger").read_bytes()
    sample = f"{name}-{FORMAT}.{store}"
    (SAMPLES / f"{sample}.gz").write_bytes(gzip.compress(data, mtime=0))
    (SAMPLES / f"{sample}.json.gz").write_bytes(gzip.compress(json.dumps(found).encode(), mtime=0))


if __name__ == "__main__":
    for name in CONFIGS:
        for store in ("sqlite", "valkey"):
            if "--again" in sys.argv or not (SAMPLES / f"{name}-{FORMAT}.{store}.gz").exists():
                with tempfile.TemporaryDirectory() as folder:
                    make(name, store, Path(folder))
