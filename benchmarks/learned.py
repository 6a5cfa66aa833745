"""How often learned limits fire on runs that come one after another, with no label.

    python benchmarks/learned.py DATA [--orders 5] [--quantile 0.98]

DATA holds runs-modern/*.jsonl.gz. Each source is one agent, and its runs come in a random order. The alert
is on its defaults, and the cap is a budget of tokens with `learned`. Every run counts once for each order.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

from labelled import read
from spanbrake.regulator import Cost, Observation, Regulator, Usage
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.owner_keys import AGENT


def measure(runs: list[dict], budgets: list[dict], kind: str, counts: Counter) -> None:
    now = 1_782_864_000 * SECOND
    regulator = Regulator({"budgets": budgets}, "memory", lambda: now)
    for number, run in enumerate(runs, 1):
        usages = [Usage(s["input_tokens"], s["output_tokens"]) for s in run["steps"] if s["kind"] == "model"]
        outcome, fired = "good" if run["success"] else "failed", False
        counts[outcome] += 1
        for step, usage in enumerate(usages, 1):
            counts["tokens"] += (tokens := usage.input_tokens + usage.output_tokens)
            if fired:
                counts["tokens after"] += tokens
                continue
            now += 3 * SECOND
            names = {"session": f"s{number}", AGENT: run["source"]}
            ids = (f"{number:032x}", f"{step:016x}", "")
            call = Observation(*ids, now - SECOND, now, names, cost=Cost("gpt-4o-mini", usage))
            fired = any(decision.kind == kind for decision in regulator.ingest([call])[0].decisions)
        counts[f"{outcome} fired"] += fired
        now += 60 * SECOND


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--orders", type=int, default=5)
    parser.add_argument("--quantile", type=float, default=0.98)
    arguments = parser.parse_args()
    runs = read(arguments.data / "runs-modern")
    cap = {"name": "learned", "tokens": 10**12, "learned": arguments.quantile}
    print("| Limit | Good runs | Failed runs | All tokens that came after it |\n|---|---|---|---|")
    for name, budgets, kind in (("Alert", [], "budget_alert"), ("Cap", [cap], "circuit_break")):
        counts = Counter()
        for seed in range(arguments.orders):
            measure(random.Random(seed).sample(runs, len(runs)), budgets, kind, counts)
        good, failed = (counts[f"{outcome} fired"] / counts[outcome] for outcome in ("good", "failed"))
        print(f"| {name} | {good:.2%} | {failed:.2%} | {counts['tokens after'] / counts['tokens']:.1%} |")
