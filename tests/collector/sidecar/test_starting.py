"""A bad setting fails at once, by name."""

import socket
import threading

import pytest
from rig.batches import call, capped, traces
from rig.programs import free_port, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.collector.sidecar import Sidecar, StartError
from spanbrake.regulator import ConfigError


def start(*arguments, environment=None, **settings):
    with Sidecar(*arguments, store="memory", environment=environment or {}, **settings):
        pass


def test_each_flag_has_a_variable(tmp_path, backend):
    ports = {name: free_port() for name in ("GRPC", "HTTP", "METRICS")}
    env = {f"SPANBRAKE_{name}": f"localhost:{port}" for name, port in ports.items()}
    env |= {"SPANBRAKE_CONFIG": "spanbrake.yaml", "SPANBRAKE_STORE": f"sqlite:///{tmp_path}/mine.db"}
    sidecar = SidecarProcess(
        tmp_path, env=env | {"SPANBRAKE_FORWARD": backend.grpc_url}, grpc=None, http=None, metrics=None
    )
    sidecar.configure(capped(0.05))
    with sidecar:
        sidecar.export(traces(call()))
        wait_for(lambda: backend.decisions("circuit_break"))
    assert (sidecar.grpc_address, sidecar.http_url, sidecar.metrics_url) == (
        f"127.0.0.1:{ports['GRPC']}", f"http://127.0.0.1:{ports['HTTP']}", f"http://127.0.0.1:{ports['METRICS']}/metrics"
    )  # fmt: skip
    assert (tmp_path / "mine.db").exists()


def test_bad_config_or_store_is_named_with_no_traceback(tmp_path):
    assert (
        "spanbrake.yaml: sidecar.queue.size"
        in SidecarProcess(tmp_path, "sidecar: {queue: {size: lots}}").refusal()
    )
    (tmp_path / "notes.db").write_text("not a database " * 100)
    assert "notes.db" in SidecarProcess(tmp_path, store=f"sqlite:///{tmp_path}/notes.db").refusal()
    assert (tmp_path / "notes.db").read_text() == "not a database " * 100


@pytest.mark.parametrize("flag", ["grpc", "http", "metrics"])
def test_port_that_is_taken_is_named_and_nothing_is_left_running(flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(StartError, match=f"--{flag}: cannot listen on {address}: .*in use"):
            start(**{flag: address})
    assert [thread for thread in threading.enumerate() if thread.name.startswith("spanbrake-web")] == []


@pytest.mark.parametrize(
    "address", ["4318", "localhost", ":4318", "127.0.0.1:99999", "http://127.0.0.1:4318", "::1:80"]
)
def test_address_must_be_a_host_and_a_port(address):
    with pytest.raises(StartError, match="--http: expected HOST:PORT"):
        start(http=address)


@pytest.mark.parametrize(
    ("flag", "bound", "forward"),
    [("http", "127.0.0.1", "http://localhost"), ("grpc", "0.0.0.0", "grpc://127.0.0.2"),
     ("metrics", "127.0.0.1", "http://0.0.0.0"), ("http", "127.0.0.1", "http://[::ffff:127.0.0.1]")],
)  # fmt: skip
def test_forwarding_to_ourselves_is_refused(flag, bound, forward):
    port = free_port()
    with pytest.raises(StartError, match=f"own --{flag} address"):
        Sidecar(forward=f"{forward}:{port}", allow_unauthenticated=True, **{flag: f"{bound}:{port}"})


@pytest.mark.parametrize(
    "url",
    [
        "localhost:4418",
        "ftp://me:walrus@localhost:21",
        "http://me:walrus@localhost:x",
        "http://",
        "grpc://localhost/walrus",
    ],
)
def test_bad_forward_url_is_refused_without_being_repeated(url):
    with pytest.raises(StartError, match=r"^--forward: ") as caught:
        Sidecar(forward=url)
    assert "walrus" not in str(caught.value)


@pytest.mark.parametrize(
    "environment",
    [{"SPANBRAKE_FORWARD_HEADERS": "Authorization: walrus"}, {"SPANBRAKE_FORWARD_HEADERS": "k=a%0Awalrus"},
     {"SPANBRAKE_TOKEN": "walrus é"}, {"SPANBRAKE_ADMIN_TOKEN": "walrus", "SPANBRAKE_TOKEN": "walrus"}],
)  # fmt: skip
def test_bad_secret_is_named_but_not_repeated(environment, backend):
    with pytest.raises(StartError, match=next(iter(environment))) as caught:
        Sidecar(forward=backend.http_url, environment=environment)
    assert "walrus" not in str(caught.value)


def test_bad_files_are_named(pem, tmp_path, backend):
    for config, cause in (
        (
            {"sidecar": {"tls": {"cert": pem["cert"], "key": pem["client_key"]}}},
            r"sidecar\.tls: .*client_key\.pem",
        ),
        (
            {"sidecar": {"forward": {"ca": tmp_path / "none.pem"}}},
            r"sidecar\.forward: .*none\.pem.*No such file",
        ),
        ({"decision_log": tmp_path}, str(tmp_path)),
    ):
        with pytest.raises((StartError, ConfigError), match=cause):
            start(config, forward=backend.http_url)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"forward": {"cert": "a.pem"}}, "both cert and key"),
        ({"limits": {"request_size": "200MiB"}}, "twice"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Sidecar({"sidecar": settings})
