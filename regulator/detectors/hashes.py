"""The hashes that stand for text in stored state. 0 always means that the text is unknown."""

from xxhash import xxh3_64_intdigest


def digest(text: str) -> int:
    """A 64-bit hash. Its upper half is the text's `short` hash."""
    return xxh3_64_intdigest(text.encode("utf-8", "replace")) if text else 0


def short(text: str, seed: int = 0) -> int:
    """A 32-bit hash, which is enough to tell apart the few dozen values with which it is compared."""
    return xxh3_64_intdigest(text.encode("utf-8", "replace"), seed) >> 32 or 1 if text or seed else 0
