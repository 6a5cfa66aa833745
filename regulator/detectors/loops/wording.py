"""What the wording of a call or a result tells about a repeat. The phrases are English only."""

import re

from ...cues import reads_as_error

_ENDS = 1000
"""Tools put their times and ids before or after their output, so the middle of a long one is left alone."""
_STATUS_CHARS = 400

_DIGIT = re.compile(r"\d")
_VOLATILE = re.compile(
    # A word may also begin after an underscore, a JSON escape or a small letter, as in `queryTime`.
    r"""(?=[\dacdelmprtuw]) (?:(?<![a-z\d])|(?<=\\[nt])|(?-i:(?<=[a-z])(?=[A-Z]))) (?:
        (?:chunk|req|request|trace|call|correlation)[ _-]?id [\\"'\ :=]{1,6} [\w-]+
      | (?:p?pid|process(?:[ _]?id)?|attempt|retry|ts|ms|(?:duration|elapsed|latency|uptime|timestamp)\w*
           |(?:took|(?:wall|run)?time)_?(?:[num]?s|secs?|seconds|millis|taken)?)
        [\\"'\ :=\#]{1,6} \d[\d.]*(?![\d.:-])
      | (?:\d{4}-\d\d-\d\d[t ])? \d\d?:\d\d:\d\d (?:[.,]\d+)?
      | 1[7-9]\d{8} (?:\d{3}|\.\d+)? \b  # Unix time
      | (?<=\w\[) \d+ (?=\]:)  # A process id, as syslog writes it
      | (?:\d+m)? \d+(?:[.,]\d+)? \ ?(?:[nuµm]?s|m?secs?|(?:milli)?seconds?)\b (?!\ left|\ remaining)
    )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# Status codes and counts of failed tests are short, and stay: when they change, something has happened.
ANY_ID = re.compile(
    r"(?<![\w-])(?:(?=[\w-]{5})(?:[a-z_-]*\d){3}|(?=[\w-]{8})(?:[a-z_-]*\d){2})[\w-]*", re.I | re.A
)
RANDOM_ID = re.compile(rf"(?<![\w-])(?=[\w-]*(?:\d[a-z]|[a-z]\d)){ANY_ID.pattern}", re.I | re.A)
"""Letters mixed with digits, unlike the number of an order or a ticket."""
_TWO_DIGITS = re.compile(r"\d[A-Za-z_-]*\d")
_NOTHING = re.compile(
    r"^\W*\[\s*\]\W*$|^(?:none|nothing)\.?$"
    r"|not[ _]?found|does(?: not|n't) exist|no such|nothing (?:was )?found|there (?:is|are) no "
    r"|\b(?:no|0|zero) (?:\w+ )?(?:found|match|result|entr[yi]|rows|record|hits)(?!\w* affected)"
)
_UNFINISHED = re.compile(
    r"\b(?:(?<!error )(?<!while )(?:running|processing)"
    r"|pending|queued|waiting|in[ _-]?progress|yet|not[ _](?:ready|finished|done))\b"
)
_WAITS = re.compile(r"(?<!a)wait|^await")
_BLOCKS = re.compile(r"poll|watch|block|follow")
_REJECTED = re.compile(
    r"""['"`] (?:does(?: not|n't) exist|is not defined)|unknown \w+ ['"`]|syntax|unexpected"""
)
_PLAIN_SENTENCE = re.compile(r"[^\d\n:：<>=/_{}\[\]`$]{1,200}")
_QUOTED = re.compile(r"""(?<!\w)['"`](?:\w+\.)?([^'"`\n]{1,20})""")


def without_volatile(text: str) -> str:
    """A text less the timestamps, durations, process ids and request ids that differ on every run."""
    if len(text) <= 2 * _ENDS:
        return _VOLATILE.sub("", text) if _DIGIT.search(text) else text
    return _VOLATILE.sub("", text[:_ENDS]) + text[_ENDS:-_ENDS] + _VOLATILE.sub("", text[-_ENDS:])


def error_without_ids(text: str, ids: re.Pattern[str] = ANY_ID) -> str:
    """An error less anything like an id. In a successful result, a fresh id may well be a fresh item."""
    if not _DIGIT.search(text):
        return text
    text = without_volatile(text)
    if not _TWO_DIGITS.search(text):
        return text
    return ids.sub("", text[:_ENDS]) + text[_ENDS:-_ENDS] + ids.sub("", text[_ENDS:][-_ENDS:])


def finds_nothing(text: str) -> bool:
    """Whether a short result plainly says that there is nothing to be had."""
    if len(text) > _STATUS_CHARS // 2 or text == "None":  # Python's tools say this when they return nothing.
        return False
    text = text.strip().lower()
    return _NOTHING.search(text) is not None and _UNFINISHED.search(text) is None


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
