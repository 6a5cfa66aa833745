"""The user's own prices, and what stands in for an unknown one."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field, HttpUrl

from .section import Seconds, Section

Rate = Annotated[Decimal, Field(ge=0, le=10**9)]


class Price(Section):
    """USD per million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate = Decimal(0)
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    """For writes that are kept for an hour. Left out, it is the `cache_write` rate."""
    context_window: int | None = Field(default=None, gt=0)


class Pricing(Section):
    aliases: dict[str, str] = {}
    """Your name for a model, such as an Azure deployment, to the name that it is priced under."""
    refresh: Seconds | None = None
    """How often to download the current price list. Off unless set."""
    refresh_url: HttpUrl | None = Field(default=None, repr=False)
    """Where from, if not from the makers of genai-prices."""
    unknown_price: Price = Price(input=Decimal(15), output=Decimal(75))
    """What a USD budget is charged for a model with no known price."""
    unknown_input_tokens: int = Field(default=8000, ge=1, le=10**7)
    unknown_output_tokens: int = Field(default=4096, ge=1, le=10**7)
    """What is assumed of a call with no usage and no text, and of a request with no output limit."""
