"""Validation errors that name the file, the place and the cause."""

import difflib
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

T = TypeVar("T")
_MAX_ERRORS = 20


class ConfigError(ValueError):
    """A config that cannot be used."""


def validate(shape: type[T], data: object, source: str, key: str = "") -> T:
    """`data` as `shape`, or `ConfigError`. `source` names the file, and `key` the section within it."""
    try:
        return TypeAdapter(shape).validate_python(data, context=source)
    except ValidationError as error:
        lines = (f"{source}: {_describe(shape, key, fault)}" for fault in error.errors()[:_MAX_ERRORS])
        raise ConfigError("\n".join(lines)) from None


def _describe(shape: Any, key: str, fault: ErrorDetails) -> str:
    steps = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
    place = (key + steps).lstrip(".")
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        known = _keys_at(shape, fault["loc"][:-1])
        close = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
        cause = (
            f'unknown key; did you mean "{close[0]}"?' if close else f"unknown key; use {', '.join(known)}"
        )
    elif fault["type"] in ("model_type", "dict_type"):
        cause = "expected lines of the form key: value"
    elif fault["type"].endswith("_parsing") or fault["type"] in ("literal_error", "finite_number"):
        cause += f', not "{str(fault["input"])[:40]}"'
    return f"{place}: {cause[0].lower()}{cause[1:]}" if place else cause


def _keys_at(shape: Any, place: tuple[int | str, ...]) -> list[str]:
    model = next(_models(shape))
    for part in place:
        if part in model.model_fields:
            model = next(_models(model.model_fields[str(part)].annotation), model)
    return list(model.model_fields)


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    for inner in get_args(annotation):
        yield from _models(inner)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
