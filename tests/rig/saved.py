"""Saved traces for the command line's tests, and a way to run it."""

import json
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from spanbrake.collector.cli import main
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

NEW_YEAR = 1_767_225_600
PRICES = "prices:\n  acme-1: {input: 1.00, output: 2.00}\n"


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def words(self):
        """The output with its wrapping and alignment undone."""
        assert self.status == 0, self.err
        return " ".join(self.out.split())


def spanbrake(*arguments):
    out, err, code = StringIO(), StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ending:
            code = ending.code or 0
    if isinstance(code, str):
        return Ran(1, out.getvalue(), code)
    return Ran(code, out.getvalue(), err.getvalue())


def pairs(attributes):
    kinds = {int: "intValue", float: "doubleValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items()]


def span(session, second, attributes, *, failed=False, user=None):
    named = {"gen_ai.conversation.id": session, **({"user.id": user} if user else {})}
    return {
        "traceId": xxh3_128_hexdigest(session.encode()),
        "spanId": xxh3_64_hexdigest(f"{session} {second}".encode()),
        "name": "step",
        "startTimeUnixNano": str((NEW_YEAR + second) * 10**9),
        "endTimeUnixNano": str((NEW_YEAR + second) * 10**9 + 8 * 10**8),
        "attributes": pairs(named | attributes),
        "status": {"code": 2 if failed else 0},
    }


def chat(session, second=0, tokens=(1000, 500), model="acme-1", **options):
    """With the default tokens and `PRICES`, a call of $0.002."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
    }
    return span(session, second, attributes, **options)


def tool(session, second, name="search", arguments='{"q": "x"}', result="nothing", **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": f"call-{second}",
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }
    return span(session, second, attributes, **options)


def looping(session, rounds=10, name="search", start=0, user=None):
    return [
        step
        for second in range(start, start + 2 * rounds, 2)
        for step in (chat(session, second, user=user), tool(session, second + 1, name, user=user))
    ]


def request(spans, service="shop"):
    resource = {"attributes": pairs({"service.name": service})}
    return {
        "resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "test"}, "spans": spans}]}]
    }


def save(path, *batches):
    path.write_text("".join(json.dumps(request(spans)) + "\n" for spans in batches))
    return path


def config(folder, text=""):
    path = folder / "spanbrake.yaml"
    path.write_text(PRICES + text)
    return path
