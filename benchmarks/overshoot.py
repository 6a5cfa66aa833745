"""How far 32 concurrent calls of $0.10 pass a $1 cap, under spanbrake and under `agentbudget`.

python benchmarks/overshoot.py

The real OpenAI client calls a scripted model that takes a second. "Billed" is what that model served.
"""

import asyncio
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import agentbudget
from openai import AsyncOpenAI, OpenAI
from rich.console import Console
from rich.table import Table
from spanbrake.collector.sidecar import Sidecar
from spanbrake.guard import BrakeError, guard
from spanbrake.regulator import Regulator

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from rig.model import Reply, ScriptedModel

CALLS = 32
CONFIG = {
    "prices": {"dime": {"input": 0, "output": 1000}},
    "budgets": [{"name": "cap", "per": "user", "usd": 1}],
}
REQUEST = {"model": "dime", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 100}
STOPS = (BrakeError, agentbudget.BudgetExhausted, agentbudget.LoopDetected)


def slow_answer(_):
    time.sleep(1)
    return Reply("Done.", output_tokens=100)


def on_threads(call, threads=CALLS):
    start = threading.Barrier(threads)

    def attempt(_):
        start.wait()
        with suppress(*STOPS):
            call()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(attempt, range(threads)))


def guarded_threads(url, brake, threads=CALLS):
    client = guard(OpenAI(base_url=url, api_key="none"), brake, user="new", offline_calls=0)
    on_threads(lambda: client.chat.completions.create(**REQUEST), threads)


def spent(regulator):
    return regulator.budgets("cap", "new")[0].spent


def with_threads(url):
    guarded_threads(url, regulator := Regulator(CONFIG))
    return spent(regulator)


def with_asyncio(url):
    regulator = Regulator(CONFIG)

    async def attempt(client):
        with suppress(BrakeError):
            await client.chat.completions.create(**REQUEST)

    async def main():
        async with guard(AsyncOpenAI(base_url=url, api_key="none"), regulator, user="new") as client:
            await asyncio.gather(*(attempt(client) for _ in range(CALLS)))

    asyncio.run(main())
    return spent(regulator)


def over_http(url):
    with (
        tempfile.TemporaryDirectory() as folder,
        Sidecar(CONFIG, f"sqlite:///{folder}/ledger.sqlite") as sidecar,
    ):
        guarded_threads(url, sidecar.http_url)
        return spent(sidecar.regulator)


def one_of_four(url, store, start):
    regulator = Regulator(CONFIG, store)
    start.wait()
    guarded_threads(url, regulator, CALLS // 4)


def with_processes(url):
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        spawn.Manager() as shared,
        ProcessPoolExecutor(4, spawn) as pool,
    ):
        store, start = f"sqlite:///{folder}/ledger.sqlite", shared.Barrier(4)
        for done in [pool.submit(one_of_four, url, store, start) for _ in range(4)]:
            done.result()
        return spent(Regulator(CONFIG, store))


def with_agentbudget(url, ask_first):
    agentbudget.register_model("dime", 0, 1000)
    client = OpenAI(base_url=url, api_key="none")
    with agentbudget.AgentBudget(max_spend="$1.00").session() as session:

        def call():
            if not (ask_first and session.would_exceed(0.10)):
                session.wrap(client.chat.completions.create(**REQUEST))

        on_threads(call)
    return session.spent


RUNS = {
    "spanbrake, threads": with_threads,
    "spanbrake, asyncio": with_asyncio,
    "spanbrake, sidecar over HTTP": over_http,
    "spanbrake, four processes on one SQLite file": with_processes,
    "agentbudget, threads": lambda url: with_agentbudget(url, False),
    "agentbudget, threads that ask would_exceed first": lambda url: with_agentbudget(url, True),
}

if __name__ == "__main__":
    table = Table("", "Calls sent", "Billed", "Reported", title=f"{CALLS} calls of $0.10 on a $1.00 cap")
    for name, run in RUNS.items():
        with ScriptedModel(slow_answer) as model:
            reported = run(model.openai_url)
        table.add_row(name, str(len(model.requests)), f"${len(model.requests) / 10:.2f}", f"${reported:.2f}")
    Console(width=100).print(table)
