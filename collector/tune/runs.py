"""Each session of a replay, as the calls it made and the point at which a detector stopped it."""

from collections import defaultdict
from collections.abc import Collection
from itertools import accumulate
from typing import Final, NamedTuple

from ...regulator import CircuitBreak, Cost, CostUpdate, DecisionUpdate, SessionRecord, Update, Usage
from ...regulator.config.budgets import Unit
from ...semconv.providers.request import AMPLE_ANSWER, is_models_maximum
from ..replay import Replay
from .output_limits import OutputLimits

UNITS: Final[tuple[Unit, ...]] = ("usd", "tokens", "calls")


CallSpend = tuple[int, int, int]
"""In each unit, as budgets count it: `usd` is in picodollars, and an unknown cost is its estimate."""


class SessionRun(NamedTuple):
    """One session, as far as fitting a cap needs to know it."""

    spent: dict[Unit, list[int]]
    """The running total after each call."""
    needed: dict[Unit, list[int]]
    """The lowest cap under which the guard would have sent each call, and all before it."""
    stop: int | None
    """How many calls it had made at its first circuit break."""
    ended_badly: bool
    """Its evaluators scored it below the quality floor or, with no score, it ended on an error."""
    priced: bool
    """All of its calls have a known price."""
    traces: Collection[str] = ()
    """Those that hold its calls."""
    longest_answer: int = 0
    """In tokens."""

    def total(self, unit: Unit) -> int:
        return self.spent[unit][-1]


class RunCollector:
    """Follows a replay, since a session's record keeps only its latest steps."""

    def __init__(self, replay: Replay, limits: OutputLimits) -> None:
        self._replay, self._limits = replay, limits
        pricing = replay.regulator.config.pricing
        self._assumed = pricing.unknown_input_tokens + pricing.unknown_output_tokens
        self._call_order: dict[str, int] = {}
        self._charges: dict[str, tuple[str, CallSpend, CallSpend]] = {}
        self._breaks: dict[str, int] = {}
        self._traces: defaultdict[str, set[str]] = defaultdict(set)
        self._longest_answers: defaultdict[str, int] = defaultdict(int)
        replay.regulator.subscribe(self._on_update)

    def _on_update(self, update: Update) -> None:
        if isinstance(update, CostUpdate):
            # A call that a late report corrects or moves keeps its position.
            self._call_order.setdefault(update.call, len(self._call_order))
            if update.sign > 0:
                self._traces[update.session].add(update.trace_id)
                longest = self._longest_answers
                longest[update.session] = max(longest[update.session], update.usage.output_tokens)
                tokens = update.usage.input_tokens + update.usage.output_tokens
                spend = (
                    update.pico + update.estimated_pico,
                    self._assumed if update.unmetered else tokens,
                    update.calls,
                )
                self._charges[update.call] = (update.session, spend, self._reserved(update, spend))
            else:
                del self._charges[update.call]
        elif isinstance(update, DecisionUpdate) and isinstance(update.decision, CircuitBreak):
            self._breaks.setdefault(update.decision.trace_id + update.decision.span_id, len(self._call_order))

    def _reserved(self, call: CostUpdate, spend: CallSpend) -> CallSpend:
        """The guard reserves a call's whole output limit, and cannot count on the prompt cache."""
        usage, limits = call.usage, self._limits
        limit = limits.get(call.trace_id + call.span_id, limits.assumed if usage.output_tokens else 0)
        if not (limit or usage.cache_read_tokens) or call.unmetered:
            return spend
        if is_models_maximum(call.model, limit):
            limit = AMPLE_ANSWER
        most = Usage(usage.input_tokens, max(limit, usage.output_tokens))
        pico = self._replay.regulator.prices.worst_case(
            Cost(call.model, provider=call.provider), most, call.time
        )
        return max(pico, spend[0]), most.input_tokens + most.output_tokens, spend[2]

    def runs(self) -> dict[str, SessionRun]:
        """By session id, once the replay has ended. A session with no model call is left out."""
        calls: defaultdict[str, list[tuple[int, CallSpend, CallSpend]]] = defaultdict(list)
        for call, (session, spend, reserved) in self._charges.items():
            calls[session].append((self._call_order[call], spend, reserved))
        runs: dict[str, SessionRun] = {}
        for record in self._replay.sessions():
            if made := sorted(calls[record["id"]]):
                causes = [
                    d["trace_id"] + d["span_id"]
                    for d in record["decisions"]
                    if d["kind"] == CircuitBreak.kind
                ]
                # A call that causes a break has been paid for, though its charge may be published after it.
                positions = [
                    max(self._breaks[cause], self._call_order.get(cause, -1) + 1) for cause in causes
                ]
                stop = sum(position < min(positions) for position, _, _ in made) if positions else None
                spent: dict[Unit, list[int]] = {}
                needed: dict[Unit, list[int]] = {}
                for place, unit in enumerate(UNITS):
                    totals = spent[unit] = list(accumulate(spend[place] for _, spend, _ in made))
                    peaks = (
                        before + reserved[place]
                        for before, (_, _, reserved) in zip([0, *totals], made, strict=False)
                    )
                    needed[unit] = list(accumulate(peaks, max))
                runs[record["id"]] = SessionRun(
                    spent,
                    needed,
                    stop,
                    self._ended_badly(record),
                    not record["unpriced_calls"],
                    self._traces[record["id"]],
                    self._longest_answers[record["id"]],
                )
        return runs

    def _ended_badly(self, record: SessionRecord) -> bool:
        regulator = self._replay.regulator
        quality = (regulator.snapshot(record["id"]) or {}).get("mean_quality")
        if quality is not None:
            return quality < regulator.config.detectors.quality.floor
        return any(step["error"] for step in record.get("steps", [])[-1:])
