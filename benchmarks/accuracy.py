"""How often the detectors are wrong, beside the noos package on the same data.

    python benchmarks/accuracy.py DATA [runs] [modern] [drift]

DATA holds .jsonl.gz files in runs/, runs-modern/ and drift/.
Needs the `bench` extra. Prints Markdown tables.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import noos
from labelled import PLACES, moved, read
from labelled_spans import as_run, is_final, write

BREAK, DRIFT = "circuit_break", "scope_drift_warn"
KINDS = ("on_task", "follow_up", "swapped", "swapped_near", "appended", *PLACES)

Found = list[tuple[int, str]]
"""The step and the kind of each decision in one run."""


def spanbrake(command: str, runs: list[dict], *options: object) -> dict:
    with TemporaryDirectory() as folder:
        write(runs, spans := Path(folder, "spans.jsonl"))
        program = [Path(sys.executable).with_name("spanbrake"), command, spans, "--json", *options]
        return json.loads(subprocess.check_output([str(word) for word in program]))


def ours(runs: list[dict], *options: object) -> list[Found]:
    found: list[Found] = [[] for _ in runs]
    for session in spanbrake("replay", runs, *options)["sessions"]:
        found[int(session["id"])] = [(int(d["span_id"][-8:], 16), d["kind"]) for d in session["decisions"]]
    return found


def theirs(run: dict) -> Found:
    """noos is told no costs, since it has a token cap by default and we have none."""
    regulator, event, found = noos.Regulator.for_user("user"), noos.LLMEvent, []
    for message in run.get("before", ()):
        text = "".join(part["content"] for part in message["parts"])
        regulator.on_event((event.turn_start if message["role"] == "user" else event.turn_complete)(text))
    for at, step in enumerate(run["steps"]):
        if step["kind"] == "user":
            regulator.on_event(event.turn_start(step["text"]))
        elif step["kind"] == "tool":
            regulator.on_event(event.tool_call(step["name"], step["args"]))
            regulator.on_event(event.tool_result(step["name"], not step["error"], 0))
        elif is_final(run["steps"], at):
            regulator.on_event(event.turn_complete(step["text"]))
        found.append((at, regulator.decide().kind))
    return found


def share(flags: Iterable[bool]) -> str:
    flags = list(flags)
    return f"{fmean(flags):.1%} ({sum(flags):,}/{len(flags):,})"


def table(heads: list[str], lines: Iterable[Iterable[str]]) -> None:
    for line in (heads, ["---"] * len(heads), *lines):
        print(f"| {' | '.join(line)} |")
    print(flush=True)


def tokens(steps: list[dict]) -> int:
    return sum(step["input_tokens"] + step["output_tokens"] for step in steps if step["kind"] == "model")


def stops(runs: list[dict], systems: dict[str, list[Found]]) -> None:
    sources = sorted({run["source"] for run in runs})
    heads, columns = ["Source"], [[*sources, "All"]]
    for name, decisions in systems.items():
        halted, saved = {source: [] for source in sources}, dict.fromkeys(sources, 0.0)
        spent = {
            s: sum(tokens(r["steps"]) for r in runs if r["source"] == s and not r["success"]) for s in saved
        }
        for run, found in zip(runs, decisions, strict=True):
            stop = min((at for at, kind in found if kind == BREAK), default=None)
            if run["success"]:
                halted[run["source"]].append(stop is not None)
            elif stop is not None:
                saved[run["source"]] += tokens(run["steps"][stop + 1 :]) / spent[run["source"]]
        everywhere = [flag for flags in halted.values() for flag in flags]
        heads += [f"Halted, {name}", f"Saved, {name}"]
        columns.append([share(flags) for flags in (*halted.values(), everywhere)])
        columns.append([f"{part:.1%}" for part in (*saved.values(), fmean(saved.values()))])
    table(heads, zip(*columns, strict=True))


def score_runs(data: Path) -> None:
    runs = read(data / "runs")
    systems = {"spanbrake": ours(runs), "noos": [theirs(run) for run in runs]}
    stops(runs, systems)
    answers = [
        (number, at)
        for number, run in enumerate(runs)
        for at in range(len(run["steps"]))
        if run["success"] and is_final(run["steps"], at)
    ]
    rates = [share((at, DRIFT) in found[number] for number, at in answers) for found in systems.values()]
    table(["Drift warnings", *systems], [["Final answers of successful runs", *rates]])


def score_modern(data: Path) -> None:
    runs = read(data / "runs-modern")
    stops(runs, {"spanbrake": ours(runs), "noos": [theirs(run) for run in runs]})


def score_drift(data: Path) -> None:
    rows = read(data / "drift")
    rows += moved(rows)
    runs = [as_run(row) for row in rows]
    systems = {"spanbrake": ours(runs), "noos": [theirs(run) for run in runs]}
    subsets = {f"`{kind}`": [row["kind"] == kind for row in rows] for kind in KINDS}
    for language in sorted({row["lang"] for row in rows}):
        subsets[f"Good answers, {language}"] = [row["lang"] == language and not row["drift"] for row in rows]

    def flagged(decisions: list[Found], subset: list[bool]) -> str:
        return share((1, DRIFT) in found for found, within in zip(decisions, subset, strict=True) if within)

    lines = [
        [name, *(flagged(each, subset) for each in systems.values())] for name, subset in subsets.items()
    ]
    table(["Drift warnings", *systems], lines)


if __name__ == "__main__":
    scores = {"runs": score_runs, "modern": score_modern, "drift": score_drift}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help="runs, modern or drift; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - scores.keys():
        parser.error(f"unknown part {min(unknown)!r}; choose from runs, modern and drift")
    for part in arguments.parts or scores:
        scores[part](arguments.data)
