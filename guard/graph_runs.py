"""Which run of a LangGraph graph a call is made in.

Nothing in a graph's config tells one run from the next, so the methods that run a graph are wrapped.
"""

import functools
import os
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .context_wrappers import stream_wrappers, wrap_on_import
from .error import BrakeError
from .threads import origins


@dataclass(slots=True)
class GraphRun:
    """One run of a graph, with the graphs that run inside it."""

    id: str
    """Empty once it is over, since a task that a node started keeps the context for good."""
    session: str = ""
    """The session of those of its calls that name none."""


_graph_run = ContextVar[GraphRun | None]("spanbrake LangGraph run", default=None)


def graph_run() -> GraphRun | None:
    """The run of the outermost graph that this code is part of."""
    runs = (_graph_run.get(), *(origin.context.get(_graph_run) for origin in origins()))
    return next((run for run in runs if run and run.id), None)


def has_own_graph_run() -> bool:
    """Whether this context is itself in a graph's run, whatever the origin of its thread."""
    return bool((run := _graph_run.get()) and run.id)


@functools.cache
def track_graph_runs() -> None:
    """From now on, note each run of a graph. LangGraph is not imported."""
    wrap_on_import("langgraph.pregel", "Pregel", stream_wrappers(_graph_run, _begin_run))


@contextmanager
def _begin_run(_config: object) -> Generator[GraphRun]:
    outer = graph_run()
    run = outer or GraphRun(os.urandom(16).hex())
    try:
        yield run
    except Exception as error:
        if run.id and BrakeError.find(error):
            # The stopped graph is over. A node that goes on to its next job is starting a new turn.
            run.id = os.urandom(16).hex()
        raise
    finally:
        if not outer:
            run.id = ""
