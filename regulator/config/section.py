"""What every part of the config shares."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from pydantic_core import core_schema

from .errors import validate

T = TypeVar("T")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def to_seconds(value: object) -> object:
    """A duration such as `10m` as seconds. What is not text is left for pydantic to check."""
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", value):
        return float(found[1]) * _UNITS[found[2]]
    raise ValueError(f'"{value}" is not a duration; write seconds, or a form such as 90s, 10m, 6h or 30d')


def listed(value: object) -> object:
    """Lets one value stand for a list of one."""
    return [value] if isinstance(value, str | int | float) else value


Seconds = Annotated[float, BeforeValidator(to_seconds), Field(gt=0, le=3650 * 86400)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """The base of every config model: immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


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

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        def keep(data: object, info: ValidationInfo) -> RawSection:
            if isinstance(data, RawSection):
                return data
            return cls(data, info.field_name or "", info.context or "config")

        def dump(section: RawSection) -> object:
            return section.data

        return core_schema.with_info_plain_validator_function(
            keep, serialization=core_schema.plain_serializer_function_ser_schema(dump)
        )
