"""spanbrake inside the application's own process."""

from .logs import RegulatorLogProcessor
from .sampler import RecordAllSampler
from .spans import RegulatorSpanProcessor
from .zero_code import installed_processor

__all__ = ["RecordAllSampler", "RegulatorLogProcessor", "RegulatorSpanProcessor", "installed_processor"]
