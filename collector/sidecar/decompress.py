"""Decompressing a request's body a little at a time, so that a limit on its size can stop it."""

import sys
import zlib
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Final

from .errors import RefusalError

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_DEFLATE_INPUT = 8192
"""Deflate expands by a thousand at most, so a step overshoots the limit by 8 MiB at most."""
_ZSTD_OUTPUT = 2**20
_WRONG_ENCODING = "the body is not compressed as Content-Encoding says"
_CUT_SHORT = "the compressed body is cut short"


def _deflate(body: bytes) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        for start in range(0, len(body), _DEFLATE_INPUT):
            rest = body[start : start + _DEFLATE_INPUT]
            while rest:
                if inflater.eof:  # A gzip stream may have several members.
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                yield inflater.decompress(rest)
                rest = inflater.unused_data
    except zlib.error:
        raise RefusalError("malformed", _WRONG_ENCODING) from None
    if not inflater.eof:
        raise RefusalError("malformed", _CUT_SHORT)


def _zstd(body: bytes) -> Iterator[bytes]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(BytesIO(body)) as file:
            while chunk := file.read(_ZSTD_OUTPUT):
                yield chunk
    except zstd.ZstdError:
        raise RefusalError("malformed", _WRONG_ENCODING) from None
    except EOFError:
        raise RefusalError("malformed", _CUT_SHORT) from None


DECOMPRESSORS: Final[dict[str, Callable[[bytes], Iterator[bytes]]]] = {
    "gzip": _deflate,
    "deflate": _deflate,
    "zstd": _zstd,
}
"""By Content-Encoding."""
