"""Detectors: pure functions that know no span, store, clock or lock.

A detector that can stop a run is one file here and one line in one of these lists.
"""

from .failure import failing_model, failing_turns
from .loop import tool_loop
from .quality import quality_decline

AFTER_A_ROUND = (tool_loop,)
"""Each takes `(lane, rules)`, after a round of tool calls that failed or brought nothing new."""

AFTER_A_SETBACK = (
    failing_model,
    quality_decline,
    failing_turns,
)
"""Each takes `(conduct, rules)`, after a failed model call, a score or the answer of a failed turn."""
