"""A batch of spans as a job that can wait in the journal, and be run again from there."""

import logging
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from .decisions import AnyDecision
from .events import Event, Observation
from .ledger import SpanRecord, span_records
from .pipeline import Pipeline, Verdict
from .policy import Policy
from .runtime import log_once
from .stores import Transaction
from .stores.table import encode
from .updates import DecisionUpdate, Update


class _JournalEntry(Struct, array_like=True):
    """Part of the journal's format."""

    now: int
    spans: Raw
    """The `SpanRecord`s as they came, before the ledger added to them."""
    verdicts: list[tuple[int, int, list[AnyDecision]]]
    """The index, the turns and the decisions of each span that had any."""


_decode_entry = msgspec.json.Decoder(_JournalEntry).decode
_decode_spans = msgspec.json.Decoder(list[SpanRecord]).decode


class Ingestion:
    """`pipeline_for` joins the stages for a transaction, and `publish` takes the updates once committed."""

    __slots__ = (
        "_encoded", "_events", "_fresh", "_now", "_pipeline_for", "_policy", "_publish", "_restored",
        "first_verdicts", "size", "spans", "updates", "verdicts",
    )  # fmt: skip

    def __init__(
        self,
        observations: Sequence[Observation],
        now: int,
        policy: Policy,
        pipeline_for: Callable[[Transaction, Policy], Pipeline],
        publish: Callable[[list[Update]], None],
    ) -> None:
        self._now, self._policy, self._pipeline_for, self._publish = now, policy, pipeline_for, publish
        spans, self.size = span_records(observations, now)
        # The ledger changes and keeps the records, so a second run takes a copy from here.
        self._fresh: list[SpanRecord] | None = spans
        self._encoded, self.spans = encode(spans), len(spans)
        self._events: list[Sequence[Event]] = [observation.events for observation in observations]
        self._restored = False
        self.first_verdicts: list[Verdict] = []
        """Those that were put on the spans."""
        self.verdicts: list[Verdict] = []
        self.updates: list[Update] = []

    def restore(self, entry: bytes) -> bool:
        """Become the job that a journal's entry holds. False if the entry was cut short."""
        try:
            self._now, spans, verdicts = msgspec.structs.astuple(_decode_entry(entry))
            self._encoded = bytes(spans)
            self._fresh = _decode_spans(self._encoded)
        except msgspec.DecodeError:
            log_once(
                "journal entry",
                logging.WARNING,
                "A journal entry was cut short, as by a full disk, and is skipped",
            )
            return False
        self._events, self._restored = [()] * len(self._fresh), True
        self.first_verdicts = [Verdict() for _ in self._fresh]
        for index, turns, decisions in verdicts:
            self.first_verdicts[index] = Verdict(None, decisions, turns)
        return True

    def run(self, tx: Transaction) -> None:
        spans, self._fresh = self._fresh or _decode_spans(self._encoded), None
        pipeline = self._pipeline_for(tx, self._policy)
        self.updates = pipeline.begin(self._now, carried=True)
        self.verdicts = pipeline.ingest(spans, self._events, self.first_verdicts if self._restored else ())
        self.first_verdicts = self.first_verdicts or self.verdicts

    def journal_entry(self) -> tuple[bytes, bytes]:
        verdicts = [
            (index, verdict.turns, [replace(decision, content={}) for decision in verdict.decisions])
            for index, verdict in enumerate(self.verdicts)
            if verdict.turns or verdict.decisions
        ]
        return self._policy.journal_header, encode(_JournalEntry(self._now, Raw(self._encoded), verdicts))

    def drop_text(self) -> None:
        self._events = []

    def committed(self) -> None:
        updates = self.updates
        if self.verdicts is not self.first_verdicts:
            # A decision that arose only on the true records missed its span.
            shown = {_identity(decision) for verdict in self.first_verdicts for decision in verdict.decisions}
            updates = [
                replace(update, carried=False)
                if isinstance(update, DecisionUpdate) and _identity(update.decision) not in shown
                else update
                for update in updates
            ]
        self._publish(updates)


def _identity(decision: AnyDecision) -> tuple[str, str, object]:
    return decision.kind, decision.reason, decision.evidence.get("budget")
