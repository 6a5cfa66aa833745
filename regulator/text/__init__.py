"""Reading text in any script, with no model."""

from .masking import mask
from .tokens import estimate_tokens
from .words import terms

__all__ = ["estimate_tokens", "mask", "terms"]
