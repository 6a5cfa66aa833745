"""The regulator's updates and state as metrics."""

from .recorder import Metrics

__all__ = ["Metrics"]
