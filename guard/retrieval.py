"""OpenAI's background responses, whose usage is known only when the application retrieves them."""

import re

from ..regulator.admission import RETRIEVABLE_SECONDS, RETRIEVED
from ..regulator.events import SECOND
from ..semconv.providers.bodies import whole_number
from ..semconv.providers.openai import ResponsesRequest
from .attempt import Attempt
from .lifecycle import Outcome
from .options import GuardOptions

_ROUTES = {"GET": re.compile(r"/responses/([^/]+)$"), "POST": re.compile(r"/responses/([^/]+)/cancel$")}
_YEAR_2020 = 1_577_836_800 * SECOND
"""A server that gives an earlier time of creation does not keep the real one."""


class Retrieval(Attempt):
    """A request for a response that was made earlier.

    It is never refused. The usage that it brings replaces the estimate that the response was charged.
    """

    def __init__(self, options: GuardOptions, request: ResponsesRequest, response_id: str) -> None:
        super().__init__(options, request)
        self._response_id = response_id
        self._created = self._state.background_calls.get(response_id)

    def _check(self) -> None:
        self._prepare()
        self._unsettled.append(True)

    def _prepare(self) -> None:
        super()._prepare()
        self._id = RETRIEVED + self._response_id  # So that retrieving it again charges nothing more.
        if self._created:
            self._asked, self._start = self._created

    def _undo_change(self, complaint: bytes) -> bool:
        return False

    def _cost_so_far(self, error: str = "") -> Outcome:
        body = self.reply.body
        cost, events = self.reply.outcome()
        if not (cost.metered and (self._created or body.get("background"))):
            return None
        created = (whole_number(body.get("created_at")) or 0) * SECOND
        if not self._created and _YEAR_2020 < created < self._start:
            if self._start - created > RETRIEVABLE_SECONDS * SECOND:
                return None  # The ledger may have charged it and forgotten that.
            self._start = created
        return cost, events


def retrieved_id(method: str, path: str) -> str:
    """The id of the response that this request reads or cancels, or "" if it does neither."""
    found = _ROUTES[method].search(path) if method in _ROUTES else None
    return found[1] if found else ""


def retrieval_for(options: GuardOptions, method: str, path: str, query: bytes, host: str) -> Retrieval | None:
    """None unless this request reads or cancels a response that may not have been charged in full."""
    found = retrieved_id(method, path)
    if found and options.state.background_calls.get(found, ()) is not None:
        return Retrieval(options, ResponsesRequest({}, host=host, stream=b"stream=true" in query), found)
    return None
