"""Label values that are safe to show, and bounded in number and length."""

from collections import defaultdict
from typing import Final

from ...regulator import mask

OTHER: Final = "other"
UNKNOWN: Final = "unknown"
MAX_LENGTH: Final = 128
# Masking reads past the cut, so that a secret which straddles it is still recognised.
_READ: Final = 8 * MAX_LENGTH

Key = tuple[str, ...]


def clean(value: str) -> str:
    shown = mask(value[:_READ])[:MAX_LENGTH]
    return "".join(letter if letter.isprintable() else "?" for letter in shown) or UNKNOWN


class Vocabulary:
    """The first values seen of each label."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def admit(self, label: str, value: str, *, suspect: bool = False) -> str:
        """Suspect values get only the first quarter of the room, so that they cannot crowd out sound ones."""
        known = self._values[label]
        value = value[:_READ]
        if shown := known.get(value):
            return shown
        if len(known) >= (self.limit // 4 if suspect else self.limit):
            return OTHER
        shown = known[value] = clean(value)
        return shown
