"""Converting what was written to its declared type, with errors that name the file, the place and the cause.

Importing pydantic would double the processor's start-up time. `msgspec.convert` refuses `yes`, `007` and
`1_000`, stops at the first mistake, and does not say under which key of a mapping that lies.
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from .section import Section, fields_of
from .values import Before

T = TypeVar("T")
_MAX_ERRORS = 20
_SEQUENCES: tuple[Any, ...] = (list, tuple, frozenset)
_TRUE, _FALSE = ("true", "yes", "on", "t", "y", "1", 1), ("false", "no", "off", "f", "n", "0", 0)
_TRUTH: dict[object, bool] = {word: word in _TRUE for word in (*_TRUE, *_FALSE)}


class ConfigError(ValueError):
    """A config that cannot be used."""


@dataclass(frozen=True)
class RawSection:
    """A top-level section whose model lives in another package. It is kept as it was written."""

    data: object = field(repr=False)
    key: str = field(default="", compare=False)
    source: str = field(default="config", compare=False)
    _validated: dict[object, Any] = field(default_factory=dict[object, Any], compare=False, repr=False)

    def read(self, shape: type[T]) -> T:
        """The section as its owner's model, or `ConfigError`. It is validated once, so calls are cheap."""
        if shape not in self._validated:
            self._validated[shape] = validate(shape, self.data, self.source, self.key)
        return self._validated[shape]


def validate(shape: type[T], data: object, source: str, key: str = "") -> T:
    """`data` as `shape`, or `ConfigError`. `source` names the file, and `key` the section within it."""
    converter = _Converter(source)
    converted = converter.convert(shape, data, key)
    if converter.errors:
        raise ConfigError("\n".join(converter.errors[:_MAX_ERRORS]))
    return converted


class _Converter:
    """Goes on past a mistake, so that one run reports them all."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.errors: list[str] = []

    def convert(self, shape: Any, value: Any, place: str) -> Any:
        try:
            return self._convert(shape, value.value if isinstance(value, Enum) else value, place)
        except ValueError as error:
            return self._report(place, str(error))

    def _convert(self, shape: Any, value: Any, place: str) -> Any:
        kind, inner = get_origin(shape), get_args(shape)
        if kind is Annotated:
            return self._in_steps(inner[0], inner[1:], value, place)
        if kind in (Union, UnionType):
            return None if value is None else self._convert(inner[0], value, place)
        if kind is Literal:
            if value not in inner:
                choices = f"{', '.join(map(repr, inner[:-1]))} or {inner[-1]!r}"
                raise ValueError(f"input should be {choices}{_instead(value)}")
            return value
        if kind in _SEQUENCES:
            items = enumerate(_as_list(value))
            return kind(self.convert(inner[0], item, f"{place}[{index}]") for index, item in items)
        if kind is dict:
            return {
                self.convert(inner[0], key, f"{place}.{key}"): self.convert(inner[1], item, f"{place}.{key}")
                for key, item in _as_mapping(value).items()
            }
        if shape is RawSection:
            return value if isinstance(value, RawSection) else RawSection(value, place[1:], self._source)
        return self._section(shape, value, place) if issubclass(shape, Section) else _scalar(shape, value)

    def _in_steps(self, shape: Any, steps: tuple[Any, ...], value: Any, place: str) -> Any:
        errors = len(self.errors)
        for step in steps:
            value = step.step(value) if isinstance(step, Before) else value
        value = self._convert(shape, value, place)
        for step in steps if len(self.errors) == errors else ():
            value = value if isinstance(step, Before) else step(value)
        return value

    def _section(self, shape: type[Section], value: object, place: str) -> Section | None:
        errors, fields, settings = len(self.errors), fields_of(shape), dict[str, Any]()
        given = value.changes() if isinstance(value, shape) else _as_mapping(value)
        for name, info in fields.items():
            if given.get(name) is not None:
                settings[name] = self.convert(info.type, given[name], f"{place}.{name}")
            elif info.required:
                self._report(f"{place}.{name}", "field required")
        for key in given:
            if key not in fields and len(self.errors) <= _MAX_ERRORS:
                close = difflib.get_close_matches(str(key), fields, n=1)
                advice = f'did you mean "{close[0]}"?' if close else f"use {', '.join(fields)}"
                self._report(f"{place}.{key}", f"unknown key; {advice}")
        if len(self.errors) > errors:
            return None
        section = shape(**settings)
        section.check()
        return section

    def _report(self, place: str, cause: str) -> None:
        self.errors.append(": ".join(filter(None, (self._source, place.removeprefix("."), cause))))


def _as_list(value: object) -> Iterable[object]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ValueError("expected a list, such as [a, b] or lines that start with a dash")
    return cast(Iterable[object], value)


def _as_mapping(value: object) -> Mapping[Any, object]:
    if not isinstance(value, Mapping):
        raise ValueError("expected lines of the form key: value")
    return cast(Mapping[Any, object], value)


def _scalar(shape: type, value: Any) -> object:
    expected, convert = _SCALARS[shape]
    try:
        converted = convert(value.decode() if isinstance(value, bytes) else value)
    except (ValueError, TypeError, ArithmeticError, KeyError):
        raise ValueError(f"input should be {expected}{_instead(value)}") from None
    if isinstance(converted, float | Decimal) and not Decimal(converted).is_finite():
        raise ValueError(f"input should be a finite number{_instead(value)}")
    return converted


def _instead(value: object) -> str:
    """Only a single value is quoted, since a misplaced section may hold a credential."""
    return f', not "{str(value)[:40]}"' if isinstance(value, str | int | float | Decimal) else ""


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise TypeError
    return str(value)


def _integer(value: Any) -> int:
    if isinstance(value, str):
        return int(re.sub(r"\.0+\s*$", "", value))
    if int(value) != value:
        raise ValueError
    return int(value)


_SCALARS: dict[type, tuple[str, Callable[[Any], object]]] = {
    str: ("a valid string", _text),
    bool: ("true or false", lambda value: _TRUTH[value.lower() if isinstance(value, str) else value]),
    int: ("a valid integer", _integer),
    float: ("a valid number", float),
    Decimal: ("a valid decimal", lambda value: Decimal(_text(value))),
    Path: ("a valid path", Path),
}
