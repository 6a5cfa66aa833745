"""Closed by default."""

import ssl
import stat

import grpc
import httpx
import pytest
from rig.batches import PRICES, call, capped, span, traces
from rig.sidecar import SidecarProcess
from spanbrake.collector.sidecar import Sidecar, StartError

EVERYWHERE = dict.fromkeys(("grpc", "http", "metrics"), "0.0.0.0:0")
TOKENS = {"SPANBRAKE_TOKEN": "sender\n", "SPANBRAKE_ADMIN_TOKEN": "operator"}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.mark.parametrize("flag", EVERYWHERE)
def test_each_port_off_loopback_needs_a_token_mutual_tls_or_the_waiver(flag, pem):
    tls = {"cert": pem["cert"], "key": pem["key"]}
    for config, environment in (
        (None, {"SPANBRAKE_TOKEN": " "}),
        ({"sidecar": {"tls": tls}}, {"SPANBRAKE_ADMIN_TOKEN": "a"}),
    ):
        with pytest.raises(StartError, match=f"--{flag}: 0.0.0.0:0 is open.*--allow-unauthenticated"):
            Sidecar(config, environment=environment, **{flag: "0.0.0.0:0"})


def test_process_refuses_to_open_up_until_the_user_waives_it(tmp_path):
    assert "set SPANBRAKE_TOKEN" in SidecarProcess(tmp_path, **EVERYWHERE).refusal()
    with SidecarProcess(tmp_path, env={"SPANBRAKE_ALLOW_UNAUTHENTICATED": "1"}, **EVERYWHERE) as sidecar:
        assert sidecar.post(traces(span()), host="spanbrake.monitoring:4318").status_code == 200
        assert sidecar.post(traces(span()), origin="https://pages.test").status_code == 403


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    with SidecarProcess(tmp_path_factory.mktemp("closed"), capped(0.05), env=TOKENS, **EVERYWHERE) as sidecar:
        yield sidecar


@pytest.mark.parametrize("given", ["", "Bearer", "Bearer sende", "Bearer sender2", "Basic sender", "sender"])
def test_all_three_ports_refuse_a_missing_or_wrong_token(closed, given):
    headers, batch = {"authorization": given}, traces(call("intruder"))
    replies = [
        closed.post(batch, **headers),
        closed.http.post("/v1/check", json={}, headers=headers),
        *(closed.http.get(url, headers=headers) for url in ("/v1/sessions", "/metrics", closed.metrics_url)),
    ]
    assert {(reply.status_code, reply.headers["www-authenticate"]) for reply in replies} == {(401, "Bearer")}
    with pytest.raises(grpc.RpcError) as caught:
        closed.export(batch, metadata=tuple(headers.items()))
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert closed.session("intruder") is None


def test_probes_and_the_empty_page_need_no_token(closed):
    assert [httpx.get(closed.http_url + path).status_code for path in ("/", "/healthz", "/readyz")] == [
        200
    ] * 3


def test_reset_needs_more_than_the_right_to_send(closed):
    closed.export(traces(call("spender")))
    asked = {"budget": "cap", "key": "spender"}
    for path in ("/v1/admin/reset", "/v1/%61dmin/reset"):
        assert closed.http.post(path, json=asked).status_code == 403
    assert closed.http.post("/v1/admin/reset", json=asked, headers=bearer("guess")).status_code == 401
    assert closed.session("spender")["state"] == "circuit_break"
    assert closed.http.post("/v1/admin/reset", json=asked, headers=bearer("operator")).json() == {
        "changed": True
    }
    assert closed.http.get("/v1/sessions/spender", headers=bearer("operator")).json()["state"] == "continue"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    config = PRICES | {"sidecar": {"allowed_hosts": ["Brake.test"]}}
    with SidecarProcess(tmp_path_factory.mktemp("local"), config) as sidecar:
        yield sidecar


def test_operator_calls_are_off_without_an_admin_token(local):
    reply = local.http.post("/v1/admin/lift", json={"session": "s"}, headers={"authorization": "Bearer"})
    assert reply.status_code == 403
    assert "SPANBRAKE_ADMIN_TOKEN" in reply.json()["error"]


@pytest.mark.parametrize(
    "headers",
    [{"host": "pages.test"}, {"host": "localhost.pages.test:4318"}, {"host": "["}, {"origin": "https://pages.test"},
     {"origin": "null"}, {"origin": "http://127.0.0.1:1"}, {"host": "pages.test", "origin": "http://pages.test"}],
)  # fmt: skip
def test_page_from_another_site_can_neither_read_nor_post(local, headers):
    replies = [local.http.get(url, headers=headers) for url in ("/", "/v1/sessions", local.metrics_url)]
    replies += [
        local.post(traces(call("page")), **headers),
        local.http.options("/v1/traces", headers=headers),
    ]
    assert {reply.status_code for reply in replies} == {403}
    assert not any("access-control-allow-origin" in reply.headers for reply in replies)
    assert local.session("page") is None


@pytest.mark.parametrize(
    "host", ["localhost:4318", "LOCALHOST.", "127.0.0.1:80", "[::1]:4318", "brake.test:443"]
)
def test_our_own_page_is_served_under_each_of_our_names(local, host):
    assert (
        local.http.get("/v1/sessions", headers={"host": host, "origin": f"http://{host}"}).status_code == 200
    )


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_is_on_all_three_ports(tmp_path, pem, mutual):
    tls = {"cert": pem["cert"], "key": pem["key"], "client_ca": pem["ca"] if mutual else None}
    tls = {name: path for name, path in tls.items() if path}
    anonymous, known = (ssl.create_default_context(cafile=pem["ca"]) for _ in range(2))
    known.load_cert_chain(pem["client_cert"], pem["client_key"])
    files = [pem[name].read_bytes() for name in ("ca", "client_key", "client_cert")]
    addresses = EVERYWHERE if mutual else {}
    with SidecarProcess(
        tmp_path, PRICES | {"sidecar": {"tls": tls}}, verify=known if mutual else anonymous, **addresses
    ) as sidecar:
        sidecar.post(traces(call())).raise_for_status()
        sidecar.export(traces(call()), credentials=grpc.ssl_channel_credentials(*files[: 3 if mutual else 1]))
        assert sidecar.metric("spanbrake_received_total") == 2
        for url in (f"{sidecar.http_url}/metrics", sidecar.metrics_url):
            with pytest.raises(httpx.TransportError):
                httpx.get(url if mutual else url.replace("https", "http"), verify=anonymous)
        with pytest.raises(grpc.RpcError):
            sidecar.export(
                traces(call()), credentials=grpc.ssl_channel_credentials(files[0]) if mutual else None
            )
        assert sidecar.session("s")["llm_calls"] == 2


def test_store_and_queue_are_private_whatever_the_umask(tmp_path, backend):
    backend.awake.clear()
    with SidecarProcess(
        tmp_path, PRICES, forward=backend.http_url, prelude="import os; os.umask(0)"
    ) as sidecar:
        sidecar.export(traces(call()))
        files = list((tmp_path / "state").rglob("*"))
        assert {".sqlite", ".v1"} <= {file.suffix for file in files}
        assert [file for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == []
        backend.awake.set()
