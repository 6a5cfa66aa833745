"""Loading a config from a YAML file or a mapping."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from .errors import validate
from .root import Config

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def load_config(source: ConfigSource = None) -> Config:
    """Take a file's path, a mapping of the same shape, or nothing for the defaults.

    Sections that belong to other packages, such as `sidecar`, are left for their owners to validate.
    """
    if isinstance(source, Config):
        return source
    if source is None or isinstance(source, Mapping):
        return validate(Config, source or {}, "config")
    from .yaml_file import read_yaml  # A program with no config file starts without a YAML parser.

    return validate(Config, read_yaml(source), str(source))
