"""What the wording of a call or a result tells about a repeat. The phrases are English only."""

import re

from ...message_cues import reads_as_error
from ...text.lazy_patterns import any_phrase

_ENDS = 1000
"""Tools put their times and ids before or after their output, so the middle of a long one is left alone."""
_STATUS_CHARS = 400

_DIGIT = re.compile("[0-9]")
# It opens with its first digit, to which `re` skips quickly, and only then looks at what stands before.
_TIME = re.compile(
    r"""[0-9] (?:(?<![a-z\d].)|(?<=\\[nt].)) (?:
        (?:\d{3}-\d\d-\d\d[t ]\d)? \d?:\d\d:\d\d (?:[.,]\d+)?
      | (?<=1) [7-9]\d{8} (?:\d{3}|\.\d+)? \b  # Unix time
      | (?<=\w\[.) \d* (?=\]:)  # A process id, as syslog writes it
      | (?:\d*m\d)? \d*(?:[.,]\d+)? \ ?(?:[nuµm]?s|m?secs?|(?:milli)?seconds?)\b (?!\ left|\ remaining)
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ID_LABELS = "chunk|req|request|trace|call|correlation"
_COUNT_LABELS = "pid|process|attempt|retry|ts|ms"
_TIME_LABELS = "duration|elapsed|latency|uptime|timestamp"
_LABELLED = re.compile(
    # A word may also begin after an underscore, a JSON escape or a small letter, as in `queryTime`.
    rf"""(?=[acdelmprtuw]) (?:(?<![a-z\d])|(?<=\\[nt])|(?-i:(?<=[a-z])(?=[A-Z]))) (?:
        (?:{_ID_LABELS})[ _-]?id [\\"'\ :=]{{1,6}} [\w-]+
      | (?:{_COUNT_LABELS}|ppid|process[ _]?id|(?:{_TIME_LABELS})\w*
           |(?:took|(?:wall|run)?time)_?(?:[num]?s|secs?|seconds|millis|taken)?)
        [\\"'\ :=\#]{{1,6}} \d[\d.]*(?![\d.:-])
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_ZEROS, _SEPARATORS = bytes.maketrans(b"123456789", b"0" * 9), b"\\\"' :=#_-"
_LABEL_CUES = (
    *(f"{label}id" for label in (*_ID_LABELS.split("|"), "process")),
    *(f"{label}0" for label in _COUNT_LABELS.split("|")),
    *f"{_TIME_LABELS}|took|time".split("|"),
)
"""`_LABELLED` is slow. It can match only a text that, with zeros for digits and no separators, holds one."""
# Status codes and counts of failed tests are short, and stay: when they change, something has happened.
ANY_ID = re.compile(
    r"(?<![\w-])(?:(?=[\w-]{5})(?:[a-z_-]*\d){3}|(?=[\w-]{8})(?:[a-z_-]*\d){2})[\w-]*", re.I | re.A
)
RANDOM_ID = re.compile(rf"(?<![\w-])(?=[\w-]*(?:\d[a-z]|[a-z]\d)){ANY_ID.pattern}", re.I | re.A)
"""Letters mixed with digits, unlike the number of an order or a ticket."""
_TWO_DIGITS = re.compile(r"[0-9][A-Za-z_-]*[0-9](?:[\w-]|(?<=[\w-]{3}))")
_EMPTY = re.compile(r"\W*\[\s*\]\W*|(?:none|nothing)\.?")
_COUNTED = r" (?:\w+ )?(?:found|match|result|entr[yi]|rows|record|hits)(?!\w* affected)"
_NOTHING = any_phrase(
    *("not[ _]?found", "does(?: not|n't) exist", "no such", "nothing (?:was )?found", "there (?:is|are) no "),
    *(rf"\b{none}{_COUNTED}" for none in ("no", "0", "zero")),
)
_UNFINISHED = any_phrase(
    *(rf"\b{word}\b(?<!error {word})(?<!while {word})" for word in ("running", "processing")),
    *(rf"\b{word}\b" for word in ("pending", "queued", "waiting", "in[ _-]?progress", "yet")),
    r"\bnot[ _](?:ready|finished|done)\b",
)
_WAITS = re.compile(r"(?<!a)wait|^await")
_BLOCKS = any_phrase("poll", "watch", "block", "follow")
_REJECTED = any_phrase(
    *(f"{quote} (?:does(?: not|n't) exist|is not defined)" for quote in "'\"`"),
    *(r"""unknown \w+ ['"`]""", "syntax", "unexpected"),
)
_PLAIN_SENTENCE = re.compile(r"[^\d\n:：<>=/_{}\[\]`$]{1,200}")
_QUOTED = re.compile(r"""['"`](?<!\w.)(?:\w+\.)?([^'"`\n]{1,20})""")


def without_volatile(text: str) -> str:
    """A text less the timestamps, durations, process ids and request ids that differ on every run."""
    if len(text) > 2 * _ENDS:
        return without_volatile(text[:_ENDS]) + text[_ENDS:-_ENDS] + without_volatile(text[-_ENDS:])
    if not _DIGIT.search(text):
        return text
    squeezed = text.encode("ascii", "replace").lower().translate(_ZEROS, _SEPARATORS).decode()
    return _TIME.sub("", _LABELLED.sub("", text) if any(map(squeezed.__contains__, _LABEL_CUES)) else text)


def without_ids(error: str, ids: re.Pattern[str]) -> str:
    """An error less anything like an id. In a successful result, a fresh id may well be a fresh item."""
    if not _TWO_DIGITS.search(error):
        return error
    return ids.sub("", error[:_ENDS]) + error[_ENDS:-_ENDS] + ids.sub("", error[_ENDS:][-_ENDS:])


def finds_nothing(text: str) -> bool:
    """Whether a short result plainly says that there is nothing to be had."""
    if len(text) > _STATUS_CHARS // 2 or text == "None":  # Python's tools say this when they return nothing.
        return False
    text = text.strip().lower()
    return bool(_EMPTY.fullmatch(text) or _NOTHING.search(text)) and not _UNFINISHED.search(text)


def is_plain_sentence(text: str) -> bool:
    """Whether a message is a line of words, such as "Go on.", and so is not the output of code."""
    return bool(_PLAIN_SENTENCE.fullmatch(text.strip())) and not (reads_as_error(text) or finds_nothing(text))


def asks_to_sleep(name: str, arguments: str | None) -> bool:
    """Whether a call lets time pass on purpose."""
    call = f"{name} {(arguments or '')[:_STATUS_CHARS]}".lower()
    waits = "wait" in call and _WAITS.search(call) is not None
    return waits or "sleep" in call or "pause" in call or "delay" in call


def is_poll(name: str, arguments: str | None, result: str) -> bool:
    """Whether a call watches something, is told that it goes on, or runs into a time limit of its own."""
    call = f"{name} {(arguments or '')[:_STATUS_CHARS]}".lower()
    result = result.lower() if len(result) <= _STATUS_CHARS else ""
    return bool(_BLOCKS.search(call) or _UNFINISHED.search(result)) or (
        "time" in result and "timeout" in call
    )


def rejects_part(error: str, arguments: str) -> bool:
    """Whether an error quotes a part of the call as being unknown or malformed."""
    if len(error) > _STATUS_CHARS or not _REJECTED.search(error := error.lower()):
        return False
    arguments = arguments.lower()
    return any(part in arguments for part in _QUOTED.findall(error))
