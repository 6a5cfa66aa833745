"""Scripted agents, traced with the real SDK and exporter, that fill every dashboard. No model is called.

python deploy/traffic.py [--once]
It reads OTEL_EXPORTER_OTLP_ENDPOINT (by default http://localhost:4318) and SPANBRAKE_TOKEN.
"""

import argparse
import json
import os
import random
import time
import uuid
from contextlib import contextmanager, suppress

import httpx
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode

ENDPOINT = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:4318").rstrip("/")
HEADERS = {"authorization": f"Bearer {token}"} if (token := os.environ.get("SPANBRAKE_TOKEN")) else {}
MODELS = {
    "support": ("openai", "gpt-4o-mini"),
    "research": ("anthropic", "claude-sonnet-4-5"),
    "coding": ("openai", "gpt-5"),
}
TASK = "Where is my order of two blue kettles, and when will the parcel be delivered to my address?"
ANSWER = "Your order of two blue kettles has shipped, and the parcel will be delivered to you on Friday."
ASIDE = (
    "Sourdough needs a lively starter, strong flour and patience. Fold the dough every half hour, let it "
    "rise overnight somewhere cold, then bake it in a very hot covered pot until the crust turns dark. "
    "Cool each loaf on a rack before slicing, and keep leftover bread wrapped in linen."
)


class Run:
    """One agent's run, which begins a little in the past so that its steps can take scripted time."""

    def __init__(self, providers, service):
        self.tracer = providers[service].get_tracer("spanbrake.traffic")
        self.provider, self.model = MODELS[service]
        self.now = time.time_ns() - 90 * 10**9
        self.messages = [{"role": "user", "parts": [{"type": "text", "content": TASK}]}]

    @contextmanager
    def span(self, operation, subject, attributes, seconds=0.0, error=None):
        attributes = {"gen_ai.operation.name": operation, **attributes}
        with self.tracer.start_as_current_span(
            f"{operation} {subject}", attributes=attributes, start_time=self.now, end_on_exit=False
        ) as span:
            yield span
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR, error)
        self.now += int(seconds * 10**9)
        span.end(self.now)

    def chat(self, part=None, *, prompt=4000, usage=None, error=None):
        attributes = {
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.model,
            "gen_ai.input.messages": json.dumps(self.messages),
        }
        if part:
            self.messages.append({"role": "assistant", "parts": [part]})
            attributes["gen_ai.output.messages"] = json.dumps(self.messages[-1:])
            attributes["gen_ai.response.id"] = uuid.uuid4().hex
            counts = self._usage(prompt) if usage is None else usage
            attributes |= {f"gen_ai.usage.{name}": count for name, count in counts.items()}
        with self.span("chat", self.model, attributes, random.lognormvariate(0, 0.5), error):
            pass

    def tool(self, name, arguments, result, *, error=None, prompt=4000):
        call = uuid.uuid4().hex
        self.chat({"type": "tool_call", "id": call, "name": name, "arguments": arguments}, prompt=prompt)
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call,
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": result,
        }
        with self.span("execute_tool", name, attributes, 0.2, error):
            reply = {"type": "tool_call_response", "id": call, "response": result}
            self.messages.append({"role": "tool", "parts": [reply]})

    def answer(self, text=ANSWER, **options):
        logprobs = [{"token": f"{word} ", "logprob": -random.expovariate(6)} for word in text.split()]
        self.chat({"type": "text", "content": text, "logprobs": logprobs}, **options)

    def _usage(self, prompt):
        prompt += random.randrange(500)
        return {
            "input_tokens": prompt,
            "cache_read.input_tokens": 2048,
            "cache_creation.input_tokens": 512 if self.provider == "anthropic" else 0,
            "output_tokens": random.randrange(150, 400),
            "reasoning.output_tokens": 128 if self.model == "gpt-5" else 0,
        }


def healthy(run, root):
    run.tool("find_order", {"order": random.randrange(10**6)}, "shipped, due on Friday")
    run.answer()
    score = {"gen_ai.evaluation.name": "judge", "gen_ai.evaluation.score.value": random.uniform(0.6, 1)}
    root.add_event("gen_ai.evaluation.result", score, run.now)


def retried(run, root):
    run.chat(error="RateLimitError")
    healthy(run, root)


def drifting(run, _):
    run.answer(ASIDE)


def looping(run, _):
    for _ in range(10):
        run.tool("search_docs", {"query": "delivery times"}, "no results")


def failing(run, _):
    for attempt in range(45):
        run.tool("run_tests", {"seed": attempt}, "permission denied", error="PermissionError")


def overspending(run, _):
    for page in range(6):
        run.tool("read_archive", {"page": page}, f"page {page} of the archive", prompt=80_000)


def unpriced(run, _):
    run.provider, run.model = "acme", "acme-large"
    run.answer()


def unmetered(run, _):
    run.answer(usage={})


def unread(run, _):
    with run.tracer.start_as_current_span("acme.complete", attributes={"acme.promptTokens": 900}):
        pass


def garbled(run, _):
    run.answer(usage={"input_tokens": 900, "output_tokens": "many"})
    with suppress(httpx.HTTPError):
        headers = HEADERS | {"content-type": "application/json"}
        httpx.post(f"{ENDPOINT}/v1/traces", content="{not OTLP", headers=headers)


# Each script, its service, whether it names a user, and how often it runs.
MIX = [
    *((healthy, service, True, 100) for service in MODELS),
    (healthy, "support", False, 10),
    (retried, "coding", True, 10),
    (drifting, "support", True, 6),
    (looping, "support", True, 3),
    (failing, "coding", True, 2),
    (overspending, "research", True, 1),
    (unpriced, "research", True, 6),
    (unmetered, "support", True, 4),
    (unread, "coding", True, 1),
    (garbled, "support", True, 1),
]


def play(providers, script, service, has_user, _):
    run, user = Run(providers, service), random.randrange(8)
    names = {
        "gen_ai.conversation.id": f"{script.__name__}-{uuid.uuid4().hex[:8]}",
        "gen_ai.agent.name": f"{service}-agent",
        "tenant.id": ("acme", "globex", "initech")[user % 3],
    }
    with run.span("invoke_agent", service, names | ({"user.id": f"user-{user}"} if has_user else {})) as root:
        script(run, root)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--once", action="store_true", help="run each script once, then stop")
    once = parser.parse_args().once
    providers = {name: TracerProvider(resource=Resource.create({"service.name": name})) for name in MODELS}
    for provider in providers.values():
        exporter = OTLPSpanExporter(f"{ENDPOINT}/v1/traces", headers=HEADERS)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
    for entry in MIX:
        play(providers, *entry)
    while not once:
        time.sleep(random.expovariate(1))
        play(providers, *random.choices(MIX, [entry[-1] for entry in MIX])[0])
    for provider in providers.values():
        provider.shutdown()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
