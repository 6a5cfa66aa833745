"""A hook's answer against an idle `check`, in turns on one `spanbrake serve` with the default store.

python benchmarks/hooks.py
"""

import json
import statistics
import time
from collections import defaultdict

from sidecar import JSON, _connect, _cpu_seconds, _post, running_sidecar

ROUNDS = 600
CONFIG = {"budgets": [{"name": "daily", "per": "user", "usd": 10**6, "window": "day"}]}
PROMPT = "Find out why the invoice totals of order {} are a cent short, fix it, and add a test."


def measure(result_bytes):
    times = defaultdict(lambda: defaultdict(list))
    with running_sidecar(False, CONFIG) as (process, port):
        connection = _connect(port)

        def timed(kind, path, payload):
            body, headers = json.dumps(payload), {"spanbrake-attributes": "user.id=ana"}
            started, cpu = time.perf_counter(), _cpu_seconds(process)
            connection.request("POST", path, body, headers)
            reply = connection.getresponse()
            answer = reply.read()
            times["latency"][kind].append(time.perf_counter() - started)
            times["sidecar CPU"][kind].append(_cpu_seconds(process) - cpu)
            assert reply.status == 200, answer
            return json.loads(answer)

        def hook(event, number, **fields):
            payload = {"session_id": f"agent-{number // 100}", "hook_event_name": event, **fields}
            assert timed(event, "/v1/hooks/claude-code", payload) == {}

        for number in range(ROUNDS):
            asked = {"session": f"asker-{number // 100}", "user": "bo", "model": "gpt-4o-mini"}
            admitted = timed("check", "/v1/check", asked | {"input_tokens": 2000})
            _post(connection, "/v1/release", json.dumps({"reservation": admitted["reservation"]}), JSON)
            if number % 10 == 0:
                hook("UserPromptSubmit", number, prompt=PROMPT.format(number))
            tool = {"tool_name": "Bash", "tool_use_id": f"call-{number}"}
            tool["tool_input"] = {"command": f"cat part_{number}.py"}
            line = f"total_{number} = round(price * {number}, 2)\n"
            hook("PreToolUse", number, **tool)
            hook("PostToolUse", number, **tool, tool_response={"stdout": line * (result_bytes // len(line))})
    return {clock: _ratios(taken) for clock, taken in times.items()}


def _ratios(times):
    """The median milliseconds of `check`, and each kind of hook's median over that."""
    check = statistics.median(times.pop("check"))
    ratios = {kind: round(statistics.median(taken) / check, 2) for kind, taken in times.items()}
    return {"check_ms": round(check * 1000, 2), **ratios}


if __name__ == "__main__":
    print(json.dumps({f"{size // 1000} KB results": measure(size) for size in (2000, 100_000)}, indent=2))
