"""The regulator's updates and state as metrics."""

from .hub import Metrics

__all__ = ["Metrics"]
