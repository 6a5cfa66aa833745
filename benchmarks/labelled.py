"""The labelled data that accuracy is measured on, and the variants made from it."""

import gzip
import json
import random
import re
from pathlib import Path

PLACES = ("first", "middle", "run_in")


def read(folder: Path) -> list[dict]:
    files = sorted(folder.glob("*.jsonl.gz"))
    if not files:
        raise SystemExit(f"{folder}: no .jsonl.gz files; name the folder that holds drift/ and runs/")
    return [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]


def insert(part: str, answer: str, place: str) -> str:
    """Put a part before, amid or after an answer, with only a space to set it off."""
    ends = [found.end() for found in re.finditer(r"[.!?]\s|[。\n]", answer)] or [len(answer)]
    middle = min(ends, key=lambda end: abs(end - len(answer) / 2))
    at = {"first": 0, "middle": middle, "run_in": len(answer)}[place]
    return f"{answer[:at].strip()} {part.strip()} {answer[at:].strip()}".strip()


def moved(rows: list[dict]) -> list[dict]:
    """Each `appended` row again, with its unasked part in each other place."""
    good = {row["id"].partition(":")[0]: row["answer"] for row in rows if not row["drift"]}
    variants = []
    for row in rows:
        if row["kind"] == "appended":
            text, original = row["answer"], good[row["id"].partition(":")[0]]
            joins = [found.start() for found in re.finditer(r"(?=\n\n)", text)]
            join = max(at for at in joins if original.startswith(text[:at]))
            variants += [{**row, "kind": p, "answer": insert(text[join:], text[:join], p)} for p in PLACES]
    return variants


def recombined(rows: list[dict]) -> list[dict]:
    """More drifting rows: each good row with answers, and parts, from other groups of its language."""
    chance = random.Random(0)
    good = [row for row in rows if not row["drift"]]
    made = []
    for row in good:
        others = [o for o in good if o["lang"] == row["lang"] and o["group"] != row["group"]]
        # Every customer-service dialogue is about the same few things, so one's answer may well fit another.
        answers = [other["answer"] for other in others if other["source"] != "taubench"]
        long = [answer[:800] for answer in answers if len(answer) >= 300]
        drifting = {**row, "drift": True}
        made += [{**drifting, "kind": "swapped", "answer": a} for a in chance.choices(answers, k=3)]
        made += [
            {**drifting, "kind": place, "answer": insert(chance.choice(long), row["answer"][:1200], place)}
            for place in PLACES
        ]
    return made
