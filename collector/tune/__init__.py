"""Caps and detector thresholds, fitted to a user's own runs."""

from .search import Proposal, tune

__all__ = ["Proposal", "tune"]
