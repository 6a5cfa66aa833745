"""Providers' clients that have no adapter. Their use is only reported."""

import functools
import logging
from typing import Final

import wrapt

from ...regulator.runtime import log_once
from .patching import process_guard

_MODULES: Final = (
    *("mistralai", "langchain_mistralai", "cohere", "ollama", "azure.ai.inference"),
    *("huggingface_hub.inference._client", "huggingface_hub.inference._generated._async_client"),
    "together.abstract",  # Before version 2
)
_UNGUARDED: Final = (
    "%s is imported, and guard_all does not cover its calls. Reach the provider through the openai client "
    "or LiteLLM, or wrap the calls in guarded_call."
)


@functools.cache
def report_other_clients() -> None:
    """From now on, log each of these libraries that is or gets imported while `guard_all` is in force."""
    for module in _MODULES:
        wrapt.register_post_import_hook(functools.partial(_report, module.partition("._")[0]), module)


def _report(name: str, _module: object) -> None:
    if process_guard.options is not None:
        log_once(f"unguarded {name}", logging.WARNING, _UNGUARDED, name, name="guard")
