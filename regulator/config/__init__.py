"""The YAML config."""

from .budgets import Budget
from .load import ConfigSource, as_data, load_config
from .root import Config
from .section import Section
from .validation import ConfigError, RawSection
from .values import Seconds

__all__ = [
    "Budget",
    "Config",
    "ConfigError",
    "ConfigSource",
    "RawSection",
    "Seconds",
    "Section",
    "as_data",
    "load_config",
]
