"""Whose span it is: the session, the user and the attributes that budgets are kept by."""

from collections.abc import Sequence

from ..regulator.events import SESSION, USER
from .dialects import DIALECTS
from .names import STAMP_SESSION, STAMP_USER
from .raw import Attributes
from .values import label


class Identity:
    """The one list of attributes that name a session, a user or an agent. The given keys come first."""

    def __init__(
        self, session_keys: Sequence[str] = (), user_keys: Sequence[str] = (), attributes: Sequence[str] = ()
    ) -> None:
        # The conventions' own names go before each library's. A stamp is only what an ancestor said.
        dialects = DIALECTS[::-1]
        sessions = [*session_keys, *(key for dialect in dialects for key in dialect.outer_session)]
        sessions += [*(key for dialect in dialects for key in dialect.session), STAMP_SESSION]
        users = [*user_keys, *(key for dialect in dialects for key in dialect.user), STAMP_USER]
        self._meanings: dict[str, list[tuple[str, int]]] = {}
        """What each key names, and its rank among the keys that name the same."""
        for name, keys in ((SESSION, sessions), (USER, users), *((key, [key]) for key in attributes)):
            for rank, key in enumerate(dict.fromkeys(keys)):
                self._meanings.setdefault(key, []).append((name, rank))
        self.keys = frozenset(self._meanings)

    def read(self, attributes: Attributes) -> dict[str, str] | None:
        """What the attributes name, under `SESSION`, `USER` and each configured attribute's own key."""
        names: dict[str, str] = {}
        ranks: dict[str, int] = {}
        for key in self.keys.intersection(attributes):
            if value := label(attributes[key]):
                for name, rank in self._meanings[key]:
                    if name not in ranks or rank <= ranks[name]:
                        names[name], ranks[name] = value, rank
        return names or None
