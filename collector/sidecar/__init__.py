"""The OTLP sidecar: it counts and judges what passes through, and forwards it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .errors import StartError
    from .process import serve
    from .server import Sidecar

__all__ = ["Sidecar", "StartError", "serve"]
_MODULES = {"Sidecar": ".server", "StartError": ".errors", "serve": ".process"}


def __getattr__(name: str) -> object:
    # The span processor validates this package's config, and must not load a server to do so.
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
