"""What a model call costs: the user's own prices, a stated charge, or the list of genai-prices."""

from .billing import Bill, Prices, Quote
from .names import canonical_model
from .rates import TokenRates

__all__ = ["Bill", "Prices", "Quote", "TokenRates", "canonical_model"]
