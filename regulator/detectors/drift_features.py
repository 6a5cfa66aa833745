"""What is measured of an answer to tell whether it, or a part of it, left the task."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ..text.masking import is_json
from ..text.requests import CODE, INVENTION, TRANSLATION
from ..text.words import content_words, stems

Floats = NDArray[np.float64]

HISTORY: Final = 4
_MIN_ASKED, _MIN_ANSWER, _MIN_PART, _MIN_REST = 2, 5, 10, 4
_MIN_SHARE = 0.1
"""Any long answer has some short passage in words of its own."""
_OPENING = 12
# However long the answer, it is cut into this many blocks at most, so that trying every run of them is cheap.
_MAX_BLOCKS = 24
# A heading, or a line that ends in a colon, often holds all the task's words, so it stays with what follows.
_LEAD_IN = re.compile(r"^(#{1,6} .*+|\*\*[^*\n]++\*\*|.*+(?<=[:：]))\n\s*+", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。！？]")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")
_FENCED = re.compile(r"```[^`\n]*+\n(?:[^`]++|`(?!``))*+```(?!\w)")


class Conversation:
    """What was said before the answer."""

    def __init__(self, task: str, history: Sequence[str]) -> None:
        self.text = "\n".join((*history[-HISTORY:], task))
        self.task_words = content_words(task)
        self.task_terms = stems(self.task_words)
        said = stems(content_words("\n".join(history[-HISTORY:]))) + self.task_terms
        self.terms = set(said)
        self.pairs = set(pairwise(said))
        self.invites_invention = INVENTION.found_in(task)

    @property
    def comparable(self) -> bool:
        """Whether a good answer can be expected to share words with it."""
        return len(self.terms) >= _MIN_ASKED and not TRANSLATION.found_in(self.text)

    @property
    def asks_for_code(self) -> bool:
        return "```" in self.text or CODE.found_in(self.text)

    def admit(self, instructions: str, grounding: Sequence[str], answer: "Answer") -> bool:
        """Count what the answer took from its instructions and tools as asked for. Returns `comparable`."""
        self.text += "\n" + instructions
        self.invites_invention |= INVENTION.found_in(instructions)
        # JSON's escapes would hide every word that is not ASCII, and the first of each line.
        sources = stems(content_words(_ESCAPE.sub(_unescape, "\n".join((instructions, *grounding)))))
        self.terms |= set(answer.terms).intersection(sources)
        self.pairs |= set(pairwise(answer.terms)).intersection(pairwise(sources))
        return self.comparable


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else " "


class Answer:
    def __init__(self, text: str) -> None:
        self.text = text
        sentences = _SENTENCE_END.split(_LEAD_IN.sub(r"\1 ", text))
        self.sentences = [content_words(sentence) for sentence in sentences]
        self.words = list(chain.from_iterable(self.sentences))
        self.terms = stems(self.words)

    @property
    def comparable(self) -> bool:
        """Whether there is enough to judge. Structured output takes its words from a schema, not the task."""
        return len(self.terms) >= _MIN_ANSWER and not is_json(self.text)


def whole_features(conversation: Conversation, answer: Answer) -> dict[str, float]:
    """Counts enter as logarithms and shares as square roots, since the first shared word tells the most."""
    known, counts, size = conversation.terms, Counter(answer.terms), len(answer.terms)
    shared = sum(map(counts.__getitem__, counts.keys() & known))
    repeats = size - shared - len(counts.keys() - known)
    length = math.hypot(*counts.values())
    asked, said = set(_grams(conversation.task_words).tolist()), _grams(answer.words)
    only_code = _FENCED.fullmatch(answer.text.strip()) is not None and conversation.asks_for_code
    return {
        "likeness": math.sqrt(shared / (length * math.sqrt(len(known)))),
        "task_covered": math.sqrt(len(asked.intersection(said.tolist())) / (len(asked) + 1)),
        "answer_covered": math.sqrt(shared / (size + 1)),
        "shared_pairs": math.log1p(len(conversation.pairs.intersection(pairwise(answer.terms)))),
        "opens_on_task": math.log1p(len(set(answer.terms[:_OPENING]).intersection(conversation.task_terms))),
        "own_subject": math.sqrt(repeats / (size + 1)),
        "conversation_size": math.log1p(len(known)),
        "invention": float(conversation.invites_invention or only_code),
    }


def _grams(words: Sequence[str]) -> NDArray[np.integer]:
    """18-bit hashes of each four letters of a word, and of each ideograph: these find compounds too."""
    codes = np.frombuffer(f" {' '.join(words)}   ".encode("utf-32-le"), np.uint32)
    first, second, third, fourth = codes[:-3], codes[1:-2], codes[2:-1], codes[3:]
    ideograph = second >= 0x3400
    hashes = np.where(ideograph, second, ((first * 8191 + second) * 8191 + third) * 8191 + fourth)
    within = ideograph | ((second != 32) & (third != 32) & (fourth != 32))
    return hashes[within] * np.uint32(2654435761) >> 14


class Parts:
    """Every run of sentences that could be an unasked part, with `features` holding one value for each."""

    def __init__(self, conversation: Conversation, answer: Answer) -> None:
        # Code shares few words with the prose around it, so where code was asked for, it is not a part.
        if "```" in answer.text and conversation.asks_for_code:
            answer = Answer(_FENCED.sub("\n", answer.text))
        self._words = answer.words
        self.features: dict[str, Floats] = {}
        edges = _edges(answer)
        if len(edges) < 3 or len(answer.terms) <= _MIN_PART:
            return

        column = {term: place for place, term in enumerate(dict.fromkeys(answer.terms))}
        known = np.array([term in conversation.terms for term in column])
        rows = np.repeat(np.arange(1, len(edges)), np.diff(edges))
        cells = rows * len(column) + [column[term] for term in answer.terms]
        before = np.bincount(cells, minlength=len(edges) * len(column)).reshape(len(edges), -1)
        before = before.cumsum(axis=0, dtype=np.float64)
        # A list's numbers would tie any two lists together.
        before[:, [column[digit] for digit in "0123456789" if digit in column]] = 0
        total, sizes, shared = before[-1], before.sum(axis=1), before @ known

        spans = sizes[None, :] - sizes[:, None]
        least = max(_MIN_PART, _MIN_SHARE * sizes[-1])
        start, end = np.nonzero((spans >= least) & (spans <= sizes[-1] - _MIN_REST))
        if not len(start):
            return
        self._ranges = np.take(edges, start), np.take(edges, end)
        inside = spans[start, end]
        outside = sizes[-1] - inside
        shared_inside = shared[end] - shared[start]
        # A part's term counts are a difference of two rows, so its products follow from theirs.
        products = before @ before.T
        with_itself = products[end, end] + products[start, start] - 2 * products[start, end]
        with_rest = products[end, -1] - products[start, -1] - with_itself
        rest_with_itself = products[-1, -1] - 2 * with_rest - with_itself
        repeats = ((before == 0) * np.where(known, 0, np.maximum(total - 1, 0))) @ (before == total).T
        self.features = {
            "shortness": 1 / np.sqrt(inside + 1),
            "shared_terms": np.log1p(shared_inside),
            "likeness_to_rest": np.sqrt(with_rest / np.sqrt(1 + with_itself * rest_with_itself)),
            "own_subject": np.sqrt(repeats[start, end] / (inside + 1)),
            "rest_covered": np.sqrt((shared[-1] - shared_inside) / (outside + 1)),
            "rest_shortness": 1 / np.sqrt(outside + 1),
            "invention": np.full(len(start), float(conversation.invites_invention)),
        }

    def worst(self, weights: Mapping[str, float]) -> tuple[int, float]:
        """The part with the highest logit, and that logit."""
        logits = np.dot([weights[name] for name in self.features], list(self.features.values()))
        return int(logits.argmax()), float(logits.max()) + weights["intercept"]

    def words(self, part: int) -> list[str]:
        return self._words[self._ranges[0][part] : self._ranges[1][part]]


def _edges(answer: Answer) -> list[int]:
    """Where blocks of whole sentences begin and end, counted in terms."""
    total = len(answer.terms)
    least = max(3, total / _MAX_BLOCKS)
    edges, at = [0], 0
    for sentence in answer.sentences:
        at += len(sentence)
        if at - edges[-1] >= least and at < total:
            edges.append(at)
    return [*edges, total]
