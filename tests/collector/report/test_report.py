import csv
import io
import json
import os
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import httpx
import pytest
from rig.ledger import call as observed
from rig.programs import need
from rig.saved import chat, config, looping, request, save, span, spanbrake
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Regulator

DAY = 86400
CLAUDE = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "anthropic",
    "gen_ai.request.model": "claude-sonnet-4-5",
}
NOT_TEXT = [
    "=1+1", "+4915112345", "@x", "-3", "\t=1", "007", "12345678901234567890", "1e5", "1.10", "3-4", "1/2",
    "5%", "€5", "(5)", "Jan 5", "1 January", "SEPT2", "12:30 PM", "2026-01-01T10:00:00Z", "TRUE", "#N/A",
    "'a",
]  # fmt: skip
TEXT = ["acme", "東京", 'a,b"c', "42", "t1", "mark-7", "550e8400-e29b-41d4-a716-44665544000f", "may"]


def conversation(session, second, agent="support", tenant="acme", cached=True):
    """Prompts of 10,000 and 11,000 tokens, which cost $0.04425 with the cache and $0.063 without."""
    names = CLAUDE | {"gen_ai.agent.name": agent, "tenant.id": tenant, "gen_ai.usage.output_tokens": 0}
    return [
        span(
            session,
            second + step,
            names
            | {
                "gen_ai.usage.input_tokens": read + written,
                "gen_ai.usage.cache_read.input_tokens": read * cached,
                "gen_ai.usage.cache_creation.input_tokens": written * cached,
            },
            user=f"of-{tenant}",
        )
        for step, (read, written) in enumerate([(0, 10_000), (10_000, 1000)])
    ]


FORTNIGHT = [
    call
    for day in range(14)
    for call in conversation(f"s{day}", day * DAY + 16 * 3600, cached=day < 7)
    + conversation(f"b{day}", day * DAY, "billing", "globex")
]
"""From 1 January 2026. In its second week the support agent has lost its cache."""


@pytest.fixture
def traces(tmp_path):
    return save(tmp_path / "traces.jsonl", FORTNIGHT)


@pytest.fixture(params=["files", "sidecar", "store"])
def source(request, traces, tmp_path):
    if request.param == "files":
        yield [traces]
        return
    store = f"sqlite:///{tmp_path}/ledger.sqlite"
    with Sidecar({"history": {"attributes": ["tenant.id"]}}, store) as sidecar:
        send(sidecar, FORTNIGHT)
        yield ["--url", sidecar.http_url] if request.param == "sidecar" else ["--store", store]


def send(sidecar, spans):
    httpx.post(f"{sidecar.http_url}/v1/traces", json=request(spans), trust_env=False).raise_for_status()


def rows(ran):
    assert ran.status == 0, ran.err
    return list(csv.DictReader(io.StringIO(ran.out, newline="")))


def test_any_grouping_filter_and_time_zone(source):
    asked = ("report", *source, "--since", "2026-01", "--json")
    report = spanbrake(*asked, "--by", "tenant.id", "--by", "month,user").json
    assert [(row["tenant.id"], row["month"], row["user"], row["cost_usd"]) for row in report["rows"]] == [
        ("acme", "2026-01", "of-acme", "0.75075"),
        ("globex", "2026-01", "of-globex", "0.6195"),
    ]
    assert (report["totals"]["cost_usd"], report["totals"]["llm_calls"]) == ("1.37025", 56)
    for zone, first in (("UTC", "2026-01-01"), ("Asia/Tokyo", "2026-01-02")):
        days = spanbrake(*asked, "--by", "day", "--where", "tenant.id=ac*", "--tz", zone).json["rows"]
        assert (len(days), days[0]["day"], days[0]["cost_usd"]) == (14, first, "0.04425")


def test_comparison_names_the_agent_and_the_lost_cache(source):
    asked = ("report", *source, "--since", "2026-01-08", "--until", "2026-01-15", "--compare")
    report = spanbrake(*asked, "--json").json
    change, (finding,) = report["compare"], report["findings"]
    assert (change["change_usd"], change["totals"]["cost_usd"]) == ("0.13125", "0.6195")
    assert {cause: usd for cause, usd in change["causes"].items() if Decimal(usd)} == {"cache": "0.13125"}
    assert [(row["agent"], row["change_usd"]) for row in change["rows"]] == [("support", "0.13125")]
    assert (finding["kind"], finding["agent"], finding["usd"]) == ("cache_not_used", "support", "0.13125")
    words = spanbrake(*asked).words
    assert "Change: +$0.1312 (+21%) against $0.6195 from 2026-01-01 until 2026-01-08" in words
    assert "A worse cache rate +$0.1312 ████" in words
    assert rows(spanbrake(*asked, "--csv"))[0]["change_usd"] == "0.13125"


def test_comparison_says_what_the_earlier_periods_cost_leaves_out(tmp_path):
    path = save(tmp_path / "t", [chat("old", model="acme-9"), chat("new", DAY)])
    words = spanbrake("report", path, "--compare", "--config", config(tmp_path)).words
    assert "In that period: The cost leaves out 1 call with no known price" in words


def test_bad_questions_are_refused_by_name_and_an_empty_period_says_so(source):
    for options, message in [
        (("--since", "2026-01", "--by", "tenant"), 'Did you mean "tenant.id"?'),
        (("--since", "2026-01", "--by", "colour"), "agent, provider, model, user"),
        (("--since", "banana"), 'since: "banana" is not a time'),
        (
            ("--since", "2026-02-01", "--until", "2026-01-01"),
            "(2026-02-01T00:00:00+00:00) is not before until",
        ),
        (("--tz", "Mars"), 'unknown time zone "Mars"'),
        (("--where", "acme"), "NAME=VALUE"),
        (("--csv", "--json"), "only one of"),
    ]:
        refused = spanbrake("report", *source, *options)
        assert (refused.status, refused.out) == (1, "")
        assert message in refused.err
    empty = spanbrake("report", *source, "--since", "2025-03")
    assert empty.words == "No spend from 2025-03-01 until 2025-04-01 (UTC)."
    assert spanbrake("report", *source, "--where", "agent=Suport").words.startswith(
        "No spend matches agent=Suport from"
    )


def test_files_are_taken_whole_and_compared_half_with_half(traces):
    assert spanbrake("report", traces, "--by", "session", "--json").json["totals"]["cost_usd"] == "1.37025"
    assert spanbrake("report", traces, "--compare", "--json").json["compare"]["change_usd"] == "0.13125"
    assert "and 25 more $1.18 86%" in spanbrake("report", traces, "--by", "session", "--top", "3").words


def test_findings_end_a_replay_and_are_in_the_sessions_record(traces):
    words, replayed = spanbrake("replay", traces).words, spanbrake("replay", traces, "--json").json
    assert "about $0.1312 cache_not_used service shop, agent support" in words.partition("Avoidable:")[2]
    assert [found["usd"] for found in replayed["findings"]] == ["0.13125"]
    with Sidecar({}, "memory") as sidecar:
        send(sidecar, conversation("s", 0, cached=False))
        asked = ("session", "s", "--url", sidecar.http_url)
        assert [found["usd"] for found in spanbrake(*asked, "--json").json["findings"]] == ["0.01875"]
        assert "Fix: Turn on prompt caching" in spanbrake(*asked).words


def test_files_are_priced_by_the_config_in_the_environment(tmp_path, monkeypatch):
    (prices := tmp_path / "prices.yaml").write_text("prices: {claude-sonnet-4-5: {input: 1000, output: 0}}")
    monkeypatch.setenv("SPANBRAKE_CONFIG", str(prices))
    calls = save(tmp_path / "calls.jsonl", conversation("s", 0, cached=False))
    assert spanbrake("report", calls, "--json").json["totals"]["cost_usd"] == "21"
    assert spanbrake("replay", calls, "--json").json["sessions"][0]["cost_usd"] == "21"


def test_replay_of_a_loop_has_a_finding_and_no_warning_meant_for_a_live_agent(tmp_path, caplog):
    looped = save(tmp_path / "loop.jsonl", looping("stuck", 20))
    (found,) = spanbrake("report", looped, "--config", config(tmp_path), "--json").json["findings"]
    assert (found["kind"], found["estimate"], caplog.text) == ("spent_after_break", False, "")


def test_forget_detaches_a_user_from_the_report(monkeypatch):
    monkeypatch.setenv("SPANBRAKE_ADMIN_TOKEN", "an-admin-token-for-this-test")
    with Sidecar({}, "memory") as sidecar:
        send(sidecar, conversation("s", 0))
        assert spanbrake("memory", "forget", "of-acme", "--history", "--url", sidecar.http_url).status == 0
        asked = ("report", "--url", sidecar.http_url, "--since", "2026-01", "--by", "user", "--csv")
        assert [(row["user"], row["cost_usd"]) for row in rows(spanbrake(*asked))] == [
            ("forgotten", "0.04425")
        ]


@pytest.fixture
def odd_ids(tmp_path):
    calls = [conversation(f"s{n}", n, tenant=name) for n, name in enumerate(NOT_TEXT + TEXT)]
    return spanbrake("report", save(tmp_path / "odd.jsonl", *calls), "--by", "tenant.id", "--csv")


def test_csv_quotes_only_the_ids_that_a_spreadsheet_would_run_or_alter(odd_ids):
    assert {row["tenant.id"] for row in rows(odd_ids)} == {*TEXT, *(f"'{name}" for name in NOT_TEXT)}


@pytest.mark.heavy
def test_ids_come_back_from_a_real_spreadsheet_as_they_were(odd_ids, tmp_path):
    (tmp_path / "in.csv").write_text(odd_ids.out, newline="")
    subprocess.run([need("ssconvert"), "in.csv", "out.csv"], cwd=tmp_path, check=True, capture_output=True)
    with (tmp_path / "out.csv").open(newline="") as saved:
        assert {row["tenant.id"] for row in csv.DictReader(saved)} == {*TEXT, *NOT_TEXT}


def test_csv_is_utf8_under_any_locale_and_no_id_starts_a_row(tmp_path):
    traces = save(tmp_path / "traces.jsonl", conversation("s", 0, tenant="東京\r=1+1"))
    main = "from spanbrake.collector.cli import main; main()"
    command = [sys.executable, "-c", main, "report", traces, "--by", "tenant.id", "--csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert printed.split(b"\r\n")[1].startswith('"東京\r=1+1",2,'.encode())


def test_focus_has_a_charge_a_day_in_utc_that_adds_up(traces):
    asked = ("report", traces, "--since", "2026-01", "--by", "tenant.id", "--tz", "Asia/Tokyo", "--focus")
    charges = rows(spanbrake(*asked))
    assert (len(charges), sum(Decimal(row["BilledCost"]) for row in charges)) == (28, Decimal("1.37025"))
    first = charges[0]
    assert [first[f"{kind}Period{edge}"] for kind in ("Billing", "Charge") for edge in ("Start", "End")] == [
        "2025-12-31T15:00:00Z",
        "2026-01-31T15:00:00Z",
        "2025-12-31T15:00:00Z",
        "2026-01-01T15:00:00Z",
    ]
    assert (first["ProviderName"], first["ConsumedQuantity"]) == ("anthropic", "21000.0")
    assert json.loads(first["Tags"])["tenant.id"] == "globex"


def test_empty_export_still_notes_that_its_attribute_was_not_kept(tmp_path):
    store, file = f"sqlite:///{tmp_path}/ledger.sqlite", tmp_path / "spanbrake.yaml"
    with closing(Regulator({}, store)) as regulator:
        regulator.ingest([observed(1)])
    file.write_text("history: {attributes: [tenant.id]}")
    asked = ("--since", "all", "--where", "tenant.id=acme", "--csv")
    said = spanbrake("report", "--store", store, "--config", str(file), *asked).err
    assert ("No spend matches" in said, 'did not keep "tenant.id"' in said) == (True, True)
