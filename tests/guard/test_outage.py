import asyncio
import os
import socket
import sqlite3
import ssl
import sys
import threading
from contextlib import closing, suppress
from decimal import Decimal

import openai
import pytest
import trustme
from msgspec.structs import replace
from rig.guarded import CONFIG, PRICES, Bench, ask, capped, heard, plain_client, served, usd
from rig.ledger import Clock
from rig.model import Reply
from rig.programs import free_port, wait_for
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar
from spanbrake.guard import BrakeError, SidecarClient, guard, guarded_call
from spanbrake.guard.http_connection import HttpConnection
from spanbrake.regulator import CallRequest, Regulator, StoreUnavailableError, TurnComplete
from spanbrake.regulator.stores import sqlite_file
from spanbrake.semconv.api import translation
from starlette.responses import Response


def spend(brake, **options):
    with guarded_call(
        brake, "big", input_tokens=100, max_output_tokens=20, session="s", user="u", **options
    ) as call:
        call.record(100, 20)
    return call.decision


def unavailable(*_, **__):
    raise StoreUnavailableError("the store is locked")


def test_twenty_calls_go_ahead_without_the_sidecar_and_are_charged_when_it_returns(model, caplog):
    port, regulator = free_port(), Regulator(capped(usd="0.01"))
    bench = Bench(model, regulator, f"http://127.0.0.1:{port}")
    for number in range(20):
        heard(bench.client("chat", number == 1), "chat", stream=number == 2)
    with pytest.raises(BrakeError, match=r"regulator_unreachable.*offline_calls"):
        ask(bench.client("messages"), "messages")
    assert (len(model.requests), "goes ahead unchecked" in caplog.text) == (20, True)
    with served(regulator, port):
        wait_for(lambda: bench.money == usd("0.06"))  # All twenty, though the cap had room for three.
        assert spend_is_refused(bench.brake) == "cost_cap_reached"
    assert wait_for(lambda: spend_is_refused(bench.brake, offline_calls=1) is None)
    with served(regulator, port):
        wait_for(lambda: bench.money == usd("0.063"))


def spend_is_refused(brake, **options):
    try:
        spend(brake, **options)
    except BrakeError as refusal:
        return refusal.decision.reason
    return None


@pytest.mark.brake_hangs
def test_no_allowance_means_no_call_even_if_the_sidecar_only_hangs(model):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        sidecar = SidecarClient(f"http://127.0.0.1:{deaf.getsockname()[1]}", timeout=0.1)
        with pytest.raises(BrakeError, match="TimeoutError"):
            ask(guard(plain_client(model, "chat"), sidecar, offline_calls=0), "chat")
    assert model.requests == []


def test_unchecked_call_that_cost_nothing_gives_its_place_back(bench):
    bench.regulator.check = unavailable
    for _ in range(3):
        with guarded_call(bench.brake, "big", input_tokens=1, offline_calls=1) as call:
            assert call.decision.reason == "unchecked"
            call.release()


@pytest.mark.parametrize("over_http", [False, True])
def test_unavailable_store_is_an_outage_too(bench, monkeypatch, over_http):
    with served(bench.regulator) as url:
        brake = url if over_http else bench.regulator
        for method in ("check", "charge"):
            monkeypatch.setattr(bench.regulator, method, unavailable)
        assert [spend_is_refused(brake, offline_calls=2) for _ in range(3)] == [
            None,
            None,
            "regulator_unreachable",
        ]
        monkeypatch.undo()
        wait_for(lambda: bench.money == usd("0.006"))


@pytest.mark.parametrize("method", ["settle", "charge"])
def test_settlement_whose_reply_was_lost_is_charged_once(bench, method):
    real, attempts = getattr(bench.regulator, method), []

    def lossy(*arguments, **options):
        attempts.append(real(*arguments, **options))
        return unavailable() if len(attempts) < 3 else attempts[-1]

    setattr(bench.regulator, method, lossy)
    if method == "charge":
        bench.regulator.check = unavailable
    with served(bench.regulator) as url:
        spend(url)
        wait_for(lambda: len(attempts) == 3)
    assert bench.money == usd("0.003")


@pytest.mark.parametrize(("offline_calls", "spent"), [(1, "0.003"), (0, "0")])
def test_check_whose_reply_was_lost_leaves_no_money_reserved(bench, offline_calls, spent):
    check = bench.regulator.check
    bench.regulator.check = lambda request: unavailable(check(request))
    with served(bench.regulator) as url:
        spend_is_refused(url, offline_calls=offline_calls)
        wait_for(lambda: bench.money == usd(spent), 10)


@pytest.mark.parametrize("calls", [2, 100])
@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/ledger"])
def test_check_that_is_sent_again_reserves_once(monkeypatch, tmp_path, store, calls):
    with Sidecar(capped(calls=calls), store.format(tmp_path), environment={}) as sidecar:
        spend(sidecar.http_url)
        exchange, lost = HttpConnection.exchange, []

        def lose_the_first_reply(connection, request):
            reply = exchange(connection, request)
            if not lost:
                lost.append(reply)
                raise ConnectionResetError
            return reply

        monkeypatch.setattr(HttpConnection, "exchange", lose_the_first_reply)
        spend(sidecar.http_url, offline_calls=0)
        assert Bench(None, sidecar.regulator).money == (2, 0)


def test_name_too_short_to_tell_reservations_apart_is_refused():
    with pytest.raises(ValueError, match="32 random hex digits"):
        CallRequest(model="big", input_tokens=1, reservation="call-7")


def test_call_is_charged_though_a_restart_forgot_its_reservation(model):
    port, restarted = free_port(), Regulator(CONFIG)
    call = guarded_call(f"http://127.0.0.1:{port}", "big", input_tokens=100, session="s", user="u")
    with served(Regulator(CONFIG), port):
        call.__enter__().record(100, 20)
    call.__exit__(None, None, None)
    with served(restarted, port):
        wait_for(lambda: Bench(model, restarted).money == usd("0.003"))


def test_answer_too_large_for_the_sidecar_does_not_lose_its_cost(bench):
    with served(bench.regulator) as url, guarded_call(url, "big", input_tokens=1, user="u") as call:
        call.record(100, 20, events=[TurnComplete("word " * 4_000_000)])
    assert bench.money == usd("0.003")


def test_wrong_token_is_an_error_and_not_an_outage(monkeypatch, caplog):
    with Sidecar(CONFIG, "memory", environment={"SPANBRAKE_TOKEN": "right-secret"}) as sidecar:
        wrong = SidecarClient(sidecar.http_url, "wrong-secret")
        with pytest.raises(BrakeError, match=r"check_rejected.*401.*SPANBRAKE_TOKEN") as refusal:
            spend(wrong)
        monkeypatch.setenv("SPANBRAKE_TOKEN", "right-secret\n")
        assert spend(sidecar.http_url).kind == "continue"
    assert "secret" not in f"{refusal.value!r} {wrong!r} {caplog.text}"


@pytest.mark.heavy
def test_sidecar_is_reached_over_mutual_tls(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context()
    files = {name: tmp_path / name for name in ("cert", "key", "client_ca")}
    server = authority.issue_cert("127.0.0.1")
    for name, pem in zip(
        files, (server.cert_chain_pems[0], server.private_key_pem, authority.cert_pem), strict=True
    ):
        pem.write_to_path(files[name])
    authority.configure_trust(tls)
    authority.issue_cert("agent").configure_cert(tls)
    with Sidecar({**CONFIG, "sidecar": {"tls": files}}, "memory", environment={}) as sidecar:
        spend(SidecarClient(sidecar.http_url, tls=tls), offline_calls=0)
        assert sidecar.regulator.session("s")["cost_usd"] == "0.003"


def test_sidecar_that_lacks_a_field_of_the_check_is_named_as_too_old(bench, monkeypatch):
    present = translation.check_body
    monkeypatch.setattr(
        translation, "check_body", lambda request: present(request) | {"of_a_later_release": 1}
    )
    with served(bench.regulator) as url, pytest.raises(BrakeError, match=r"rejected.*upgrade the sidecar"):
        spend(url)


def test_url_of_another_service_is_an_error(model):
    with pytest.raises(BrakeError, match=r"check_rejected.*404"):
        spend(model.anthropic_url)


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": float("nan")}, {"token": "a\nb"}])
def test_bad_sidecar_option_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SidecarClient("http://127.0.0.1:1", **options)


def test_decision_is_the_same_over_http_as_in_process(model):
    config = capped(usd=Decimal("0.001"))
    regulators = [Regulator(config, clock=lambda: 1_767_225_600_123_456_000) for _ in range(2)]
    decisions = []
    with served(regulators[1]) as url:
        for brake in (regulators[0], url):
            with pytest.raises(BrakeError) as refusal:
                spend(brake)
            decisions.append(refusal.value.decision)
    assert decisions[0] == decisions[1]


def test_confidence_is_measured_through_the_sidecar(bench):
    bench.model.script(Reply(logprobs=[("It is", -0.01), (" 1887", -4.5)]))
    with served(bench.regulator) as url:
        heard(Bench(bench.model, bench.regulator, url).client("chat"), "chat", stream=True)
    assert 0 < bench.regulator.snapshot("s")["confidence"] < 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_has_threads_and_connections_of_its_own(bench):
    async def spend_async(url):
        async with guarded_call(url, "big", input_tokens=100, session="s", user="u") as call:
            call.record(100, 20)

    with served(bench.regulator) as url:
        asyncio.run(spend_async(url))
        if (child := os.fork()) == 0:
            try:
                asyncio.run(asyncio.wait_for(spend_async(url), 60))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        asyncio.run(spend_async(url))
    assert bench.money == usd("0.009")


def test_calls_go_on_without_the_sidecar_where_no_cap_applies():
    port, regulator = free_port(), Regulator({"prices": PRICES})
    with served(regulator, port) as url:
        spend(url)
    assert [spend_is_refused(url) for _ in range(50)] == [None] * 50
    assert spend_is_refused(url, offline_calls=50) == "regulator_unreachable"
    with served(regulator, port):
        wait_for(lambda: regulator.session("s")["cost_usd"] == "0.153")


@pytest.mark.parametrize("budget", [{"usd": "0.1"}, {"tokens": 4000}, {"calls": 33}])
def test_outage_spends_what_a_cap_had_left_and_no_more(budget):
    """Each cap has room for 33 calls."""
    port, regulator = free_port(), Regulator(capped(**budget))
    with served(regulator, port) as url:
        spend(url)
    assert [spend_is_refused(url) for _ in range(34)] == [None] * 32 + ["regulator_unreachable"] * 2
    with served(regulator, port):
        wait_for(lambda: regulator.session("s")["llm_calls"] == 33)
        assert spend_is_refused(url) == "cost_cap_reached"


def test_first_check_after_an_outage_counts_what_was_spent_during_it(bench):
    bench.regulator.reconfigure(capped(calls=10))
    spend(bench.brake)
    with pytest.MonkeyPatch.context() as outage:
        for method in ("check", "charge", "release"):
            outage.setattr(bench.regulator, method, unavailable)
        assert [spend_is_refused(bench.brake) for _ in range(9)] == [None] * 9
    assert spend_is_refused(bench.brake) == "cost_cap_reached"


def test_callers_who_share_a_cap_share_what_it_had_left(bench):
    def admitted(user):
        with suppress(BrakeError), guarded_call(bench.brake, "big", input_tokens=1, user=user):
            return True
        return False

    bench.regulator.reconfigure({"budgets": [{"name": "all", "per": "global", "calls": 10}]})
    assert all(map(admitted, "abc"))
    bench.regulator.check = bench.regulator.charge = unavailable
    assert sum(map(admitted, "abcde" * 4)) == 7
    del bench.regulator.charge


def test_session_that_a_cap_had_stopped_stays_stopped(bench):
    bench.regulator.reconfigure(capped(usd=0))
    assert spend_is_refused(bench.brake) == "cost_cap_reached"
    bench.regulator.check = unavailable
    assert spend_is_refused(bench.brake) == "regulator_unreachable"


@pytest.mark.brake_hangs
def test_only_the_first_call_waits_for_a_sidecar_that_hangs(bench):
    awake, asked = threading.Event(), []

    def hanging(app):
        async def serve(scope, receive, send):
            asked.append(scope["path"])
            if not awake.is_set():
                await asyncio.to_thread(awake.wait, 60)
                return await Response(status_code=503)(scope, receive, send)
            return await app(scope, receive, send)

        return serve

    with served(bench.regulator, wrap=hanging) as url:
        try:
            reasons = [spend(SidecarClient(url, timeout=0.5)).reason for _ in range(5)]
            assert (reasons, asked.count("/v1/check")) == (["unchecked"] * 5, 1)
        finally:
            awake.set()
        wait_for(lambda: bench.money == usd("0.015"))
        assert spend(SidecarClient(url, timeout=60)).reason == ""


@pytest.mark.brake_hangs
def test_only_the_first_call_waits_for_a_store_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.6)
    brake = RegulatorSpanProcessor(CONFIG, f"sqlite:///{tmp_path}/ledger")
    spend(brake)
    brake.force_flush()
    checks, check = [], brake.regulator.check
    brake.regulator.check = lambda request: checks.append(request) or check(request)
    with closing(sqlite3.connect(tmp_path / "ledger", timeout=60)) as frozen:
        frozen.execute("BEGIN IMMEDIATE")
        assert ([spend(brake).reason for _ in range(4)], len(checks)) == (["unchecked"] * 4, 1)

    def all_are_charged():
        with suppress(StoreUnavailableError):
            return Bench(None, brake.regulator).money == usd("0.015")

    wait_for(all_are_charged)
    brake.shutdown()


def test_retries_that_back_off_through_a_providers_outage_are_never_refused(model):
    regulator = Regulator(CONFIG, clock=(clock := Clock()))
    client = Bench(model, regulator).client("chat", max_retries=0)
    model.script(*[Reply(hang_up=True)] * 8, "Back again.")
    for attempt in range(8):
        with pytest.raises(openai.APIConnectionError):
            ask(client, "chat")
        clock.advance(0.25 * 2**attempt)
    assert ask(client, "chat").choices[0].message.content == "Back again."


def test_retries_with_no_pause_are_stopped_until_a_probe_finds_the_provider_back(model):
    regulator = Regulator(CONFIG, clock=(clock := Clock()))
    client = Bench(model, regulator).client("chat", max_retries=0)
    model.script(*[Reply(hang_up=True)] * 5)
    for _ in range(5):
        with pytest.raises(openai.APIConnectionError):
            ask(client, "chat")
        clock.advance(0.001)
    with pytest.raises(BrakeError):
        ask(client, "chat")
    clock.advance(1)
    assert [ask(client, "chat").choices[0].message.content for _ in range(2)] == ["Done."] * 2


def test_answer_to_a_check_that_has_no_caps_is_not_taken_for_a_sidecars(bench):
    check = bench.regulator.check
    bench.regulator.check = lambda request: replace(check(request), caps=None)
    with (
        served(bench.regulator) as url,
        pytest.raises(BrakeError, match="does not answer as"),
    ):
        ask(Bench(bench.model, bench.regulator, url).client("chat"), "chat")


def test_outage_prices_a_long_prompt_at_the_models_own_rate_for_input(model):
    prices = {"m": {"input": 1, "output": 5}}
    regulator = Regulator({"prices": prices, "budgets": [{"name": "cap", "per": "user", "usd": "0.2"}]})
    model.script(lambda sent: Reply(f"Answer {sent.number}.", input_tokens=10_000, output_tokens=10))
    with served(regulator) as url:
        client = Bench(model, regulator, url).client("chat")
        ask(client, "chat", model="m", limit=4000)
    for _ in range(20):
        with suppress(BrakeError):
            ask(client, "chat", model="m", limit=4000)
    # The check left $0.18. Each call then costs $0.01005, and needs $0.02 for its limit.
    assert len(model.requests) == 1 + 16
