"""A small instrumented agent whose model follows a script."""

import json
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind, StatusCode, Tracer

from ...guard import SidecarClient, guarded_call

_MODEL = "gpt-4o"
_MAX_OUTPUT = 200


class ToolStep(NamedTuple):
    """The tool that the model asks for, and what comes back."""

    tool: str
    arguments: dict[str, str]
    result: str
    failed: bool = False


class AgentScript(NamedTuple):
    task: str
    steps: Sequence[ToolStep]
    answer: str


class ScriptedAgent:
    """With a `brake`, it asks before each model call, and `run` may raise `BrakeError`."""

    def __init__(self, tracer: Tracer, session: str, user: str, brake: SidecarClient | None = None) -> None:
        self._tracer, self._brake = tracer, brake
        self._session, self._user = session, user
        self._messages: list[dict[str, Any]] = []

    def run(self, script: AgentScript) -> None:
        with self._span("invoke_agent", "support", {}):
            self._messages = [_message("user", type="text", content=script.task)]
            for number, step in enumerate(script.steps):
                call_id = f"call_{number}"
                self._chat(type="tool_call", id=call_id, name=step.tool, arguments=step.arguments)
                self._use_tool(step, call_id)
            self._chat(type="text", content=script.answer)

    def _chat(self, **part: object) -> None:
        tokens_in, tokens_out = 2000 + 400 * len(self._messages), 80
        reply, response_id = _message("assistant", **part), uuid.uuid4().hex
        asking = self._brake and guarded_call(
            self._brake, _MODEL, input_tokens=tokens_in, max_output_tokens=_MAX_OUTPUT, provider="openai"
        )
        with asking or nullcontext() as call:
            model = call.model if call else _MODEL
            attributes = {
                "gen_ai.provider.name": "openai",
                "gen_ai.request.model": model,
                "gen_ai.response.id": response_id,
                "gen_ai.usage.input_tokens": tokens_in,
                "gen_ai.usage.output_tokens": tokens_out,
                "gen_ai.input.messages": json.dumps(self._messages),
                "gen_ai.output.messages": json.dumps([reply]),
            }
            with self._span("chat", model, attributes, SpanKind.CLIENT):
                self._messages.append(reply)
            if call:
                call.record(tokens_in, tokens_out, response_id=response_id)

    def _use_tool(self, step: ToolStep, call_id: str) -> None:
        attributes = {
            "gen_ai.tool.name": step.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(step.arguments),
            "gen_ai.tool.call.result": step.result,
        }
        with self._span("execute_tool", step.tool, attributes) as span:
            if step.failed:
                span.set_status(StatusCode.ERROR, step.result)
        self._messages.append(_message("tool", type="tool_call_response", id=call_id, response=step.result))

    def _span(
        self, operation: str, name: str, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ):
        common = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": self._session,
            "user.id": self._user,
        }
        return self._tracer.start_as_current_span(
            f"{operation} {name}", kind=kind, attributes=common | attributes
        )


def _message(role: str, **part: object) -> dict[str, Any]:
    return {"role": role, "parts": [part]}
