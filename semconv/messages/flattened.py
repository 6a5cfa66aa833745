"""Lists that a library spread over numbered attributes, such as `gen_ai.prompt.3.role`."""

import re
from collections.abc import Callable
from sys import intern
from typing import Any, Final

from ..raw import Attributes
from .conversation import Prompt
from .message import role_named

Flat = dict[str, Any]
"""One item of such a list: the attributes under its number, without their common prefix."""

FLATTENING_SCOPES: Final = ("openinference.", "litellm")
FLATTENING_KEY: Final = "llm.request.type"
"""A span that will hold such lists has such a scope, or starts with this attribute of older OpenLLMetry."""

_NUMBERED: Final = re.compile(r"(.{1,64}?)\.(\d{1,8})\.(.{1,128})", re.ASCII)
_MAX_KEYS: Final = 16_384


class _SplitKeys(dict[str, tuple[str, str, int, str] | None]):
    """Each key's prefix, list, number and field. A prompt has hundreds, and `lru_cache` is half as fast."""

    def __missing__(self, key: str) -> tuple[str, str, int, str] | None:
        if len(self) >= _MAX_KEYS:
            self.clear()
        found = _NUMBERED.fullmatch(key)
        split = self[key] = (
            (intern(key[: found.end(2)]), found[1], int(found[2]), found[3]) if found else None
        )
        return split


_split: Final = _SplitKeys().__getitem__


def numbered(attributes: Attributes) -> dict[str, dict[int, Flat]]:
    """The items of each list by their numbers, which may come in any order. It takes one pass."""
    lists: dict[str, dict[int, Flat]] = {}
    item: Flat = {}
    current = ""
    for split, value in zip(map(_split, attributes), attributes.values(), strict=True):
        if split:
            prefix, name, place, field = split
            if prefix != current:
                current, item = prefix, lists.setdefault(name, {}).setdefault(place, {})
            item[field] = value
    return lists


def flattened_prompt(
    messages: dict[int, Flat], role: Callable[[Flat], Any], expand: Callable[[Flat], Any]
) -> Prompt:
    """A prompt in which `expand` puts together only the messages that are read."""
    places = sorted(messages)
    items = list(map(messages.__getitem__, places))
    prompt = Prompt(items, list(map(role_named, map(role, items))), expand)
    # Past 128 attributes some SDKs drop the oldest. Under the Responses API, place 0 may be left empty.
    prompt.start_lost = places[0] > 1
    prompt.find_turn(0)
    return prompt
