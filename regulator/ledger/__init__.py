"""The ledger says what is new in each span and what it costs, in whatever order spans come.

It returns signed charges and new events, and knows nothing of who consumes them.
"""

from .entries import Charge, LedgerEntry, SessionMerge
from .from_observations import span_records
from .ledger import Ledger
from .records import TRACES, SpanRecord, ToolCharge
from .traces import LedgerRules, drop_traces, expired_traces, silent_traces
from .unanswered import SILENCE, overdue_conversations

__all__ = [
    "SILENCE",
    "TRACES",
    "Charge",
    "Ledger",
    "LedgerEntry",
    "LedgerRules",
    "SessionMerge",
    "SpanRecord",
    "ToolCharge",
    "drop_traces",
    "expired_traces",
    "overdue_conversations",
    "silent_traces",
    "span_records",
]
