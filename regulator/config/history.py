"""What the spend history keeps, and for how long."""

from typing import Annotated

from .section import Section
from .values import Seconds, not_empty, within


def _not_reserved(attribute: str) -> str:
    if attribute.startswith("~"):
        raise ValueError("an attribute's name cannot start with ~")
    return attribute


class History(Section):
    """The config's `history` section."""

    attributes: list[Annotated[str, not_empty(), _not_reserved]] = []
    """Span attributes to keep spend apart by, besides those that budgets name."""
    keep: Seconds = 400 * 86400
    keep_hours: Seconds = 100 * 86400
    """How long spend is kept by the quarter hour. After that it is kept by UTC day."""
    max_series: Annotated[int, within(1)] = 50_000
    """How many combinations of user, model and so on one day keeps apart. The rest count as `other`."""
