"""Each session of a replay, as the calls it made and the point at which a detector stopped it."""

from collections import defaultdict
from typing import NamedTuple

from ...regulator import CircuitBreak, CostUpdate, DecisionUpdate, SessionRecord, Update
from ...regulator.config.budgets import Unit
from ..replay import Replay


class SessionRun(NamedTuple):
    """One session, as far as fitting a cap needs to know it."""

    calls: list[CostUpdate]
    stop: int | None
    """How many calls it had made at its first circuit break."""
    ended_badly: bool
    """Its evaluators scored it below the quality floor or, with no score, it ended on an error."""
    spent: dict[Unit, list[int]] = {}
    """The running total after each call, with `usd` in picodollars. `with_totals` adds this and `needed`."""
    needed: dict[Unit, list[int]] = {}
    """The lowest cap under which the guard would have sent each call, and all before it."""


class RunCollector:
    """Follows a replay, since a session's record keeps only its latest steps."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._call_order: dict[str, int] = {}
        self._charges: dict[str, CostUpdate] = {}
        self._breaks: dict[str, int] = {}
        replay.regulator.subscribe(self._on_update)

    def runs(self) -> dict[str, SessionRun]:
        """By session id, once the replay has ended. A session with no model call is left out."""
        calls: defaultdict[str, list[CostUpdate]] = defaultdict(list)
        for call in self._call_order:
            if charge := self._charges.get(call):
                calls[charge.session].append(charge)
        return {
            record["id"]: SessionRun(made, self._stop(record, made), self._ended_badly(record))
            for record in self._replay.sessions()
            if (made := calls[record["id"]])
        }

    def _on_update(self, update: Update) -> None:
        if isinstance(update, CostUpdate):
            # A call that a late report corrects or moves keeps its position.
            self._call_order.setdefault(update.call, len(self._call_order))
            if update.sign > 0:
                self._charges[update.call] = update
            else:
                del self._charges[update.call]
        elif isinstance(update, DecisionUpdate) and isinstance(update.decision, CircuitBreak):
            self._breaks.setdefault(update.decision.trace_id + update.decision.span_id, len(self._call_order))

    def _stop(self, record: SessionRecord, calls: list[CostUpdate]) -> int | None:
        causes = [d["trace_id"] + d["span_id"] for d in record["decisions"] if d["kind"] == CircuitBreak.kind]
        if not causes:
            return None
        # A call that causes a break has been paid for, though its charge may be published after it.
        first = min(max(self._breaks[cause], self._call_order.get(cause, -1) + 1) for cause in causes)
        return sum(self._call_order[charge.call] < first for charge in calls)

    def _ended_badly(self, record: SessionRecord) -> bool:
        regulator = self._replay.regulator
        quality = (regulator.snapshot(record["id"]) or {}).get("mean_quality")
        if quality is not None:
            return quality < regulator.config.detectors.quality.floor
        return any(step["error"] for step in record.get("steps", [])[-1:])
