"""The session page: live on the sidecar, or as one file from `replay --html`."""

from .document import render, routes

__all__ = ["render", "routes"]
