"""Wrapping the methods of LangChain's runnables, so that a context variable is set while they work."""

import functools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import wrapt

Method = Callable[..., Any]
_Wrapper = Callable[[Method], Method]
_T = TypeVar("_T")

_END = object()


def wrap_on_import(module: str, owner: str, wrappers: Mapping[str, _Wrapper]) -> None:
    """Wrap the named methods of a class, now or as soon as its module is imported."""

    def wrap(imported: object) -> None:
        kind = getattr(imported, owner)
        for name, wrapper in wrappers.items():
            if original := getattr(kind, name, None):  # Older versions have no `stream_events`.
                setattr(kind, name, functools.wraps(original)(wrapper(original)))

    wrapt.register_post_import_hook(wrap, module)


@contextmanager
def set_while(variable: ContextVar[_T], value: _T) -> Generator[None]:
    """Set the variable for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # A dropped coroutine is closed in another context.
            variable.reset(token)


def stream_wrappers(
    variable: ContextVar[_T], begin: Callable[[object], AbstractContextManager[_T]]
) -> dict[str, _Wrapper]:
    """The wrappers of `stream` and `astream`. `begin` makes the variable's value from the call's config.

    A generator shares its reader's context, so the variable is set only while it works on a chunk.
    """

    def wrap_stream(original: Method) -> Method:
        def stream(self: object, input: object, config: object = None, **kwargs: Any) -> Iterator[Any]:
            with begin(config) as value, closing(original(self, input, config, **kwargs)) as chunks:
                while True:
                    with set_while(variable, value):
                        chunk = next(chunks, _END)
                    if chunk is _END:
                        return
                    yield chunk

        return stream

    def wrap_astream(original: Method) -> Method:
        async def astream(
            self: object, input: object, config: object = None, **kwargs: Any
        ) -> AsyncIterator[Any]:
            with begin(config) as value:
                async with aclosing(original(self, input, config, **kwargs)) as chunks:
                    step = _first_step(chunks)
                    while True:
                        with set_while(variable, value):
                            chunk = await step
                        if chunk is _END:
                            return
                        yield chunk
                        step = anext(chunks, _END)

        return astream

    return {"stream": wrap_stream, "astream": wrap_astream}


def _first_step(chunks: AsyncIterator[Any]) -> Awaitable[Any]:
    """Keep a generator from the event loop, which would race with its wrapper to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return anext(chunks, _END)
    finally:
        sys.set_asyncgen_hooks(*hooks)
