import select
import signal
import socket
import threading
import traceback
from contextlib import closing, contextmanager, suppress

import pytest
import trustme
from rig.programs import free_port, wait_for
from rig.valkey import Valkey
from spanbrake.regulator.stores import redis as redis_store
from spanbrake.regulator.stores.backend import ABSENT, FORMAT, StoreError, StoreUnavailableError, Write
from spanbrake.regulator.stores.redis import RedisBackend

RANKED = [Write("a", b"x", 600, None, 0), Write("b", b"x", 600, "r", 1)]


@pytest.fixture
def server(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


@pytest.fixture
def backend(server):
    with closing(RedisBackend(server.url)) as backend:
        yield backend


def write(backend, key, version, value=b"x", expected=None):
    return backend.commit(expected or {}, [Write(key, value, None, None, 0)], version, 0)


def contents(server):
    return {key: server.client.dump(key) for key in server.client.scan_iter()}


@contextmanager
def relay(server, on_reply):
    """A URL that reaches the server. Where `on_reply` is false, the reply is lost and the line cut."""

    def carry(listener):
        with suppress(OSError):
            while True:
                with (
                    listener.accept()[0] as near,
                    socket.create_connection(("127.0.0.1", server.port)) as far,
                ):
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(2**20):
                        if source is far and not on_reply():
                            break
                        (near if source is far else far).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=carry, args=(listener,), daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_read_and_a_commit_are_one_round_trip_each(server):
    replies = []
    with relay(server, lambda: not replies.append(1)) as url, closing(RedisBackend(url)) as backend:
        write(backend, "warm", 1)
        replies.clear()
        keys = [f"k{number}" for number in range(500)]
        assert backend.read(keys) == {}
        assert (
            backend.commit(dict.fromkeys(keys, ABSENT), [Write(k, b"x", 9, "r", 1) for k in keys], 2, 0) == []
        )
    assert len(replies) == 2


def test_commit_whose_reply_is_lost_succeeds_once_though_another_writer_followed(server, backend):
    def all_but_the_commits():
        if backend.read(["k"]) != {"k": (2, b"first")}:
            return True
        write(backend, "k", 3, b"later", {"k": 2})
        return False

    with relay(server, all_but_the_commits) as url, closing(RedisBackend(url)) as unlucky:
        assert write(unlucky, "k", 2, b"first", {"k": ABSENT}) == []
    assert backend.read(["k"]) == {"k": (3, b"later")}


def test_backend_is_built_with_the_server_down_and_outlives_its_restarts(server):
    server.stop()
    with closing(RedisBackend(server.url)) as backend:
        with pytest.raises(StoreUnavailableError, match=f"redis://127.0.0.1:{server.port}: "):
            write(backend, "a", 1)
        server.start()
        assert write(backend, "a", 1) == []
        server.restart()
        assert write(backend, "b", 2, expected={"a": 1}) == []
        server.client.script_flush()
        assert write(backend, "c", 3, expected={"b": 2}) == []
        assert list(backend.read("abc")) == ["a", "b", "c"]


def test_frozen_server_times_out_and_a_late_commit_is_not_made_twice(server):
    with closing(RedisBackend(f"{server.url}?socket_timeout=0.5")) as backend:
        write(backend, "warm", 1)
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(StoreUnavailableError, match="Timeout"):
            write(backend, "k", 2, expected={"k": ABSENT})
        server.process.send_signal(signal.SIGCONT)
        assert write(backend, "k", 2, expected={"k": ABSENT}) == []
        assert backend.read(["k"]) == {"k": (2, b"x")}


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("CONFIG SET maxmemory 1", StoreUnavailableError),
        ("ACL SETUSER default -zadd", StoreUnavailableError),
        ("ACL SETUSER default -del", StoreUnavailableError),
        ("SET spanbrake:ranking:r text", StoreError),
    ],
)
def test_commit_that_the_server_cannot_finish_is_not_begun(server, backend, command, error):
    write(backend, "old", 1)
    server.client.execute_command(*command.split())
    before = contents(server)
    with pytest.raises(error):
        backend.commit({}, [*RANKED, Write("old", None, None, None, 0)], 2, 0)
    assert contents(server) == before
    assert list(backend.read(["old"])) == ["old"]


@pytest.mark.parametrize("mark", [FORMAT + 1, "wordpress"])
def test_newer_or_foreign_store_is_refused_by_name_and_left_untouched(server, backend, mark):
    backend.commit({}, RANKED, 1, 0)
    assert server.client.set("spanbrake:format", mark, get=True) == b"%d" % FORMAT
    before = contents(server)
    for use in (
        lambda: backend.read(["a"]),
        lambda: write(backend, "a", 2),
        lambda: backend.top("r", 0, 1),
        lambda: backend.sweep(0),
        lambda: backend.exclusive().__enter__(),
    ):
        with pytest.raises(StoreError, match=f"{server.url}: .*newer spanbrake") as refusal:
            use()
        assert type(refusal.value) is StoreError
    assert contents(server) == before


def test_damaged_record_is_an_error_and_not_an_absence(server, backend):
    server.client.set("spanbrake:record:k", "scribble")
    with pytest.raises(StoreError, match="damaged"):
        backend.read(["k"])


def test_prefix_and_database_keep_ledgers_apart(server, backend):
    write(backend, "k", 1)
    with (
        closing(RedisBackend(f"{server.url}?prefix=shop")) as shop,
        closing(RedisBackend(f"{server.url}/3")) as db,
    ):
        assert shop.read(["k"]) == db.read(["k"]) == {}
        write(shop, "k", 1, b"shop")
        assert (shop.read(["k"]), backend.read(["k"])) == ({"k": (1, b"shop")}, {"k": (1, b"x")})
    assert {key.split(b":")[0] for key in contents(server)} == {b"spanbrake", b"shop"}


def test_rankings_that_nobody_reads_again_leave_nothing_behind(server, backend):
    backend.commit({}, [Write(f"k{number}", b"x", 1, f"hour{number % 9}", 1) for number in range(1100)], 1, 0)
    left = {b"spanbrake:format", b"spanbrake:receipt:0000000000000001"}
    wait_for(lambda: backend.sweep(0) or set(server.client.scan_iter(count=9999)) == left)
    assert 0 < server.client.ttl("spanbrake:receipt:0000000000000001") <= 300


def test_lease_of_a_dead_writer_runs_out_and_its_late_release_spares_the_next(server, backend, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 0.2)
    with closing(RedisBackend(server.url)) as slow:
        lease = slow.exclusive()
        lease.__enter__()
        first = server.client.get("spanbrake:lease")
        monkeypatch.setattr(redis_store, "LEASE_SECONDS", 30)
        with backend.exclusive():
            lease.__exit__(None, None, None)
            assert server.client.get("spanbrake:lease") not in (first, None)
    assert server.client.get("spanbrake:lease") is None


def test_lease_that_never_ends_does_not_stop_writers(server, backend, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 0.05)
    server.client.set("spanbrake:lease", "stuck")
    with backend.exclusive():
        assert write(backend, "k", 1) == []


@pytest.mark.parametrize(("policy", "warnings"), [("noeviction", 0), ("volatile-lru", 1), ("allkeys-lfu", 1)])
def test_policy_that_could_evict_the_ledger_is_warned_of_once(server, backend, caplog, policy, warnings):
    server.client.config_set("maxmemory-policy", policy)
    write(backend, "k", 1)
    backend.read(["k"])
    assert caplog.text.count("set it to noeviction") == warnings


def test_user_confined_to_its_prefix_and_safe_commands_can_do_everything(server):
    server.client.execute_command(
        "ACL", "SETUSER", "app", "on", ">a/b@c", "~spanbrake:*", "+@all", "-@dangerous"
    )
    with (
        closing(RedisBackend(f"redis://app:a%2Fb%40c@127.0.0.1:{server.port}")) as backend,
        backend.exclusive(),
    ):
        assert backend.commit({"a": ABSENT}, RANKED, 1, 0) == []
        assert (list(backend.read("ab")), backend.top("r", 0, 9)) == (["a", "b"], ["b"])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:SECRET@HOST", "check the user and password"),
        ("redis://app:SECRET@HOST", "check the user and password"),
        ("redis://HOST?password=SECRET", "check the user and password"),
        ("redis://HOST", "check the user and password"),
        ("redis://:SECRET@CLOSED", "try again"),
        ("redis://:SECRET/x@HOST", "percent-encoded"),
        ("redis://:SECRET#x@HOST", "percent-encoded"),
        ("redis://127.0.0.1:SECRET?x@HOST", "percent-encoded"),
        ("redis://:SECRET@HOST/ledger", "malformed"),
        ("redis://:SECRET@HOST?prefx=a", "unknown option"),
        ("redis://:SECRET@HOST?socket_timeout=soon", "malformed"),
        ("redis:SECRET", "malformed"),
    ],
)
def test_no_error_holds_the_password(tmp_path, url, cause):
    secret = "hunter" + "2"
    with Valkey(tmp_path, password="right") as server, pytest.raises(StoreError, match=cause) as refusal:
        RedisBackend(
            url.replace("SECRET", secret)
            .replace("HOST", f"127.0.0.1:{server.port}")
            .replace("CLOSED", f"127.0.0.1:{free_port()}")
        ).read(["k"])
    assert secret not in "".join(traceback.format_exception(refusal.value))


def test_tls_works_with_a_trusted_certificate_and_only_then(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    options = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"
    with Valkey(tmp_path, *options):
        with closing(RedisBackend(f"rediss://127.0.0.1:{port}?ssl_ca_certs={trusted}")) as backend:
            write(backend, "k", 1)
            assert backend.read(["k"]) == {"k": (1, b"x")}
        with pytest.raises(StoreUnavailableError, match="certificate"):
            RedisBackend(f"rediss://127.0.0.1:{port}").read(["k"])
