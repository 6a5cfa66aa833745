"""Run this file as a program to rewrite the table in docs/reference/metrics.md."""

import re
from pathlib import Path

from spanbrake.semconv.metrics import METRICS

PAGE = Path(__file__).parents[2] / "docs/reference/metrics.md"
TABLE = re.compile(r"^\| OpenTelemetry \| Prometheus \|.*?\n\n", re.MULTILINE | re.DOTALL)


def table():
    rows = [("OpenTelemetry", "Prometheus", "Type", "Labels", "Meaning"), ("---",) * 5]
    for each in METRICS:
        rows.append(
            (f"`{each.name}`", f"`{each.prometheus}`", each.kind, ", ".join(each.labels), each.description)
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n"


def test_the_reference_page_holds_the_declaration():
    assert TABLE.search(PAGE.read_text())[0] == table(), "run python tests/semconv/test_metrics.py"


def test_names_are_distinct_and_valid_in_both_systems():
    assert len({metric.prometheus for metric in METRICS}) == len(METRICS)
    for metric in METRICS:
        assert re.fullmatch(r"spanbrake(\.[a-z_]+)+", metric.name)
        assert not {"le", "job", "instance"} & set(metric.labels)
        assert bool(metric.buckets) == (metric.kind == "histogram")


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text()))
