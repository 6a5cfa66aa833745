"""Calls from the real agents' transcripts, beside the log records of the same runs.

In `data/transcripts`, call n has 1000 + n input tokens and 100 + n output tokens. Each agent ran a sub-agent
and was resumed. Claude Code and Codex were then forked, and Claude Code compacted with calls 9 and 10.
"""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import md5
from pathlib import Path

import pytest
from msgspec.structs import replace
from rig.ledger import SECOND, STORES, Clock, at, store_url
from rig.programs import free_port, need, wait_for
from rig.saved import spanbrake
from spanbrake.collector.connect.catch_up import catch_up
from spanbrake.collector.otlp import decode_json, observations
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Regulator
from spanbrake.regulator.owner_keys import USER
from spanbrake.semconv import RawLog, RawSpan, Reader
from spanbrake.semconv.transcripts import read_transcripts

DATA = Path(__file__).parents[2] / "data/transcripts"
CALLS = {"claude-code": 8, "codex": 7, "gemini-cli": 5}
RECORDED = at("2027-01-02T06:30Z")
DAY = 86400
every_agent = pytest.mark.parametrize("agent", CALLS)


def of(user, found):
    return [replace(each, names=(each.names or {}) | {USER: user}) for each in found]


def transcribed(agent, folder=None, user="ana"):
    return of(user, Reader().logs(read_transcripts(agent, folder or DATA / agent, 0)))


def logged(agent):
    request = decode_json("logs", (DATA / agent / "logs.json").read_bytes(), lambda: None)
    return of("ana", observations(request, Reader())[: CALLS[agent]])


def numbers(found):
    return [each.cost.usage.input_tokens - 1000 for each in found]


def counted(*batches, apart=0, store="memory"):
    """The sessions after these batches, which come `apart` seconds after one another."""
    clock = Clock(RECORDED)
    with closing(Regulator({}, store, clock)) as regulator:
        for batch in batches:
            regulator.sweep()
            regulator.ingest(batch)
            clock.advance(apart)
        fields = ("llm_calls", "input_tokens", "output_tokens", "cache_read_tokens")
        return {
            each["id"]: (each["service"], Decimal(each["cost_usd"]), *(each[name] for name in fields))
            for each in regulator.sessions()
        }


@every_agent
def test_transcripts_give_the_same_sessions_and_costs_as_the_telemetry(agent):
    assert sorted(numbers(transcribed(agent))) == list(range(1, CALLS[agent] + 1))
    assert counted(transcribed(agent)) == counted(logged(agent))


@every_agent
def test_call_is_counted_once_whatever_the_telemetry_delivered_and_whichever_came_first(agent):
    records, calls = logged(agent), transcribed(agent)
    for batches in itertools.permutations([records[:1], records[3:], calls, calls[1:]]):
        assert counted(*batches) == counted(records)


@every_agent
def test_call_is_counted_once_if_the_user_was_renamed_meanwhile(agent):
    assert counted(logged(agent), transcribed(agent, user="bo")) == counted(logged(agent))


@pytest.mark.parametrize("kind", STORES[:2])
@pytest.mark.parametrize("order", [1, -1], ids=["telemetry first", "transcript first"])
@every_agent
def test_call_is_counted_once_when_its_reports_come_days_apart(agent, order, kind, tmp_path):
    records, calls = logged(agent), transcribed(agent)
    batches = [records[:1] + records[3:], calls][::order]
    with store_url(kind, tmp_path) as store:
        assert counted(*batches, calls, apart=3 * DAY, store=store) == counted(records)


def test_call_that_the_ledger_may_have_forgotten_is_left_out():
    records = logged("codex")
    assert counted(records[:2], transcribed("codex"), apart=8 * DAY) == counted(records[:2])


def test_span_record_and_transcript_are_one_call():
    (record,), (call,) = logged("gemini-cli")[:1], transcribed("gemini-cli")[:1]
    span = replace(record, source="span", trace_id="1" * 32, span_id="1" * 16)
    for reports in (*itertools.permutations([span, record, call]), (span, call), (call, span)):
        assert counted(*([each] for each in reports)) == counted([record])


def test_equal_calls_side_by_side_are_each_counted():
    def twenty(found):
        return [replace(found[0], trace_id=f"{found[0].trace_id[:30]}{n:02}") for n in range(20)]

    records, calls = twenty(logged("codex")), twenty(transcribed("codex"))
    assert counted(records[:15], calls) == counted(calls, records[:15]) == counted(records)


def report(source, session, second=0, output=100, user="ana", reader=None, **more):
    """One report of a call that Claude Code made with 1,000 input tokens."""
    end, id = RECORDED + round(second * SECOND), f"{session} {second} {output} {user}"
    given = {"model": "claude-sonnet-4-6", "input_tokens": 1000, "output_tokens": output, "user.id": user}
    given |= more | ({"session.id": session} if session else {})
    reader, scope = reader or Reader(), "com.anthropic.claude_code"
    if source == "span":
        ids = md5(id.encode()).hexdigest(), "1" * 16
        return reader.span(RawSpan(*ids, "", "claude_code.llm_request", end - SECOND, end, given, {}, scope))
    name = "claude_code.api_request" if source == "record" else "spanbrake.transcript.claude-code.call"
    given |= {"event.name": name} | ({} if source == "record" else {"spanbrake.transcript.call_id": id})
    return reader.logs([RawLog("", "", name, end, given, {})])[0]


def outputs(reports, apart=0):
    """The output tokens that each session is charged, if the reports come one by one."""
    found = counted(*([each] for each in reports), apart=apart)
    return {id: each[4] for id, each in found.items() if each[4]}


def total(reports, apart=0):
    return sum(outputs(reports, apart).values())


SOURCES = ("span", "record", "transcript")
every_pair = pytest.mark.parametrize(("one", "other"), list(itertools.permutations(SOURCES, 2)))
at_once_or_days_apart = pytest.mark.parametrize("apart", [0, DAY])


@every_pair
@at_once_or_days_apart
def test_equal_call_of_another_session_is_another_call(one, other, apart):
    assert outputs([report(one, "a"), report(other, "b", 2)], apart) == {"a": 100, "b": 100}


@at_once_or_days_apart
def test_prompt_that_is_run_during_an_outage_and_again_after_it_is_counted_twice(apart):
    reports = [report("transcript", "a"), report("record", "b", 0.1), report("transcript", "b", 2)]
    for order in itertools.permutations(reports):
        assert outputs(order, apart) == {"a": 100, "b": 100}


@every_pair
def test_equal_calls_of_many_sessions_each_find_their_own_report(one, other):
    first, second = ([report(source, f"s{n}") for n in range(80)] for source in (one, other))
    assert outputs(first + second) == {f"s{n}": 100 for n in range(80)}


def test_report_that_names_no_session_does_not_join_two_sessions():
    reports = [report("transcript", "a"), report("span", "", 1), report("record", "b", 1)]
    for order in itertools.permutations(reports):
        assert outputs(order) == {"a": 100, "b": 100}


@every_pair
@at_once_or_days_apart
def test_user_decides_where_a_report_names_no_session(one, other, apart):
    assert total([report(one, ""), report(other, "a")], apart) == 100
    assert total([report(one, "", user="bo"), report(other, "a")], apart) == 200


def test_call_is_counted_once_where_the_config_names_sessions_by_another_attribute():
    reader = Reader(["job"])
    reports = [report("record", "a", reader=reader, job="nightly"), report("transcript", "a", reader=reader)]
    assert outputs(reports) == outputs(reports[::-1]) == {"nightly": 100}


@every_pair
@at_once_or_days_apart
def test_call_with_another_output_count_is_another_call(one, other, apart):
    assert outputs([report(one, "a"), report(other, "a", 1, output=7)], apart) == {"a": 107}


@every_pair
@at_once_or_days_apart
def test_report_pairs_with_only_one_of_two_equal_calls(one, other, apart):
    assert outputs([report(one, "a"), report(other, "a"), report(other, "a", 1)], apart) == {"a": 200}


@pytest.mark.parametrize("apart", [0, 4 * 3600, DAY])
def test_three_reports_are_one_call_whichever_have_expired(apart):
    for order in itertools.permutations(SOURCES):
        assert outputs([report(source, "a") for source in order], apart) == {"a": 100}


@pytest.mark.parametrize(("source", "blamed"), [("record", True), ("transcript", False)])
def test_recovered_call_is_not_blamed_for_following_a_break(source, blamed):
    config, updates = {"budgets": [{"name": "cap", "per": "user", "usd": "0.001"}]}, []
    with closing(Regulator(config, "memory", Clock(RECORDED + 60 * SECOND))) as regulator:
        regulator.subscribe(updates.append)
        for second in (0, 20, 40):
            regulator.ingest([report(source, "a", second)])
        spend = regulator.spend()
    assert spend["totals"]["llm_calls"] == 3
    assert ("spent_after_break" in [each["kind"] for each in spend["findings"]]) == blamed
    # The warning in the log goes by this mark.
    assert any(getattr(each, "after_break", False) for each in updates) == blamed


def test_call_is_charged_to_the_day_on_which_it_was_made():
    budgets = [
        {"name": window, "per": "user", "usd": 1, "window": window} for window in ("10m", "day", "month")
    ]
    with closing(
        Regulator({"budgets": budgets}, "memory", clock=Clock(RECORDED + DAY * SECOND))
    ) as regulator:
        regulator.ingest(transcribed("codex")[:1])
        # 801 tokens at $1.25 a million, 200 at $0.125 and 101 at $10
        spent = {each.budget: each.spent for each in regulator.budgets() if each.spent}
        assert spent == {"month": Decimal("0.00203625")}
        assert [row["day"] for row in regulator.spend(by=["day"])["rows"]] == ["2027-01-02"]


@every_agent
def test_no_text_is_taken(agent):
    assert not re.search("order|Shipped|Looking|SUBTASK|shop", str(read_transcripts(agent, DATA / agent, 0)))


def test_calls_before_the_outage_are_left_out(tmp_path):
    shutil.copytree(DATA / "codex", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.jsonl"):
        os.utime(path, ns=(RECORDED, RECORDED))
    assert numbers(Reader().logs(read_transcripts("codex", tmp_path, at("2027-01-02T06:29:09Z")))) == [
        5,
        6,
        7,
    ]


def rewritten(agent, folder, change):
    shutil.copytree(DATA / agent, folder, dirs_exist_ok=True, copy_function=shutil.copy)
    for path in list(folder.rglob("*.jsonl")):
        path.write_bytes(change(path.read_bytes()))
    return folder


@every_agent
def test_damage_loses_no_readable_call(agent, tmp_path):
    junk = b'\n\xff\x00\n[1]\nnull\n{"type": "gemini", "tok\n' + b"[" * 5000 + b"\n"
    rewritten(agent, tmp_path, lambda data: junk + data.replace(b"\n", junk) + data[:90])
    beside = next(tmp_path.rglob("*.jsonl")).with_name
    beside("folder.jsonl").mkdir()
    beside("link.jsonl").symlink_to("nowhere")
    assert counted(transcribed(agent, tmp_path)) == counted(logged(agent))


@every_agent
@pytest.mark.parametrize("value", [None, -1, 10**30, "\ud800", "9999-01-01", [{}], {"a": 1}])
def test_wrong_value_in_any_field_is_no_crash(agent, value, tmp_path):
    def variants(given):
        yield value
        for key, inner in given.items() if isinstance(given, dict) else ():
            yield from (given | {key: each} for each in variants(inner))

    def change(data):
        lines = [json.loads(line) for line in data.splitlines() if re.search(b'"(usage|tokens)"', line)]
        texts = [json.dumps(each) for line in lines[:1] for each in variants(line)]
        # Lines with one id are one call, so each variant gets an id of its own.
        return "\n".join(
            re.sub('"(id|response_id)": "', rf"\g<0>{n}", text) for n, text in enumerate(texts)
        ).encode()

    # Most variants differ only in a field that is not read, so the call is still found.
    assert 1 in numbers(found := transcribed(agent, rewritten(agent, tmp_path, change)))
    assert counted(found)


def test_reply_that_is_read_again_with_a_later_block_is_one_call(tmp_path):
    first_blocks = rewritten(
        "claude-code", tmp_path, lambda data: re.sub(b'.*"apiBlockIndex":1.*', b"", data)
    )
    assert counted(transcribed("claude-code", first_blocks), transcribed("claude-code")) == counted(
        logged("claude-code")
    )


@pytest.mark.parametrize(
    ("agent", "old", "new"),
    [
        ("claude-code", rb'"stop_reason":"\w+"', b'"stop_reason":null'),
        ("claude-code", b'"sdk-cli"', b'"sdk-py"'),
        ("codex", b'"thread_id":"', b'"thread_id":"parent'),
        ("gemini-cli", rb'(?m)^(\{"id":"[^"]+"),.*"tokens"', rb'\1,"type":"gemini"}\n\g<0>'),
    ],
    ids=["unfinished", "Agent SDK", "copied", "counts of a later call"],
)
def test_call_that_might_not_pair_is_left_out(agent, old, new, tmp_path):
    assert transcribed(agent, rewritten(agent, tmp_path, lambda data: re.sub(old, new, data))) == []


def test_calls_that_gemini_cli_imported_from_another_session_are_left_out(tmp_path):
    def imported(data):
        return re.sub(rb'"startTime":"[^"]+"', b'"startTime":"2027-01-02T06:29:10.000Z"', data)

    assert numbers(transcribed("gemini-cli", rewritten("gemini-cli", tmp_path, imported))) == [5]


def made_now(agent, folder):
    now = datetime.now(UTC).isoformat().encode()
    return rewritten(agent, folder, lambda data: re.sub(rb"2027-01-02T[\d:.]+Z", now, data))


def test_note_stays_if_the_sidecar_refuses_or_another_hook_fails_meanwhile(tmp_path):
    (note := made_now("codex", tmp_path) / "note").write_text(f"junk\n{int(time.time())}\n")
    with pytest.raises(subprocess.CalledProcessError):
        catch_up("codex", note, ["false"])
    catch_up("codex", note, ["sh", "-c", 'date +%s >>"$0"', str(note)])
    assert note.exists()
    catch_up("codex", note, ["true"])
    assert not note.exists()


@pytest.mark.parametrize(
    ("agent", "variable", "file", "event"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", "settings.json", "UserPromptSubmit"),
        ("codex", "CODEX_HOME", "hooks.json", "PreToolUse"),
        ("codex", "CODEX_HOME", "hooks.json", "Stop"),
        ("gemini-cli", "GEMINI_CLI_HOME", ".gemini/settings.json", "BeforeAgent"),
    ],
)
@pytest.mark.usefixtures("patient_hooks")
def test_first_hook_after_an_outage_sends_its_calls(agent, variable, file, event, tmp_path, monkeypatch):
    need("curl")
    home, address, user = (
        tmp_path / "O'Neil $(touch x) `touch x`",
        f"127.0.0.1:{free_port()}",
        "Zoë'; touch x",
    )
    monkeypatch.setenv(variable, str(home))
    monkeypatch.setenv("SPANBRAKE_TOKEN", "s3cret")
    note = made_now(agent, (home / file).parent) / "spanbrake-outage.1"
    spanbrake("connect", agent, "--write", "--replace", "--user", user, "--url", f"http://{address}")
    (handler,) = json.loads((home / file).read_text())["hooks"][event][0]["hooks"]
    (tmp_path / "json.py").write_text("open('x', 'w')")  # The agent's project is not on Python's path.

    def hook():
        payload = json.dumps({"session_id": "s", "hook_event_name": event, "tool_name": "Bash"}).encode()
        done = subprocess.run(
            ["sh", "-c", handler["command"]], input=payload, capture_output=True, cwd=tmp_path
        )
        assert (done.returncode, done.stderr) == (0, b"")

    hook()
    assert note.stat().st_mode & 0o777 == 0o600
    with Sidecar(store="memory", http=address) as sidecar:
        hook()
        wait_for(lambda: not note.exists())
        hook()
        rows = sidecar.regulator.spend(by=["user"])["rows"]
    assert [(row["user"], row["llm_calls"]) for row in rows] == [(user, CALLS[agent])]
    assert not note.exists()
    assert not (tmp_path / "x").exists()


@pytest.mark.usefixtures("patient_hooks")
def test_calls_go_to_whoever_was_connected_when_they_were_made(tmp_path, monkeypatch):
    need("curl")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    address, note = f"127.0.0.1:{free_port()}", tmp_path / "spanbrake-outage.1"
    (tmp_path / "projects").mkdir()
    for user, team in (("Zoë O'Neil", "shop"), ("bo", ""), ("cy", "lab")):
        spanbrake(
            "connect", "claude-code", "--write", "--user", user, "--team", team, f"--url=http://{address}"
        )
        message = {"id": user, "stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 1}}
        now = datetime.now(UTC).isoformat()
        line = {"type": "assistant", "sessionId": f"of {user}", "timestamp": now, "message": message}
        (tmp_path / f"projects/{user}.jsonl").write_text(json.dumps(line))
        for path in tmp_path.glob("spanbrake-earlier-users.1"):
            path.write_bytes(path.read_bytes() + b"damaged \xff\n\n")
    note.write_text(f"{int(time.time())}\n")
    hooks = json.loads((tmp_path / "settings.json").read_text())["hooks"]
    config = {"budgets": [{"name": "team", "per": "team.id", "usd": 1}]}
    with Sidecar(config, "memory", http=address) as sidecar:
        payload = json.dumps({"session_id": "of cy", "hook_event_name": "UserPromptSubmit"}).encode()
        subprocess.run(["sh", "-c", hooks["UserPromptSubmit"][0]["hooks"][0]["command"]], input=payload)
        wait_for(lambda: not note.exists())
        rows = sidecar.regulator.spend(by=["user", "team.id"])["rows"]
        users = {each["id"]: each["user"] for each in sidecar.regulator.sessions()}
    found = {(row["user"], row["team.id"] or "", row["llm_calls"]) for row in rows}
    assert found == {("Zoë O'Neil", "shop", 1), ("bo", "", 1), ("cy", "lab", 1)}
    assert users == {f"of {user}": user for user in ("Zoë O'Neil", "bo", "cy")}
