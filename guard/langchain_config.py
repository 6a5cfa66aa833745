"""The session and the attributes that a LangChain config names."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from ..regulator.ids import MAX_LENGTH, id_text
from ..semconv.values import is_map

_LANGGRAPH_RUNTIME = "__pregel_runtime"
_SECRET = re.compile("key|token|secret|pass|pwd|auth|credential|header|cookie|jwt|bearer|dsn|conn", re.I)


def names_in(config: Mapping[str, Any]) -> dict[str, object]:
    """The thread, the agent, and whatever else a budget may be kept by."""
    metadata: dict[Any, object] = config.get("metadata") or {}
    configurable: dict[Any, object] = config.get("configurable") or {}
    given = {**configurable, **metadata}
    thread = given.get("session_id") or given.get("conversation_id") or given.get("thread_id")
    named = {"session.id": thread, "gen_ai.agent.name": metadata.get("lc_agent_name")}
    context = getattr(configurable.get(_LANGGRAPH_RUNTIME), "context", None)
    # Metadata is meant to be traced, but the rest may hold secrets.
    settings = {
        key: value
        for key, value in {**_fields_of(context), **configurable}.items()
        if _is_public(key) and not (isinstance(value, str) and (len(value) > MAX_LENGTH or "://" in value))
    }
    traced = {key: value for key, value in metadata.items() if isinstance(key, str)}
    return {key: id_text(value) for key, value in named.items() if value} | settings | traced


def _fields_of(context: object) -> Mapping[str, object]:
    """LangGraph's `context` is a dict, a dataclass or a Pydantic model."""
    if is_dataclass(context):
        return {field.name: getattr(context, field.name, None) for field in fields(context)}
    return context if is_map(context) else getattr(context, "__dict__", {})


@lru_cache(maxsize=512)
def _is_public(key: object) -> bool:
    if not isinstance(key, str) or key.startswith("_"):
        return False
    return key.endswith((".id", "_id")) or not _SECRET.search(key)
