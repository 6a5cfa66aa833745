"""Finding the other reports of a span's call: above it, beneath it, or by what they have in common."""

from ..events import Cost
from ..stores import Transaction
from .likeness import BY_ID, BY_PARENT, BY_USAGE, is_twin, overlap, rank, wraps
from .records import AWAITED, EMBEDDED, INDEXES, MAX_DEPTH, METERED, NODES, UNMETERED, Index, Mention, Node

_MAX_BELOW = 32
_MAX_TWINS = 8
_MAX_SPANS = 64
_MAX_WITNESSES = 512
"""An exporter's whole batch of calls may be settled before the first of their spans comes."""
_MAX_TRIES = 32


def index_keys(cost: Cost, trace: str, parent: str) -> list[str]:
    if cost.operation == "agent":
        return []
    keys = [BY_ID + cost.response_id] if cost.response_id else []
    if parent:
        keys.append(BY_PARENT + trace + parent)
    if (usage := cost.usage) and usage.input_tokens:
        keys.append(f"{BY_USAGE}{usage.input_tokens}:{usage.output_tokens}")
    return keys


def expect_settlement(tx: Transaction, trace: str, parent: str, ttl: int) -> None:
    """Have the calls beneath a span listed from now on, as one of them is about to be settled."""
    key = BY_PARENT + trace + parent
    if tx.get(INDEXES, key) is None:
        tx.put(INDEXES, key, Index(), ttl)


class Pairing:
    def __init__(self, tx: Transaction, ttl: int) -> None:
        self._tx, self._ttl = tx, ttl
        self._affected: list[Node] = []

    def place(self, node: Node) -> list[Node]:
        """Relate a span that has just come to its relatives. Returns the others that must be booked again."""
        cost, covers, lifted = node.cost, node.covers, node.below
        self._affected = []
        if cost or node.tool:
            if lifted:
                self._meet(node, lifted)
            if not cost:
                lifted = (node.span,)
            elif cost.operation == "agent":
                covers |= METERED
            else:
                lifted += (node.span,)
                covers |= (
                    EMBEDDED if cost.operation == "embeddings" else METERED if cost.metered else UNMETERED
                )
        if node.parent and (lifted or covers):
            self._lift(node, lifted, covers)
        if cost:
            for key in index_keys(cost, node.trace, node.parent):
                self._index(node, cost, key)
        return self._affected

    def _meet(self, outer: Node, spans: tuple[str, ...]) -> None:
        self._tx.prefetch((NODES, outer.trace + span) for span in spans)
        for span in spans:
            if (inner := self._tx.get(NODES, outer.trace + span)) and wraps(outer, inner):
                self._link(outer, inner)

    def _lift(self, node: Node, lifted: tuple[str, ...], covers: int) -> None:
        tx, trace = self._tx, node.trace
        for _ in range(MAX_DEPTH):
            if not node.parent:
                break
            key = trace + node.parent
            node = tx.get(NODES, key) or Node(trace, node.parent)
            below = node.below
            lifted = () if len(below) >= _MAX_BELOW else tuple([span for span in lifted if span not in below])
            if not lifted and not covers & ~node.covers:
                break
            node.below += lifted
            node.covers |= covers
            tx.put(NODES, key, node, self._ttl)
            if node.state == AWAITED:
                break
            if node.cost or node.tool:
                self._affected.append(node)
                self._meet(node, lifted)
            if node.tool:
                lifted = ()

    def _index(self, node: Node, cost: Cost, key: str) -> None:
        by = key[0]
        if by == BY_USAGE and node.source == "direct":
            return
        index = self._tx.get(INDEXES, key)
        witness = node.source == "settlement" if by == BY_PARENT else cost.firsthand or node.source != "span"
        if index is None:
            if by == BY_PARENT and not witness:
                return
            index = Index()
        elif candidates := index.witnesses + index.spans if witness or by == BY_ID else index.witnesses:
            self._match(node, candidates, by)
        mentions = index.witnesses if witness else index.spans
        mentions.append((node.trace + node.span, node.start, node.end))
        del mentions[: -(_MAX_WITNESSES if witness else _MAX_SPANS)]
        self._tx.put(INDEXES, key, index, self._ttl)

    def _match(self, node: Node, candidates: list[Mention], by: str) -> None:
        """Try the nearest in time first."""
        near = sorted(
            (abs(start - node.start) + abs(end - node.end), key)
            for key, start, end in candidates
            if by != BY_USAGE or (start <= node.end and node.start <= end)
        )
        for first in range(0, min(len(near), _MAX_TRIES), _MAX_TWINS):
            keys = [key for _, key in near[first : first + _MAX_TWINS]]
            self._tx.prefetch((NODES, key) for key in keys)
            for key in keys:
                other = self._tx.get(NODES, key)
                # Weaker evidence than an id and a shared time pairs with one twin of each kind at most.
                if (other and is_twin(node, other, by)) and (
                    (by == BY_ID and overlap(node, other))
                    or (self._free(node, other) and self._free(other, node))
                ):
                    self._link(node, other)
            if node.twins or node.source != "span":
                break

    def _free(self, node: Node, other: Node) -> bool:
        if node.source == other.source and node.scope == other.scope:
            return False
        twins = (self._tx.get(NODES, key) for key in node.twins)
        return not any(
            twin and twin.source == other.source and (twin.scope == other.scope or not overlap(node, other))
            for twin in twins
        )

    def _link(self, first: Node, second: Node) -> None:
        loser, winner = sorted((first, second), key=rank)
        for node, twin in ((loser, winner), (winner, loser)):
            key = twin.trace + twin.span
            # However many twins there are, a loser must know of one that beats it.
            if key not in node.twins and (node is loser or len(node.twins) < _MAX_TWINS):
                node.twins = (*node.twins[: _MAX_TWINS - 1], key)
                self._tx.put(NODES, node.trace + node.span, node, self._ttl)
        if loser.cost and winner.cost and winner.cost.metered and not loser.cost.metered:
            self._lift(loser, (), METERED)
