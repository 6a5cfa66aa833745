"""Whose span it is: the session, the user, the agent and the attributes that budgets are kept by."""

import re
from collections.abc import Sequence
from functools import lru_cache

from ..regulator.events import AGENT, SESSION, USER
from .dialects import DIALECTS, Dialect
from .names import STAMP_SESSION, STAMP_USER
from .raw import Attributes
from .values import label

NameKeys = Sequence[tuple[str, str, re.Pattern[str] | None]]
"""A name, an attribute that gives it, and the values to pass over. A later entry overrules an earlier one."""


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
        self.keys = frozenset(key for _, key in self._pairs)
        """The attributes that name something on any span."""
        self.all_keys = self.keys.union(*((*each.local_names, *each.markers) for each in self._local))
        """Every attribute whose presence bears on the names."""
        self.name_keys = lru_cache(maxsize=512)(self._name_keys)
        """Which of a set of attributes give names."""

    def read(self, attributes: Attributes) -> dict[str, str] | None:
        """What the attributes name, under `SESSION`, `USER`, `AGENT` and each configured attribute's key."""
        present = self.all_keys.intersection(attributes)
        return read_names(attributes, self.name_keys(present)) if present else None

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


def read_names(attributes: Attributes, name_keys: NameKeys) -> dict[str, str] | None:
    """The names, or None if there is none."""
    names: dict[str, str] = {}
    for name, key, not_name in name_keys:
        if (value := label(attributes[key])) and not (not_name and not_name.match(value)):
            names[name] = value
    return names or None
