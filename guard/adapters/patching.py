"""Replacing a library's methods for the whole process, and finding the guard that they are to use."""

import functools
import inspect
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..options import GuardOptions


@dataclass
class _ProcessGuard:
    """The options of `guard_all`, and whether a middleware needs the patches once those are removed."""

    options: GuardOptions | None = None
    has_middleware: bool = False


process_guard = _ProcessGuard()
scoped_guard: ContextVar[GuardOptions | None] = ContextVar("spanbrake guard", default=None)
"""Set by a framework's middleware around a model call. It goes before the guard of `guard_all`."""


class Patch:
    """Has `owner.name(...)` call `wrapper(options, original, ...)` while a guard is active.

    For a method, `original` is bound, and `wrapper` gets the instance before the other arguments.
    It raises `AttributeError` if the library lacks the name.
    """

    def __init__(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._owner, self._name = owner, name
        self._original = original = inspect.getattr_static(owner, name)
        self._undone = False
        is_method = isinstance(owner, type)

        def patched(*args: Any, **kwargs: Any) -> Any:
            call = original.__get__(args[0], type(args[0])) if is_method else original
            has_own_guard = is_method and name in vars(args[0])
            options = scoped_guard.get() or process_guard.options
            if self._undone or has_own_guard or options is None:
                return call(*args[is_method:], **kwargs)
            return wrapper(options, call, *args, **kwargs)

        self._patched = functools.wraps(original)(_async_if(original, patched))

    def apply(self) -> None:
        setattr(self._owner, self._name, self._patched)

    def undo(self) -> None:
        """If another library has since wrapped ours, it stays beneath that one and does nothing."""
        self._undone = True
        if inspect.getattr_static(self._owner, self._name) is self._patched:
            setattr(self._owner, self._name, self._original)


def guard_instance(instance: Any, name: str, wrapper: Callable[..., Any], options: GuardOptions) -> None:
    """As `Patch`, for one object's method and with one guard. A `Patch` of its class then stands back."""
    owner = weakref.ref(instance)

    def guarded(*args: Any, **kwargs: Any) -> Any:
        this: Any = owner()
        original = inspect.getattr_static(this.__class__, name).__get__(this, this.__class__)
        return wrapper(options, original, this, *args, **kwargs)

    setattr(instance, name, _async_if(getattr(instance.__class__, name), guarded))


def _async_if(original: object, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Instrumentors and retry libraries await only what says that it is a coroutine function."""

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await replacement(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(original) else replacement


def copy_that_stays_guarded(client: Any, guard_again: Callable[[Any], Any], **hook: Any) -> Any:
    """`client.with_options(**hook)`, for OpenAI's and Anthropic's clients.

    A later `with_options` may replace the hook, so each copy of the result goes through `guard_again`.
    """
    plain_copy = client.__class__.copy
    guarded = plain_copy(client, **hook)

    def copy(**settings: Any) -> Any:
        return guard_again(plain_copy(guarded, **settings))

    guarded.copy = guarded.with_options = copy
    return guarded


def shallow_copy(instance: Any) -> Any:
    """`copy.copy` would go through the object's own hooks for pickling and for missing attributes."""
    copy: Any = object.__new__(instance.__class__)
    copy.__dict__.update(instance.__dict__)
    return copy
