"""The YAML config."""

from .budgets import Budget
from .errors import ConfigError
from .load import ConfigSource, load_config
from .root import Config
from .section import RawSection, Seconds, Section

__all__ = [
    "Budget",
    "Config",
    "ConfigError",
    "ConfigSource",
    "RawSection",
    "Seconds",
    "Section",
    "load_config",
]
