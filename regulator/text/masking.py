"""Masking keys, tokens, passwords, and card and identity numbers.

Every pattern starts at a fixed prefix or at the start of a run, and gives nothing back, so time is linear.
"""

import json
import re
from collections.abc import Iterable
from typing import Final

from . import personal_numbers
from .lazy_patterns import compiled

MASK: Final = "[masked]"
_MAX_ENCODINGS = 4

_KNOWN_SHAPES = r"""(?xa)
    -----BEGIN[A-Z0-9 ]{0,40}PRIVATE\ KEY[A-Z ]{0,10}-----
        (?:[\w+/=\s:,.]++|\\++[nr/]|-(?!----))*+ (?:-----END[A-Z0-9 ]{0,60}-----)?
    | (?:(?<![\w-])|(?<=\\[nt])) (?:
        (?:sk|pk-lf|xai)-(?=[\w-]{0,200}?(?:[0-9A-Z]|[a-z]{20}))[\w-]{16,}+
        | (?:[sr]k_(?:live|test)|whsec|gh[pousr]|github_pat|lsv2|pcsk|shpat|do[opr]_v1)_\w{16,}+
        | (?:gsk|hf|r8|npm|sk)_[A-Za-z0-9]{24,}+
        | (?:glpat|xox[a-z]|xapp|pplx|tvly|nvapi|GOCSPX)-[\w-]{10,}+
        | pypi-[\w-]{50,}+ | AIza[\w-]{30,}+ | (?:ya29|hvs)\.[\w-]{20,}+ | SG\.[\w-]{16,}+\.[\w-]{16,}+
        | A(?:KIA|SIA)[A-Z0-9]{16}\b | dapi[0-9a-f]{32}\b
        | eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+
    )
    | (?<=hooks\.slack\.com/services/)[\w/]++
    """
_AFTER_A_MARK = r"""(?xa)
    ( ://[^\s/:"'\\]{0,256}+: ) (?!\d++[?\#]) (?:[^\s/@"'\\]*+@)*[^\s/@"'\\]++(?=@)
    | ( :// ) [\w-]{20,}+(?=@)
    | ( \b[Bb](?:earer|EARER)\ ++ ) (?![A-Za-z][a-z-]{0,18}\.?(?![\w.~+/=-]))[\w.~+/=-]{6,}+
    | ( (?i:authorization)["']?\ ?[:=]\ ?["']?(?i:basic|token|bearer|apikey)\ ++ ) [\w.~+/=-]++
    | ( [?&](?i:key|sig|signature|x-amz-signature)= ) [\w%.~+/=-]{16,}+
    | ( \ (?:-u|--user)\ [\w.@-]{1,64}+: ) (?!\d++\ )[^\s"'\\]++
    | ( \b(?i:cookie):\ ?(?=[\w.-]{1,64}+=) ) [^\r\n"'\\]++
    """

_PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)|[_.-]pass|pwd|contraseña|mot\ de\ passe|пароль|密码|密碼|パスワード"
)
_CREDENTIAL = (
    r"secret|credentials?|(?:api|access|secret|private|account|signing|encryption|subscription)[_\ -]?key"
)
_NAME = rf"(?:{_PASSWORD}|{_CREDENTIAL}|(?P<token>token|(?-i:_KEY)))"
_SECRET_KEY = rf"(?xi)(?:{_NAME}|authorization|cookie|{personal_numbers.NAME})$"
_BARE = r"""[^\s"'`\\,;&<>{}\[\]，。]++"""
_NAMED = rf"""(?xi)
    (?P<name> (?:{_NAME}|(?P<flag>--(?:password|token|api-key)(?=\ [^-]))) )
    (?P<sign> (?:\\{{0,3}}["'])?\ {{0,8}}(?:=>|:=|[:=：](?![:=]))[\ \t]{{0,8}} | \ is:?\ | (?(flag)\ |>) )
    (?: (?P<quote>\\{{0,3}}["'`]) (?![\s,:}}\]]) (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n]))++)
      | (?P<bare>{_BARE}(?:[,;&](?!\w++[=:]){_BARE})*+) )
    """
_PLAIN_WORD = r"[(*]*[^\W\d_][^\W\dA-Z_]*(?:-[a-z]+)*[.!?:)*]*|\W+"
_NO_VALUE = r"(?i)(?:null|none|true|false|str|string)\W*|(?-i:\$[A-Z_]*)|[a-z_.]+\(.*|os\.environ"
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_VALUE = rf"{_JSON_STRING}|-?\d[\d.eE+-]*+"
_JSON_MEMBER = re.compile(rf"({_JSON_VALUE})(?:(\s*+:\s*+)({_JSON_VALUE}))?")

# The patterns above are far slower than these tests, which most texts fail.
_LONG_RUN = re.compile(r"[\w.-]{15}", re.ASCII)
_DIGITS = re.compile("[0-9][0-9][0-9]")
_MARK_HINTS = ("://", "bearer", "authorization", "key=", "sig=", "signature=", " -u ", " --user ", "cookie:")
_NAME_HINTS = ("pass", "pwd", "secret", "credential", "key", "token", "contraseña", "пароль", "密", "パス")


def mask(text: str) -> str:
    """Replace each key, token, password, and card, bank account or identity number with `[masked]`.

    JSON stays valid JSON of the same shape.
    """
    return _mask(text, _MAX_ENCODINGS)


def _mask(text: str, encodings: int) -> str:
    if len(text) < 5:
        return text
    if encodings and is_json(f"[{text}]" if text[0] == '"' else text):
        return _JSON_MEMBER.sub(lambda member: _mask_member(member, encodings - 1), text)
    mentions = text.lower().__contains__
    if _LONG_RUN.search(text) or mentions("-----begin"):
        text = compiled(_KNOWN_SHAPES).sub(MASK, text)
    if any(map(mentions, _MARK_HINTS)):
        text = compiled(_AFTER_A_MARK).sub(lambda found: found[found.lastindex or 0] + MASK, text)
    if any(map(mentions, _NAME_HINTS)):
        text = compiled(_NAMED).sub(_mask_named, text)
    if not _DIGITS.search(text):
        return text
    text = _mask_ranges(text, personal_numbers.unnamed_numbers(text))
    if any(map(mentions, personal_numbers.NAME_HINTS)):
        text = _mask_ranges(text, personal_numbers.named_numbers(text))
    return text


def _mask_ranges(text: str, ranges: Iterable[tuple[int, int]]) -> str:
    kept: list[str] = []
    at = 0
    for start, end in ranges:
        kept.append(text[at:start])
        at = end
    return MASK.join([*kept, text[at:]])


def is_json(text: str) -> bool:
    """Whether the whole text is a JSON object or array."""
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _mask_member(member: re.Match[str], encodings: int) -> str:
    key, colon, value = member.groups("")
    named = compiled(_SECRET_KEY).search(key[1:-1]) if value else None
    if named and value != '""' and (not named["token"] or _could_be_token(value.strip('"'))):
        value = f'"{MASK}"'
    elif value:
        value = _mask_literal(value, encodings)
    return _mask_literal(key, encodings) + colon + value


def _mask_literal(literal: str, encodings: int) -> str:
    if literal[0] != '"':
        is_card = len(literal) > 13 and literal.isdigit() and any(personal_numbers.unnamed_numbers(literal))
        return f'"{MASK}"' if is_card else literal
    text = json.loads(literal) if "\\" in literal else literal[1:-1]
    masked = _mask(text, encodings)
    return literal if masked == text else json.dumps(masked, ensure_ascii=literal.isascii())


def _mask_named(found: re.Match[str]) -> str:
    quote, value = found["quote"] or "", found["quoted"] or found["bare"]
    if found["token"] and not _could_be_token(value):
        return found[0]
    if not quote:
        if compiled(_NO_VALUE).fullmatch(value) or (
            compiled(_PLAIN_WORD).fullmatch(value) and _is_prose(found)
        ):
            return found[0]
        if found["sign"].startswith('"'):
            return f'{found["name"]}{found["sign"]}"{MASK}"'
    return found["name"] + found["sign"] + quote + MASK


def _is_prose(found: re.Match[str]) -> bool:
    """Whether this reads like "the password is wrong" or "the secret: start early", not a setting."""
    sign = found["sign"].strip()
    goes_on = found.string.startswith(" ", found.end()) or found[0].endswith((".", "!", "?"))
    return sign.startswith("is") or (sign == ":" and goes_on)


def _could_be_token(value: str) -> bool:
    """In this field a token is as often a piece of text, or a count, as a credential."""
    return len(value) >= 16 or (len(value) >= 6 and not value.isalpha() and not value.isdigit())
