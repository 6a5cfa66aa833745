"""Reading a config file as YAML."""

from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from .budgets import Budget
from .validation import ConfigError

MAX_BYTES = 2**20
_NO_VALUE = 'a key has no value; write it with a space as in "usd: 5", and put no comma in a number'
"""The key is not quoted, since `url:https://...` may hold a credential."""


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text: YAML's own guesses turn `no` into False and 007 into 7."""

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
            elif _is_empty(value) and _lacks_colon(key, value):
                raise yaml.MarkedYAMLError(problem=_NO_VALUE, problem_mark=key.start_mark)
            elif _is_empty(value) and _may_be_empty(key.value, value):
                found[key.value] = None
            else:
                found[key.value] = self.construct_object(value)  # pyright: ignore[reportUnknownMemberType]
        return merged | found


def _is_empty(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _lacks_colon(key: yaml.Node, value: yaml.Node) -> bool:
    """Between braces, YAML takes `per:user` for a key by itself, and likewise the `000` of `usd: 2,000`."""
    return ":" not in (key.end_mark.buffer or ":")[key.end_mark.pointer : value.start_mark.pointer]


def _may_be_empty(key: str, value: yaml.Node) -> bool:
    """A section may be left bare, but a half-written budget must not fall back on a default."""
    return bool(value.value) or key not in Budget.__struct_fields__


def read_yaml(source: str | PathLike[str]) -> object:
    """What a file holds, not yet validated. Raises `ConfigError`."""
    try:
        with Path(source).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{source}: larger than the limit of 1 MiB")
        return yaml.load(data, _Loader) or {}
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
