"""Decisions that are sent as webhooks."""

import logging
import socket
import ssl
import subprocess
import sys
import threading

import pytest
import trustme
from rig import saved
from rig.application import CALL, Application
from rig.ledger import call, store_url
from rig.programs import free_port, wait_for
from rig.receiver import SECRET, TOKEN, Receiver
from spanbrake.regulator import ConfigError, Regulator, TurnStart, load_config
from spanbrake.regulator.notifications import delivery, notifier
from standardwebhooks import Webhook, WebhookVerificationError

CAP = {"name": "cap", "usd": "0.05"}
VARIABLE = "SPANBRAKE_NOTIFY_SECRET"


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(notifier, "_POLL_SECONDS", 0.01)
    monkeypatch.delenv(VARIABLE, raising=False)
    with Receiver() as running:
        yield running


def overspend(regulator, *numbers, **more):
    regulator.ingest([call(n, trace=n, **{"session": f"s{n}", **more}) for n in numbers])


def advance_until(clock, receiver, requests, step=1):
    """The seconds that pass on the test's clock until the receiver has this many requests."""
    start = clock.now
    wait_for(lambda: len(receiver.requests) >= requests or clock.advance(step))
    return (clock.now - start) / 1e9


def test_message_verifies_under_the_old_and_the_new_secret_and_no_other(regulate, receiver, url, monkeypatch):
    new = "whsec_" + "bmV3" * 8
    monkeypatch.setenv(VARIABLE, f"{SECRET} {new}\n")
    overspend(
        regulate(CAP, store=url, notify=[{"url": receiver.url + "?a=b"}]), 1, user="Zoë", service="shop"
    )
    [request] = receiver.wait(1)
    [found] = Webhook(SECRET).verify(request.body, request.headers)["data"]["decisions"]
    assert Webhook(new).verify(request.body, request.headers)["type"] == "spanbrake.decisions"
    with pytest.raises(WebhookVerificationError):
        Webhook("whsec_" + "AAAA" * 8).verify(request.body, request.headers)
    assert [found[name] for name in ("kind", "session", "user", "service")] == [
        "circuit_break",
        "s1",
        "Zoë",
        "shop",
    ]
    assert (found["evidence"]["spent"], request.path) == ("0.1", f"/hook/{TOKEN}?a=b")


def test_each_webhook_gets_its_own_kinds_and_no_text(regulate, receiver):
    with Receiver() as other:
        hooks = [{"url": receiver.url}, {"url": other.url, "kinds": "guardrail_block"}]
        regulator = regulate(CAP, notify=hooks, guardrail={"input": ["falcon"]}, content={"emit": True})
        assert regulator.on_event("s", TurnStart("Tell me about falcon")).content
        overspend(regulator, 1)
        regulator.close()
        assert [[each["kind"] for each in got.decisions] for got in (receiver, other)] == [
            ["circuit_break"],
            ["guardrail_block"],
        ]
        assert b"falcon" not in other.requests[0].body


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
def test_replicas_send_each_decision_once_whoever_made_it(
    regulate, receiver, clock, tmp_path, kind, monkeypatch
):
    monkeypatch.setattr(delivery, "_LEASE_SECONDS", 3000)  # The test's clock races on during an attempt.
    with store_url(kind, tmp_path) as url:
        replicas = [regulate(CAP, store=url, notify=[{"url": receiver.url}]) for _ in range(3)]
        for number in range(1, 31):
            for replica in replicas:
                overspend(replica, number)
            clock.advance(20)
        receiver.wait(1)
        command_line = Regulator(None, url, clock, shared_budgets="follow")
        command_line.stop("by hand"), command_line.close()
        wait_for(lambda: len(receiver.decisions) >= 31 or clock.advance(0.5))
        [replica.close() for replica in replicas]
    assert sorted(each["session"] for each in receiver.decisions) == sorted(
        ["by hand", *(f"s{number}" for number in range(1, 31))]
    )


def test_failed_message_is_sent_again_after_a_restart_under_the_same_id(
    regulate, receiver, clock, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    settings = {"store": f"sqlite:///{tmp_path}/ledger", "notify": [{"url": receiver.url}]}
    receiver.script += [(503, {"retry-after": "100"}), (302, {"location": receiver.url})]
    overspend(first := regulate(CAP, **settings), 1)
    first.close()
    regulate(CAP, **settings)
    assert advance_until(clock, receiver, 2, step=10) >= 100
    advance_until(clock, receiver, 3)
    assert len({(request.headers["webhook-id"], request.body) for request in receiver.requests}) == 1
    assert ("HTTP 503" in caplog.text, "HTTP 302" in caplog.text, len(receiver.decisions)) == (True, True, 1)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert TOKEN not in caplog.text + stored.decode(errors="replace") + repr(first.config)


def test_message_of_a_sender_that_hangs_is_taken_over_and_holds_up_no_caller(
    regulate, receiver, clock, tmp_path
):
    settings = {"store": f"sqlite:///{tmp_path}/ledger", "notify": [{"url": receiver.url}]}
    receiver.answering.clear()
    overspend(hung := regulate(CAP, **settings), 1)
    receiver.wait(1)
    overspend(hung, 2)
    assert hung.decide("s2").stops
    regulate(CAP, **settings)
    assert advance_until(clock, receiver, 2, step=5) >= 30
    receiver.answering.set()
    assert len({request.headers["webhook-id"] for request in receiver.requests[:2]}) == 1


def test_message_that_is_always_refused_is_given_up_and_the_next_goes(regulate, receiver, clock, caplog):
    receiver.script += [(400, {})] * 5
    overspend(regulator := regulate(CAP, notify=[{"url": receiver.url}]), 1)
    receiver.wait(1), overspend(regulator, 2)
    advance_until(clock, receiver, 6)
    assert [each["session"] for each in receiver.decisions] == ["s2"]
    assert "notify[0]: gave up a message (HTTP 400); decisions in it: 1" in caplog.text


def test_storm_is_grouped_and_loses_nothing(regulate, receiver, clock, url):
    regulator = regulate({"per": "global", "calls": 0}, store=url, notify=[{"url": receiver.url}])
    overspend(regulator, 1), receiver.wait(1)
    for number in range(2, 252, 10):
        overspend(regulator, *range(number, number + 10))
    advance_until(clock, receiver, 4)
    assert [len(request.json["data"]["decisions"]) for request in receiver.requests] == [1, 100, 100, 50]
    assert len({each["id"] for each in receiver.decisions}) == 251


def test_slack_message_counts_a_storm_and_names_cannot_ping(regulate, receiver):
    regulator = regulate(CAP, notify=[{"url": receiver.url, "format": "slack"}])
    regulator.ingest(
        [call(n, trace=n, session=f"<!channel> `@here`\n{n}", user="<@U1>&") for n in range(1, 301)]
    )
    text = receiver.wait(1)[0].json["text"]
    assert text.startswith(
        "*Circuit break* in session `&lt;!channel&gt; '@\u200bhere' 1`, user `&lt;@\u200bU1&gt;&amp;`"
    )
    assert text.splitlines()[1:] == [
        'Budget "cap" has used $0.10 of $0.05. Stop here, or raise the cap.',
        "And 299 more with the same cause.",
    ]
    assert load_config({"notify": [{"url": "https://hooks.slack.com/services/x"}]}).notify[0].is_slack


def test_https_needs_a_trusted_certificate(regulate, receiver, clock, tmp_path, monkeypatch, caplog):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Receiver(context) as secure:
        monkeypatch.setenv("HOOK", secure.url.replace("//", "//ann:p%40ss@"))
        overspend(regulate(CAP, notify=[{"url_env": "HOOK"}]), 1)
        wait_for(lambda: "SSLCertVerificationError" in caplog.text)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        advance_until(clock, secure, 1)
        assert secure.requests[0].headers["authorization"] == "Basic YW5uOnBAc3M="


def test_https_asks_the_proxy_for_a_tunnel_and_shows_it_no_path(regulate, receiver, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        monkeypatch.setenv("https_proxy", f"http://ann:secret@127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        overspend(regulate(CAP, notify=[{"url": f"https://hooks.invalid/{TOKEN}"}]), 1)
        with proxy.accept()[0] as connection:
            asked = connection.recv(4096).decode()
    assert asked.startswith("CONNECT hooks.invalid:443 ")
    assert ("Basic YW5uOnNlY3JldA==" in asked, TOKEN in asked) == (True, False)


def test_reload_adds_a_webhook_to_a_running_processor(receiver):
    with Application({"budgets": [CAP]}) as app:
        app.emit(CALL, "before")
        app.brake.regulator.reconfigure({"budgets": [CAP], "notify": [{"url": receiver.url}]})
        app.emit(CALL, "after")
    assert [each["session"] for each in receiver.decisions] == ["after"]


def test_program_that_ends_at_once_sends_first_and_so_does_its_forked_child(receiver):
    program = f"""
import multiprocessing
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
provider = TracerProvider()
provider.add_span_processor(RegulatorSpanProcessor({ {"budgets": [CAP], "notify": [{"url": receiver.url}]} }))
def spend(session):
    provider.get_tracer("t").start_span("chat", attributes={CALL} | {{"session.id": session}}).end()
child = multiprocessing.get_context("fork").Process(target=spend, args=["child"])
child.start(), child.join()
spend("parent")
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert [each["session"] for each in receiver.decisions] == ["child", "parent"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (f"{{url: 'ftp://x/{TOKEN}'}}", r"notify\[0\].url: expected an http or https URL"),
        (f"{{url: 'https://x:{TOKEN}/'}}", "expected an http or https URL"),
        (f"{{url: 'https://x/{TOKEN} 2'}}", "expected an http or https URL"),
        (f"{{url:https://x/{TOKEN}}}", "a key has no value"),
        (f"{{https://x/{TOKEN}: [budget_alert]}}", "write it as url: "),
        (f"https://x/{TOKEN}", "key: value"),
        (f"{{url_env: 'https://x/{TOKEN}'}}", "url_env"),
        (f"{{url: 'https://x/{TOKEN}', kinds: [break]}}", "give one or more of circuit_break"),
        ("{kinds: circuit_break}", "exactly one of url and url_env"),
        ("{url_env: NO_SUCH_HOOK}", "NO_SUCH_HOOK: it is not set"),
        (
            f"{{url: 'https://x/{TOKEN}'}}, {{url: 'https://x/{TOKEN}'}}",
            r"notify\[1\]: its URL is given twice",
        ),
    ],
)
def test_bad_entry_is_refused_without_its_url(tmp_path, entry, cause):
    (file := tmp_path / "spanbrake.yaml").write_text(f"notify: [{entry}]")
    with pytest.raises(ConfigError, match=cause) as refusal:
        Regulator(file)
    assert TOKEN not in str(refusal.value)


def test_secret_that_no_receiver_could_use_is_refused(regulate, monkeypatch):
    monkeypatch.setenv(VARIABLE, "correct-horse!")
    with pytest.raises(ConfigError, match=f"{VARIABLE}: expected whsec_"):
        regulate(notify=[{"url": f"http://127.0.0.1:{free_port()}"}])


def test_commands_that_read_traces_send_nothing_and_show_no_url(receiver, tmp_path):
    before = set(threading.enumerate())
    rules = saved.config(tmp_path, f"budgets: [{{name: c, calls: 1}}]\nnotify: [{{url: '{receiver.url}'}}]")
    traces = saved.save(tmp_path / "traces.jsonl", [saved.chat("s", second) for second in range(3)])
    runs = [
        saved.spanbrake(command, traces, "--config", rules, "--json")
        for command in ("replay", "tune", "report")
    ]
    assert runs[0].json["sessions"][0]["state"] == "circuit_break"
    shown = "".join(run.words for run in [*runs, saved.spanbrake("check", rules)])
    assert ("is sent to the URL of notify[0]" in shown, TOKEN in shown, receiver.requests) == (
        True,
        False,
        [],
    )
    assert "spanbrake-notify" not in [thread.name for thread in set(threading.enumerate()) - before]
