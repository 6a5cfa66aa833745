"""What `spanbrake tune` halts and saves on tasks that it has not seen.

    python benchmarks/tuning.py DATA [--splits 10] [--rate 2%]

DATA holds runs/*.jsonl.gz. Each source's tasks are halved at random, and each half is replayed with the
config that `tune` wrote from the other. `tune` sees the spans of failed and successful runs, and no label.
Needs the `bench` extra. Prints a Markdown table in which every run counts once for each split.
"""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from accuracy import Found, ours, spanbrake, stops
from labelled import read


def halves(runs: list[dict], seed: int) -> tuple[list[dict], list[dict]]:
    tasks = sorted({run["task_id"] for run in runs})
    first = set(random.Random(seed).sample(tasks, len(tasks) // 2))
    return [run for run in runs if run["task_id"] in first], [
        run for run in runs if run["task_id"] not in first
    ]


def tuned(seen: list[dict], unseen: list[dict], *options: str) -> list[Found]:
    with TemporaryDirectory() as folder:
        spanbrake("tune", seen, "--out", config := Path(folder, "tuned.yaml"), *options)
        return ours(unseen, "--config", config)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--rate", help="by default, that of `spanbrake tune`")
    arguments = parser.parse_args()
    options = ("--rate", arguments.rate) if arguments.rate else ()
    runs = read(arguments.data / "runs")
    pairs = [
        halves([run for run in runs if run["source"] == source], seed)
        for seed in range(arguments.splits)
        for source in sorted({run["source"] for run in runs})
    ]
    pairs += [pair[::-1] for pair in pairs]
    with ThreadPoolExecutor() as pool:
        found = [each for half in pool.map(lambda pair: tuned(*pair, *options), pairs) for each in half]
    stops([run for _, unseen in pairs for run in unseen], {"tuned": found})
