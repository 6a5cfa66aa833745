"""The span processor, and through the command line the sidecar and `replay`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .processor import (
        RecordAllSampler,
        RegulatorLogProcessor,
        RegulatorSpanProcessor,
        installed_processor,
    )

__all__ = ["RecordAllSampler", "RegulatorLogProcessor", "RegulatorSpanProcessor", "installed_processor"]


def __getattr__(name: str) -> object:
    # The command line starts without loading the SDK.
    if name in __all__:
        return getattr(importlib.import_module(".processor", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
