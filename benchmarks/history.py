"""How long a report takes on SQLite, with a year of history in which every user spends every day.

python benchmarks/history.py [USERS]

The spend is written as the history's pending records, since millions of spans would take far longer.
The engine compacts, expires and reads them as it does any others.
"""

import random
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from spanbrake.regulator import Regulator
from spanbrake.regulator.counters import Counters
from spanbrake.regulator.history.recording import append
from spanbrake.regulator.history.records import QUARTER, QUARTERS_A_DAY, SpendBucket
from spanbrake.regulator.history.series import series_key
from spanbrake.regulator.owner_keys import AGENT, MODEL, PROVIDER, SERVICE, USER
from spanbrake.regulator.stores import open_store

FIRST_DAY = int(datetime(2025, 8, 1, tzinfo=UTC).timestamp()) // 86400
MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-5")
QUESTIONS = {
    "by user": {"by": "user"},
    "by day and model": {"by": "day,model"},
    "one tenant, by user": {"by": "user", "where": {"tenant.id": "tenant-7"}},
    "by day, in Tokyo": {"by": "day", "timezone": "Asia/Tokyo"},
    "by tenant, compared": {"by": "tenant.id", "compare": True},
}


def series(user):
    names = {SERVICE: "shop", AGENT: f"agent-{user % 5}", PROVIDER: "openai", MODEL: MODELS[user % 3]}
    return series_key(names | {USER: f"user-{user}", "tenant.id": f"tenant-{user % 200}"})


def write_day(day, keys, chance, tx):
    quarters, tx.now = defaultdict(SpendBucket), (day + 1) * QUARTERS_A_DAY * QUARTER
    for key in keys:
        tokens = chance.randrange(10_000, 200_000)
        used = Counters(
            tokens * 10**6, 12, tokens, tokens // 2, 0, tokens // 20, later_calls=10,
            later_input_tokens=tokens * 9 // 10, later_read_tokens=tokens // 2, missed_calls=2,
            missed_tokens=tokens // 5,
        )  # fmt: skip
        quarters[day * QUARTERS_A_DAY + chance.randrange(QUARTERS_A_DAY)].add(key, used)
    append(tx, quarters)


def main(users=10_000):
    keys, chance, now = [series(user) for user in range(int(users))], random.Random(1), 0
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(f"sqlite:///{folder}/ledger")
        regulator = Regulator({"history": {"attributes": ["tenant.id"]}}, store, lambda: now)
        for day in range(FIRST_DAY, FIRST_DAY + 365):
            store.transact(partial(write_day, day, keys, chance))
            now = ((day + 1) * QUARTERS_A_DAY + 1) * QUARTER
            regulator.sweep()
        size = sum(file.stat().st_size for file in Path(folder).iterdir() if file.is_file())
        print(f"{len(keys):,} users, {size / 2**20:,.0f} MiB. Last month, in seconds of CPU, best of three:")
        for name, question in QUESTIONS.items():
            times = []
            for _ in range(3):
                start = time.process_time()
                report = regulator.spend("last month", **question)
                times.append(time.process_time() - start)
            print(f"  {name:22} {min(times):5.2f}   {report['totals']['llm_calls']:,} calls")
        regulator.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
