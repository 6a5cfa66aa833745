"""A real `spanbrake serve` in a process of its own, and a plain HTTP client for it (Linux)."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROTOBUF, JSON = "application/x-protobuf", "application/json"


def cpu_seconds(process):
    """Of all its threads, from the process's own CPU clock, which is finer than /proc's ticks."""
    return time.clock_gettime((~process.pid << 3) | 2)


def connect(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=120)


def post(connection, path, body, kind):
    connection.request("POST", path, body, {"content-type": kind})
    reply = connection.getresponse()
    data = reply.read()
    if reply.status != 200:
        raise RuntimeError(f"{path}: {reply.status} {data!r}")
    return data


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def running_sidecar(config=None, *, forward=False):
    """Gives the process and its HTTP port. With `forward`, a backend on loopback takes all that it sends."""
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as sink:
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        Path(folder, "config.yaml").write_text(json.dumps(config or {}))
        command = [sys.executable, "-c", "from spanbrake.collector.cli import main; main()", "serve"]
        command += [
            "--config=config.yaml",
            *(f"--{port}=127.0.0.1:0" for port in ("grpc", "http", "metrics")),
        ]
        command += [f"--forward=http://127.0.0.1:{sink.server_port}"] * forward
        env = {name: value for name, value in os.environ.items() if not name.startswith("SPANBRAKE_")}
        env["XDG_STATE_HOME"] = folder
        with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = ""
                while not (found := re.search(r"http=http://127.0.0.1:(\d+)", said)):
                    if not (line := process.stderr.readline()):
                        raise RuntimeError(f"the sidecar did not start: {said}")
                    said += line
                yield process, int(found[1])
            finally:
                process.terminate()
                process.communicate()
                sink.shutdown()
