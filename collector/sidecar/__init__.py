"""The OTLP sidecar: it counts and judges what passes through, and forwards it."""

from .errors import StartError
from .process import serve
from .server import Sidecar

__all__ = ["Sidecar", "StartError", "serve"]
