"""Replaying the recorded runs under other thresholds."""

import pickle
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, Self

from ...regulator import Config, Observation
from ...regulator.config import as_data, load_config
from ..replay import open_replay
from .runs import RunCollector, SessionRun

_NEVER_STOP = ("drift", "confidence", "context", "learned")
"""Detectors that only warn, which are turned off to make each replay quicker."""

Changes = dict[tuple[str, str], int]
"""Settings under `detectors`, by their section and key."""
Runs = dict[str, SessionRun]


class Trials:
    """Keeps observations in a temporary file until its `with` block ends, to replay them many times."""

    def __init__(self, observations: Iterable[Observation], config: Config) -> None:
        self._config, self._spool, stream = config, TemporaryFile(), iter(observations)  # noqa: SIM115
        while batch := list(islice(stream, 512)):
            pickle.dump(batch, self._spool)
        self._size = self._spool.tell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def replay(self, changes: Changes) -> Runs:
        """Each run as it goes with these changes to the config."""
        quiet = {(section, "enabled"): False for section in _NEVER_STOP}
        rules = load_config(changed(self._config, {**changes, **quiet}) | {"budgets": []})
        with open_replay(rules, self._size) as replay:
            collector = RunCollector(replay)
            replay.run(self._read_back())
            return collector.runs()

    def narrowed(self, runs: Runs, wanted: Collection[str]) -> "Trials":
        """The same without the traces whose calls all belong to runs that are not `wanted`."""
        others = {call.trace_id for run in runs.values() for call in run.calls}
        others.difference_update(call.trace_id for name in wanted for call in runs[name].calls)
        kept = (each for each in self._read_back() if each.trace_id not in others)
        return Trials(kept if wanted else (), self._config)

    def _read_back(self) -> Iterator[Observation]:
        self._spool.seek(0)
        while self._spool.tell() < self._size:
            yield from pickle.load(self._spool)


def changed(config: Config, changes: Changes) -> dict[str, Any]:
    """A config's fields with the changes in them."""
    fields = as_data(config)
    for (section, key), value in changes.items():
        fields.setdefault("detectors", {}).setdefault(section, {})[key] = value
    return fields
