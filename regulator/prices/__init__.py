"""What a model call costs: the user's own prices, else those of genai-prices."""

from .names import canonical_model
from .quotes import Prices, Quote

__all__ = ["Prices", "Quote", "canonical_model"]
