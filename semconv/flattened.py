"""Lists that a library spread over numbered attributes, such as `gen_ai.prompt.3.role`."""

from typing import Any

from .raw import Attributes


def numbered(attributes: Attributes, prefix: str) -> dict[int, dict[str, Any]]:
    """The attributes under each `{prefix}{number}.`, in the order of the numbers."""
    found: dict[str, dict[str, Any]] = {}
    start = len(prefix)
    for key in attributes:
        if key.startswith(prefix):
            place, _, field = key[start:].partition(".")
            found.setdefault(place, {})[field] = attributes[key]
    places = {int(place): fields for place, fields in found.items() if place.isdecimal() and len(place) < 9}
    return dict(sorted(places.items()))


def with_lost_head(messages: dict[int, dict[str, Any]]) -> list[dict[str, Any] | None] | None:
    """Past 128 attributes the SDK drops the oldest. A leading None stands for the messages lost."""
    if not messages:
        return None
    # Under the Responses API, place 0 is left empty where there are no instructions.
    return [*messages.values()] if min(messages) <= 1 else [None, *messages.values()]
