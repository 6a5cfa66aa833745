"""Whose a span is: the nearest span that names a session, user or attribute decides, else its trace."""

from ..stores import Transaction
from ..stores.roll import Roll
from .pairing import MAX_DEPTH
from .records import AWAITED, ENDED, HEIRS, NODES, TRACES, Node, Trace


class Lineage:
    def __init__(self, tx: Transaction, dimensions: tuple[str, ...], ttl: int) -> None:
        self._tx, self._dimensions, self._ttl = tx, dimensions, ttl
        self.traces: dict[str, Trace] = {}

    def trace(self, trace_id: str) -> Trace:
        """The trace, which is created if it is new and stored by `save`."""
        trace = self.traces.get(trace_id)
        if trace is None:
            trace = self.traces[trace_id] = self._tx.get(TRACES, trace_id) or Trace([])
        return trace

    def save(self) -> None:
        for trace_id, trace in self.traces.items():
            self._tx.put(TRACES, trace_id, trace, self._ttl)

    def name(self, node: Node, trace: Trace, names: dict[str, str]) -> list[str]:
        """Record what a span names. Returns the dimensions in which other spans may now differ."""
        changed: list[str] = []
        start = node.start or 2**63
        for dimension, value in names.items():
            first = trace.names.get(dimension)
            if first is None:
                changed.append(dimension)
            elif dimension in trace.latest or value != first[1]:
                if dimension not in trace.latest or (value != first[1] and (start, value) < first):
                    changed.append(dimension)
                trace.latest[dimension] = value
            if first is None or (start, value) < first:
                trace.names[dimension] = (start, value)
        return changed

    def enrol(self, node: Node) -> None:
        """List a span under each dimension that a later span could still decide for it."""
        node.enrolled = True
        trace, own = self.trace(node.trace), node.names or ()
        for dimension in self._dimensions:
            if dimension not in own:
                roll = trace.heirs.get(dimension) or trace.heirs.setdefault(dimension, Roll())
                HEIRS.append(self._tx, node.trace + dimension, roll, node.span, self._ttl)

    def heirs(self, trace_id: str, dimension: str) -> list[str]:
        roll = self.trace(trace_id).heirs.get(dimension)
        return HEIRS.read(self._tx, trace_id + dimension, roll) if roll else []

    def release(self, node: Node) -> list[str]:
        """The spans that waited for this one to end."""
        roll, node.waiters = node.waiters, None
        return HEIRS.read(self._tx, node.trace + node.span, roll) if roll else []

    def resolve(self, node: Node, *, settle: bool = True) -> dict[str, str]:
        """All that is named for a span.

        With `settle`, the span is looked at again when an ancestor that might decide it ends. Without,
        the caller cannot wait, and gets the likeliest name.
        """
        trace = self.trace(node.trace)
        names = {dimension: value for dimension, (_, value) in trace.names.items()}
        own = node.names
        for dimension, latest in trace.latest.items():
            if not own or dimension not in own:
                value, blocker = self._nearest(node, dimension)
                names[dimension] = value or (latest if blocker and not settle else names[dimension])
                if blocker and settle:
                    self._wait(node, blocker)
        if own:
            names.update(own)
        return names

    def _nearest(self, node: Node, dimension: str) -> tuple[str | None, Node | None]:
        """The nearest ancestor's name, and the first ancestor on the way to it that has not ended."""
        blocker = None
        for _ in range(MAX_DEPTH):
            if not node.parent:
                break
            node = self._tx.get(NODES, node.trace + node.parent) or Node(node.trace, node.parent)
            if node.names and dimension in node.names:
                return node.names[dimension], blocker
            if node.state != ENDED:
                blocker = blocker or node
            if node.state == AWAITED:
                break
        return None, blocker

    def _wait(self, node: Node, blocker: Node) -> None:
        key = blocker.trace + blocker.span
        roll = blocker.waiters = blocker.waiters or Roll()
        if node.span not in roll.head:
            HEIRS.append(self._tx, key, roll, node.span, self._ttl)
            self._tx.put(NODES, key, blocker, self._ttl)
