"""The session and the attributes that LangChain configs name, one inside another."""

import re
import sys
import time
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ..regulator.ids import MAX_LENGTH, id_text
from ..semconv.values import is_map
from .context_names import named_in_context

_Values = Mapping[str, object]

_LANGGRAPH_RUNTIME = "__pregel_runtime"
_SECRET = re.compile("key|token|secret|pass|pwd|auth|credential|header|cookie|jwt|bearer|dsn|conn", re.I)


class Entry(NamedTuple):
    """When a graph or a model was called, and what OpenTelemetry's context named at that time."""

    time: int
    named: _Values
    """The context itself would keep its span in memory, and through that span every run before it."""

    @classmethod
    def now(cls) -> "Entry":
        return cls(time.time_ns(), named_in_context())


class ConfigNames(NamedTuple):
    """What the configs around a call name. Do not change the dicts."""

    values: dict[str, object] = {}
    since: dict[str, Entry] = {}
    """For each value, the call of a graph or a model that brought it."""
    parts: tuple[_Values, ...] = ({}, {}, {}, {})
    """What each part of the innermost config names."""

    def under(self, config: Mapping[str, Any], entry: Entry) -> "ConfigNames":
        """The names inside one more config.

        LangChain copies the outer config into it, part by part, so only what is new in a part may overrule.
        """
        parts = _parts_of(config)
        new = {
            key: value
            for outer, part in zip(self.parts, parts, strict=True)
            for key, value in part.items()
            if value is not None and not _is_same(value, outer.get(key))
        }
        return ConfigNames(self.values | new, self.since | dict.fromkeys(new, entry), parts)


def _is_same(value: object, other: object) -> bool:
    """Only texts are compared, since `==` on an application's own objects may do anything."""
    return value is other or (type(value) is type(other) is str and value == other)


def _parts_of(config: Mapping[str, Any]) -> tuple[_Values, ...]:
    """Whose run it is, LangGraph's context, `configurable` and `metadata`. A later one overrules."""
    metadata: dict[Any, object] = config.get("metadata") or {}
    configurable: dict[Any, object] = config.get("configurable") or {}
    given = {**configurable, **metadata}
    thread = given.get("session_id") or given.get("conversation_id") or given.get("thread_id")
    # Langfuse's handler puts these names on its spans, but in an async run none of them is current.
    langfuse = metadata if "langfuse.langchain" in sys.modules else {}
    named = {
        "session.id": _session_text(langfuse.get("langfuse_session_id") or thread),
        "user.id": langfuse.get("langfuse_user_id"),
        "gen_ai.agent.name": metadata.get("lc_agent_name"),
    }
    # Metadata is meant to be traced, but the rest may hold secrets.
    return (
        {key: value for key, value in named.items() if value},
        _public(_fields_of(getattr(configurable.get(_LANGGRAPH_RUNTIME), "context", None))),
        _public(configurable),
        {key: value for key, value in metadata.items() if isinstance(key, str)},
    )


def _session_text(id: object) -> str:
    """LangGraph takes any value for a thread's id. A plain object shows only its address, and names none."""
    has_text = type(id).__repr__ is not object.__repr__ or type(id).__str__ is not object.__str__
    return id_text(id) if id and has_text else ""


def _fields_of(context: object) -> _Values:
    """LangGraph's `context` is a dict, a dataclass or a Pydantic model."""
    if is_dataclass(context):
        return {field.name: getattr(context, field.name, None) for field in fields(context)}
    return context if is_map(context) else getattr(context, "__dict__", {})


def _public(settings: _Values) -> _Values:
    return {
        key: value
        for key, value in settings.items()
        if _is_public(key) and not (isinstance(value, str) and (len(value) > MAX_LENGTH or "://" in value))
    }


@lru_cache(maxsize=512)
def _is_public(key: object) -> bool:
    if not isinstance(key, str) or key.startswith("_"):
        return False
    return key.endswith((".id", "_id")) or not _SECRET.search(key)
