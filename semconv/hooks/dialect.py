"""What the agents' hooks have in common: the payload's fields, and the wording of an answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final, Literal

from ...regulator.decisions import COST_CAP, OPERATOR_STOP, AnyDecision, DegradeModel, GuardrailBlock
from ...regulator.events import ToolCall, ToolResult, TurnComplete, TurnStart
from ...regulator.hooks import HookReport, HookVerdict
from ..providers.advice import advice_text
from ..providers.bodies import Body
from ..values import content, duration, is_map, label

Moment = Literal["prompt", "call", "result", "end"]
"""Before a prompt is sent, before a tool runs, after it has run, and when the turn has ended.

The last tells the detectors nothing. It shows that usage is due, and any outage during the turn's last call.
"""

_HOW_TO_GO_ON: Final = {
    COST_CAP: "An operator can raise it with `spanbrake limit` or `spanbrake credit`.",
    OPERATOR_STOP: "An operator can do that with `spanbrake lift`.",
}
_NO_USAGE: Final = (
    "spanbrake has had no usage for this session under your name, so no cap applies to it. {restart} "
    "This notice then ends after the next answer. If it does not, run `spanbrake connect {agent}`."
)


class HookPayloadError(ValueError):
    """The body is not a hook's payload. The message names the field."""


@dataclass(frozen=True)
class HookDialect:
    """One agent's hooks."""

    agent: str
    """Its name in the endpoint's path and on the command line."""
    events: Mapping[str, Moment]
    shell_tool: str
    read_result: Callable[[Body], tuple[str | None, bool]]
    """From a payload to the tool's result and whether it failed."""
    stop: Callable[[str, str], Body]
    """From an event's name and a reason to the answer that stops the agent as far as it can be stopped."""
    restart: str
    """Tells the person how to make the agent read its telemetry settings again."""
    answered: Callable[[Body], object] = lambda payload: payload.get("last_assistant_message")
    """From the payload of a turn's end to whether the model answered in that turn."""
    counts_failures: bool = False
    """The telemetry can miss a tool's failure, and gives the tool the same name, so the two can be joined."""
    counted_apart: Callable[[str, Body], bool] = lambda session, payload: False
    """From a session and a payload to `HookReport.counted_apart`."""

    def read(self, payload: Body) -> HookReport | None:
        """What a payload reports. None for an event that we have no use for."""
        session, name = label(payload.get("session_id")), label(payload.get("hook_event_name"))
        if not (session and name):
            raise HookPayloadError("body: expected a JSON object with session_id and hook_event_name")
        if not (moment := self.events.get(name)) or (moment == "end" and not self.answered(payload)):
            return None
        event, model = self._event(moment, payload), label(payload.get("model"))
        took, apart = duration(payload.get("duration_ms")), self.counted_apart(session, payload)
        return HookReport(session, event, self.agent, model, took, self.counts_failures, apart)

    def answer(self, payload: Body, verdict: HookVerdict) -> Body:
        """The hook's output. It never approves a tool, so the agent's own permission prompts stand."""
        name = payload["hook_event_name"]
        if verdict.stop:
            return self.stop(name, _stop_text(verdict.stop))
        shown = [f"spanbrake: {each.suggestion}" for each in verdict.advice]
        if verdict.lacks_usage:
            shown.append(_NO_USAGE.format(restart=self.restart, agent=self.agent))
        answer: Body = {"systemMessage": " ".join(shown)} if shown else {}
        # Only the person can choose another model.
        if notes := [advice_text(each) for each in verdict.advice if not isinstance(each, DegradeModel)]:
            answer |= added_context(name, "\n".join(notes))
        return answer

    def _event(self, moment: Moment, payload: Body) -> TurnStart | ToolCall | ToolResult | TurnComplete:
        if moment == "end":
            return TurnComplete("")
        if moment == "prompt":
            return TurnStart(content(payload.get("prompt")) or "")
        name, given = label(payload.get("tool_name")), payload.get("tool_input")
        if not name:
            raise HookPayloadError("tool_name: missing")
        if name == self.shell_tool and is_map(given):
            # The model words a command's description afresh each time.
            given = {key: value for key, value in given.items() if key != "description"}
        arguments, call_id = content(given), label(payload.get("tool_use_id"))
        if moment == "call":
            return ToolCall(name, arguments, call_id)
        result, failed = self.read_result(payload)
        return ToolResult(name, result, failed, call_id, arguments, agent=label(payload.get("agent_id")))


def added_context(event: str, text: str) -> Body:
    """The part of an answer that gives the model something to read."""
    return {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}


def denied_tool(reason: str) -> Body:
    """The part of an answer to `PreToolUse` that keeps the tool from running."""
    denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def _stop_text(stop: AnyDecision) -> str:
    other = (
        "Reword the prompt to go on." if isinstance(stop, GuardrailBlock) else "Send a new prompt to go on."
    )
    return f"Stopped by spanbrake. {stop.suggestion} {_HOW_TO_GO_ON.get(stop.reason, other)}"
