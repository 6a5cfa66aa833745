"""Kills, store outages, backend errors, new keys and resends, all at once."""

import random
import threading
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest
from rig.backend import Answer
from rig.batches import PRICES, call, span, traces
from rig.programs import wait_for
from rig.sidecar import QUICK_RETRIES, SidecarProcess
from rig.valkey import Valkey

pytestmark = pytest.mark.heavy

CONFIG = PRICES | {"budgets": [{"name": "all", "per": "user", "usd": 10**6}]}
LIVES, STEPS = 5, 24


def trace(chance, dimes):
    """Calls of $0.10 under a plain span, whose session and user only the root names."""
    session, user = f"s{(number := chance.randrange(6))}", f"u{number % 3}"
    root = span({"session.id": session, "user.id": user})
    middle = span(trace_id=root.trace_id, parent_span_id=root.span_id)
    calls = [
        call("", trace_id=root.trace_id, parent_span_id=middle.span_id) for _ in range(chance.randint(1, 4))
    ]
    dimes.update(dict.fromkeys((session, user), len(calls)))
    return [*calls, middle, root]


def test_ledger_is_exact_and_every_acknowledged_span_is_delivered(tmp_path, backend):
    chance, dimes = random.Random(12), Counter()
    spans = [each for _ in range(300) for each in trace(chance, dimes)]
    # Batches cut across traces, so a root often comes after an outage or a kill that its calls came before.
    size = -(-len(spans) // (LIVES * STEPS))
    batches = [traces(*spans[start : start + size]) for start in range(0, len(spans), size)]
    acknowledged = during_outages = 0

    def life(number, store):
        env = {"SPANBRAKE_FORWARD_HEADERS": f"x-api-key={number // 2}"}
        return SidecarProcess(
            tmp_path, CONFIG, store=store.url, forward=backend.http_url, env=env, prelude=QUICK_RETRIES
        )

    def send_next(sidecar):
        nonlocal acknowledged
        sidecar.post(batches[acknowledged]).raise_for_status()
        acknowledged += 1

    with Valkey(tmp_path) as store:
        for number in range(LIVES):
            with life(number, store) as sidecar:
                for _ in range(STEPS - 4):
                    store_is_up, event = store.process.poll() is None, chance.random()
                    if event < 0.15:
                        (store.stop if store_is_up else store.start)()
                    elif event < 0.4:
                        backend.answer = Answer(chance.choice([200, 200, 401, 404, 429, 500, 503]))
                    elif event < 0.6 and acknowledged:
                        sidecar.post(batches[chance.randrange(acknowledged)]).raise_for_status()
                    send_next(sidecar)
                    during_outages += store.process.poll() is not None
                killer = threading.Timer(chance.uniform(0, 0.01), sidecar.process.kill)
                killer.start()
                with suppress(httpx.TransportError):
                    for _ in range(2):
                        send_next(sidecar)
                killer.join()
        assert 20 < during_outages < 80

        backend.answer = Answer()
        with life(LIVES, store) as sidecar:
            while acknowledged < len(batches):
                send_next(sidecar)
            if store.process.poll() is not None:
                store.start()
            sidecar.drain()
            wait_for(lambda: sidecar.http.get("/v1/sessions").is_success)
            sessions = sidecar.http.get("/v1/sessions").json()["sessions"]
            budgets = sidecar.http.get("/v1/budgets").json()["budgets"]
    spent = {each["id"]: each["cost_usd"] for each in sessions} | {
        each["key"]: each["spent"] for each in budgets
    }
    assert {name: Decimal(usd) * 10 for name, usd in spent.items() if Decimal(usd)} == dimes
    assert {each.span_id for each in backend.spans()} == {each.span_id for each in spans}
