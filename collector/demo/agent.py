"""A small instrumented agent whose model follows a script."""

import json
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind, StatusCode, Tracer

from ...guard import SidecarClient, guarded_call

_MAX_OUTPUT = 200


class ToolStep(NamedTuple):
    """The tool that the model asks for, and what comes back."""

    tool: str
    arguments: dict[str, str]
    result: str
    failed: bool = False


class AgentScript(NamedTuple):
    """A task, and all that the model does about it."""

    task: str
    steps: Sequence[ToolStep]
    answer: str
    provider: str = "openai"
    model: str = "gpt-4o"
    system_tokens: int = 2000
    cache_read_tokens: int | None = None
    """What each call reports, if it reports that at all."""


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
                self._chat(script, type="tool_call", id=call_id, name=step.tool, arguments=step.arguments)
                self._use_tool(step, call_id)
            self._chat(script, type="text", content=script.answer)

    def _chat(self, script: AgentScript, **part: object) -> None:
        tokens_in, tokens_out = script.system_tokens + 400 * len(self._messages), 80
        reply, response_id = _message("assistant", **part), uuid.uuid4().hex
        asking = self._brake and guarded_call(
            self._brake,
            script.model,
            input_tokens=tokens_in,
            max_output_tokens=_MAX_OUTPUT,
            provider=script.provider,
        )
        with asking or nullcontext() as call:
            model = call.model if call else script.model
            attributes = {
                "gen_ai.provider.name": script.provider,
                "gen_ai.request.model": model,
                "gen_ai.response.id": response_id,
                "gen_ai.usage.input_tokens": tokens_in,
                "gen_ai.usage.output_tokens": tokens_out,
                "gen_ai.input.messages": json.dumps(self._messages),
                "gen_ai.output.messages": json.dumps([reply]),
            }
            if script.cache_read_tokens is not None:
                attributes["gen_ai.usage.cache_read.input_tokens"] = script.cache_read_tokens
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
