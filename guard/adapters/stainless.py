"""The clients that Stainless generates, as it does OpenAI's, for providers that speak OpenAI's API."""

import importlib
from typing import Any, Final, NamedTuple, NoReturn

from ..options import GuardOptions
from .older_sdks import request_patches
from .patching import Patch


class StainlessAdapter(NamedTuple):
    """The adapter of one such package."""

    package: str

    def guarded_copy(self, client: Any, options: GuardOptions) -> NoReturn:
        raise TypeError(f"a client of {self.package} is guarded only by guard_all")

    def patches(self) -> list[Patch]:
        base = importlib.import_module(f"{self.package}._base_client")
        return request_patches(base.SyncAPIClient, base.AsyncAPIClient)


CEREBRAS: Final = StainlessAdapter("cerebras.cloud.sdk")
GROQ: Final = StainlessAdapter("groq")
TOGETHER: Final = StainlessAdapter("together")
