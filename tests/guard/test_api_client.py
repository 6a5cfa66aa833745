"""The client against the ways in which a proxy in front of a sidecar may answer."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
import trustme
from spanbrake.guard.api_client import ApiClient
from spanbrake.guard.brake import RejectedError, UnreachableError

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
BODY = b'{"a": 1}'
PLAIN = OK + b"Content-Length: 8\r\n\r\n" + BODY


@contextmanager
def answering(*connections):
    """Each connection is a list of replies, after which it is closed. TLS starts at a context among them."""
    heard = []

    def serve():
        for replies in connections:
            connected = listener.accept()[0]
            for reply in replies:
                if isinstance(reply, ssl.SSLContext):
                    connected = reply.wrap_socket(connected, server_side=True)
                else:
                    heard.append(connected.recv(65_536))
                    connected.sendall(reply)
            connected.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        (thread := threading.Thread(target=serve)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", heard
        thread.join()


@pytest.mark.parametrize(
    "reply",
    [
        OK + b'Transfer-Encoding: chunked\r\n\r\n3\r\n{"a\r\n5\r\n": 1}\r\n0\r\n\r\n',
        b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n" + BODY,
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + PLAIN,
    ],
    ids=["chunked", "until closed", "after an interim reply"],
)
def test_reply_is_read_however_it_is_framed(reply):
    with answering([reply]) as (url, _), closing(ApiClient(url, 60)) as api:
        assert api.call("GET", "/v1/x") == {"a": 1}


@pytest.mark.parametrize("reply", [PLAIN[:-1], b"", b"\x00\x00\x06\x04 not HTTP"])
def test_reply_that_is_cut_short_or_foreign_is_an_outage(reply):
    with answering([reply]) as (url, _), pytest.raises(UnreachableError, match="NotHttpError"):
        ApiClient(url, 60).call("GET", "/v1/x")


def test_refusal_with_no_body_is_no_outage():
    with (
        answering([b"HTTP/1.0 403 Forbidden\r\n\r\n"]) as (url, _),
        pytest.raises(RejectedError, match="403"),
    ):
        ApiClient(url, 60).call("GET", "/v1/x")


def test_connection_is_used_again_and_replaced_once_the_server_has_closed_it():
    with answering([PLAIN, PLAIN], [PLAIN]) as (url, heard), closing(ApiClient(f"{url}/brake/", 60)) as api:
        assert [api.call("POST", "/v1/x", "secret", {"n": n}) for n in range(3)] == [{"a": 1}] * 3
    assert heard[2].startswith(b"POST /brake/v1/x HTTP/1.1\r\n")
    assert heard[2].endswith(b'Authorization: Bearer secret\r\nContent-Length: 7\r\n\r\n{"n":2}')


def test_one_timeout_is_enough_to_leave_all_connections_to_a_host_that_has_vanished():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(ApiClient(f"http://127.0.0.1:{listener.getsockname()[1]}", 2)) as api,
        ThreadPoolExecutor(3) as pool,
        ExitStack() as connections,
    ):
        listener.settimeout(10)

        def answered(times):
            calls = [pool.submit(api.call, "GET", "/v1/x") for _ in range(times)]
            for connected in [connections.enter_context(listener.accept()[0]) for _ in calls]:
                connected.recv(65_536)
                connected.sendall(PLAIN)
            return [call.result() for call in calls]

        answered(3)
        with pytest.raises(UnreachableError, match="TimeoutError"):
            api.call("GET", "/v1/x")
        assert answered(1) == [{"a": 1}]


def test_proxy_is_given_the_whole_url_of_a_plain_sidecar():
    with answering([PLAIN]) as (url, heard), closing(ApiClient("http://brake.invalid", 60, proxy=url)) as api:
        assert api.call("GET", "/v1/x") == {"a": 1}
    assert heard[0].startswith(b"GET http://brake.invalid/v1/x HTTP/1.1\r\nHost: brake.invalid\r\n")


def test_proxy_is_asked_for_a_tunnel_to_a_sidecar_with_tls():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("brake.invalid").configure_cert(server)
    authority.configure_trust(client)
    with (
        answering([b"HTTP/1.1 200 OK\r\n\r\n", server, PLAIN]) as (url, heard),
        closing(ApiClient("https://brake.invalid", 60, client, url)) as api,
    ):
        assert api.call("GET", "/v1/x") == {"a": 1}
    assert [each.split()[:2] for each in heard] == [[b"CONNECT", b"brake.invalid:443"], [b"GET", b"/v1/x"]]
