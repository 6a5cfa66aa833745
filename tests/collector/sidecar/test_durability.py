"""Nothing acknowledged is lost or counted twice, whatever becomes of the process, its disk or its store."""

import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import httpx
import pytest
from rig.backend import DOWN, Answer
from rig.batches import PRICES, call, capped, span, traces
from rig.programs import wait_for
from rig.sidecar import SidecarProcess
from rig.valkey import Valkey

CHECK = {"session": "s", "user": "u", "model": "acme-1", "input_tokens": 60_000, "max_output_tokens": 20_000}


def test_kills_and_resends_leave_the_ledger_exact_and_the_events_the_same(tmp_path, backend):
    chance = random.Random(7)
    batches = [[call(f"s{number % 5}") for number in range(40)] for _ in range(30)]
    waiting = [traces(*batch) for batch in batches]
    # Each of five sessions makes 240 calls of $0.10, and so crosses the cap once.
    config = capped(3)
    for _ in range(3):
        with SidecarProcess(tmp_path, config, forward=backend.http_url) as sidecar:
            sidecar.post(waiting[0]).raise_for_status()
            killer = threading.Timer(chance.uniform(0.01, 0.06), sidecar.process.kill)
            killer.start()
            with suppress(httpx.TransportError):
                while len(waiting) > 1:
                    sidecar.post(waiting[0]).raise_for_status()
                    waiting.pop(0)
            killer.join()
    with SidecarProcess(tmp_path, config, forward=backend.http_url) as sidecar:
        for request in waiting:
            sidecar.post(request).raise_for_status()
        wait_for(lambda: sidecar.metric("spanbrake_queue_size_bytes") == 0)
        assert {each.span_id for each in backend.spans()} == {
            each.span_id for batch in batches for each in batch
        }
        for batch in batches:
            sidecar.export(traces(*batch))
        assert [sidecar.session(f"s{number}")["cost_usd"] for number in range(5)] == ["24"] * 5
        assert sidecar.stop() == 0
    assert len({each.SerializeToString() for each in backend.spans()}) == 1200
    assert len({carrier.span_id for carrier, _ in backend.decisions("circuit_break")}) == 5


def test_sigterm_finishes_the_request_under_way_and_drains_the_queue(tmp_path, backend):
    backend.answer = DOWN
    with SidecarProcess(tmp_path, {"sidecar": {"drain": 60}}, forward=backend.http_url) as sidecar:
        for _ in range(10):
            sidecar.export(traces(span()))

        def body():
            data = traces(span()).SerializeToString()
            yield data[:10]
            httpx.get(f"{sidecar.http_url}/healthz").raise_for_status()
            sidecar.process.terminate()
            wait_for(lambda: "stopping" in sidecar.log)
            yield data[10:]

        assert sidecar.post(body()).status_code == 200
        backend.answer = Answer()
        assert sidecar.process.wait(60) == 0
    assert len(backend.spans()) == 11
    assert "Traceback" not in sidecar.log


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_sigterm_with_a_stuck_backend_ends_in_time_and_keeps_the_queue(tmp_path, backend, protocol):
    backend.awake.clear()
    config = {"sidecar": {"drain": 0.5, "forward": {"timeout": 600}}}
    with SidecarProcess(tmp_path, config, forward=backend.url(protocol)) as sidecar:
        sidecar.export(traces(span()))
        assert sidecar.stop() == 0
    assert "the next start sends it" in sidecar.log
    assert "Traceback" not in sidecar.log
    assert len(list(tmp_path.rglob("*.traces.v1"))) == 1


def test_bad_config_on_reload_leaves_the_old_one_and_a_good_one_takes_over(tmp_path):
    with SidecarProcess(tmp_path, capped(0.15)) as sidecar:
        sidecar.reload("budgets:\n  - {name: cap, per: session, usd: 5, on_exced: halt}")
        assert 'budgets[0].on_exced: unknown key; did you mean "on_exceed"?' in sidecar.log
        sidecar.export(traces(call(), call()))
        assert sidecar.session("s")["state"] == "circuit_break"

        sidecar.reload(capped(5) | {"identity": {"session": ["ticket"]}, "sidecar": {"drain": 1}})
        assert sidecar.session("s")["state"] == "continue"
        sidecar.export(traces(call(more={"ticket": "T-1"})))
        assert sidecar.session("T-1")["cost_usd"] == "0.1"
        assert "changes to sidecar.drain need a restart" in sidecar.log
        assert [sidecar.metric("spanbrake_config_reloads_total", result=r) for r in ("failed", "ok")] == [
            1,
            1,
        ]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize(("store", "reason"), [("memory", "disk"), (None, "store")])
def test_disk_that_takes_no_more_gives_a_retryable_refusal(tmp_path, backend, store, reason):
    batch = traces(*(call() for _ in range(50)))
    with SidecarProcess(tmp_path, PRICES, store=store, forward=backend.http_url) as sidecar:
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        reply = sidecar.post(batch)
        assert reply.status_code == 503
        assert "retry-after" in reply.headers
        assert list(tmp_path.rglob("*.traces.*")) == []

        resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert sidecar.metric("spanbrake_requests_refused_total", reason=reason) == 1
        assert sidecar.post(batch).status_code == 200
        assert sidecar.session("s")["cost_usd"] == "5"
        assert sidecar.stop() == 0
    assert len(backend.spans()) == 50


def test_cap_holds_and_counts_stay_right_across_two_sidecars_and_an_outage(tmp_path):
    config = capped(1, per="user")
    with (
        Valkey(tmp_path) as valkey,
        SidecarProcess(tmp_path / "a", config, store=valkey.url) as a,
        SidecarProcess(tmp_path / "b", config, store=valkey.url) as b,
        ThreadPoolExecutor(32) as pool,
    ):
        replies = pool.map(lambda n: (a, b)[n % 2].http.post("/v1/check", json=CHECK), range(32))
        assert sum(reply.raise_for_status().json()["reservation"] is not None for reply in replies) == 10

        before, during = (traces(*(call("both", {"user.id": "v"}) for _ in range(6))) for _ in range(2))
        assert [reply.status_code for reply in pool.map(lambda each: each.post(before), (a, b))] == [200, 200]
        assert a.session("both")["cost_usd"] == "0.6"

        valkey.stop()
        assert [a.post(during).status_code, a.http.post("/v1/check", json=CHECK).status_code] == [200, 503]
        assert [a.http.get(path).status_code for path in ("/readyz", "/healthz", "/metrics")] == [
            503,
            200,
            200,
        ]
        valkey.start()
        for each in (b, a):
            wait_for(lambda each=each: each.post(during).status_code == 200)
        for each in (a, b):
            found = each.session("both")
            assert (Decimal(found["cost_usd"]), found["state"]) == (Decimal("1.2"), "circuit_break")
