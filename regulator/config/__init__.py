"""The YAML config."""

from .budgets import Budget
from .load import ConfigError, ConfigSource, load_config
from .root import Config

__all__ = ["Budget", "Config", "ConfigError", "ConfigSource", "load_config"]
