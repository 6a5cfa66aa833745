"""Reading a config, with errors that name the file, the place and the cause."""

import difflib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .budgets import Budget
from .root import Config

ConfigSource = Config | Mapping[str, Any] | str | PathLike[str] | None
MAX_BYTES = 2**20


class ConfigError(ValueError):
    """A config that cannot be used."""


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text for pydantic: YAML's own guesses turn `no` into False and 007 into 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in found:
                problem = (
                    f'"{key.value}" is given twice' if isinstance(key.value, str) else "a key must be text"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged.update(self.construct_mapping(value))
            elif not (_is_empty(value) and _may_be_empty(key.value, value)):
                found[key.value] = self.construct_object(value)  # pyright: ignore[reportUnknownMemberType]
        return merged | found


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _may_be_empty(key: str, value: yaml.Node) -> bool:
    """A section may be left bare, but a half-written budget must not fall back on a default."""
    return bool(value.value) or key not in Budget.model_fields


def load_config(source: ConfigSource = None) -> Config:
    """Take a file's path, a mapping of the same shape, or nothing for the defaults."""
    if isinstance(source, Config):
        return source
    if source is None or isinstance(source, Mapping):
        return _validate(source or {}, "config")
    try:
        with Path(source).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{source}: larger than the limit of 1 MiB")
        return _validate(yaml.load(data, _Loader) or {}, str(source))
    except OSError as error:
        raise ConfigError(f"{source}: {error.strerror}") from None
    except RecursionError:
        raise ConfigError(f"{source}: nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{source}: {place}{error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{source}: not UTF-8 text: {str(error).splitlines()[0]}") from None


def _validate(data: object, name: str) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise ConfigError("\n".join(f"{name}: {_describe(fault)}" for fault in error.errors()[:20])) from None


def _describe(fault: ErrorDetails) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"]).lstrip(".")
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        known = _keys_at(fault["loc"][:-1])
        close = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
        cause = (
            f'unknown key; did you mean "{close[0]}"?' if close else f"unknown key; use {', '.join(known)}"
        )
    elif fault["type"] in ("model_type", "dict_type"):
        cause = "expected lines of the form key: value"
    elif fault["type"].endswith("_parsing") or fault["type"] in ("literal_error", "finite_number"):
        cause += f', not "{str(fault["input"])[:40]}"'
    return f"{place}: {cause[0].lower()}{cause[1:]}" if place else cause


def _keys_at(place: tuple[int | str, ...]) -> list[str]:
    model: type[BaseModel] = Config
    for part in place:
        if part in model.model_fields:
            model = next(_sections(model.model_fields[str(part)].annotation), model)
    return list(model.model_fields)


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    for inner in get_args(annotation):
        yield from _sections(inner)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
