"""The whole config file."""

from pathlib import Path
from typing import Annotated

from ..stores import STORE_FORMS, is_store_url
from .budgets import SCOPES, Budget
from .detectors import DetectorSettings, GuardrailRule
from .history import History
from .notify import Webhook, no_url_as_key
from .prices import Price, Pricing
from .section import Section
from .validation import RawSection
from .values import Before, Seconds, within


def _known_store(url: str) -> str:
    if not is_store_url(url):
        raise ValueError(STORE_FORMS)
    return url


class IdentitySettings(Section):
    """Attributes that name the session and the user, read before the usual ones."""

    session: list[str] = []
    user: list[str] = []


class Content(Section):
    """How much message text is read, and whether any leaves the process."""

    emit: bool = False
    """Let decisions that are stored, logged or exported quote masked text."""
    max_chars: Annotated[int, within(256)] = 65_536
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

    secrets = ("store",)

    store: Annotated[str, _known_store] | None = None
    budgets: list[Budget] = []
    prices: dict[str, Price] = {}
    pricing: Pricing = Pricing()
    identity: IdentitySettings = IdentitySettings()
    detectors: DetectorSettings = DetectorSettings()
    guardrail: GuardrailRule = GuardrailRule()
    content: Content = Content()
    retention: Retention = Retention()
    history: History = History()
    notify: list[Annotated[Webhook, Before(no_url_as_key)]] = []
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

    @property
    def history_attributes(self) -> tuple[str, ...]:
        """All that the history keeps besides its built-in names. It may include `session`."""
        return tuple(sorted({*self.attributes, *self.history.attributes}))

    def check(self) -> None:
        seen: set[str] = set()
        for place, budget in enumerate(self.budgets):
            if budget.name in seen:
                raise ValueError(f'budgets[{place}].name: "{budget.name}" is used twice; rename one')
            seen.add(budget.name)
