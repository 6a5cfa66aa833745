"""The detectors' state of a format 1 session."""

from typing import Any

import msgspec

from ..detectors import DetectorState

_UNCHANGED = (
    *("turns", "quoted", "quoted_results", "own_results", "quotes"),
    *("recent", "prompts", "instructions"),
    *("implicit_corrections", "explicit_corrections", "advised_user"),
    *("confidence", "coverage", "drift", "stop", "stop_until", "advice", "clock"),
)
_MODEL = {
    "until": "model_until",
    "thinking": "thinking",
    "replied": "model_replied",
    "errors": "model_errors",
    "error": "model_error",
    "wanted_tools": "wanted_tools",
    "task_ended": "task_ended",
}


def from_format_1(conduct: dict[str, Any]) -> DetectorState:
    """Convert a session's decoded `conduct`. Repeats are counted afresh, since they are hashed otherwise."""
    state = {key: conduct[key] for key in _UNCHANGED if key in conduct}
    messages = conduct.get("messages", {})
    state["replies"], state["system_prompts"] = messages.get("assistant", 0), messages.get("system", 0)
    state["model"] = {new: conduct[old] for new, old in _MODEL.items() if old in conduct}
    state["scores"] = {"by_evaluator": conduct.get("scores", {}), "time": conduct.get("scored", 0)}
    state["pending_feedback"] = conduct.get("unfiled", [])
    state["dialogues"] = [_dialogue(*lane[:6]) for lane in conduct.get("lanes", ())]
    if heard := conduct.get("heard"):
        state["heard"], state["latest"] = heard[:2], heard[2]
    return msgspec.convert(state, DetectorState)


def _dialogue(
    prompt: int, blocked: object, asks: list[list[Any]], asked: object, prompt_tokens: int, growth: int
) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "blocked": blocked,
        "calls": [[name, call_id, 0, False, ran, quoted] for name, call_id, _, ran, quoted in asks],
        "waiting": sum(not (ran or quoted) for *_, ran, quoted in asks),
        "requested": asked,
        "prompt_tokens": prompt_tokens,
        "growth": growth,
    }
