"""A hook's answer against an idle `check`, in turns on one `spanbrake serve` with the default store."""

import json
import statistics
import time
from collections import defaultdict

from serving import JSON, connect, post, running_sidecar
from workload import PER_USER

ROUNDS = 600
PROMPT = "Find out why the invoice totals of order {} are a cent short, fix it, and add a test."


def measure(result_bytes):
    """The median milliseconds of `check` and of each kind of hook."""
    times = defaultdict(list)
    with running_sidecar(PER_USER) as (_, port):
        connection = connect(port)

        def timed(kind, path, payload):
            body, headers = json.dumps(payload), {"spanbrake-attributes": "user.id=ana"}
            started = time.perf_counter()
            connection.request("POST", path, body, headers)
            reply = connection.getresponse()
            answer = reply.read()
            times[kind].append(time.perf_counter() - started)
            assert reply.status == 200, answer
            return json.loads(answer)

        def hook(event, number, **fields):
            payload = {"session_id": f"agent-{number // 100}", "hook_event_name": event, **fields}
            assert timed(event, "/v1/hooks/claude-code", payload) == {}

        for number in range(ROUNDS):
            asked = {"session": f"asker-{number // 100}", "user": "bo", "model": "gpt-4o-mini"}
            admitted = timed("check", "/v1/check", asked | {"input_tokens": 2000})
            post(connection, "/v1/release", json.dumps({"reservation": admitted["reservation"]}), JSON)
            if number % 10 == 0:
                hook("UserPromptSubmit", number, prompt=PROMPT.format(number))
            tool = {"tool_name": "Bash", "tool_use_id": f"call-{number}"}
            tool["tool_input"] = {"command": f"cat part_{number}.py"}
            line = f"total_{number} = round(price * {number}, 2)\n"
            hook("PreToolUse", number, **tool)
            hook("PostToolUse", number, **tool, tool_response={"stdout": line * (result_bytes // len(line))})
    return {kind: statistics.median(taken) * 1000 for kind, taken in times.items()}
