"""How far 32 concurrent calls pass a $1 cap, under spanbrake and under `agentbudget`.

python benchmarks/overshoot.py

The real OpenAI client calls a scripted model that takes a second. "Billed" is what that model served.
The answers are of 10,000 tokens, which cost $0.10, or of 60,000 if the request's limit allows.
"""

import asyncio
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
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
MODEL, USD_PER_MILLION = "gpt-5", 10
CONFIG = {
    "prices": {MODEL: {"input": 0, "output": USD_PER_MILLION}},
    "budgets": [{"name": "cap", "per": "user", "usd": 1}],
}
NO_LIMIT = {"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]}
CASES = {
    "calls of $0.10 with an output limit": (NO_LIMIT | {"max_completion_tokens": 10_000}, 10_000),
    "calls of $0.10 with no output limit": (NO_LIMIT, 10_000),
    "calls of $0.60 with no output limit": (NO_LIMIT, 60_000),
}
STOPS = (BrakeError, agentbudget.BudgetExhausted, agentbudget.LoopDetected)


def written(tokens, request):
    return min(tokens, request.body.get("max_completion_tokens") or tokens)


def slow_answer(tokens, request):
    time.sleep(1)
    return Reply("Done.", input_tokens=0, output_tokens=written(tokens, request))


def on_threads(call, threads=CALLS):
    start = threading.Barrier(threads)

    def attempt(_):
        start.wait()
        with suppress(*STOPS):
            call()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(attempt, range(threads)))


def guarded_threads(url, request, brake, threads=CALLS):
    client = guard(OpenAI(base_url=url, api_key="none"), brake, user="new", offline_calls=0)
    on_threads(lambda: client.chat.completions.create(**request), threads)


def spent(regulator):
    return regulator.budgets("cap", "new")[0].spent


def with_threads(url, request):
    guarded_threads(url, request, regulator := Regulator(CONFIG))
    return spent(regulator)


def with_asyncio(url, request):
    regulator = Regulator(CONFIG)

    async def attempt(client):
        with suppress(BrakeError):
            await client.chat.completions.create(**request)

    async def main():
        async with guard(AsyncOpenAI(base_url=url, api_key="none"), regulator, user="new") as client:
            await asyncio.gather(*(attempt(client) for _ in range(CALLS)))

    asyncio.run(main())
    return spent(regulator)


def over_http(url, request):
    with (
        tempfile.TemporaryDirectory() as folder,
        Sidecar(CONFIG, f"sqlite:///{folder}/ledger.sqlite") as sidecar,
    ):
        guarded_threads(url, request, sidecar.http_url)
        return spent(sidecar.regulator)


def one_of_four(url, request, store, start):
    regulator = Regulator(CONFIG, store)
    start.wait()
    guarded_threads(url, request, regulator, CALLS // 4)


def with_processes(url, request):
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        spawn.Manager() as shared,
        ProcessPoolExecutor(4, spawn) as pool,
    ):
        store, start = f"sqlite:///{folder}/ledger.sqlite", shared.Barrier(4)
        for done in [pool.submit(one_of_four, url, request, store, start) for _ in range(4)]:
            done.result()
        return spent(Regulator(CONFIG, store))


def with_agentbudget(url, request, ask_first):
    agentbudget.register_model(MODEL, 0, USD_PER_MILLION)
    client = OpenAI(base_url=url, api_key="none")
    with agentbudget.AgentBudget(max_spend="$1.00").session() as session:

        def call():
            if not (ask_first and session.would_exceed(0.10)):
                session.wrap(client.chat.completions.create(**request))

        on_threads(call)
    return session.spent


RUNS = {
    "spanbrake, threads": with_threads,
    "spanbrake, asyncio": with_asyncio,
    "spanbrake, sidecar over HTTP": over_http,
    "spanbrake, four processes on one SQLite file": with_processes,
    "agentbudget, threads": partial(with_agentbudget, ask_first=False),
    "agentbudget, threads that ask would_exceed first": partial(with_agentbudget, ask_first=True),
}

if __name__ == "__main__":
    for case, (request, tokens) in CASES.items():
        table = Table("", "Calls sent", "Billed", "Reported", title=f"{CALLS} {case}, on a $1.00 cap")
        for name, run in RUNS.items():
            with ScriptedModel(partial(slow_answer, tokens)) as model:
                reported = run(model.openai_url, request)
            billed = sum(written(tokens, each) for each in model.requests) * USD_PER_MILLION / 10**6
            table.add_row(name, str(len(model.requests)), f"${billed:.2f}", f"${reported:.2f}")
        Console(width=100).print(table)
