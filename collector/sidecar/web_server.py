"""An HTTP port on a thread of its own."""

import socket
import ssl
import threading
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from .config import SidecarSettings
from .http_protocol import HttpProtocol

_KEEP_ALIVE_SECONDS = 120
"""Longer than clients keep an idle connection, so that none sends on one that we are closing."""


class WebServer:
    """Serves `app` on a bound socket from the moment it is made."""

    def __init__(self, app: ASGIApp, listener: socket.socket, settings: SidecarSettings) -> None:
        secure: dict[str, Any] = {}
        if tls := settings.tls:
            secure = {"ssl_certfile": tls.cert, "ssl_keyfile": tls.key}
            if tls.client_ca:
                secure |= {"ssl_ca_certs": tls.client_ca, "ssl_cert_reqs": ssl.CERT_REQUIRED}
        config = uvicorn.Config(
            app,
            loop="asyncio",
            http=HttpProtocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=max(1, int(settings.drain / 2)),
            **secure,
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="spanbrake-web", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        """Refuse new connections, and let requests under way finish."""
        self._server.should_exit = True

    def join(self) -> None:
        self.stop()
        self._thread.join()
