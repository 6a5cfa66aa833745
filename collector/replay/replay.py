"""A private engine, with a clock driven by the spans, and what it found."""

import time
from collections import Counter, OrderedDict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from ...regulator import (
    BudgetState,
    Config,
    CostUpdate,
    DecisionUpdate,
    Observation,
    Regulator,
    SessionRecord,
    SpendReport,
    Update,
    totals,
)
from ...regulator.budgets.windows import window_at
from ...regulator.decisions import iso_time
from ...regulator.events import SECOND
from ...regulator.stores import open_store
from ...semconv import GAPS, IN_FIGURES, NO_LOGS
from ..missing_usage_logs import AwaitedLogs
from .json_formats import Json, from_iso_time

BATCH = 512
PAGE = 10_000
MEMORY_BYTES = 2**27
"""Larger input gets its ledger in a scratch file."""
_MAX_UNREAD_SCOPES = 100
_MAX_LACKING = 100_000
"""The reports of one call lie far closer together than this."""
_LATEST_TIME = 2**62
"""The year 2116. A later time is a fault, and must not move the clock."""


def _budget_window(kind: str, evidence: Json) -> tuple[Any, ...]:
    return kind, *map(evidence.get, ("budget", "key", "resets_at"))


class Replay:
    """One run of the engine. Nothing expires, and the config's store, log and webhooks are left alone."""

    def __init__(self, config: Config, store: str) -> None:
        self._now = self.latest = 0
        """When the last span ended."""
        config, opened = replace(config, notify=[]), open_store(store, bounded=False)
        self.regulator = Regulator(config, opened, lambda: self._now, shared_budgets="ignore")
        own = [budget for budget in config.budgets if budget.per == "session"]
        self._without_shared_budgets = Regulator(
            replace(config, budgets=own), opened, lambda: self._now, shared_budgets="ignore"
        )
        self._first_raised: dict[tuple[Any, ...], int] = {}
        self.regulator.subscribe(self._note_shared_budget)
        self.regulator.subscribe(self._note_charge)
        self.spans = 0
        self._dialects: Counter[str] = Counter()
        self._gaps: Counter[str] = Counter()
        self._lacking = OrderedDict[str, frozenset[str]]()
        """The gaps `IN_FIGURES` of the latest reports that have any, by `CostUpdate.call`."""
        self._no_cache_figures: Counter[str] = Counter()
        """By session."""
        self._faults: Counter[str] = Counter()
        self._unread: dict[str, Json] = {}

    def run(self, observations: Iterable[Observation]) -> None:
        """Ingest them all, and close what is still open at the end."""
        stream, awaited = iter(observations), AwaitedLogs(self.regulator)
        while batch := list(islice(stream, BATCH)):
            for observation in batch:
                self.spans += observation.source == "span"
                if observation.dialect:
                    self._dialects[observation.dialect] += 1
                if observation.gaps or observation.faults:
                    self._note_gaps(observation)
                    self._faults.update(observation.faults)
                    if NO_LOGS in observation.gaps:
                        awaited.add(observation)
                if observation.unread:
                    self._note_unread(observation)
            self._now = max(
                (observation.end for observation in batch if 0 < observation.end < _LATEST_TIME),
                default=self._now,
            )
            self.latest = max(self.latest, self._now)
            self.regulator.ingest(batch)
        self._now = self.latest
        self.regulator.finish()
        self._gaps[NO_LOGS] = awaited.missing(wait=False)

    def sessions(self) -> Iterator[SessionRecord]:
        """Most expensive first, each as it stood at its own last span."""
        for listed in self._listed():
            latest, self._now = self._now, from_iso_time(listed["updated"])
            record = self.regulator.session(listed["id"]) or listed
            standing = record["standing"]
            raised = self._first_raised.get(_budget_window(standing["kind"], standing["evidence"]), 0)
            if raised // 1000 > self._now // 1000:  # A record's times are in whole microseconds.
                # Other sessions filled this budget only after this one had ended.
                record = self._without_shared_budgets.session(listed["id"]) or listed
            self._now = latest
            yield record

    def spend(self, since: str | None = None, until: str | None = None, **query: Any) -> SpendReport:
        """As `Regulator.spend`, by default for all the input. `7d` and the like count back from today."""
        replayed, self._now = self._now, max(self.latest, time.time_ns())
        found = self.regulator.spend(since or "all", until, **query)
        # A period with no end stops with the input's last day, so that the one before it is as long.
        if since and not until and from_iso_time(found["until"]) > self._now:
            end = window_at("day", found["timezone"], self.latest)[1] * SECOND
            if from_iso_time(found["since"]) < end < self._now:
                found = self.regulator.spend(since, iso_time(end), **query)
        self._now = replayed
        return found

    def budgets(self, limit: int) -> list[BudgetState]:
        """Each budget's fullest keys, as they stood at the last span."""
        self._now = self.latest
        return self.regulator.budgets(limit=limit)

    def summary(self, damaged_records: int = 0) -> Json:
        """All of the report but its sessions. The records that never reached it count among its faults."""
        sums, unnamed, silent, uncached, unpriced = totals(self._listed()), 0, 0, 0, set[str]()
        for record in self._listed():
            unnamed += not record["named"]
            # Embeddings and failed calls have no messages to show.
            if not any(record["messages"].values()) and (
                record["output_tokens"] or record["unmetered_calls"]
            ):
                silent += record["llm_calls"]
            # Some libraries leave out a cache figure only when it is 0.
            if not (record["cache_read_tokens"] or record["cache_write_tokens"]):
                uncached += self._no_cache_figures[record["id"]]
            unpriced.update(name for name, used in record["models"].items() if used["unpriced_calls"])
        # What one span lacks, its log records or another report of the same call may have supplied.
        gaps = dict(self._gaps) | {
            "no_session": unnamed,
            "no_usage": sums["unmetered_calls"],
            "unpriced": sums["unpriced_calls"],
            "no_content": min(self._gaps["no_content"], silent),
            "no_cache_figures": uncached,
        }
        return {
            "totals": sums,
            "findings": self.spend()["findings"],
            "spans": self.spans,
            "dialects": dict(self._dialects.most_common()),
            "gaps": [
                {"gap": key, "count": gaps[key], "what": gap.what, "fix": gap.fix}
                for key, gap in GAPS.items()
                if gaps.get(key)
            ],
            "unread": list(self._unread.values()),
            "unpriced_models": sorted(unpriced),
            "faults": dict((self._faults + Counter(record=damaged_records)).most_common()),
        }

    def close(self) -> None:
        """Release the private store."""
        self.regulator.close()

    def _note_gaps(self, observation: Observation) -> None:
        """A gap in a call's figures counts only once those figures are charged."""
        lacking = IN_FIGURES.intersection(observation.gaps if observation.cost else ())
        self._gaps.update(gap for gap in observation.gaps if gap not in lacking)
        if lacking:
            self._lacking[observation.trace_id + observation.span_id] = lacking
            if len(self._lacking) > _MAX_LACKING:
                self._lacking.popitem(last=False)

    def _note_charge(self, update: Update) -> None:
        if type(update) is CostUpdate:
            for gap in self._lacking.get(update.call, ()):
                if gap == "no_cache_figures":
                    self._no_cache_figures[update.session] += update.sign
                else:
                    self._gaps[gap] += update.sign

    def _note_unread(self, observation: Observation) -> None:
        self._gaps["unread_usage"] += 1
        scope = observation.scope
        if scope in self._unread or len(self._unread) < _MAX_UNREAD_SCOPES:
            first = {"scope": scope, "attributes": observation.unread, "count": 0}
            self._unread.setdefault(scope, first)["count"] += 1

    def _note_shared_budget(self, update: Update) -> None:
        if type(update) is DecisionUpdate and update.decision.evidence.get("per", "session") != "session":
            decision = update.decision
            window, time = _budget_window(decision.kind, decision.evidence), decision.time
            self._first_raised[window] = min(time, self._first_raised.get(window, time))

    def _listed(self) -> Iterator[SessionRecord]:
        for offset in count(0, PAGE):
            yield from (page := self.regulator.sessions(offset, PAGE))
            if len(page) < PAGE:
                return


@contextmanager
def open_replay(config: Config, size: float) -> Generator[Replay]:
    """A replay that is ready for about `size` bytes of input."""
    with ExitStack() as stack:
        store = "memory"
        if size > MEMORY_BYTES:
            store = f"sqlite:///{stack.enter_context(TemporaryDirectory(prefix='spanbrake-'))}/replay.sqlite"
        yield stack.enter_context(closing(Replay(config, store)))
