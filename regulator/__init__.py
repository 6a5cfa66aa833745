"""The engine: events in, decisions out. It needs no OpenTelemetry."""

from .admission import Admission, CallRequest, Cap, Caps, UnknownReservationError
from .budgets.state import BudgetState
from .config import Config, ConfigError, ConfigSource, load_config
from .decisions import (
    AnyDecision,
    BudgetAlert,
    CircuitBreak,
    CompressContext,
    Continue,
    Decision,
    DegradeModel,
    GuardrailBlock,
    LoopWarn,
    LowConfidenceSpans,
    ProceduralWarning,
    ScopeDriftWarn,
    Truncate,
)
from .engine import Regulator
from .events import (
    Cost,
    Event,
    Extras,
    Observation,
    QualityFeedback,
    SideCall,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
    UserCorrection,
)
from .history.finding_kinds import Finding
from .history.periods import QueryError
from .history.report import SpendReport
from .operations import AuditEntry, UnknownBudgetError
from .pipeline import Verdict
from .session_listing import FoundSessions
from .session_records import totals
from .sessions.public import SessionRecord
from .sessions.search import SessionQuery
from .stores import StoreError, StoreUnavailableError
from .text import estimate_tokens, mask
from .updates import CostUpdate, DecisionUpdate, FindingUpdate, Measure, ToolUpdate, Update

__all__ = [
    "Admission",
    "AnyDecision",
    "AuditEntry",
    "BudgetAlert",
    "BudgetState",
    "CallRequest",
    "Cap",
    "Caps",
    "CircuitBreak",
    "CompressContext",
    "Config",
    "ConfigError",
    "ConfigSource",
    "Continue",
    "Cost",
    "CostUpdate",
    "Decision",
    "DecisionUpdate",
    "DegradeModel",
    "Event",
    "Extras",
    "Finding",
    "FindingUpdate",
    "FoundSessions",
    "GuardrailBlock",
    "LoopWarn",
    "LowConfidenceSpans",
    "Measure",
    "Observation",
    "ProceduralWarning",
    "QualityFeedback",
    "QueryError",
    "Regulator",
    "ScopeDriftWarn",
    "SessionQuery",
    "SessionRecord",
    "SideCall",
    "SpendReport",
    "StoreError",
    "StoreUnavailableError",
    "Token",
    "ToolCall",
    "ToolResult",
    "ToolUpdate",
    "Truncate",
    "TurnComplete",
    "TurnStart",
    "UnknownBudgetError",
    "UnknownReservationError",
    "Update",
    "Usage",
    "UserCorrection",
    "Verdict",
    "estimate_tokens",
    "load_config",
    "mask",
    "totals",
]
