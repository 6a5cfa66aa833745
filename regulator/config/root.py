"""The whole config file."""

from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from ..stores import STORE_FORMS, is_store_url
from .budgets import SCOPES, Budget
from .detectors import DetectorSettings, GuardrailRule
from .history import History
from .notify import Webhook
from .prices import Price, Pricing
from .section import RawSection, Seconds, Section


class IdentitySettings(Section):
    """Attributes that name the session and the user, read before the usual ones."""

    session: list[str] = []
    user: list[str] = []


class Content(Section):
    """How much message text is read, and whether any leaves the process."""

    emit: bool = False
    """Let decisions that are stored, logged or exported quote masked text."""
    max_chars: int = Field(default=65_536, ge=256)
    """How much of each message the drift and correction detectors read."""


class Retention(Section):
    """How long each kind of record is kept."""

    spans: Seconds = 6 * 3600
    """How long a finished trace's calls can still be paired with a duplicate, or move to another session."""
    resends: Seconds = 7 * 86400
    """How long a span that is sent again is recognised."""
    sessions: Seconds = 30 * 86400
    reservations: Seconds = 600
    """How long an unsettled reservation holds its money."""
    open_traces: Seconds = 600
    """How long a silent trace may wait for its root before its calls count as unattributed."""


class Config(Section):
    """The settings that `docs/reference/configuration.md` describes. `load_config` makes one."""

    store: str | None = Field(default=None, repr=False)
    budgets: list[Budget] = []
    prices: dict[str, Price] = {}
    pricing: Pricing = Pricing()
    identity: IdentitySettings = IdentitySettings()
    detectors: DetectorSettings = DetectorSettings()
    guardrail: GuardrailRule = GuardrailRule()
    content: Content = Content()
    retention: Retention = Retention()
    history: History = History()
    notify: list[Webhook] = []
    decision_log: Path | None = None
    # Other packages own these. `collector/config.py` validates them all at start.
    emitters: RawSection = RawSection([])
    metrics: RawSection = RawSection({})
    page: RawSection = RawSection({})
    sidecar: RawSection = RawSection({})

    @property
    def attributes(self) -> tuple[str, ...]:
        """The span attributes that budgets are kept by or filter on, and those that the history keeps."""
        used = {key for budget in self.budgets for key in (*budget.parts, *budget.where)}
        return tuple(sorted(used.union(self.history.attributes).difference(SCOPES)))

    @field_validator("store")
    @classmethod
    def _known_store(cls, url: str | None) -> str | None:
        if url is not None and not is_store_url(url):
            raise ValueError(STORE_FORMS)
        return url

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        seen: set[str] = set()
        for place, budget in enumerate(self.budgets):
            if budget.name in seen:
                raise ValueError(f'budgets[{place}].name: "{budget.name}" is used twice; rename one')
            seen.add(budget.name)
        return self
