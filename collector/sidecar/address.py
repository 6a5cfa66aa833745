"""Where the sidecar listens."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from .errors import StartError

Ip = IPv4Address | IPv6Address


class Address(NamedTuple):
    """An IP address and a port. `flag` is the option that gave it, for error messages."""

    ip: Ip
    port: int

    @classmethod
    def parse(cls, flag: str, text: str) -> Self:
        try:
            parts = urlsplit(f"//{text}")
            if not parts.hostname or parts.port is None or parts.netloc != text or "@" in text:
                raise ValueError
            # Of a name's addresses, clients are likeliest to reach the IPv4 one.
            return cls(min(_resolve(parts.hostname), key=lambda ip: ip.version), parts.port)
        except (ValueError, OSError):
            raise StartError(f"{flag}: expected HOST:PORT, such as 127.0.0.1:4318 or [::1]:4318") from None

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"

    def listen(self, flag: str) -> socket.socket:
        both = self.ip.version == 6 and self.ip.is_unspecified
        try:
            listener = socket.create_server(
                (str(self.ip), self.port), family=_family(self.ip), backlog=2048, dualstack_ipv6=both
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition(" (while")[0]
            raise StartError(f"{flag}: cannot listen on {self}: {cause}; choose another address") from None
        # asyncio leaves Nagle's algorithm on for a socket that it is handed, which delays replies by 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def is_reached_by(self, host: str, port: int) -> bool:
        """Whether a client that connects to this host and port would arrive here."""
        if port != self.port:
            return False
        try:
            found = _resolve(host)
        except OSError:
            return False
        if self.ip.is_unspecified:
            return any(map(_is_this_machine, found))
        return any(ip == self.ip or (ip.is_unspecified and self.ip.is_loopback) for ip in found)


def _resolve(host: str) -> list[Ip]:
    found = [ip_address(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    return [getattr(ip, "ipv4_mapped", None) or ip for ip in found]


def _family(ip: Ip) -> socket.AddressFamily:
    return socket.AF_INET6 if ip.version == 6 else socket.AF_INET


def _is_this_machine(ip: Ip) -> bool:
    try:
        with socket.socket(_family(ip)) as probe:
            probe.bind((str(ip), 0))
    except OSError:
        return False
    return True
