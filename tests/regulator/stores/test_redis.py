import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import closing, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import pytest
import trustme
from rig.programs import free_port, wait_for
from rig.valkey import Valkey, cluster, follow
from spanbrake.regulator.stores import redis as redis_store
from spanbrake.regulator.stores.backend import ABSENT, FORMAT, StoreError, StoreUnavailableError
from spanbrake.regulator.stores.redis import RedisBackend

OURS = "spanbrake:{spanbrake:format}:"
RANKED = [("a", b"x", 600, None, 0), ("b", b"x", 600, "r", 1)]


@pytest.fixture
def server(tmp_path):
    with Valkey(tmp_path) as server:
        yield server


@pytest.fixture
def backend(server):
    with closing(RedisBackend(server.url)) as backend:
        yield backend


def write(backend, key, version, value=b"x", expected=None):
    return backend.commit(expected or {}, [(key, value, None, None, 0)], version, 0)


def contents(server):
    return {key: server.client.dump(key) for key in server.client.scan_iter()}


@contextmanager
def relay(server, on_reply):
    """A URL that reaches `server.port`. Where `on_reply` is false, the reply is lost and the line cut."""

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
        assert backend.commit(dict.fromkeys(keys, ABSENT), [(k, b"x", 9, "r", 1) for k in keys], 2, 0) == []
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


def test_failover_behind_one_address_is_followed_with_no_error(server, tmp_path):
    (tmp_path / "standby").mkdir()
    server.client.config_set("repl-diskless-sync-delay", 0)
    address = SimpleNamespace(port=server.port)
    with (
        Valkey(tmp_path / "standby", "--replicaof", "127.0.0.1", server.port) as standby,
        relay(address, lambda: True) as url,
        closing(RedisBackend(url)) as backend,
    ):
        write(backend, "before", 1)
        follow(standby, server)
        server.client.execute_command("FAILOVER")
        wait_for(lambda: server.client.info("replication")["master_failover_state"] == "no-failover")
        address.port = standby.port
        assert backend.read(["before"]) == {"before": (1, b"x")}
        assert write(backend, "after", 2, expected={"before": 1}) == []
        assert standby.client.info("replication")["role"] == "master"
        assert standby.client.exists(OURS + "r:after")


def test_replica_that_stays_one_is_an_outage(server, backend):
    write(backend, "old", 1)
    server.client.replicaof("127.0.0.1", free_port())
    with pytest.raises(StoreUnavailableError, match="read only"):
        write(backend, "new", 2)
    server.client.replicaof("no", "one")
    assert write(backend, "new", 2) == []


@pytest.mark.heavy
def test_cluster_is_reached_through_any_node_and_followed_through_failovers(tmp_path):
    def committed(backend, key, version):
        with suppress(StoreUnavailableError):
            return write(backend, key, version) == []

    with (
        cluster(tmp_path, "spanbrake:format") as (primary, other, _, replica),
        closing(RedisBackend(primary.url)) as near,
        closing(RedisBackend(other.url)) as far,
        closing(RedisBackend(replica.url)) as orphan,  # The node in its URL is the one that will die.
    ):
        with far.exclusive():
            assert far.commit({"a": ABSENT, "c": ABSENT}, RANKED, 1, 0) == []
        assert (list(near.read("abc")), far.top("r", 0, 9), far.between("r", 0, 1, 0, 9)) == (
            ["a", "b"],
            ["b"],
            ["b"],
        )

        follow(replica, primary)
        replica.client.execute_command("CLUSTER FAILOVER")
        wait_for(lambda: primary.client.info("replication")["role"] == "slave")
        wait_for(lambda: committed(near, "planned", 2))
        wait_for(lambda: committed(orphan, "before", 3))

        follow(primary, replica)
        replica.stop()
        for version, backend in enumerate((near, far, orphan), 4):
            wait_for(partial(committed, backend, f"crash{version}", version))
        assert len(far.read(["a", "b", "planned", "before", "crash4", "crash5", "crash6"])) == 7


def test_script_touches_only_the_keys_that_it_declares(server, backend):
    with server.client.monitor() as monitor:
        with backend.exclusive():
            backend.commit({"c": ABSENT}, [*RANKED, ("d", None, None, "gone", 0)], 1, 0)
        backend.top("r", 0, 9), backend.between("r", 0, 9, 0, 9), server.client.echo("end")
        declared, touched = [], 0
        while (words := (entry := monitor.next_command())["command"].split())[0] != "ECHO":
            if words[0].startswith("EVAL"):
                declared = [word for word in words if word.startswith("spanbrake:")]
            elif entry["client_type"] == "lua" and words[0] != "TIME":
                assert words[1] in declared
                touched += 1
    assert touched > 20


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
        (f"SET {OURS}ranking:r text", StoreError),
    ],
)
def test_commit_that_the_server_cannot_finish_is_not_begun(server, backend, command, error):
    write(backend, "old", 1)
    server.client.execute_command(*command.split())
    before = contents(server)
    with pytest.raises(error):
        backend.commit({}, [*RANKED, ("old", None, None, None, 0)], 2, 0)
    assert contents(server) == before
    assert list(backend.read(["old"])) == ["old"]


@pytest.mark.parametrize("mark", [FORMAT + 1, "wordpress"])
def test_newer_or_foreign_store_is_refused_by_name_and_left_untouched(server, backend, mark):
    backend.migrate_with(lambda _: [], 0)
    backend.commit({}, RANKED, 1, 0)
    assert server.client.set("spanbrake:format", mark, get=True) == b"%d" % FORMAT
    before = contents(server)
    for use in (
        lambda: backend.read(["a"]),
        lambda: write(backend, "a", 2),
        lambda: backend.top("r", 0, 1),
        lambda: backend.between("r", 0, 1, 0, 1),
        lambda: backend.exclusive().__enter__(),
    ):
        with pytest.raises(StoreError, match=f"{server.url}: .*newer spanbrake") as refusal:
            use()
        assert type(refusal.value) is StoreError
    assert contents(server) == before


def test_first_connection_imports_nothing_that_a_fork_could_leave_half_done(server):
    program = f"""
import sys
from spanbrake.regulator.stores.redis import RedisBackend

backend, before = RedisBackend({server.url!r}), set(sys.modules)
backend.read(["k"])
print(set(sys.modules) - before)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "set()\n", done.stderr


def test_damaged_record_is_an_error_and_not_an_absence(server, backend):
    server.client.set(OURS + "r:k", "scribble")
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
    backend.commit({}, [(f"k{number}", b"x", 1, f"hour{number % 9}", 1) for number in range(1100)], 1, 0)
    receipt = f"{OURS}receipt:0000000000000001".encode()
    wait_for(lambda: set(server.client.scan_iter(count=9999)) == {b"spanbrake:format", receipt})
    assert 0 < server.client.ttl(receipt) <= 300


def test_ranking_that_is_only_written_drops_its_expired_keys_and_outlives_none(server, backend):
    backend.commit({}, [("brief", b"x", 1, "r", 1), ("long", b"x", 600, "r", 1)], 1, 0)
    wait_for(lambda: not backend.read(["brief"]))
    backend.commit({}, [("new", b"x", 5, "r", 2)], 2, 0)
    assert server.client.zrange(OURS + "ranking:r", 0, -1) == [b"long", b"new"]
    assert 500 < server.client.ttl(OURS + "ranking:r") <= 600
    backend.commit({}, [("new", b"x", None, "r", 2)], 3, 0)
    assert server.client.ttl(OURS + "ranking:r") == server.client.ttl(OURS + "expiry:r") == -1


def test_lease_of_a_dead_writer_runs_out_and_its_late_release_spares_the_next(server, backend, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 0.2)
    with closing(RedisBackend(server.url)) as slow:
        lease = slow.exclusive()
        lease.__enter__()
        first = server.client.get(OURS + "lease")
        monkeypatch.setattr(redis_store, "LEASE_SECONDS", 30)
        with backend.exclusive():
            lease.__exit__(None, None, None)
            assert server.client.get(OURS + "lease") not in (first, None)
    assert server.client.get(OURS + "lease") is None


def test_lease_that_never_ends_does_not_stop_writers(server, backend, monkeypatch):
    monkeypatch.setattr(redis_store, "LEASE_SECONDS", 0.05)
    server.client.set(OURS + "lease", "stuck")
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
        "ACL",
        "SETUSER",
        "app",
        "on",
        ">a/b@c",
        "~spanbrake:*",
        "+@all",
        "-@dangerous",
        "-@admin",
        "-script",
        "-cluster",
        "-client",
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
