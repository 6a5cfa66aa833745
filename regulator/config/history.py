"""What the spend history keeps, and for how long."""

from typing import Annotated

from pydantic import Field

from .section import Seconds, Section


class History(Section):
    """The config's `history` section."""

    attributes: list[Annotated[str, Field(min_length=1, pattern="^[^~]")]] = []
    """Span attributes to keep spend apart by, besides those that budgets name."""
    keep: Seconds = 400 * 86400
    keep_hours: Seconds = 100 * 86400
    """How long spend is kept by the quarter hour. After that it is kept by UTC day."""
    max_series: int = Field(default=50_000, ge=1)
    """How many combinations of user, model and so on one day keeps apart. The rest count as `other`."""
