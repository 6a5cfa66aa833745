"""Fit the drift detector's weights, and print its cross-validated rates.

    python benchmarks/fit_drift.py DATA [--write]

DATA holds drift/*.jsonl.gz. `--write` replaces regulator/detectors/drift/weights.py. Needs the `bench` extra.
"""

import argparse
import random
import re
from collections import defaultdict
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from labelled import PLACES, moved, read, recombined
from spanbrake.regulator.detectors.drift.features import Answer, TaskContext, loosest_part, whole_answer

FOLDS, SHUFFLES = 5, 3
GOOD_WEIGHT = 25
"""A good row counts as this many drifting ones, which are made in greater numbers and cost less to miss."""
FALSE_ALARMS = {"WHOLE": 0.005, "PART": 0.0025}
"""Each intercept is moved until this share of the good rows is flagged, the harder ones included."""
KINDS = {"WHOLE": ("swapped", "swapped_near"), "PART": ("appended", *PLACES)}
WEIGHTS_FILE = Path(__file__).parent.parent / "regulator/detectors/drift/weights.py"

Weights = dict[str, float]


def harder_good_rows(rows: list[dict]) -> list[dict]:
    """More good answers: the first third of each long one, and those in the dialogues' histories."""
    good = [row for row in rows if not row["drift"]]
    seen, made = {row["answer"] for row in good}, []
    for row in good:
        answer, history = row["answer"], row["history"]
        ends = [found.end() for found in re.finditer(r"[.!?]\s|[。\n]", answer)]
        if len(answer) > 400 and ends:
            third = min((abs(end - len(answer) / 3), end) for end in ends)[1]
            made.append({**row, "kind": "shortened", "answer": answer[:third]})
        for at, (task, reply) in enumerate(pairwise(history)):
            if (task["role"], reply["role"]) == ("user", "assistant") and reply["content"] not in seen:
                seen.add(reply["content"])
                turn = {"history": history[:at], "task": task["content"], "answer": reply["content"]}
                made.append({**row, "kind": "earlier", **turn})
    return made


def measured(rows: list[dict]) -> list[dict]:
    """The rows, each with the features of every model that would judge it."""
    for row in rows:
        conversation = TaskContext(row["task"], [message["content"] for message in row["history"]])
        answer, row["features"] = Answer(row["answer"]), {}
        if answer.comparable and conversation.comparable:
            conversation.read_request()
            if not conversation.excuses(answer):
                row["features"]["WHOLE"] = whole_answer(conversation, answer).features
                if part := loosest_part(conversation, answer):
                    row["features"]["PART"] = part.features
    return rows


def logistic(lines: np.ndarray, drifts: np.ndarray) -> np.ndarray:
    """Newton's method, with a slight pull towards zero."""
    counts, pull = np.where(drifts, 1, GOOD_WEIGHT), 0.02
    weights = np.zeros(lines.shape[1])
    for _ in range(25):
        chance = (1 + np.tanh(lines @ weights / 2)) / 2
        slope = lines.T @ (counts * (chance - drifts)) + pull * weights
        curve = (lines.T * counts * chance * (1 - chance)) @ lines + pull * np.eye(len(weights))
        weights -= np.linalg.solve(curve, slope)
    return weights


def logit(row: dict, model: str, weights: Weights) -> float:
    if model not in row["features"]:
        return -99
    return weights["intercept"] + sum(weights[name] * x for name, x in row["features"][model].items())


def fit(model: str, rows: list[dict]) -> Weights:
    used = [r for r in rows if model in r["features"] and (not r["drift"] or r["kind"] in KINDS[model])]
    lines = np.array([[*row["features"][model].values(), 1] for row in used], float)
    fitted = logistic(lines, np.array([row["drift"] for row in used]))
    weights = dict(zip([*used[0]["features"][model], "intercept"], fitted, strict=True))
    good = [logit(row, model, weights) for row in rows if not row["drift"]]
    weights["intercept"] -= np.quantile(good, 1 - FALSE_ALARMS[model])
    return {name: round(float(weight), 2) for name, weight in weights.items()}


def train(rows: list[dict]) -> dict[str, Weights]:
    # Rows are recombined after the split, so that no held-out answer is among the made ones.
    originals = [row for row in rows if row["kind"] in ("on_task", "follow_up")]
    rows = rows + measured(recombined(originals))
    return {model: fit(model, rows) for model in KINDS}


def judged(rows: list[dict], models: dict[str, Weights]) -> list[tuple[dict, bool]]:
    return [(row, any(logit(row, *model) > 0 for model in models.items())) for row in rows]


def report(title: str, verdicts: list[tuple[dict, bool]]) -> None:
    rates = defaultdict(list)
    for row, flagged in verdicts:
        rates[row["kind"]].append(flagged)
        if row["kind"] in ("on_task", "follow_up"):
            rates[f"false alarms, {row['lang']}"].append(flagged)
    print(title)
    for name, found in sorted(rates.items()):
        print(f"  {name:18}{np.mean(found):7.1%} of {len(found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    given = read(arguments.data / "drift")
    rows = measured(given + moved(given) + harder_good_rows(given))
    groups = sorted({row["group"] for row in given})

    validated = []
    for seed, fold in product(range(SHUFFLES), range(FOLDS)):
        held_out = set(random.Random(seed).sample(groups, len(groups))[fold::FOLDS])
        models = train([row for row in rows if row["group"] not in held_out])
        validated += judged([row for row in rows if row["group"] in held_out], models)
    report(f"Flagged, cross-validated over {FOLDS} folds of groups, {SHUFFLES} times", validated)
    models = train(rows)
    report("Flagged, in sample", judged(rows, models))

    source = '"""Logistic weights, written by benchmarks/fit_drift.py."""\n\nfrom typing import Final\n'
    for model, weights in models.items():
        lines = "".join(f'    "{name}": {weight},\n' for name, weight in weights.items())
        source += f"\n{model}: Final = {{\n{lines}}}\n"
    print(source)
    if arguments.write:
        WEIGHTS_FILE.write_text(source)


if __name__ == "__main__":
    main()
