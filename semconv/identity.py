"""Whose span it is: the session, the user, the agent and the attributes that budgets are kept by."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from ..regulator.owner_keys import AGENT, FALLBACK_SESSION, NESTED_SESSION, SESSION, USER
from ..regulator.runtime import log_once
from .dialects import DIALECTS, Dialect
from .dialects.langfuse import JSON_METADATA
from .names import STAMP_SESSION, STAMP_USER
from .raw import Attributes
from .values import SCRUBBED, is_map, label, parse, unquoted

_SCRUBBED = (
    "Logfire scrubbed %s, so no budget can go by it. Keep it with a scrubbing callback, or name the session "
    "with gen_ai.conversation.id."
)

NameKeys = Sequence[tuple[str, str, re.Pattern[str] | None]]
"""A name, an attribute that gives it, and the values to pass over. A later entry overrules an earlier one."""
NameReader = Callable[[Attributes, NameKeys], dict[str, str] | None]


class Identity:
    """The one list of attributes that name a session, a user or an agent. The given keys come first."""

    def __init__(
        self,
        session_keys: Sequence[str] = (),
        user_keys: Sequence[str] = (),
        attributes: Sequence[str] = (),
        dialects: Sequence[Dialect] = DIALECTS,
    ) -> None:
        # The conventions' own names go before each library's. Our stamps only repeat an ancestor.
        dialects = dialects[::-1]
        sessions = [*session_keys, *(key for dialect in dialects for key in dialect.outer_session)]
        sessions += [*(key for dialect in dialects for key in dialect.session), STAMP_SESSION]
        users = [*user_keys, *(key for dialect in dialects for key in dialect.user), STAMP_USER]
        agents = [key for dialect in dialects for key in dialect.agent]
        ranked = ((SESSION, sessions), (USER, users), (AGENT, agents), *((key, [key]) for key in attributes))
        self._pairs = list(dict.fromkeys((name, key) for name, keys in ranked for key in keys))[::-1]
        self._local = [dialect for dialect in dialects if dialect.local_names]
        self._not_names = {key: values for each in dialects for key, values in each.not_names.items()}
        self._made_up = [each.made_up_session for each in dialects if each.made_up_session]
        self._fallback_markers = {FALLBACK_SESSION}.union(*(each.markers for each in self._made_up))
        self.nesting_scopes = tuple(scope for each in dialects for scope in each.nests_sessions)
        """How the scopes begin whose sessions may be those of sub-agents."""
        self.ranked = {SESSION: list(dict.fromkeys(sessions)), USER: list(dict.fromkeys(users))}
        """The attributes that name a session and a user. The first that is present decides."""
        self.session_keys = frozenset(sessions)
        self.keys = frozenset(key for _, key in self._pairs) | {FALLBACK_SESSION}
        """The attributes that name something on any span."""
        self.all_keys = self.keys.union(
            self._fallback_markers, *((*each.local_names, *each.markers) for each in self._local)
        ).union(each.metadata for each in self._local if each.metadata)
        """Every attribute whose presence bears on the names."""
        self.name_keys = lru_cache(maxsize=512)(self._name_keys)
        """Which of a set of attributes give names."""

    def read(self, attributes: Attributes, scope: str = "") -> dict[str, str] | None:
        """What the attributes name, as `SESSION`, `FALLBACK_SESSION`, `USER`, `AGENT` or a configured key."""
        present = self.all_keys.intersection(attributes)
        read = self.name_reader(present, scope) if present else None
        return read(attributes, self.name_keys(present)) if read else None

    def name_reader(self, present: frozenset[str], scope: str) -> NameReader | None:
        """The function that reads the names from a span with these attributes and this scope, if any."""
        if not present.isdisjoint(self._fallback_markers):
            read = self._read_with_fallback
        elif self.name_keys(present):
            read = read_names
        else:
            read = None
        for dialect in self._local:
            if dialect.metadata in present and not present.isdisjoint(dialect.markers):
                # The library names the session itself, and knows better which of its ids that is.
                pairs = (*((name, key) for key, name in dialect.local_names.items()), *self._pairs)
                inside = [(name, key, self._not_names.get(key)) for name, key in pairs if name != SESSION]
                read = partial(_read_with_metadata, read or read_names, dialect.metadata, inside)
        if read is None:
            return None
        return partial(_read_nested, read) if scope.startswith(self.nesting_scopes) else read

    def fallback(self, attributes: Attributes) -> dict[str, str]:
        """The fallback session, if any, under `FALLBACK_SESSION` and each attribute that it was read from."""
        if self._fallback_markers.isdisjoint(attributes):
            return {}
        stamped = label(attributes.get(FALLBACK_SESSION))
        for made_up in self._made_up:
            keys = [key for key in made_up.keys if attributes.get(key)]
            marked = keys and any(marker in attributes for marker in made_up.markers)
            if marked and made_up.pattern.fullmatch(value := unquoted(label(attributes[keys[0]]))):
                return dict.fromkeys((FALLBACK_SESSION, *keys), stamped or value)
        return {FALLBACK_SESSION: stamped} if stamped else {}

    def _read_with_fallback(self, attributes: Attributes, name_keys: NameKeys) -> dict[str, str] | None:
        if not (fallback := self.fallback(attributes)):
            return read_names(attributes, name_keys)
        # A stamp, or another instrumentor, may repeat the id in an attribute of its own.
        value = fallback[FALLBACK_SESSION]
        others = [
            (name, key, not_name)
            for name, key, not_name in name_keys
            if name != SESSION or (key not in fallback and attributes[key] != value)
        ]
        return (read_names(attributes, others) or {}) | {FALLBACK_SESSION: value}

    def _name_keys(self, present: frozenset[str]) -> NameKeys:
        local = [
            (name, key)
            for dialect in self._local
            if not present.isdisjoint(dialect.markers)
            for key, name in dialect.local_names.items()
        ]
        return [
            (name, key, self._not_names.get(key)) for name, key in (*local, *self._pairs) if key in present
        ]


def _read_nested(read: NameReader, attributes: Attributes, name_keys: NameKeys) -> dict[str, str] | None:
    names = read(attributes, name_keys)
    return names | {NESTED_SESSION: "true"} if names and SESSION in names else names


def _read_with_metadata(
    read: NameReader, key: str, inside: NameKeys, attributes: Attributes, name_keys: NameKeys
) -> dict[str, str] | None:
    """The span's own attributes overrule its metadata."""
    names, metadata = read(attributes, name_keys), parse(attributes[key])
    if not is_map(metadata):
        return names
    more = read_names(metadata, [each for each in inside if each[1] in metadata])
    return more | (names or {}) if more else names


def read_names(attributes: Attributes, name_keys: NameKeys) -> dict[str, str] | None:
    """The names, or None if there is none."""
    names: dict[str, str] = {}
    for name, key, not_name in name_keys:
        if (value := label(attributes[key])) and not (not_name and not_name.match(value)):
            names[name] = unquoted(value) if value[0] == '"' and key.startswith(JSON_METADATA) else value
        elif str(attributes[key]).startswith(SCRUBBED):
            log_once(f"scrubbed {key}", logging.WARNING, _SCRUBBED, key)
    return names or None


identity_for = lru_cache(maxsize=8)(Identity)
"""The `Identity` for these configured session and user keys, made once."""
