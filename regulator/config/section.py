"""What every part of the config shares."""

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", value):
        return float(found[1]) * _UNITS[found[2]]
    raise ValueError(f'"{value}" is not a duration; write seconds, or a form such as 90s, 10m, 6h or 30d')


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=3650 * 86400)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
