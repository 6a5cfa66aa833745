"""A ledger with a month of sessions of one call each."""

import random
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import islice

from spanbrake.regulator import Cost, Observation, Regulator, Usage
from spanbrake.regulator.events import SECOND
from workload import PER_USER

TOP_SPENDER = "top-spender"
_DAYS = 29
_MODELS = ("gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5")


@contextmanager
def filled(sessions, users, store=None, stopped=0):
    """Gives the ledger's config. One session in fifty is the top spender's, and is cheap."""
    chance, now = random.Random(1), time.time_ns()

    def call(number):
        start = now - _DAYS * 86400 * SECOND * (sessions - number) // sessions
        user, tokens = (f"user-{chance.randrange(users)}", 4000) if number % 50 else (TOP_SPENDER, 2000)
        ids = (f"{number + 1:032x}", f"{number + 1:016x}", "")
        names = {"session": f"s-{number}", "user": user}
        cost = Cost(chance.choice(_MODELS), Usage(tokens + chance.randrange(1000), 200))
        return Observation(*ids, start, start + SECOND, names, service="shop", cost=cost)

    with tempfile.TemporaryDirectory() as folder:
        config = PER_USER | {"store": store or f"sqlite:///{folder}/ledger.sqlite"}
        with closing(Regulator(config)) as regulator:
            calls = map(call, range(sessions))
            while batch := list(islice(calls, 500)):
                regulator.ingest(batch)
            for number in chance.sample(range(sessions), stopped):
                regulator.stop(f"s-{number}")
            regulator.sweep()
        yield config
