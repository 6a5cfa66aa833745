"""The user's own prices, and what stands in for an unknown one."""

from decimal import Decimal
from typing import Annotated

from .section import Section
from .values import Seconds, is_url, positive, within

Rate = Annotated[Decimal, within(0, 10**9)]


def _web_url(url: str) -> str:
    if not is_url(url := url.strip()):
        raise ValueError("expected an http or https URL")
    return url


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
    context_window: Annotated[int, positive] | None = None


class Pricing(Section):
    """How models are looked up in the price list, and what is assumed where it has no answer."""

    secrets = ("refresh_url",)

    aliases: dict[str, str] = {}
    """Your name for a model, such as an Azure deployment, to the name that it is priced under."""
    refresh: Seconds | None = None
    """How often to download the current price list. Off unless set."""
    refresh_url: Annotated[str, _web_url] | None = None
    """Where from, if not from the makers of genai-prices."""
    unknown_price: Price = Price(
        input=Decimal(15),
        output=Decimal(75),
        input_audio=Decimal(40),
        output_audio=Decimal(80),
        output_image=Decimal(120),
    )
    """What a USD budget is charged for a model with no known price."""
    unknown_input_tokens: Annotated[int, within(1, 10**7)] = 8000
    unknown_output_tokens: Annotated[int, within(1, 10**7)] = 4096
    """What is assumed of a call with no usage and no text, and of a request with no output limit."""
