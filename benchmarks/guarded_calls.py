"""The time that the guard adds to a model call, against the time of the bare call.

The real OpenAI client calls a model on loopback that answers at once. Each request is sent by the bare
client and by each guarded one, in a shuffled order, and the medians of the wall times are compared. The
long prompts are those of an agent that adds a tool call and its result with every step, around 400 KB.
A streamed reply has 200 events of text before its tool call, and is read to its end.
"""

import itertools
import json
import random
import statistics
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI
from opentelemetry.sdk.trace import TracerProvider
from serving import running_sidecar
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import guard
from spanbrake.regulator import Regulator
from workload import PER_USER, prose

SESSIONS, STEPS, EARLIER_STEPS, RESULT_CHARS, EVENTS = 10, 30, 85, 3800, 200


class _Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    message, streams = None, False
    ids = itertools.count()

    def do_POST(self):
        asked = self.rfile.read(int(self.headers["content-length"]))
        usage = {"prompt_tokens": len(asked) // 4, "completion_tokens": 80}
        reply = {"id": f"chatcmpl-{next(self.ids)}", "model": "gpt-4o"}
        choice = {"index": 0, "finish_reason": "tool_calls"}
        if self.streams:
            text = _event(reply | {"choices": [{"index": 0, "delta": {"content": "word "}}], "usage": None})
            body = text * EVENTS + _event(reply | {"choices": [choice | {"delta": self.message}]})
            body += _event(reply | {"choices": [], "usage": usage}) + b"data: [DONE]\n\n"
        else:
            body = json.dumps(
                reply | {"choices": [choice | {"message": self.message}], "usage": usage}
            ).encode()
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream" if self.streams else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _event(fields):
    return b"data: %b\n\n" % json.dumps(fields).encode()


@contextmanager
def _model():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _tool_call(chance):
    function = {"name": "read_file", "arguments": json.dumps({"path": prose(chance, 30)})}
    call = {"id": f"call_{chance.getrandbits(64)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def short_prompts(chance):
    """A new question each time, and the model's request for a tool."""
    for _ in range(STEPS):
        yield [{"role": "user", "content": prose(chance, 500)}], _tool_call(chance)


def long_prompts(chance):
    messages = [
        {"role": "system", "content": prose(chance, 8000)},
        {"role": "user", "content": prose(chance, 500)},
    ]
    for step in range(EARLIER_STEPS + STEPS):
        said = _tool_call(chance)
        if step >= EARLIER_STEPS:
            yield messages, said
        result = {"tool_call_id": said["tool_calls"][0]["id"], "content": prose(chance, RESULT_CHARS)}
        messages = [*messages, said, {"role": "tool", **result}]


def _medians(bare, brakes, kind, prompts):
    """The median seconds of a call, for the bare client and under each brake."""
    chance, seconds = random.Random(1), {name: [] for name in ("bare", *brakes)}
    streams = _Model.streams = kind == "streamed"
    for number in range(SESSIONS):
        caller = {"session": f"{kind}-{number}", "user": "u"}
        clients = [("bare", bare), *((name, guard(bare, brake, **caller)) for name, brake in brakes.items())]
        for messages, _Model.message in prompts(chance):
            chance.shuffle(clients)
            for name, client in clients:
                started = time.perf_counter()
                # The client's check of typed messages takes many times as long, and would flatter the ratio.
                reply = client.chat.completions.create(
                    model="gpt-4o",
                    messages=[],
                    max_tokens=1000,
                    stream=streams,
                    extra_body={"messages": messages},
                )
                if streams:
                    list(reply)
                seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in seconds.items()}


def measure():
    """For each kind of call and each brake: the milliseconds added, and those of the bare call."""
    with _model() as url, running_sidecar(PER_USER) as (_, port):
        processor, provider = RegulatorSpanProcessor(PER_USER), TracerProvider()
        provider.add_span_processor(processor)
        brakes = {
            "memory store": Regulator(PER_USER),
            "default store": processor,
            "sidecar": f"http://127.0.0.1:{port}",
        }
        figures = {}
        for kind, prompts in (
            ("short", short_prompts),
            ("400 KB", long_prompts),
            ("streamed", short_prompts),
        ):
            took = _medians(OpenAI(base_url=url, api_key="none"), brakes, kind, prompts)
            for name in brakes:
                figures[kind, name] = ((took[name] - took["bare"]) * 1000, took["bare"] * 1000)
        provider.shutdown()
    return figures
