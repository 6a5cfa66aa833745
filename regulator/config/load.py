"""Loading a config from a YAML file or a mapping, and turning it back into a mapping."""

from collections.abc import Mapping
from decimal import Decimal
from os import PathLike
from typing import Any, cast

from ..runtime import late_import
from .root import Config
from .section import Section
from .validation import RawSection, validate

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None


def load_config(source: ConfigSource = None) -> Config:
    """Take a file's path, a mapping of the same shape, or nothing for the defaults.

    Sections that belong to other packages, such as `sidecar`, are left for their owners to validate.
    """
    if source is None or isinstance(source, Config | Mapping):
        return validate(Config, source or {}, "config")
    with late_import:  # A program with no config file starts without a YAML parser.
        from .yaml_file import read_yaml

    return validate(Config, read_yaml(source), str(source))


def as_data(value: object) -> Any:
    """A config or a part of one in JSON's types, with its defaults left out. Amounts become text."""
    match value:
        case Section():
            return as_data(value.changes())
        case RawSection():
            return as_data(value.data)
        case dict():
            return {key: as_data(item) for key, item in cast(dict[str, object], value).items()}
        case list() | tuple() | frozenset():
            return [as_data(item) for item in cast(list[object], value)]
        case Decimal() | PathLike():
            return str(cast(object, value))
        case _:
            return value
