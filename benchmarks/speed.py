"""Every speed figure, each beside its peer in the same run, as a Markdown table.

    python benchmarks/speed.py [SPANS] [--only PART ...]

SPANS is a file of OTLP/JSON lines, or a folder that holds runs/*.jsonl.gz. With neither, agent runs are
generated. Needs Linux and `pip install -e '.[bench]'`.
"""

import argparse
import gc
import os
import tempfile
from functools import cache
from pathlib import Path

import growth
import guarded_calls
import hooks
import processor
import sidecar
import startup
import stopped_list
import turn
import workload


def row(measure, ours, peer, unit, target=""):
    print(
        f"| {measure} | {ours:,.1f} {unit} | {peer:,.1f} {unit} | {ours / peer:.2f} | {target} |", flush=True
    )


def figure(measure, value, target=""):
    print(f"| {measure} | {value} | | | {target} |", flush=True)


@cache
def agent_runs(path):
    requests = workload.read(path) if path else list(workload.generated())
    gc.freeze()  # Collections would otherwise walk the workload, at the expense of whoever allocates.
    return requests


def time_processor(path):
    no_content = workload.generated(1000, content=False)
    growing = workload.generated(6, steps=200, size=2000, history=True)
    for name, added, (in_memory, by_default) in (
        ("agent runs", processor.against_export(agent_runs(path)), (0.75, 1)),
        ("content off", processor.against_export(no_content), (0.5, 1)),
        ("history that grows to 400 KB", processor.against_export(growing, turn=200), (0.3, 0.3)),
    ):
        against = f"Processor ÷ batch export, {name}"
        row(f"{against}, memory store", added["memory"], added["export"], "µs", in_memory)
        row(f"{against}, default store and a budget", added["default"], added["export"], "µs", by_default)
    # Each commit then holds about one span of each run, and so rewrites as many records as it can.
    added = processor.against_export(workload.interleaved(agent_runs(path)), turn=workload.BATCH)
    for store in ("memory", "default"):
        row(f"Processor ÷ batch export, 512 runs at once, {store} store", added[store], added["export"], "µs")
    row("Processor on a plain span ÷ the bare SDK span", *processor.on_plain_spans(), "µs", 0.2)


def time_sidecar(path):
    batches = workload.rebatch(agent_runs(path))
    genai, plain = sidecar.on_protobuf(batches), sidecar.on_protobuf(workload.plain_batches(40))
    mixed = sidecar.on_protobuf(workload.rebatch(workload.interleaved(agent_runs(path))))
    for name, figures, target in (
        ("agent runs", genai, 12),
        ("512 runs at once", mixed, ""),
        ("plain spans", plain, 1.5),
    ):
        ours, parsing = figures["us_per_span"], figures["floor_us_per_span"]
        row(f"Sidecar ÷ parsing into dicts, {name}", ours, parsing, "µs", target)
        rate, memory = figures["spans_per_cpu_second"], figures["peak_mib"]
        figure(f"Sidecar, {name}", f"{rate:,.0f} spans a CPU second, {memory:.0f} MiB resident")
    row(
        "Sidecar, OTLP/JSON ÷ protobuf",
        sidecar.on_json(batches)["us_per_span"],
        genai["us_per_span"],
        "µs",
        2,
    )
    row("`check`'s p99 latency under load ÷ idle", *sidecar.check_latency(batches)["p99"], "ms", 5)


def time_guard(_):
    targets = {"default store": 0.75, "sidecar": 2}
    for (kind, brake), times in guarded_calls.measure().items():
        row(
            f"Latency added by the guard ÷ a bare call, {kind}, {brake}",
            *times,
            "ms",
            targets.get(brake, ""),
        )


def time_hooks(_):
    for size in (2, 100):
        times = hooks.measure(size * 1000)
        check = times.pop("check")
        for event, taken in times.items():
            row(f"A `{event}` hook's latency ÷ an idle `check`, {size} KB results", taken, check, "ms", 1.5)


def time_text(_):
    on_and_off = processor.span_end(workload.summaries(60, 200_000))
    row("`span.end()` after a 200 KB message, drift on ÷ off", *on_and_off, "ms", 4)
    batches = workload.rebatch(workload.summaries(5 * workload.BATCH, 20_000))
    rate = sidecar.on_protobuf(batches)["spans_per_cpu_second"]
    figure("Sidecar, 20 KB documents", f"{rate:,.0f} spans a CPU second", "1,000")
    for quantile, times in sidecar.check_latency(batches).items():
        row(f"`check`'s {quantile} latency during 20 KB documents ÷ idle", *times, "ms", 5)
    for name, text in (("English", turn.english), ("made-up words", workload.prose)):
        turns = turn.measure(text)
        row(f"A whole turn ÷ `noos`, {name}", turns["spanbrake"], turns["noos"], "µs", 2)


def time_stopped_list(_):
    row("`sessions --stopped` ÷ `sessions`, at 100,000 sessions", *stopped_list.measure(), "ms", 2)


def time_startup(_):
    row("Importing and building the processor ÷ importing the SDK", *startup.measure(), "ms", 3)


def time_growth(_):
    for name, (cpu, memory) in growth.tenfold().items():
        figure(f"Ten times the {name}", f"{cpu:.1f} times the CPU, {memory:.1f} times the added memory", 10)
    first, *_, last = growth.long_session()
    row("One session of 100,000 steps, a span in the last tenth ÷ in the first", last, first, "µs")
    first, *_, last = growth.ever_new_ids()
    row("A million spans with new ids, resident after the last tenth ÷ the first", last, first, "MiB")
    figure("SQLite", "{:.0f} bytes a span, which includes {:.0f} a session".format(*growth.stored_bytes()))
    for count, figures in (growth.replicas() or {}).items():
        server = f"the server takes {figures['server_us']:.0f} µs and {figures['bytes']:.0f} bytes a span"
        figure(
            f"Processes on one Valkey: {count}", f"{figures['spans_a_second']:,.0f} spans a second; {server}"
        )


PARTS = {
    "processor": time_processor,
    "sidecar": time_sidecar,
    "guard": time_guard,
    "hooks": time_hooks,
    "text": time_text,
    "stopped": time_stopped_list,
    "startup": time_startup,
    "growth": time_growth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("spans", nargs="?", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as state:
        # No real ledger or config may be touched.
        os.environ |= {"XDG_STATE_HOME": state, "SPANBRAKE_STORE": "", "SPANBRAKE_CONFIG": ""}
        print("| CPU, unless stated | spanbrake | Peer | Ratio | Target |\n|---|---|---|---|---|")
        for part in arguments.only:
            PARTS[part](arguments.spans)
