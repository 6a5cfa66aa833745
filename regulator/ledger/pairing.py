"""Which reports are of the same call, and which of them is believed.

Every rule looks at two reports alone and gives the same answer whichever came first.
"""

from ..events import SECOND, Cost
from ..prices import canonical_model
from ..stores import Transaction
from .records import AWAITED, ENDED, INDEXES, NODES, Index, Mention, Node

UNMETERED, METERED, EMBEDDED = 1, 2, 4
MAX_DEPTH = 256
_MAX_BELOW = 8
_MAX_TWINS = 8
_MAX_MENTIONS = 64
_SLACK = 60 * SECOND
"""How far the time of a settlement or a log record may lie from that of its span."""


def rank(node: Node) -> tuple[bool, bool, bool, bool, int, bool, str, str]:
    """Higher is believed: figures over none, the provider's over a library's, the inner over the outer."""
    cost, source = node.cost, node.source
    if cost is None:
        # Of two spans for one tool, the outer has the name that the model used.
        return (False, False, False, node.tool == "tool", node.end - node.start, False, node.trace, node.span)
    inner, leaf = node.start - node.end, not node.below
    return (
        cost.metered,
        source == "settlement",
        cost.firsthand,
        source != "log",
        inner,
        leaf,
        node.trace,
        node.span,
    )


def is_covered(node: Node, cost: Cost) -> bool:
    """Whether an agent's usage only repeats that of the calls beneath it."""
    embeds_only = not (cost.usage and cost.usage.output_tokens)
    return bool(node.covers & METERED or (node.covers & EMBEDDED and embeds_only))


def index_keys(cost: Cost) -> list[str]:
    if cost.operation == "agent":
        return []
    keys = ["=" + cost.response_id] if cost.response_id else []
    if (usage := cost.usage) and usage.input_tokens:
        keys.append(f"{usage.input_tokens}+{usage.output_tokens}")
    return keys


class Pairing:
    def __init__(self, tx: Transaction, ttl: int) -> None:
        self._tx, self._ttl = tx, ttl

    def place(self, node: Node) -> list[Node]:
        """Relate a span that has just come to its relatives. Returns the others that must be booked again."""
        cost, covers = node.cost, node.covers
        lifted = () if node.tool else node.below
        if cost or node.tool:
            for span in node.below:
                if (inner := self._tx.get(NODES, node.trace + span)) and _wraps(node, inner):
                    self._link(node, inner)
            if cost and cost.operation == "agent":
                covers |= METERED
            else:
                lifted = (*lifted, node.span)
                if cost:
                    covers |= (
                        EMBEDDED if cost.operation == "embeddings" else METERED if cost.metered else UNMETERED
                    )
        affected = self._lift(node, lifted, covers) if lifted or covers else []
        if cost:
            for key in index_keys(cost):
                self._index(node, cost, key)
        return affected

    def _lift(self, node: Node, lifted: tuple[str, ...], covers: int) -> list[Node]:
        tx, trace = self._tx, node.trace
        affected: list[Node] = []
        for _ in range(MAX_DEPTH):
            if not node.parent:
                break
            key = trace + node.parent
            node = tx.get(NODES, key) or Node(trace, node.parent)
            below = node.below
            lifted = () if len(below) >= _MAX_BELOW else tuple(span for span in lifted if span not in below)
            if not lifted and not covers & ~node.covers:
                break
            if node.cost and node.cost.operation == "agent":
                affected.append(node)
            elif node.cost or node.tool:
                for span in lifted:
                    if (inner := tx.get(NODES, trace + span)) and _wraps(node, inner):
                        self._link(node, inner)
                        affected.append(node)
            node.below += lifted
            node.covers |= covers
            tx.put(NODES, key, node, self._ttl)
            if node.state == AWAITED:
                break
            if node.tool:
                lifted = ()
        return affected

    def _index(self, node: Node, cost: Cost, key: str) -> None:
        tx = self._tx
        witness, by_id = cost.firsthand or node.source != "span", key[0] == "="
        if (index := tx.get(INDEXES, key)) is None:
            index = Index()
        elif candidates := index.witnesses + index.spans if by_id or witness else index.witnesses:
            self._match(node, cost, candidates, by_id)
        mentions = index.witnesses if witness else index.spans
        mentions.append((node.trace + node.span, node.start, node.end))
        del mentions[:-_MAX_MENTIONS]
        tx.put(INDEXES, key, index, self._ttl)

    def _match(self, node: Node, cost: Cost, candidates: list[Mention], by_id: bool) -> None:
        near = sorted(
            (max(start - node.end, node.start - end), abs(start - node.start), key, start, end)
            for key, start, end in candidates
            if key.startswith(node.trace) or (start - _SLACK < node.end and node.start - _SLACK < end)
        )
        if node.source == "span" and not cost.firsthand and by_id:
            near = near[:_MAX_TWINS]
        self._tx.prefetch((NODES, key) for _, _, key, _, _ in near)
        for _, _, key, _, _ in near:
            other = self._tx.get(NODES, key)
            if other is None or other.cost is None or not _alike(node, cost, other, other.cost):
                continue
            overlap = _overlap(node, other)
            if by_id and overlap:
                if node.scope != other.scope or not node.scope or _same_input(cost, other.cost):
                    self._link(node, other)
            # Likeness alone is weak evidence, so it pairs a report with one twin of each kind at most.
            elif (
                (overlap or _close(node, other, by_id))
                and self._free(node, other)
                and self._free(other, node)
            ):
                self._link(node, other)

    def _free(self, node: Node, other: Node) -> bool:
        if node.source == other.source and node.scope == other.scope:
            return False
        twins = (self._tx.get(NODES, key) for key in node.twins)
        return not any(
            twin and twin.source == other.source and (twin.scope == other.scope or not _overlap(node, other))
            for twin in twins
        )

    def _link(self, first: Node, second: Node) -> None:
        loser, winner = sorted((first, second), key=rank)
        for node, twin in ((loser, winner), (winner, loser)):
            key = twin.trace + twin.span
            if key not in node.twins:
                # However many twins there are, a loser must know of one that beats it.
                kept = node.twins[: _MAX_TWINS - 1]
                if node is loser or len(node.twins) < _MAX_TWINS:
                    node.twins = (*kept, key)
                    self._tx.put(NODES, node.trace + node.span, node, self._ttl)


def _wraps(outer: Node, inner: Node) -> bool:
    """Whether a span reports the same call as one beneath it, and not a call that it only led to."""
    if inner.state != ENDED or inner is outer:
        return False
    if outer.tool and inner.tool:
        if inner.tool == "mcp":
            return inner.parent == outer.span or outer.tool_name.endswith(inner.tool_name)
        return inner.tool_name == outer.tool_name and inner.scope != outer.scope
    a, b = outer.cost, inner.cost
    if not a or not b or a.operation != b.operation:
        return False
    if _same_usage(a, b):
        return True
    if a.metered and (_ids_differ(a, b) if b.metered else b.error and not a.error):
        return False
    return b.firsthand or not a.metered or _same_model(a, b)


def _alike(first: Node, a: Cost, second: Node, b: Cost) -> bool:
    if first.source == second.source == "settlement":
        return False
    return a.operation == b.operation and not _ids_differ(a, b) and _same_model(a, b)


def _close(first: Node, second: Node, by_id: bool) -> bool:
    """Whether reports that do not overlap are still one call, as one of them has no span's exact times."""
    a, b = first.cost, second.cost
    if not a or not b or first.source == second.source == "span":
        return False
    if by_id:
        return _same_usage(a, b) or not (a.metered and b.metered)
    return first.trace == second.trace and first.parent == second.parent


def _overlap(first: Node, second: Node) -> bool:
    start, end = max(first.start, second.start), min(first.end, second.end)
    return start < end or (start == end and (first.start == first.end or second.start == second.end))


def _ids_differ(a: Cost, b: Cost) -> bool:
    return bool(a.response_id and b.response_id and a.response_id != b.response_id)


def _same_input(a: Cost, b: Cost) -> bool:
    return (
        not (a.metered and b.metered and a.usage and b.usage) or a.usage.input_tokens == b.usage.input_tokens
    )


def _same_usage(a: Cost, b: Cost) -> bool:
    x, y = a.usage, b.usage
    return bool(
        x and y and a.metered and (x.input_tokens, x.output_tokens) == (y.input_tokens, y.output_tokens)
    )


def _same_model(a: Cost, b: Cost) -> bool:
    first, second = ({canonical_model(name) for name in (c.model, c.request_model) if name} for c in (a, b))
    return not first or not second or not first.isdisjoint(second)
