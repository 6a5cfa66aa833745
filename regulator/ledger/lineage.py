"""Whose a span is: the nearest span that names a session, user or attribute decides, else its trace."""

from collections.abc import Sequence

from ..stores import Transaction
from ..stores.roll import Roll
from .records import AWAITED, ENDED, HEIRS, MAX_DEPTH, NODES, TRACES, Node, Trace


class Lineage:
    def __init__(self, tx: Transaction, dimensions: tuple[str, ...], ttl: int) -> None:
        self._tx, self._dimensions, self._ttl = tx, dimensions, ttl
        self._traces: dict[str, Trace] = {}

    def trace(self, trace_id: str) -> Trace:
        """The trace, which is created if it is new and stored by `save`."""
        trace = self._traces.get(trace_id)
        if trace is None:
            trace = self._traces[trace_id] = self._tx.get(TRACES, trace_id) or Trace([])
        return trace

    def save(self) -> None:
        for trace_id, trace in self._traces.items():
            self._tx.put(TRACES, trace_id, trace, self._ttl)

    def name(self, node: Node, trace: Trace, names: dict[str, str]) -> list[str]:
        """Record what a span names. Returns the dimensions in which other spans may now differ."""
        changed: list[str] = []
        start, doubts = node.start or 2**63, trace.doubts
        for dimension, value in names.items():
            first = trace.names.get(dimension)
            if first is None or (start, value) < first:
                trace.names[dimension] = (start, value)
            if first is None:
                changed.append(dimension)
                if node.covers and node.parent and node.state == ENDED:
                    doubts[dimension] = node.end
            elif value != first[1]:
                if doubts.get(dimension) != 0 or (start, value) < first:
                    changed.append(dimension)
                doubts[dimension] = 0
            elif doubts and doubts.get(dimension):
                del doubts[dimension]
                changed.append(dimension)
        return changed

    def named(self, node: Node, trace: Trace) -> dict[str, str]:
        """All that is named for a span."""
        names = {dimension: first[1] for dimension, first in trace.names.items()}
        own = node.names or {}
        for dimension in trace.doubts:
            if dimension not in own:
                names[dimension] = self._nearest(node, dimension)[0] or names[dimension]
        names.update(own)
        return names

    def resolve(self, node: Node, trace: Trace) -> dict[str, str]:
        """As `named`, and see to it that the span is looked at again if a later one decides otherwise."""
        own = node.names or ()
        if not node.enrolled:
            node.enrolled = True
            for dimension in self._dimensions:
                if dimension not in own:
                    roll = trace.heirs.get(dimension) or trace.heirs.setdefault(dimension, Roll())
                    HEIRS.append(self._tx, node.trace + dimension, roll, node.span, self._ttl)
        for dimension in trace.doubts:
            if dimension not in own and (blocker := self._nearest(node, dimension)[1]):
                self._wait(node, blocker)
        return self.named(node, trace)

    def is_guess(self, node: Node, dimension: str) -> bool:
        """Whether a span has only a sibling's name for now, and an ancestor may well give it another."""
        trace = self.trace(node.trace)
        since = trace.doubts.get(dimension)
        if since is None or node.start < since or trace.ended or dimension in (node.names or ()):
            return False
        value, blocker = self._nearest(node, dimension)
        return value is None and blocker is not None

    def heirs(self, trace_id: str, dimensions: Sequence[str]) -> list[Node]:
        """The spans that may go by the trace's name in these dimensions."""
        trace, found = self.trace(trace_id), dict[str, Node]()
        for dimension in dimensions:
            if (roll := trace.heirs.get(dimension)) is None:
                continue
            nodes = self._nodes(trace_id, HEIRS.read(self._tx, trace_id + dimension, roll))
            found.update((node.span, node) for node in nodes)
            if trace.doubts.get(dimension) == 0:
                # Those that an ancestor has decided are struck off, or many names would take quadratic time.
                roll = trace.heirs[dimension] = Roll[str]()
                for node in nodes:
                    value, blocker = self._nearest(node, dimension)
                    if blocker or not value:
                        HEIRS.append(self._tx, trace_id + dimension, roll, node.span, self._ttl)
        return list(found.values())

    def release(self, node: Node) -> list[Node]:
        """The spans that waited for this one to end."""
        roll, node.waiters = node.waiters, None
        return self._nodes(node.trace, HEIRS.read(self._tx, node.trace + node.span, roll)) if roll else []

    def _nodes(self, trace_id: str, spans: Sequence[str]) -> list[Node]:
        self._tx.prefetch((NODES, trace_id + span) for span in spans)
        return [node for span in spans if (node := self._tx.get(NODES, trace_id + span))]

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
