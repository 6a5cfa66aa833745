"""What a model call costs: the user's own prices, else those of genai-prices."""

from .names import canonical_model
from .quotes import Bill, Prices, Quote

__all__ = ["Bill", "Prices", "Quote", "canonical_model"]
