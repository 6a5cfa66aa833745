"""A few bits of a text, by which two reports can be seen to be of different calls though no text is kept.

One library may cut a text short, add to it or join its parts in its own way. So only the two ends of a text
are hashed, each by itself, and texts are alike if either end is. 0 stands for a text that was not recorded.
"""

from zlib import crc32

_CHARACTERS = 32
_HALF = 1 << 16


def fingerprint(text: str) -> int:
    if not (text := text.strip()):
        return 0
    start, end = text[:_CHARACTERS].encode("utf-8", "replace"), text[-_CHARACTERS:].encode("utf-8", "replace")
    return crc32(start) % _HALF * _HALF + crc32(end) % _HALF


def are_alike(first: int, second: int) -> bool:
    return bool(first and second) and (first // _HALF == second // _HALF or first % _HALF == second % _HALF)


def differ(first: int, second: int) -> bool:
    return bool(first and second) and not are_alike(first, second)
