"""Loading certificates and keys, for the listeners and for the backend."""

import ssl
from pathlib import Path

from .errors import StartError


def tls_context(
    place: str, purpose: ssl.Purpose, ca: Path | None, cert: Path | None, key: Path | None
) -> ssl.SSLContext:
    """Loading the files here names a bad one at the start; gRPC would only fail each handshake."""
    files = str(ca)
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if cert:
            files = f"{cert} and {key}"
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise StartError(f"{place}: cannot load {files} as unencrypted PEM: {error.strerror}") from None
    return context
