"""Three worker processes and a sidecar on one store, operated from the command line."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from rig.guarded import PRICES
from rig.ledger import MIDDAY_ZONE, store_url
from rig.model import Reply, ScriptedModel
from rig.programs import wait_for
from rig.receiver import SECRET, TOKEN, Receiver
from rig.saved import spanbrake
from rig.sidecar import SidecarProcess
from standardwebhooks import Webhook

ADMIN = "operator-secret-0123456789"
PLAN = {
    "name": "plan",
    "per": "user",
    "usd": "0.3",
    "window": "month",
    "timezone": MIDDAY_ZONE,
    "where": {"user": "acme"},
    "alert_at": 1,
}
BURST = {"name": "burst", "per": ["user", "model"], "calls": 7, "window": "10m", "where": {"user": "bursty"}}
WORKER = """
import json, os, sys
import openai
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, SidecarClient, guard

TracerProvider().add_span_processor(processor := RegulatorSpanProcessor())
brake, plain = SidecarClient(sys.argv[1], timeout=60) if sys.argv[1:] else processor, openai.OpenAI()
messages = [{"role": "user", "content": "Go"}]
for line in sys.stdin:
    client, made = guard(plain, brake, session=f"{line.strip()} {os.getpid()}", user=line.strip()), 0
    try:
        for made in range(50):
            client.chat.completions.create(model="dime", messages=messages, max_tokens=100)
    except BrakeError as refusal:
        print(json.dumps([made, refusal.retry_after]), flush=True)
    else:
        print("never refused", flush=True)
"""


def spend(workers, user):
    """All make ten-cent calls at once until each is refused. Gives the calls made, and the times to retry."""
    for worker in workers:
        print(user, file=worker.stdin, flush=True)
    made, retry_after = zip(*(json.loads(worker.stdout.readline()) for worker in workers), strict=True)
    return sum(made), retry_after


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
@pytest.mark.heavy
def test_all_obey_limits_credits_and_a_rolling_window_and_one_webhook_arrives(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", ADMIN)
    with ExitStack() as stack:
        store, model, receiver = map(
            stack.enter_context, (store_url(kind, tmp_path), ScriptedModel(), Receiver())
        )
        model.script(lambda _: Reply(f"Answer {len(model.requests)}.", output_tokens=100))
        notify = [{"url": receiver.url, "kinds": ["budget_alert"]}]
        config = {"store": store, "prices": PRICES, "budgets": [PLAN, BURST], "notify": notify}
        secrets = {"SPANBRAKE_NOTIFY_SECRET": SECRET, "SPANBRAKE_ADMIN_TOKEN": ADMIN}
        sidecar = stack.enter_context(SidecarProcess(tmp_path, config, env=secrets))
        env = os.environ | model.env | secrets | {"SPANBRAKE_CONFIG": str(sidecar.config_path)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        workers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKER, *through], **pipes))
            for through in ([], [], [sidecar.http_url])
        ]

        assert spend(workers, "acme") == (3, (None,) * 3)
        [alert] = receiver.wait(1)
        assert Webhook(SECRET).verify(alert.body, alert.headers)["data"]["decisions"][0]["user"] == "acme"
        assert spanbrake("limit", "plan", "acme", "0.75", "--url", sidecar.http_url).status == 0
        assert spend(workers, "acme")[0] == 4
        for _ in range(2):
            assert (
                spanbrake("credit", "plan", "acme", "0.2", "--id", "order-17", "--store", store).status == 0
            )
        assert spend(workers, "acme")[0] == 2
        assert [
            each["action"] for each in spanbrake("audit", "--json", "--store", store).json["changes"]
        ] == [
            "credit",
            "limit",
        ]

        made, retry_after = spend(workers, "bursty")
        assert (made, [500 < seconds <= 610 for seconds in retry_after]) == (7, [True] * 3)

        # The workers notice the changed file. The sidecar is not told to reload, and follows the store.
        sidecar.configure(config | {"budgets": [PLAN, BURST | {"calls": 9}]})
        wait_for(lambda: sidecar.http.get("/v1/budgets?name=burst").json()["budgets"][0]["limit"] == "9")
        assert spend(workers, "bursty")[0] == 2
        assert "other settings for the budget 'burst'" in sidecar.log
        for worker in workers:
            worker.communicate(timeout=60)
        assert (sidecar.stop(), len(receiver.decisions), TOKEN in sidecar.log) == (0, 1, False)
