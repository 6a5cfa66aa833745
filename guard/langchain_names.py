"""Which LangChain configs a call is made under.

A chain or a graph puts its config in the context, but a model keeps its own to itself, and a callback
handler is not shown `configurable`. So the public methods that take a model's config are wrapped.
"""

import functools
import sys
from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from .context_wrappers import Method, set_while, stream_wrappers, wrap_on_import
from .langchain_config import ConfigNames, Entry

_CONFIG = "langchain_core.runnables.config"
_NO_NAMES = ConfigNames()


@dataclass(slots=True)
class RunnableCall:
    """One call of a LangChain model, retriever or graph."""

    names: ConfigNames
    """A graph's own config is not among them, as it is found in the context of each node."""
    entry: Entry = field(default_factory=Entry.now)
    run: object = field(default_factory=lambda: langchain_config() or None)
    """The config of the run that it was made in."""
    is_model: bool = True
    span_id: int = 0
    """OpenInference's span for it, which may start in another task."""


runnable_call = ContextVar[RunnableCall | None]("spanbrake LangChain call", default=None)


def langchain_config() -> dict[str, Any]:
    """The config of the LangChain run that this code is part of. It is empty outside one."""
    variable = getattr(sys.modules.get(_CONFIG), "var_child_runnable_config", None)
    return (variable and variable.get()) or {}


def named_by_langchain() -> ConfigNames:
    """What the configs around this code name. The innermost decides."""
    return names_under(runnable_call.get(), langchain_config())


def names_under(call: RunnableCall | None, config: dict[str, Any]) -> ConfigNames:
    """What was named where this call and this config were the innermost."""
    names = call.names if call else _NO_NAMES
    if not config or (call and config is call.run):
        return names
    return names.under(config, call.entry if call else Entry.now())


@functools.cache
def track_langchain_configs() -> None:
    """From now on, note each call of a model, a retriever or a graph. LangChain is not imported."""
    single = {"invoke": _invoke, "ainvoke": _ainvoke}
    retrieving = {name: functools.partial(wrapper, is_model=False) for name, wrapper in single.items()}
    streamed = single | stream_wrappers(runnable_call, _begin_call)
    generating = streamed | {"generate": _generate, "agenerate": _agenerate}
    events = {"stream_events": _stream_events, "astream_events": _astream_events}
    for module, owner, wrappers in (
        ("language_models.chat_models", "BaseChatModel", generating | events),
        # Only a text model has a batch of its own. The others call `invoke` for each item.
        ("language_models.llms", "BaseLLM", generating | {"batch": _batch, "abatch": _abatch}),
        ("retrievers", "BaseRetriever", retrieving),
    ):
        wrap_on_import(f"langchain_core.{module}", owner, wrappers)
    wrap_on_import("langgraph.pregel", "Pregel", stream_wrappers(runnable_call, _begin_graph))


def _call_with(config: object, is_model: bool = True) -> RunnableCall:
    outer, entry = named_by_langchain(), Entry.now()
    names = outer.under(sys.modules[_CONFIG].ensure_config(config), entry)
    # What runs inside this call inherits the outer config, and not this one.
    return RunnableCall(names._replace(parts=outer.parts), entry, is_model=is_model)


def _model_call() -> RunnableCall:
    """The call of a model that is under way, or else a new one."""
    return call if (call := runnable_call.get()) and call.is_model else RunnableCall(named_by_langchain())


def _begin_call(config: object) -> AbstractContextManager[RunnableCall]:
    return nullcontext(_call_with(config))


def _begin_graph(_config: object) -> AbstractContextManager[RunnableCall]:
    return nullcontext(RunnableCall(named_by_langchain(), is_model=False))


def _invoke(original: Method, is_model: bool = True) -> Method:
    def invoke(self: object, input: object, config: object = None, *args: Any, **kwargs: Any) -> Any:
        with set_while(runnable_call, _call_with(config, is_model)):
            return original(self, input, config, *args, **kwargs)

    return invoke


def _ainvoke(original: Method, is_model: bool = True) -> Method:
    async def ainvoke(self: object, input: object, config: object = None, *args: Any, **kwargs: Any) -> Any:
        with set_while(runnable_call, _call_with(config, is_model)):
            return await original(self, input, config, *args, **kwargs)

    return ainvoke


def _generate(original: Method) -> Method:
    """It takes no config, and is usually reached through `invoke`. By itself it still has a span to find."""

    def generate(*args: Any, **kwargs: Any) -> Any:
        with set_while(runnable_call, _model_call()):
            return original(*args, **kwargs)

    return generate


def _agenerate(original: Method) -> Method:
    async def agenerate(*args: Any, **kwargs: Any) -> Any:
        with set_while(runnable_call, _model_call()):
            return await original(*args, **kwargs)

    return agenerate


def _stream_events(original: Method) -> Method:
    """Version 3 does not go through `stream`. Its result calls back to the model whenever it is read."""

    def stream_events(self: object, input: object, config: object = None, **kwargs: Any) -> Any:
        events = original(self, input, config, **kwargs)
        if kwargs.get("version") == "v3":
            # As a decorator, it is entered anew for each call.
            named = set_while(runnable_call, _call_with(config))
            events.set_start(named(events._ensure_started))
            events.bind_pump(named(events._request_more))
        return events

    return stream_events


def _astream_events(original: Method) -> Method:
    """Version 3 starts a task when its result is first read, and that task inherits the names."""

    async def named(opening: Awaitable[Any], config: object) -> Any:
        events, call = await opening, _call_with(config)
        start = events._ensure_started

        async def named_start() -> None:
            with set_while(runnable_call, call):
                await start()

        events.set_start(named_start)
        return events

    def astream_events(self: object, input: object, config: object = None, **kwargs: Any) -> Any:
        events = original(self, input, config, **kwargs)
        return named(events, config) if kwargs.get("version") == "v3" else events

    return astream_events


def _batch(original: Method) -> Method:
    def batch(self: object, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
        outputs: list[Any] = []
        for call, *part in _parts(inputs, config):
            with set_while(runnable_call, call):
                outputs += original(self, *part, **kwargs)
        return outputs

    return batch


def _abatch(original: Method) -> Method:
    async def abatch(self: object, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
        outputs: list[Any] = []
        for call, *part in _parts(inputs, config):
            with set_while(runnable_call, call):
                outputs += await original(self, *part, **kwargs)
        return outputs

    return abatch


def _parts(inputs: list[Any], config: Any) -> Iterator[tuple[RunnableCall, list[Any], list[Any]]]:
    """A text model may send a whole batch in one request, so it is split wherever the names change."""
    configs: list[Any] = sys.modules[_CONFIG].get_config_list(config, len(inputs)) if inputs else []
    items = ((_call_with(own), input, own) for input, own in zip(inputs, configs, strict=True))
    for _, group in groupby(items, lambda item: item[0].names.values):
        calls, own_inputs, own_configs = zip(*group, strict=True)
        yield calls[0], list(own_inputs), list(own_configs)
