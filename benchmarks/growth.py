"""How time and memory grow with the input. Each run is a process of its own (Linux)."""

import multiprocessing
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import redis
from spanbrake.collector.otlp import observations
from spanbrake.regulator import Regulator
from spanbrake.semconv import Reader
from workload import BATCH, GLOBAL, generated

BASE = {"sessions": 100, "steps": 20, "size": 2000}


def tenfold():
    """(CPU, added memory) as multiples of the base run's, for ten times each of its sizes."""
    base = _apart([(BASE,)])[0]
    runs = {name: _apart([(BASE | {name: 10 * value},)])[0] for name, value in BASE.items()}
    pairs = {name: (run, base) for name, run in runs.items()}
    pairs["sessions again"] = (_apart([(BASE | {"sessions": 100 * BASE["sessions"]},)])[0], runs["sessions"])
    return {
        name: (large["cpu"] / small["cpu"], large["added_mib"] / small["added_mib"])
        for name, (large, small) in pairs.items()
    }


def long_session(steps=100_000):
    """Microseconds a span in each tenth of one session, on SQLite."""
    with tempfile.TemporaryDirectory() as folder:
        return _apart([({"sessions": 1, "steps": steps}, f"sqlite:///{folder}/ledger")])[0]["us"]


def ever_new_ids(spans=1_000_000):
    """Resident MiB after each tenth of the spans, with the memory store."""
    return _apart([({"sessions": spans // 10, "steps": 10},)])[0]["mib"]


def stored_bytes(sessions=1000):
    """The file's bytes for each span, and those of each session's own records, which are kept longer."""
    with tempfile.TemporaryDirectory() as folder:
        run = _apart([({"sessions": sessions}, f"sqlite:///{folder}/ledger")])[0]
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        with closing(sqlite3.connect(f"{folder}/ledger")) as db:
            [(own,)] = db.execute("SELECT sum(length(value)) FROM ledger WHERE key GLOB 's*'")
        return size / run["spans"], own / sessions


def replicas(sessions=1000):
    """Spans a second of one process and of two that share a Valkey and a budget; None without a server."""
    if not (program := shutil.which("valkey-server") or shutil.which("redis-server")):
        return None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)
            figures, client = {}, redis.Redis("127.0.0.1", port)
            for count in (1, 2):
                client.execute_command("FLUSHALL SYNC")
                before = client.info()
                shapes = [{"sessions": sessions, "first": 1 + place * sessions} for place in range(count)]
                runs = _apart([(shape, f"redis://127.0.0.1:{port}") for shape in shapes])
                after, spans = client.info(), sum(run["spans"] for run in runs)
                cpu = sum(after[key] - before[key] for key in ("used_cpu_sys", "used_cpu_user"))
                figures[count] = {
                    "spans_a_second": spans / max(run["wall"] for run in runs),
                    "server_us": cpu / spans * 1e6,
                    "bytes": (after["used_memory"] - before["used_memory"]) / spans,
                }
            return figures
        finally:
            server.terminate()


def _apart(runs):
    with ProcessPoolExecutor(len(runs), multiprocessing.get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(_run, *run) for run in runs]]


def _run(shape, store="memory"):
    regulator, reader = Regulator(GLOBAL, store), Reader()
    for request in generated(20, first=10**9):
        regulator.ingest(observations(request, reader))
    regulator.sessions(limit=1)
    total = shape["sessions"] * shape.get("steps", 20)
    requests = generated(**shape)
    if store != "memory":
        requests = list(requests)
    started, before = time.monotonic(), _resident()
    cpu, memory, batch, done = [0] * 10, [0] * 10, [], 0
    for request in requests:
        begun = time.process_time()
        batch += observations(request, reader)
        reading = time.process_time() - begun
        while len(batch) >= BATCH or (batch and done + len(batch) == total):
            begun, tenth = time.process_time(), done * 10 // total
            done += len(regulator.ingest(batch[:BATCH]))
            cpu[tenth] += time.process_time() - begun
            memory[tenth] = _resident()
            del batch[:BATCH]
        cpu.append(reading)
    begun = time.process_time()
    # The store puts off some work until a read, and a short run must not escape it.
    regulator.sessions(limit=1)
    cpu.append(time.process_time() - begun)
    wall = time.monotonic() - started
    regulator.close()
    per_span = [seconds / total * 10 * 1e6 for seconds in cpu[:10]]
    return {
        "cpu": sum(cpu),
        "us": per_span,
        "mib": memory,
        "added_mib": max(memory) - before,
        "spans": total,
        "wall": wall,
    }


def _resident():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
