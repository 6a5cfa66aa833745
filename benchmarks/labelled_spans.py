"""Labelled runs and answers as the spans that an instrumented agent would have sent. No label is in them."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

EPOCH_SECONDS = 1_767_225_600
STEP_SECONDS = 3
STATUS_ERROR = 2


def is_final(steps: list[dict], at: int) -> bool:
    """Whether a step is a model's reply that asks for no tool."""
    return steps[at]["kind"] == "model" and not _tools_after(steps, at)


def as_run(row: dict) -> dict:
    """A drift row as a run of one model call, which follows the conversation so far."""
    return {
        "before": [_message(message["role"], message["content"]) for message in row["history"]],
        "steps": [
            {"kind": "user", "text": row["task"]},
            {"kind": "model", "text": row["answer"], "input_tokens": 100, "output_tokens": 100},
        ],
    }


def write(runs: list[dict], path: Path, start: int = EPOCH_SECONDS) -> None:
    """Run `n` becomes session `n`. The last four bytes of a span's id are its step."""
    with path.open("w") as file:
        for number, run in enumerate(runs):
            edges = _edges(run["steps"], start)
            spans = [_span(number, at, run["steps"][at], fields, edges) for at, fields in _attributes(run)]
            file.write(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n")


def _edges(steps: list[dict], start: int) -> list[int]:
    """When the first step starts and each step ends, in nanoseconds: as recorded, if the run has times."""
    if all("time" in step for step in steps):
        seconds = [step["time"] for step in (steps[0], *steps)]
    else:
        seconds = [at * STEP_SECONDS for at in range(len(steps) + 1)]
    return [start * 10**9 + int(second * 1e9) + 2 * at for at, second in enumerate(seconds)]


def _span(number: int, at: int, step: dict, fields: dict, edges: list[int]) -> dict:
    return {
        "traceId": (number + 1).to_bytes(16).hex(),
        "spanId": ((number + 1).to_bytes(4) + at.to_bytes(4)).hex(),
        "name": fields["operation.name"],
        "startTimeUnixNano": edges[at],
        "endTimeUnixNano": max(edges[at], edges[at + 1] - 1),
        "status": {"code": STATUS_ERROR} if step.get("error") else {},
        "attributes": [
            {"key": f"gen_ai.{key}", "value": {"intValue" if type(value) is int else "stringValue": value}}
            for key, value in (fields | {"conversation.id": str(number)}).items()
        ],
    }


def _attributes(run: dict) -> Iterator[tuple[int, dict]]:
    """A prompt holds what the user and the agent have said, and only the latest round of tools."""
    steps, spoken, latest_round = run["steps"], list(run.get("before", ())), []
    for at, step in enumerate(steps):
        if step["kind"] == "user":
            spoken.append(_message("user", step["text"]))
            latest_round = []
        elif step["kind"] == "model":
            calls = [
                {"type": "tool_call", "id": f"call_{n}", "name": tool["name"], "arguments": tool["args"]}
                for n, tool in enumerate(_tools_after(steps, at), at + 1)
            ]
            reply = _message("assistant", step["text"], *calls)
            output = reply | {"finish_reason": "tool_call" if calls else "stop"}
            chat = {
                "operation.name": "chat",
                "provider.name": "openai",
                "request.model": "gpt-4o-mini",
                "usage.input_tokens": step["input_tokens"],
                "usage.output_tokens": step["output_tokens"],
                "input.messages": json.dumps(spoken + latest_round),
                "output.messages": json.dumps([output]),
            }
            yield at, chat
            latest_round = []
            (latest_round if calls else spoken).append(reply)
        else:
            response = {"type": "tool_call_response", "id": f"call_{at}", "response": step["result"]}
            latest_round.append(_message("tool", "", response))
            execution = {
                "operation.name": "execute_tool",
                "tool.name": step["name"],
                "tool.call.id": f"call_{at}",
                "tool.call.arguments": step["args"],
                "tool.call.result": step["result"],
            }
            yield at, execution


def _tools_after(steps: list[dict], at: int) -> list[dict]:
    return list(takewhile(lambda step: step["kind"] == "tool", steps[at + 1 :]))


def _message(role: str, text: str, *parts: dict) -> dict:
    return {"role": role, "parts": [{"type": "text", "content": text}, *parts] if text else list(parts)}
