"""A batch of spans as a job that can wait in the journal, and be run again from there."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from ..budgets.reservations import HeldAccounts, release_holds
from ..decisions import AnyDecision
from ..events import Observation
from ..ledger import SpanRecord, span_records
from ..pipeline import NOTHING, Verdict, pipeline_for
from ..policy import Policy
from ..runtime import log_once
from ..stores import Transaction
from ..stores.table import encode
from ..updates import DecisionUpdate, Update

_SPAN_BYTES = 500
"""About what a waiting span takes, besides its text."""


class _JournalEntry(Struct, array_like=True, gc=False):
    """Part of the journal's format."""

    now: int
    spans: Raw
    """The `SpanRecord`s as they came, before the ledger added to them."""
    verdicts: Sequence[tuple[int, int, bool, Sequence[AnyDecision]]] = ()
    """For each span that had turns or decisions: its index, and those parts of its verdict."""
    settles: str = ""
    held: HeldAccounts = ()


_decode_entry = msgspec.json.Decoder(_JournalEntry).decode
_decode_spans = msgspec.json.Decoder(list[SpanRecord]).decode
_pack = msgspec.msgpack.Encoder(enc_hook=str).encode


class Ingestion(Struct, gc=False):
    """A `Job` that passes spans through the pipeline.

    Thousands wait for each commit, so they hold tuples, which the garbage collector need not visit again.
    """

    observations: tuple[Observation, ...]
    """Empty for a job that was read from a journal."""
    now: int
    policy: Policy
    journaled: bool = False
    """It answers from the records in memory, and waits in the journal until it is committed."""
    settles: str = ""
    """The reservation that it releases, if it is a guarded call's settlement and no span."""
    held: HeldAccounts = ()
    shown: Sequence[Verdict] = ()
    """The verdicts of its first run, which were put on the spans."""
    encoded: bytes = b""
    """Its spans as the journal holds them."""

    def __call__(self, tx: Transaction) -> Sequence[Verdict]:
        pipeline, observations = pipeline_for(tx, self.policy, self.now, not self.settles), self.observations
        if self.settles:
            release_holds(tx, self.settles, self.held)
        if self.encoded and not observations:
            spans = _decode_spans(self.encoded)
            events, earlier = [()] * len(spans), self.shown
        else:
            spans, events = span_records(observations, self.now)
            earlier = ()
            if self.journaled and not self.encoded:
                self.encoded = encode(spans)
            if tx.source is None:
                # The job may wait in memory. Packing its events is the quickest way to measure their text.
                try:
                    tx.size += len(_pack(events)) + _SPAN_BYTES * len(spans)
                except UnicodeEncodeError:
                    tx.size += len(encode(events))
        if not self.shown:
            self.shown = tuple(verdicts := pipeline.ingest(spans, events))
            return verdicts
        first = len(tx.updates)
        verdicts = pipeline.ingest(spans, events, earlier)
        if self.journaled:
            tx.updates[first:] = map(self._as_shown, tx.updates[first:])
        return verdicts

    def journal_entry(self) -> tuple[bytes, bytes]:
        entry = _JournalEntry(self.now, Raw(self.encoded or b"[]"), (), self.settles, self.held)
        for index, verdict in enumerate(self.shown):
            if verdict.turns or verdict.decisions:
                decisions = [replace(decision, content={}) for decision in verdict.decisions]
                entry.verdicts = [*entry.verdicts, (index, verdict.turns, verdict.nudge, decisions)]
        return self.policy.journal_header, encode(entry)

    def restore(self, line: bytes) -> bool:
        """Become the job that a journal's entry holds. False if the entry was cut short."""
        try:
            entry = _decode_entry(line)
            shown = [NOTHING] * len(_decode_spans(entry.spans))
        except msgspec.DecodeError:
            log_once("journal entry", logging.WARNING, "A journal entry was cut short, and is skipped")
            return False
        for index, turns, nudge, decisions in entry.verdicts:
            shown[index] = Verdict(None, decisions, turns, nudge)
        self.now, self.encoded, self.shown = entry.now, bytes(entry.spans), shown
        self.journaled, self.settles, self.held = True, entry.settles, entry.held
        return True

    def drop_text(self) -> None:
        self.observations, self.encoded = (), b""

    def _as_shown(self, update: Update) -> Update:
        """Mark a decision that the first run did not raise. Its span has left, so it needs a linked one."""
        if type(update) is DecisionUpdate:
            shown = (_identity(decision) for verdict in self.shown for decision in verdict.decisions)
            return update if _identity(update.decision) in shown else replace(update, carried=False)
        return update


def _identity(decision: AnyDecision) -> tuple[str, str, object]:
    return decision.kind, decision.reason, decision.evidence.get("budget")
