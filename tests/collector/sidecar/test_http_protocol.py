import http.client
import json
import socket
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest
from spanbrake.collector.sidecar import Sidecar

UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
START = b"POST /v1/decide HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def port():
    with Sidecar(store="memory") as sidecar:
        yield urlsplit(sidecar.http_url).port


@pytest.fixture
def connection(port):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connected:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield connected


def request(session, headers=b"", chunked=False):
    body = json.dumps({"session": session}).encode()
    if chunked:
        return (
            START + headers + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        )
    return START + headers + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def answered_session(connection):
    with closing(http.client.HTTPResponse(connection)) as reply:
        reply.begin()
        return json.load(reply)["decision"]["session"]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("piece", [1, 37, 10_000])
def test_any_request_on_a_connection_may_ask_for_an_upgrade_and_keeps_its_body(connection, chunked, piece):
    for session, headers in (("a", b""), ("b", UPGRADE), ("c", UPGRADE), ("d", b"")):
        data = request(session, headers, chunked)
        for start in range(0, len(data), piece):
            connection.sendall(data[start : start + piece])
        assert answered_session(connection) == session


def test_sender_that_waits_for_leave_to_send_its_body_gets_it(connection):
    head, end, body = request("a", UPGRADE + b"Expect: 100-continue\r\n").partition(b"\r\n\r\n")
    connection.sendall(head + end)
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert answered_session(connection) == "a"


@pytest.mark.parametrize(
    "data",
    [START + b"Padding: " + b"x" * 70_000, b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n"],
    ids=["endless headers", "tunnel"],
)
def test_request_that_cannot_be_served_is_refused_at_once(connection, data):
    with suppress(ConnectionError):
        connection.sendall(data)
    assert connection.recv(100).startswith(b"HTTP/1.1 400")
