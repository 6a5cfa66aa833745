"""Fit the drift detector's weights, and print its cross-validated rates.

    python benchmarks/fit_drift.py DATA [--write]

DATA holds drift/*.jsonl.gz. `--write` replaces regulator/detectors/drift_weights.py.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from labelled import PLACES, moved, read, recombined
from spanbrake.regulator.detectors.drift_features import Answer, Conversation, Parts, whole_features

FOLDS = 5
GOOD_WEIGHT = 8
"""A good row counts as this many drifting ones, which are made in greater numbers."""
FALSE_ALARMS = {"WHOLE": 0.002, "PART": 0.001}
MARGIN = {"WHOLE": 0.4, "PART": 0.1}
"""Each intercept is moved until that share of the good rows is flagged, then by this much more, since
the features were chosen on these rows and other traffic will hold good answers of kinds that they lack."""
KINDS = {"WHOLE": ("swapped", "swapped_near"), "PART": ("appended", *PLACES)}
WEIGHTS_FILE = Path(__file__).parent.parent / "regulator/detectors/drift_weights.py"


def measure(row: dict) -> dict[str, dict]:
    """Each model's features. A model that would not judge the row has none."""
    conversation = Conversation(row["task"], [message["content"] for message in row["history"]])
    answer = Answer(row["answer"])
    if not (answer.comparable and conversation.comparable):
        return {"WHOLE": {}, "PART": {}}
    return {"WHOLE": whole_features(conversation, answer), "PART": Parts(conversation, answer).features}


def candidates(features: dict) -> np.ndarray | None:
    """A line for the whole answer, or for each of its parts. The last column is the intercept's."""
    if not features:
        return None
    columns = np.column_stack(list(features.values()))
    return np.column_stack([columns, np.ones(len(columns))])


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


def logits(cases: list, weights: np.ndarray) -> np.ndarray:
    return np.array([-np.inf if case is None else (case @ weights).max() for case in cases])


def fit(model: str, rows: list[dict], cases: list, names: list[str]) -> np.ndarray:
    """A row scores as its worst candidate, so choosing that candidate and fitting to it take turns."""
    used = [
        (case, row["drift"])
        for row, case in zip(rows, cases, strict=True)
        if case is not None and (not row["drift"] or row["kind"] in KINDS[model])
    ]
    first_guess = {"shortness": -40.0, "shared_terms": -2.0, "likeness_to_rest": -10.0}
    weights = np.array([first_guess.get(name, 0.0) for name in names])
    for _ in range(12):
        worst = np.array([case[(case @ weights).argmax()] for case, _ in used])
        weights += (logistic(worst, np.array([drifts for _, drifts in used])) - weights) / 2
    good = logits([case for row, case in zip(rows, cases, strict=True) if not row["drift"]], weights)
    weights[-1] -= np.quantile(np.maximum(good, -99), 1 - FALSE_ALARMS[model]) + MARGIN[model]
    return weights


def report(title: str, rows: list[dict], flags: np.ndarray) -> None:
    rates = defaultdict(list)
    for row, flagged in zip(rows, flags, strict=True):
        rates[row["kind"]].append(flagged)
        if not row["drift"]:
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
    scored = given + moved(given)
    measured = [measure(row) for row in scored]
    groups = sorted({row["group"] for row in given})
    random.Random(0).shuffle(groups)

    def train(held_out: set[str]) -> dict[str, dict[str, float]]:
        # Rows are recombined after the split, so that no held-out answer is among the made ones.
        rows = [row for row in given if row["group"] not in held_out]
        rows += recombined(rows)
        features = [measure(row) for row in rows]
        models = {}
        for model in KINDS:
            names = [*next(found[model] for found in features if found[model]), "intercept"]
            weights = fit(model, rows, [candidates(found[model]) for found in features], names)
            models[model] = dict(zip(names, weights.round(2).tolist(), strict=True))
        return models

    def flags(models: dict[str, dict[str, float]]) -> np.ndarray:
        scores = [
            logits([candidates(found[model]) for found in measured], np.array(list(weights.values())))
            for model, weights in models.items()
        ]
        return np.max(scores, axis=0) > 0

    validated = np.zeros(len(scored), bool)
    for fold in range(FOLDS):
        held_out = set(groups[fold::FOLDS])
        validated |= flags(train(held_out)) & [row["group"] in held_out for row in scored]
    report(f"Flagged, cross-validated over {FOLDS} folds of groups", scored, validated)
    models = train(set())
    report("Flagged, in sample", scored, flags(models))

    source = '"""Logistic weights, written by benchmarks/fit_drift.py."""\n\nfrom typing import Final\n'
    for model, weights in models.items():
        lines = "".join(f'    "{name}": {weight},\n' for name, weight in weights.items())
        source += f"\n{model}: Final = {{\n{lines}}}\n"
    print(source)
    if arguments.write:
        WEIGHTS_FILE.write_text(source)


if __name__ == "__main__":
    main()
