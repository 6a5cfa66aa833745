"""Gauges that are read from the store, and so are alike on every replica and after a restart."""

import re
from typing import Final

from ...regulator import Config, Regulator
from ...regulator.decisions import BREAK_REASONS
from ...regulator.events import SECOND
from ...regulator.owner_keys import UNATTRIBUTED
from ...semconv import metrics as m
from .config import MetricsSettings
from .labels import LabelSet, clean

Gauges = dict[m.Metric, dict[LabelSet, float]]

FULLEST: Final = "fullest"
_PERSONAL: Final = re.compile("user|session|conversation|thread|email", re.IGNORECASE)


def read_store_gauges(regulator: Regulator) -> Gauges:
    """Stopped sessions, top spenders and budgets. Blocks on the store."""
    stopped = dict.fromkeys(BREAK_REASONS, 0) | regulator.stopped()
    return {
        m.STOPPED: {(reason,): count for reason, count in stopped.items()},
        m.TOP_SPENDERS: _top_spenders(regulator),
        **_budgets(regulator),
    }


def _top_spenders(regulator: Regulator) -> dict[LabelSet, float]:
    limit = regulator.config.metrics.read(MetricsSettings).top_spenders
    top: dict[LabelSet, float] = {}
    for record in regulator.sessions(limit=limit) if limit else ():
        if cost := float(record["cost_usd"]):
            key = tuple(clean(record[field] or "") for field in ("id", "user", "service", "state"))
            top.setdefault(key, cost)
    return top


def _is_personal(per: str, config: Config) -> bool:
    return bool(_PERSONAL.search(per)) or per in config.identity.session or per in config.identity.user


def _budgets(regulator: Regulator) -> Gauges:
    config = regulator.config
    gauges: Gauges = {}
    seen: set[LabelSet] = set()
    settings = config.metrics.read(MetricsSettings)
    for state in regulator.budgets(limit=settings.budget_keys):
        named = settings.name_budget_keys or not _is_personal(state.per, config)
        shown = clean(state.key) if named or state.key == UNATTRIBUTED else FULLEST
        key = (clean(state.budget), clean(state.per), shown, state.unit, str(state.shadow).lower())
        # The fullest comes first, and speaks for all the keys that are shown alike.
        if key in seen:
            continue
        seen.add(key)
        for metric, value in (
            (m.BUDGET_LIMIT, state.limit),
            (m.BUDGET_SPENT, state.spent),
            (m.BUDGET_RESERVED, state.reserved),
            (m.BUDGET_REMAINING, state.remaining),
            (m.BUDGET_REQUESTS, state.requests),
            (m.BUDGET_LAST, state.last_request),
            (m.BUDGET_TIME_LEFT, state.seconds_left),
            (m.BUDGET_RESET, state.resets_at and state.resets_at / SECOND),
        ):
            if value is not None:
                gauges.setdefault(metric, {})[key] = float(value)
    return gauges
