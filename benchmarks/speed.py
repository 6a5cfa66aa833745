"""Every speed figure, each beside its peer in the same run. Needs Linux and `pip install '.[bench]'`.

python benchmarks/speed.py [TRACES.jsonl]
"""

import gc
import sys

import growth
import processor
import sidecar
import turn
import workload


def row(measure, ours, peer, target, unit="µs"):
    print(
        f"{measure:52} {ours:7.1f} {unit} / {peer:6.1f} {unit} = {ours / peer:5.2f}   target {target}",
        flush=True,
    )


def main(path=None):
    requests = workload.read(path) if path else list(workload.generated())
    gc.freeze()  # Collections would otherwise walk the workload, at the expense of whoever allocates.

    added = processor.measure(requests)
    row("Processor, memory store / batch export", added["memory"], added["export"], 0.75)
    row("Processor, default store and budget / batch export", added["default"], added["export"], 1)
    row("Processor on a plain span / the bare SDK span", added["plain"], added["plain_bare"], 0.2)

    served = sidecar.measure(requests)
    genai, plain, as_json, check = (served[name] for name in ("genai", "plain", "json", "check"))
    row("Sidecar / parsing into dicts", genai["us_per_span"], genai["floor_us_per_span"], 8)
    row("Sidecar on plain spans / parsing into dicts", plain["us_per_span"], plain["floor_us_per_span"], 1.5)
    row("Sidecar, OTLP/JSON / protobuf", as_json["us_per_span"], as_json["protobuf_us_per_span"], 2)
    row("check, p99 under load / idle", check["p99_ms"], check["idle_p99_ms"], 5, "ms")

    for name, text in (("English", turn.english), ("made-up words", workload.prose)):
        turns = turn.measure(text)
        row(f"A whole turn, {name} / noos", turns["spanbrake"], turns["noos"], 2)

    print()
    for name, figures in (("GenAI", genai), ("plain", plain)):
        rate, memory = figures["spans_per_cpu_second"], figures["peak_mib"]
        print(f"Sidecar: {rate:,.0f} {name} spans a second per core, {memory:.0f} MiB resident")
    for name, (cpu, memory) in growth.tenfold().items():
        print(f"Ten times the {name}: {cpu:.1f} times the CPU, {memory:.1f} times the added memory")
    print("One session of 100,000 steps, µs a span by tenth:", *(f"{us:.0f}" for us in growth.long_session()))
    print("A million spans with new ids, MiB by tenth:", *(f"{mib:.0f}" for mib in growth.ever_new_ids()))
    print(
        "SQLite: {:.0f} bytes a span, which includes {:.0f} for each session".format(*growth.stored_bytes())
    )
    for count, figures in (growth.replicas() or {}).items():
        print(
            f"{count} on one Valkey: {figures['spans_a_second']:,.0f} spans a second; "
            f"the server takes {figures['server_us']:.0f} µs and {figures['bytes']:.0f} bytes a span"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
