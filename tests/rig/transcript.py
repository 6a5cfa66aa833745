"""An agent that keeps its real list of messages, and reports each step as the conventions' spans."""

import json

from spanbrake.regulator.events import SECOND
from spanbrake.semconv import RawSpan, Reader

from .agent import Stage


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}] if content else []}


class Transcript:
    """A model call takes two seconds, and a tool 0.3 unless told otherwise."""

    def __init__(self, stage=None, system="You are a careful agent.", *, tool_spans=True, parent=""):
        self.stage, self.system, self.tool_spans, self.parent = stage or Stage(), system, tool_spans, parent
        self.messages, self.tokens, self._reader = [], 1000, Reader()

    def user(self, content, *more_parts):
        self.messages.append(text("user", content))
        self.messages[-1]["parts"] += more_parts
        return self

    def say(self, content):
        self._model(text("assistant", content), "stop", 50 if content else 2)
        return self

    def call(self, *calls):
        """A reply with these (name, arguments). Returns their ids."""
        ids = [f"call_{next(self.stage.ids)}" for _ in calls]
        parts = [
            {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
            for call_id, (name, arguments) in zip(ids, calls, strict=True)
        ]
        self._model({"role": "assistant", "parts": parts}, "tool_call", 50)
        return ids

    def result(self, call_id, name, arguments, result, *, failed=False, seconds=0.3, tokens=100):
        if self.tool_spans:
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": json.dumps(arguments),
                "gen_ai.tool.call.result": result if isinstance(result, str) else json.dumps(result),
            }
            self._span(attributes, seconds, failed)
        else:
            self.stage.wait(seconds)
        part = {"type": "tool_call_response", "id": call_id, "response": result}
        self.messages.append({"role": "tool", "parts": [part]})
        self.tokens += tokens
        return self

    def tool(self, name, arguments, result, *, times=1, **how):
        for _ in range(times):
            self.result(*self.call((name, arguments)), name, arguments, result, **how)
        return self

    def fail(self, name, arguments, error, **how):
        return self.tool(name, arguments, error, failed=True, **how)

    def wait(self, seconds):
        self.stage.wait(seconds)
        return self

    def sub_agent(self, task, system=None):
        parent = f"{next(self.stage.ids):016x}"
        return Transcript(self.stage, system or self.system, tool_spans=self.tool_spans, parent=parent).user(
            task
        )

    def _model(self, reply, finish, output_tokens):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4.1",
            "gen_ai.response.finish_reasons": [finish],
            "gen_ai.usage.input_tokens": self.tokens,
            "gen_ai.usage.output_tokens": output_tokens,
            "gen_ai.system_instructions": json.dumps(text("system", self.system)["parts"]),
            "gen_ai.input.messages": json.dumps(self.messages),
            "gen_ai.output.messages": json.dumps([reply]),
        }
        self._span(attributes, 2)
        self.messages.append(reply)
        self.tokens += output_tokens

    def _span(self, attributes, seconds, failed=False):
        stage = self.stage
        if not stage.trace:
            stage.new_trace()
        start, end = stage.now, stage.now + int(seconds * SECOND)
        ids = (stage.trace, f"{next(stage.ids):016x}", self.parent or stage.root)
        if not stage.late:
            attributes["gen_ai.conversation.id"] = stage.session
        stage.now = end + SECOND // 100
        stage.send(self._reader.span(RawSpan(*ids, "step", start, end, attributes, {}, failed=failed)))
