"""The base of every part of the config."""

from functools import cache
from typing import Any, ClassVar, dataclass_transform

from msgspec import NODEFAULT, Struct, field
from msgspec.structs import FieldInfo, asdict, fields


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Section(Struct, frozen=True):
    """Immutable settings, which `load_config` converts and checks by their annotations."""

    secrets: ClassVar[tuple[str, ...]] = ()
    """The fields that may hold a credential, and are never printed."""

    def check(self) -> None:
        """Raise `ValueError` if the settings, each of which is valid, do not go together."""

    def changes(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        return {
            name: value
            for name, info in fields_of(type(self)).items()
            if (value := getattr(self, name))
            != (info.default if info.default_factory is NODEFAULT else info.default_factory())
        }

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in asdict(self).items() if name not in self.secrets]

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({', '.join(shown)})"


@cache
def fields_of(section: type[Section]) -> dict[str, FieldInfo]:
    """A section's fields by name."""
    return {info.name: info for info in fields(section)}
