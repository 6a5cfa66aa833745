"""What is measured of an answer to tell whether it, or a part of it, left the task.

Counts enter as logarithms and shares as square roots, since the first shared word tells the most.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain, filterfalse, pairwise
from math import hypot, inf, log1p, sqrt
from operator import sub
from typing import Final

from msgspec import Struct

from ...text.masking import is_json
from ...text.request_traits import CODE, INVENTION, PERSONAL, TRANSLATION, language
from ...text.words import excerpt, terms

_EARLIER_MESSAGES: Final = 4
MESSAGE_CHARS: Final = 2000
ANSWER_CHARS: Final = 8000
SOURCE_CHARS: Final = 8000
_SUBJECT_TERMS = 12
_SAMPLE_CHARS = 600
_MIN_ASKED, _MIN_ANSWER, _MIN_PART, _MIN_REST = 2, 5, 18, 4
_MIN_SHARE = 0.1
"""Any long answer has some short passage in words of its own."""
_OPENING = 12
_SHORT_ANSWER = 50
_MAX_PIECES = 32
# However long the answer, it is cut into this many blocks at most, so that trying every run of them is cheap.
_MAX_BLOCKS = 24
# A heading, or a line that ends in a colon, often holds all the task's words, so it stays with what follows.
_LEAD_IN = re.compile(r"^(#{1,6} .*+|\*\*[^*\n]++\*\*|.*+(?<=[:：]))\n\s*+", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?\n。！？](?:(?<![.!?])|\s)")
_LIST_ITEM = re.compile(r"^ *+(?:[-*•]|\d++[.)]) .*+", re.MULTILINE)
_FENCED = re.compile(r"```[^`\n]*+\n(?:[^`]++|`(?!``))*+(?:```(?!\w)|\Z)")
_DIGITS = frozenset("0123456789")


class Passage(Struct):
    """The answer or a run of its sentences, and what was measured of it."""

    terms: list[str]
    features: dict[str, float]


class TaskContext:
    """The terms of the task and of the messages before it. Of a long message, both ends are read."""

    def __init__(self, task: str, history: Sequence[str]) -> None:
        self._messages = [*history[-_EARLIER_MESSAGES:], task]
        self._task = excerpt(task, MESSAGE_CHARS)
        self._earlier = [excerpt(message, MESSAGE_CHARS) for message in history[-_EARLIER_MESSAGES:]]
        self.task_terms = terms(self._task)
        self.sequence = terms("\n".join(self._earlier)) + self.task_terms
        self.terms = set(self.sequence)
        self.size = len(self.terms)
        self._length = sum(map(len, self._messages))
        self.invites_invention = self.asks_for_code = self._asks_for_translation = False

    @property
    def comparable(self) -> bool:
        """Whether it has enough words for an answer to share."""
        return self.size >= _MIN_ASKED

    def excuses(self, answer: "Answer") -> bool:
        """After `read_request`: whether the answer is of a kind that need share no words with it."""
        # A translation is about as long as its original.
        translates = self._asks_for_translation and len(answer.text) <= 2 * self._length
        if translates or answer.only_converses:
            return True
        spoken = {language(excerpt(message, _SAMPLE_CHARS)) for message in self._messages} - {""}
        return bool(spoken) and language(excerpt(answer.text, _SAMPLE_CHARS)) not in {*spoken, ""}

    def read_request(self, instructions: str = "") -> None:
        """Note what kind of answer is asked for. Like `read_sources`, this is slow and can only clear one."""
        request = [self._task, excerpt(instructions, SOURCE_CHARS)]
        text = "\n".join([*self._earlier, *request])
        # A role or a style that the user asked for in an earlier turn still holds.
        self.invites_invention = INVENTION.found_in("\n".join([*self._earlier[-2::-2], *request]))
        self._asks_for_translation = TRANSLATION.found_in(text)
        self.asks_for_code = "```" in text or CODE.found_in(text)

    def read_sources(self, sources: Sequence[str], passage: Passage) -> bool:
        """Count the terms of what an answer may draw on, long messages included, as asked for.

        Sources that are too long for that are searched instead. Returns whether that found the passage's
        subject in them.
        """
        text = "\n".join([*sources, *(message for message in self._messages if len(message) > MESSAGE_CHARS)])
        self._length += len(text)
        if "\\" in text:
            # JSON's escapes would hide every word that is not ASCII, and the first of each line.
            escaped = text.replace("\\n", " ").encode("raw_unicode_escape")
            text = escaped.decode("raw_unicode_escape", "ignore")
        if len(text) <= SOURCE_CHARS:
            self.sequence += terms(text)
            self.terms.update(self.sequence)
            return False
        new = Counter(filterfalse(self.terms.__contains__, passage.terms))
        subject = [term for term, _ in new.most_common(_SUBJECT_TERMS)]
        return 3 * sum(map(text.casefold().__contains__, subject)) >= len(subject)


class Answer:
    """The terms of an answer's first `ANSWER_CHARS` characters."""

    def __init__(self, text: str) -> None:
        self.text = text[:ANSWER_CHARS]
        self.terms = terms(self.text)
        self.comparable = len(self.terms) >= _MIN_ANSWER and not is_json(text)
        """Whether there is enough to judge. Structured output takes its words from a schema, not the task."""

    @property
    def only_converses(self) -> bool:
        """Whether it mostly speaks to the user, as in asking for details, greeting or taking leave.

        Such a reply manages the dialogue and has no subject that could be the wrong one.
        """
        # A short list is then the details that it asks for.
        text = _LIST_ITEM.sub("", self.text) if len(self.terms) <= _SHORT_ANSWER else self.text
        return 3 * (PERSONAL.count_in(text) + sum(map(text.count, "?!？！"))) > len(terms(text))


def whole_answer(conversation: TaskContext, answer: Answer) -> Passage:
    """How much the answer has in common with the conversation."""
    counts, size = Counter(answer.terms), len(answer.terms)
    shared = conversation.terms.intersection(counts)
    covered = sum(map(counts.__getitem__, shared))
    repeats = size - covered - (len(counts) - len(shared))
    pairs = set(pairwise(answer.terms)).intersection(pairwise(conversation.sequence))
    # Four letters, or one ideograph, are also found inside a compound or behind a prefix.
    pieces = {term[0] if term >= "\u3400" else term[:4] for term in conversation.task_terms[-_MAX_PIECES:]}
    found = sum(map(answer.text.casefold().__contains__, pieces))
    # Code and made-up things bring names of their own.
    invention = conversation.invites_invention or (conversation.asks_for_code and "```" in answer.text)
    features = {
        "task_covered": sqrt(found / (len(pieces) + 1)),
        "answer_covered": sqrt(covered / (size + 1)),
        "shared_terms": log1p(len(shared)),
        "shared_pairs": log1p(len(pairs)),
        "opens_on_task": log1p(len(set(answer.terms[:_OPENING]).intersection(conversation.task_terms))),
        "own_subject": sqrt(repeats / (size + 1)),
        "conversation_size": log1p(conversation.size),
        "invention": invention,
    }
    return Passage(answer.terms, features)


def loosest_part(conversation: TaskContext, answer: Answer) -> Passage | None:
    """The run of sentences that shares the least with the conversation and with the rest of the answer."""
    if not _strays(answer.terms, conversation.terms):
        return None
    # Code shares few words with the prose around it, so where code was asked for, it is not a part.
    text = _FENCED.sub("\n", answer.text) if conversation.asks_for_code else answer.text
    blocks = _blocks(text, len(answer.terms))
    if not (run := _loosest_run(blocks, conversation.terms)):
        return None
    part = list(chain(*blocks[run[0] : run[1]]))
    inside, outside = Counter(part), Counter(chain(*blocks[: run[0]], *blocks[run[1] :]))
    product = sum(inside[term] * outside[term] for term in inside.keys() & outside.keys())
    own = inside.keys() - outside.keys() - conversation.terms
    features = {
        "shortness": 1 / sqrt(len(part) + 1),
        "shared_terms": log1p(sum(map(conversation.terms.__contains__, part))),
        "likeness_to_rest": sqrt(product / (hypot(*inside.values()) * hypot(*outside.values()))),
        "own_subject": sqrt((sum(map(inside.__getitem__, own)) - len(own)) / (len(part) + 1)),
        "words": sum(map(str.isalpha, part)) / len(part),
        "rest_shared_terms": log1p(len(conversation.terms.intersection(outside))),
        "rest_shortness": 1 / sqrt(outside.total() + 1),
        "conversation_size": log1p(conversation.size),
        "invention": conversation.invites_invention,
        # Where words are not spaced, terms overlap, so a passage has more of them.
        "unspaced": len(answer.terms) > answer.text.count(" "),
    }
    return Passage(part, features)


def _strays(said: list[str], known: set[str]) -> bool:
    """A quick test that most answers fail: whether a stretch as long as a part is nine tenths new terms."""
    if len(said) < _MIN_PART + _MIN_REST:
        return False
    stretch = max(_MIN_PART, int(_MIN_SHARE * len(said)))
    is_known, most = bytes(map(known.__contains__, said)), stretch // 10
    # So few known terms leave at least one gap this long between them.
    if bytes(stretch // (most + 1)) not in is_known:
        return False
    known_so_far = [0, *accumulate(is_known)]
    return min(map(sub, known_so_far[stretch:], known_so_far)) <= most


def _blocks(text: str, size: int) -> list[list[str]]:
    """The terms of each block of whole sentences, in a text of about `size` terms."""
    least = max(3, size / _MAX_BLOCKS)
    blocks: list[list[str]] = [[]]
    for sentence in _SENTENCE_END.split(_LEAD_IN.sub(r"\1 ", text)):
        if len(blocks[-1]) >= least:
            blocks.append([])
        # A list's numbers would tie any two lists together.
        blocks[-1] += filterfalse(_DIGITS.__contains__, terms(sentence))
    return blocks


def _loosest_run(blocks: list[list[str]], known: set[str]) -> tuple[int, int] | None:
    """The start and end of the run of blocks with the fewest terms that occur elsewhere, for its size."""
    # Each set of terms is the bits of an integer, which makes a union or an intersection one quick step.
    bit = {term: 1 << place for place, term in enumerate(set(chain.from_iterable(blocks)))}
    sets = [sum(map(bit.__getitem__, set(block))) for block in blocks]
    asked = sum(map(bit.__getitem__, known.intersection(bit)))
    before = list(accumulate(sets, int.__or__, initial=0))
    after = list(accumulate(reversed(sets), int.__or__, initial=0))[::-1]
    edges = [0, *accumulate(map(len, blocks))]
    total = edges[-1]
    least, most = max(_MIN_PART, _MIN_SHARE * total), total - _MIN_REST
    loosest, fewest = None, inf
    for start in range(len(blocks)):
        inside = 0
        for end in range(start + 1, len(edges)):
            inside |= sets[end - 1]
            if least <= (size := edges[end] - edges[start]) <= most:
                ties = (inside & (before[start] | after[end])).bit_count() + (inside & asked).bit_count()
                # A very small rest has few terms to share with any part.
                if (rate := (ties + 1) ** 2 / (size * min(size, 4 * (total - size)))) < fewest:
                    loosest, fewest = (start, end), rate
    return loosest
