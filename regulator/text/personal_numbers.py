"""Finding card, bank account and identity numbers.

A number with no name beside it must have a telling layout or a right check digit, so that ids, times and
amounts are left alone. Each pattern matches a few dozen characters at most, so time is linear.
"""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Final

from .lazy_patterns import compiled

NAME: Final = r"""
    (?: (?<![a-z]) | (?-i:(?<=[a-z])(?=[A-Z])) )
    (?: (?:ssn|itin|iban|cpf|dni|aadhaar|(?P<code>cvv2?|cvc)|(?:national|tax)[_\ -]?id)
          (?:[_\ -]?(?:number|no\.?))?
      | (?:card|passport|social[_\ -]?(?:security|insurance)|national[_\ -]?insurance|licen[cs]e)
          [_\ -]?(?:number|num|no\.?)
      | паспорт | снилс | 身份证号?码? | 卡号 | カード番号 | マイナンバー )
"""
"""What such a number is called, as a verbose pattern that ignores case."""
NAME_HINTS: Final = (
    *("ssn", "itin", "iban", "cpf", "dni", "aadhaar", "cvv", "cvc", "card", "national", "tax"),
    *("passport", "social", "licen", "паспорт", "снилс", "身份证", "卡号", "カード", "マイナ"),
)
_NAMED = rf"""(?xi){NAME} (?:\ is|\ was)? [\\"'\ :=：\#是は]{{0,8}}+
    (?P<number> (?-i:[A-Z]{{0,5}})\ ?[0-9] (?:[0-9A-Z]|[\ .-](?=[0-9])){{2,32}}+ ) (?![a-z/])"""
_LETTER_VALUES = {ord(letter): str(int(letter, 36)) for letter in ascii_uppercase}
_NINE_DIGITS = re.compile(r"[0-9](?:[ \xa0.-]?[0-9]){8}")
_UNNAMED = r"""(?xa)
    (?:(?<![\w-])|(?<=\\[nt])) (?<!\d[.,]) (?:
        (?P<card> (?=2[2-7]|3[04-8]|4|5[0-8]|6[02-7])
            (?: \d{16} | 3\d{13,14} | 62\d{17}
              | \d{4} (?P<gap>[\ \xa0-]) (?: \d{6}(?P=gap)\d{4,5}
                                           | (?:\d{4}(?P=gap)){2} \d{4} (?:(?P=gap)\d{3})? ) ) )
      | (?P<iban> [A-Z]{2}\d\d (?:[\ \xa0]?[A-Z\d]{4}){2,7} (?:[\ \xa0]?[A-Z\d]{1,3})? )
      | (?P<chinese_id> [1-8]\d{5} (?:19|20)\d\d [01]\d [0-3]\d \d{3} [\dXx] )
      | (?!000|666)\d{3} - (?!00)\d\d - (?!0000)\d{4}   # United States
      | \d{3} \. \d{3} \. \d{3} - \d\d                  # Brazil
      | \d\d [01]\d [0-3]\d - [1-4]\d{6}                # South Korea
    ) (?!\w|[-.]\d)
    """


def named_numbers(text: str) -> Iterator[tuple[int, int]]:
    """Where each number that follows a name such as `SSN` starts and ends."""
    # Only a card's security code is as short as a year or a count.
    return (
        found.span("number")
        for found in compiled(_NAMED).finditer(text)
        if found["code"] or len(found["number"]) > 5
    )


def unnamed_numbers(text: str) -> Iterator[tuple[int, int]]:
    """Where each number that is known by its own form starts and ends."""
    if not _NINE_DIGITS.search(text):
        return
    at = 0
    while found := compiled(_UNNAMED).search(text, at):
        groups = re.split(r"[ \xa0]", found[0])
        # What follows a number that is written in groups, such as a security code, may look like one more.
        while groups and not _is_valid(found.lastgroup, "".join(groups).replace("-", "")):
            groups.pop()
        at = found.start() + max(1, len(" ".join(groups)))
        if groups:
            yield found.start(), at


def _is_valid(kind: str | None, number: str) -> bool:
    match kind:
        case "card":  # The Luhn check.
            digits = [int(digit) for digit in reversed(number)]
            doubled = [2 * digit - 9 * (digit > 4) for digit in digits[1::2]]
            return len(digits) >= 14 and sum(digits[::2] + doubled) % 10 == 0
        case "iban":  # ISO 7064, MOD 97-10.
            return len(number) >= 15 and int((number[4:] + number[:4]).translate(_LETTER_VALUES)) % 97 == 1
        case "chinese_id":  # ISO 7064, MOD 11-2. A base of 13 is 2 modulo 11, and `a` is its digit for ten.
            return int(number.lower().replace("x", "a"), 13) % 11 == 1
        case _:
            return True
