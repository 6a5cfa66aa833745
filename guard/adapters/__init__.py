"""One adapter for each client library. A new one is a file here, and a line in `LIBRARIES`.

An adapter is imported only once its library is.
"""

import importlib.metadata
import pkgutil
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple, Protocol, cast

import wrapt

from ..options import GuardOptions
from .patching import Patch, process_guard
from .websockets import report_websockets


class Adapter(Protocol):
    """The functions that each adapter's module has."""

    def guarded_copy(self, client: Any, options: GuardOptions) -> Any:
        """What `guard` returns. It raises `TypeError` for a client that it cannot guard."""

    def patches(self) -> Iterable[Patch]:
        """What `guard_all` applies to the library."""
        ...


class Library(NamedTuple):
    """A client library: its name on PyPI, the module whose import it is patched on, and its adapter."""

    distribution: str
    module: str
    adapter: str
    oldest: tuple[int, ...]
    """The first version that has what the adapter hooks into."""


LIBRARIES: Final = (
    Library("openai", "openai", "openai", (1, 60)),
    Library("anthropic", "anthropic", "anthropic", (0, 50)),
    Library("google-genai", "google.genai", "google_genai", (1, 33)),
    # Its clients are subclasses of botocore's, so it comes first.
    Library("aiobotocore", "aiobotocore.client", "aiobotocore", (1, 0)),
    Library("botocore", "botocore.client", "bedrock", (1, 0)),
    Library("litellm", "litellm", "litellm", (1, 60)),
    Library("dspy", "dspy._vendor.lm15.transports", "dspy", (0,)),
    Library("groq", "groq", "stainless:GROQ", (0, 4)),
    Library("cerebras-cloud-sdk", "cerebras.cloud.sdk", "stainless:CEREBRAS", (1, 0)),
    Library("together", "together._base_client", "stainless:TOGETHER", (0,)),
)

_wanted: set[Library] = set()
_patched: dict[Library, list[Patch]] = {}
_awaited: set[Library] = set()


def adapter_for(client: object) -> Adapter:
    """The adapter of the library that a client comes from."""
    modules = [f"{kind.__module__}." for kind in type(client).__mro__]
    for library in LIBRARIES:
        if any(module.startswith(f"{library.module}.") for module in modules):
            return _load(library)
    raise TypeError(
        "guard takes an OpenAI or Anthropic client, or one of google-genai, Bedrock or LiteLLM, "
        f"not {type(client).__name__}; use guarded_call for others"
    )


def patch_all(skip: Collection[str] = ()) -> None:
    """Patch each library that is imported, and each of the others as soon as it is."""
    names = [library.distribution for library in LIBRARIES]
    if unknown := set(skip).difference(names):
        raise ValueError(f"skip takes a list with any of {', '.join(names)}, not {sorted(unknown)}")
    wanted = [library for library in LIBRARIES if library.distribution not in skip]
    for library in wanted:
        _check_version(library)
    for library in _wanted.difference(wanted):
        _unpatch(library)
    _wanted.update(wanted)
    report_websockets()
    for library in wanted:
        if library.module in sys.modules:
            _patch(library)
        elif library not in _awaited:
            _awaited.add(library)
            wrapt.register_post_import_hook(partial(_patch, library), library.module)


def is_patched(distribution: str) -> bool:
    """Whether the library of this name on PyPI is imported, and its calls are being caught."""
    return any(library.distribution == distribution for library in list(_patched))


def unpatch_all() -> None:
    """Undo `patch_all`, unless a framework's middleware needs the patches."""
    if not process_guard.has_middleware:
        for library in list(_wanted):
            _unpatch(library)


def _load(library: Library) -> Adapter:
    return cast(Adapter, pkgutil.resolve_name(f"{__name__}.{library.adapter}"))


def _patch(library: Library, _module: object = None) -> None:
    if library not in _wanted or library in _patched:
        return
    try:
        patches = list(_load(library).patches())
    except (AttributeError, ImportError) as error:
        raise _unsupported(library, str(error)) from error
    _patched[library] = patches
    for patch in patches:
        patch.apply()


def _unpatch(library: Library) -> None:
    _wanted.discard(library)
    for patch in _patched.pop(library, ()):
        patch.undo()


def _check_version(library: Library) -> None:
    with suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version(library.distribution)
        if tuple(map(int, re.findall(r"\d+", version))) < library.oldest:
            raise _unsupported(library, f"{version} is older than {'.'.join(map(str, library.oldest))}")


def _unsupported(library: Library, cause: str) -> RuntimeError:
    name = library.distribution
    return RuntimeError(
        f"spanbrake cannot guard the installed version of {name} ({cause}). "
        f'Install another, or leave it unguarded with skip=["{name}"].'
    )
