"""The user's own prices, and what stands in for an unknown one."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field, HttpUrl

from .section import Seconds, Section

Rate = Annotated[Decimal, Field(ge=0, le=10**9)]


class UnitPrices(Section):
    """USD for each one of the things that are billed apart from tokens."""

    web_searches: Rate | None = None
    file_searches: Rate | None = None
    code_executions: Rate | None = None
    images: Rate | None = None
    audio_seconds: Rate | None = None
    input_characters: Rate | None = None
    pages: Rate | None = None


class Price(Section):
    """USD per million tokens. A rate that is left out is the input or output rate."""

    input: Rate
    output: Rate = Decimal(0)
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    """For writes that are kept for an hour. Left out, it is the `cache_write` rate."""
    cache_write_12h: Rate | None = None
    """For writes that are kept for 12 hours. Left out, it is the `cache_write` rate."""
    input_audio: Rate | None = None
    output_audio: Rate | None = None
    input_image: Rate | None = None
    output_image: Rate | None = None
    each: UnitPrices = UnitPrices()
    context_window: int | None = Field(default=None, gt=0)


class Pricing(Section):
    """How models are looked up in the price list, and what is assumed where it has no answer."""

    aliases: dict[str, str] = {}
    """Your name for a model, such as an Azure deployment, to the name that it is priced under."""
    refresh: Seconds | None = None
    """How often to download the current price list. Off unless set."""
    refresh_url: HttpUrl | None = Field(default=None, repr=False)
    """Where from, if not from the makers of genai-prices."""
    unknown_price: Price = Price(
        input=Decimal(15),
        output=Decimal(75),
        input_audio=Decimal(40),
        output_audio=Decimal(80),
        output_image=Decimal(120),
    )
    """What a USD budget is charged for a model with no known price."""
    unknown_input_tokens: int = Field(default=8000, ge=1, le=10**7)
    unknown_output_tokens: int = Field(default=4096, ge=1, le=10**7)
    """What is assumed of a call with no usage and no text, and of a request with no output limit."""
