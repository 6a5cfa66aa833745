"""One attempt at a provider's endpoint: its body made to fit the decision, and its reply metered."""

import json
import threading
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache
from msgspec.structs import replace

from ..regulator.admission import Admission
from ..regulator.decisions import COST_CAP, CircuitBreak
from ..regulator.events import MAX_TOKENS, Cost, Usage
from ..regulator.text import estimate_tokens
from .background import log
from .endpoints import CHAT, RESPONSES, Endpoint
from .error import BrakeError
from .prompt import Fields, Prompt, fields_of, objects
from .ticket import ASSUMED_OUTPUT, Gate, Outcome, Ticket, may_have_cost

_ALSO_INPUT = ("tools", "functions", "response_format", "text", "output_config")
_LEAST_THINKING = 1024
_GATEWAY_TIMEOUTS = (504, 524)

_stored = LRUCache[str, int](4096)
"""The size of each recent response's conversation, which a request may continue without sending it."""
_stored_lock = threading.Lock()


class Exchange:
    def __init__(self, gate: Gate, endpoint: Endpoint, body: Fields, *, sealed: bool = False) -> None:
        """A `sealed` request is signed, so it cannot be changed."""
        self.ticket = Ticket(gate)
        self.body = dict(body)
        self.changed = self.degraded = False
        self.streams = body.get("stream") is True
        self.hides_usage = False
        """We asked for a stream's usage and the caller did not."""
        self.answer = endpoint.answer()
        self._endpoint = endpoint
        self._sealed = sealed
        self._choices = _whole(body.get("n")) or 1

    def open(self) -> None:
        """Ask the engine, and bring the body into line with its answer. Blocks."""
        self._prompt = prompt = self._read_prompt()
        self._input_tokens = min(prompt.tokens, MAX_TOKENS)
        admission = self.ticket.open(
            model=str(self.body.get("model") or ""),
            provider=self._endpoint.provider,
            input_tokens=self._input_tokens,
            min_input_tokens=min(prompt.least_tokens, MAX_TOKENS),
            max_output_tokens=self._max_output(),
            turn=prompt.turn(),
        )
        if not self._obey(admission):
            self.ticket.end(None)
            stop = admission.decision
            suggestion = "The budget is used up, and this call cannot be made cheap enough to fit."
            raise BrakeError(
                CircuitBreak(
                    COST_CAP,
                    suggestion,
                    stop.evidence,
                    session=stop.session,
                    trace_id=stop.trace_id,
                    span_id=stop.span_id,
                    time=stop.time,
                )
            )
        if self._endpoint is CHAT and self.streams and not self._sealed:
            self._options = self.body.get("stream_options")
            options = fields_of(self._options)
            if not options.get("include_usage"):
                self.body["stream_options"] = {**options, "include_usage": True}
                self.hides_usage = self.changed = True

    @property
    def awaits_usage(self) -> bool:
        """A chat stream has finished its only choice, and its usage is the next event."""
        answer = self.answer
        return bool(answer.finish_reason) and not (answer.usage or answer.ended) and self._choices == 1

    def withdraw_usage(self, complaint: bytes) -> bool:
        """Stop asking for usage, if that is what the server complains of."""
        if not (self.hides_usage and (b"stream_options" in complaint or b"include_usage" in complaint)):
            return False
        del self.body["stream_options"]
        self.body |= {"stream_options": self._options} if self._options else {}
        self.hides_usage = False
        return True

    def hear(self, read: Callable[[Fields], None], data: bytes) -> Fields:
        """Give a reply or an event to `read`. What cannot be read still reaches the caller."""
        try:
            fields = json.loads(data)
            read(fields)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            log.debug("part of a reply could not be read: %s", type(error).__name__)
            return {}
        return fields

    def answered(self, status: int, content: bytes) -> Outcome:
        if status in _GATEWAY_TIMEOUTS:
            return self.outcome(str(status))
        if not 200 <= status < 300:
            return None
        self.hear(self.answer.whole, content)
        self.answer.ended = True
        return self.outcome()

    def failed(self, error: BaseException) -> Outcome:
        if not may_have_cost(error):
            return None
        # A caller who gives up is no sign of a failing model.
        return self.outcome(type(error).__name__ if isinstance(error, Exception) else "")

    def abandon(self) -> None:
        if self.ticket.is_open:
            self.ticket.end_later(self.outcome())

    def outcome(self, error: str = "") -> Outcome:
        answer, model = self.answer, str(self.body.get("model") or "")
        cost = Cost(
            model=answer.model or model,
            usage=answer.usage,
            provider=self._endpoint.provider,
            request_model=model,
            response_id=answer.id,
            operation=self._endpoint.operation,
            firsthand=answer.usage is not None,
            error=error or answer.error,
            finish_reason=answer.finish_reason,
            service_tier=answer.service_tier,
            guess=None if answer.usage else self._guess(),
        )
        if cost.error or not (answer.ended or answer.finish_reason):
            return cost, ()
        if self._endpoint is RESPONSES and answer.usage:
            with _stored_lock:
                _stored[answer.id] = answer.usage.input_tokens + answer.usage.output_tokens
        return cost, [*self._prompt.new_results(), *answer.events()]

    def _guess(self) -> Usage:
        """A provider stops a stream when the caller leaves, but may finish a plain request."""
        output = self.answer.output_seen()
        if not output and not self.streams:
            limit = self._max_output()
            output = ASSUMED_OUTPUT if limit is None else limit
        return replace(self.answer.so_far or Usage(self._input_tokens), output_tokens=min(output, MAX_TOKENS))

    def _read_prompt(self) -> Prompt:
        given: Any = self.body.get(self._endpoint.messages)
        if self._endpoint.operation == "embeddings":
            return Prompt([], fixed_tokens=estimate_tokens(given))
        with _stored_lock:
            stored = _stored.get(str(self.body.get("previous_response_id")), 0)
        return Prompt(
            [{"role": "user", "content": given}] if isinstance(given, str) else objects(given),
            self.body.get(self._endpoint.instructions),
            stored + estimate_tokens([self.body.get(name) for name in _ALSO_INPUT]),
        )

    def _limit_field(self) -> str:
        fields = self._endpoint.limits
        return next((name for name in fields if self.body.get(name) is not None), fields[0])

    def _max_output(self) -> int | None:
        limit = _whole(self.body.get(self._limit_field())) if self._endpoint.limits else 0
        return limit and min(limit * self._choices, MAX_TOKENS)

    def _obey(self, admission: Admission) -> bool:
        """False where the request cannot be changed as the decision demands."""
        changes: dict[str, Any] = {}
        if admission.model != str(self.body.get("model") or ""):
            changes["model"], self.degraded = admission.model, True
        if (room := admission.max_input_tokens) is not None and room < self._prompt.tokens:
            if room < self._prompt.least_tokens:
                return False
            changes[self._endpoint.messages] = self._prompt.fit(room)
            self._input_tokens = room
        if admission.max_output_tokens is not None and self._endpoint.limits:
            limit = admission.max_output_tokens // self._choices
            if limit < (_whole(self.body.get(self._limit_field())) or MAX_TOKENS):
                changes[self._limit_field()] = limit
                thinking = fields_of(self.body.get("thinking"))
                if (_whole(thinking.get("budget_tokens")) or 0) >= limit:
                    # Anthropic demands a thinking budget that is below the limit.
                    changes["thinking"] = {**thinking, "budget_tokens": max(limit // 2, _LEAST_THINKING)}
                if limit < (_LEAST_THINKING + 1 if "thinking" in changes else self._endpoint.least_output):
                    return False
        self.body |= changes
        self.changed = bool(changes)
        return not (changes and self._sealed)


def _whole(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
