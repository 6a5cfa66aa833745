"""Money as whole picodollars, so that sums are exact and cheap."""

from decimal import ROUND_CEILING, Context, Decimal

PICO = 10**12
_EXACT = Context(prec=60, rounding=ROUND_CEILING)


def to_pico(usd: Decimal) -> int:
    return int(_EXACT.to_integral_value(_EXACT.scaleb(usd, 12)))


def usd_text(pico: int) -> str:
    """The exact amount in dollars, with no exponent and no trailing zeros."""
    dollars, fraction = divmod(abs(pico), PICO)
    return f"{'-' if pico < 0 else ''}{dollars}.{fraction:012d}".rstrip("0").rstrip(".")


def to_usd(pico: int) -> Decimal:
    return Decimal(usd_text(pico))
