"""Precision and recall of implicit corrections, on the model-labelled set beside this file.

python benchmarks/corrections.py [--mistakes]
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from spanbrake.regulator import Regulator, TurnComplete, TurnStart


class Case(NamedTuple):
    part: str
    language: str
    task: str
    message: str
    correction: bool


def cases() -> Iterator[Case]:
    for group in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8")):
        for label in ("corrections", "others"):
            for place, message in enumerate(group[label]):
                part = "held out" if place % 2 else "tuning"
                yield Case(part, group["language"], group["task"], message, label == "corrections")


def flagged(regulator: Regulator, session: str, case: Case) -> bool:
    for event in (TurnStart(case.task), TurnComplete("An answer."), TurnStart(case.message)):
        regulator.on_event(session, event)
    return regulator.snapshot(session)["implicit_corrections"] > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mistakes", action="store_true", help="list the mistakes in the tuning part")
    mistakes = parser.parse_args().mistakes
    regulator = Regulator(store="memory")
    tallies: dict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for number, case in enumerate(cases()):
        found = flagged(regulator, f"case-{number}", case)
        for row in (case.part, f"{case.part}, {'English' if case.language == 'en' else 'other languages'}"):
            tallies[row][case.correction, found] += 1
        if mistakes and case.part == "tuning" and found != case.correction:
            print("missed" if case.correction else "false ", case.message)
    print(f"{'part':28}{'messages':>9}{'corrections':>13}{'precision':>11}{'recall':>8}")
    for row, tally in sorted(tallies.items()):
        caught, true = tally[True, True], tally[True, True] + tally[True, False]
        precision = caught / max(1, caught + tally[False, True])
        print(f"{row:28}{tally.total():9}{true:13}{precision:11.0%}{caught / true:8.0%}")


if __name__ == "__main__":
    main()
