"""What one call of the API is made of."""

from collections.abc import Callable, Mapping
from typing import Any, Final, Literal, NamedTuple, TypeVar

from ...regulator import Regulator
from ...semconv.api.inputs import Input
from ...semconv.api.replies import Reply

OPERATOR_PREFIX: Final = "/v1/admin/"
HOOK_PREFIX: Final = "/v1/hooks/"
RAW_PREFIX: Final = "/v1/raw/"

_Run = TypeVar("_Run", bound=Callable[..., object])


class ApiError(Exception):
    """A call that is answered with this HTTP status and cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Unparsed(NamedTuple):
    """A request as it came."""

    body: bytes
    headers: Mapping[str, str]
    path_params: Mapping[str, str]


class Operation(NamedTuple):
    """One call. `run` may block, and its name and docstring go into the OpenAPI document."""

    method: Literal["GET", "POST"]
    path: str
    takes: type[Input] | None
    """With None, `run` is given an `Unparsed`."""
    gives: type[Reply]
    run: Callable[[Regulator, Any], object]
    at_once: bool = False
    """An agent waits for it, so it is tried on the event loop. See `Regulator.at_once`."""


class OperationList(list[Operation]):
    """The calls that one module defines."""

    def add(
        self,
        method: Literal["GET", "POST"],
        path: str,
        takes: type[Input] | None,
        gives: type[Reply],
        *,
        at_once: bool = False,
    ) -> Callable[[_Run], _Run]:
        """A decorator that serves a function at `path`."""

        def register(run: _Run) -> _Run:
            self.append(Operation(method, path, takes, gives, run, at_once))
            return run

        return register
