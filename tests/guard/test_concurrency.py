"""32 calls of $0.10 at once, on a $1 cap, for a user never seen before."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from rig.guarded import CONFIG, Bench, ask, capped, plain_client, usd
from rig.ledger import Clock
from rig.model import Reply
from rig.programs import wait_for
from rig.sidecar import SidecarProcess
from spanbrake.guard import BrakeError, SidecarClient, guard, waiting
from spanbrake.regulator import CallRequest, Regulator


class Crowd:
    """No call is answered until all 32 are admitted or wait, so only reservations can hold the cap."""

    def __init__(self, model, waits, tokens=100):
        self.model, self._waits, self.refused, self._all_in = model, waits, [], threading.Event()
        model.script(lambda sent: Reply(f"Answer {sent.number}.", output_tokens=tokens, hold=self._all_in))

    def answer(self):
        try:
            wait_for(lambda: len(self.model.requests) + len(self._waits) == 32)
        finally:
            self._all_in.set()

    def on_threads(self, brake):
        start, plain = threading.Barrier(32), plain_client(self.model, "chat")

        def call(number):
            client = guard(plain, brake, session=f"s{number}", user="u", offline_calls=0)
            start.wait(60)
            try:
                ask(client, "chat", model="dime")
            except BrakeError as refusal:
                self.refused.append(refusal.decision.reason)

        with ThreadPoolExecutor(32) as pool:
            calls = pool.map(call, range(32))
            self.answer()
            list(calls)

    def assert_ten_were_admitted(self):
        assert (len(self.model.requests), self.refused) == (10, ["cost_cap_reached"] * 22)


@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/ledger.sqlite"])
def test_threads(model, waits, tmp_path, store):
    crowd, regulator = Crowd(model, waits), Regulator(CONFIG, store.format(tmp_path))
    crowd.on_threads(regulator)
    crowd.assert_ten_were_admitted()
    assert Bench(model, regulator).money == usd("1")


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_asyncio(bench, waits, api):
    crowd, client = Crowd(bench.model, waits), bench.client(api, True)

    async def call():
        try:
            await ask(client, api, model="dime")
        except BrakeError as refusal:
            crowd.refused.append(refusal.decision.reason)

    async def main():
        async with client:
            await asyncio.gather(asyncio.to_thread(crowd.answer), *(call() for _ in range(32)))

    asyncio.run(main())
    crowd.assert_ten_were_admitted()
    assert bench.money == usd("1")


@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/ledger.sqlite"])
def test_calls_whose_limits_do_not_fit_together_all_run_if_their_answers_do(model, waits, tmp_path, store):
    crowd, regulator = Crowd(model, waits, tokens=5), Regulator(CONFIG, store.format(tmp_path))
    crowd.on_threads(regulator)
    assert (len(model.requests), len(waits), crowd.refused) == (32, 22, [])
    assert Bench(model, regulator).money == usd("0.16")
    assert regulator.sessions(stopped=True) == []


def test_call_that_is_admitted_after_a_larger_one_was_refused_is_not_spending_after_a_break(bench):
    with pytest.raises(BrakeError):
        ask(bench.client("chat"), "chat", model="dime", limit=1001)
    ask(bench.client("chat"), "chat", model="dime")
    assert (bench.money, bench.regulator.spend()["findings"]) == (usd("0.02"), [])


def test_call_is_not_waited_for_once_it_is_overdue():
    clock = Clock()
    regulator = Regulator(CONFIG, clock=clock)
    asked = partial(CallRequest, model="dime", input_tokens=0, user="u", may_wait=True)
    slow = regulator.check(asked(max_output_tokens=600)).reservation
    clock.advance(69)  # It has ten seconds, and one more for every ten tokens.
    assert regulator.check(asked(max_output_tokens=500)).wait_for == (slow[:12],)
    quick = regulator.check(asked(max_output_tokens=300)).reservation
    clock.advance(2)
    assert regulator.check(asked(max_output_tokens=500)).decision.reason == "cost_cap_reached"
    assert regulator.check(asked(max_output_tokens=400)).wait_for == (quick[:12],)


def test_call_that_its_own_threads_stream_leaves_no_room_does_not_wait_for_other_calls(bench, monkeypatch):
    pause, pauses = waiting.Wait.pause, []
    monkeypatch.setattr(waiting.Wait, "pause", lambda *given: pauses.append(pause(*given)))
    bench.regulator.check(CallRequest(model="dime", input_tokens=0, max_output_tokens=100, user="u"))
    client = bench.client("chat")
    with ask(client, "chat", model="dime", limit=600, stream=True), pytest.raises(BrakeError):
        ask(client, "chat", model="dime", limit=600)
    assert pauses == [None]


def test_call_does_not_wait_under_a_cap_on_calls():
    regulator = Regulator(capped(calls=1))
    asked = CallRequest(model="dime", input_tokens=0, max_output_tokens=1, user="u", may_wait=True)
    assert [regulator.check(asked).decision.kind for _ in range(2)] == ["continue", "circuit_break"]


def test_over_http(model, waits, tmp_path):
    crowd = Crowd(model, waits)
    with SidecarProcess(tmp_path, CONFIG) as sidecar:
        crowd.on_threads(SidecarClient(sidecar.http_url, timeout=60))
        (state,) = sidecar.http.get("/v1/budgets").json()["budgets"]
    crowd.assert_ten_were_admitted()
    assert (state["spent"], state["reserved"], state["requests"]) == ("1", "0", 10)


WORKER = f"""
import os, sys, threading
from spanbrake.guard import BrakeError, guarded_call
from spanbrake.regulator import Regulator

regulator, start, finish = Regulator({CONFIG}, sys.argv[1]), threading.Event(), threading.Event()

def call():
    start.wait()
    try:
        with guarded_call(regulator, "dime", input_tokens=5, max_output_tokens=100, user="u") as c:
            os.write(1, b"admitted\\n")
            finish.wait()
            c.record(5, 100)
    except BrakeError as refusal:
        os.write(1, refusal.decision.reason.encode() + b"\\n")

for _ in range(8):
    threading.Thread(target=call).start()
os.write(1, b"ready\\n")
for event in (start, finish):
    sys.stdin.readline()
    event.set()
"""


def test_four_processes_on_one_sqlite_file(model, tmp_path):
    store = f"sqlite:///{tmp_path}/ledger.sqlite"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, store], **pipes) for _ in range(4)]
    try:
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 4
        for worker in workers:
            print(file=worker.stdin, flush=True)
        said = sorted(worker.stdout.readline().strip() for worker in workers for _ in range(8))
    finally:
        for worker in workers:
            worker.communicate(timeout=60)
    assert said == ["admitted"] * 10 + ["cost_cap_reached"] * 22
    assert Bench(model, Regulator(CONFIG, store)).money == usd("1")
