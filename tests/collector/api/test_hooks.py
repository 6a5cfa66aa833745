"""`POST /v1/hooks/{agent}`, on the agents' recorded payloads. `tests/coding_agents` runs the programs."""

import itertools
import json
import random
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from rig import saved
from rig.ledger import MIDDAY_ZONE, store_url
from rig.programs import wait_for
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Cost, Usage, UserCorrection
from spanbrake.semconv.sender_header import write_attributes

DATA = Path(__file__).parents[2] / "data"
RECORDED = {
    "claude-code": ("claude-code-2.1.358", "claude-code-2.1.358-loop-traced"),
    "codex": ("codex-0.177.4", "codex-0.177.4-loop"),
    "gemini-cli": ("gemini-cli-0.72.0", "gemini-cli-0.72.0-loop"),
}
RECORDS = {
    "claude-code": ("claude_code.", "api_request", "input_tokens"),
    "codex": ("codex.", "sse_event", "input_token_count"),
    "gemini-cli": ("gemini_cli.", "api_response", "input_token_count"),
}
DAILY = {"name": "daily", "per": "user", "usd": 10, "window": "day", "timezone": MIDDAY_ZONE}
ANA = {"spanbrake-attributes": "user.id=ana~40example.com&team.id=shop"}


class Agent:
    """Sends one agent's recorded prompt, tool call and result, with changes."""

    def __init__(self, name, sidecar, http):
        self.name, self.regulator, self.http, self.session = name, sidecar.regulator, http, "s"
        lines = (DATA / "hooks" / f"{RECORDED[name][0]}.jsonl").read_text().splitlines()
        self._prompt, self._call, self._result = map(json.loads, lines[:3])
        self._ids, self.headers, self.ahead = itertools.count(), ANA, 0
        self.regulator.clock = lambda: time.time_ns() + self.ahead * 10**9

    def post(self, payload):
        body = json.dumps(payload | {"session_id": self.session})
        body = body.replace(self._prompt["session_id"], self.session)  # It is in the transcript's name too.
        return self.http.post(f"/v1/hooks/{self.name}", content=body, headers=self.headers)

    def prompt(self, **changes):
        return self.post(self._prompt | changes).raise_for_status().json()

    def call(self, **changes):
        self._id = {"tool_use_id": f"call-{next(self._ids)}"} if "tool_use_id" in self._call else {}
        return self.post(self._call | self._id | changes).raise_for_status().json()

    def result(self, **changes):
        return self.post(self._result | self._id | changes).raise_for_status().json()

    def step(self, seconds=0, **changes):
        """The answers before and after one tool."""
        before = self.call(**changes)
        self.ahead += seconds
        return before, self.result(**changes)

    def end(self, answer="Shipped."):
        if self.name == "gemini-cli":
            payload = {"hook_event_name": "AfterAgent", "prompt_response": answer or "[no response text]"}
        else:
            payload = {"hook_event_name": "Stop", "last_assistant_message": answer}
        assert self.post(payload).raise_for_status().json() == {}

    def export(self, event="call", headers=ANA, **more):
        """One log record: a `call`, a `prompt`, a `tool`, or a call from the `transcript`."""
        prefix, call, tokens = RECORDS[self.name]
        events = {"call": prefix + call, "prompt": f"{prefix}user_prompt", "tool": f"{prefix}tool_result"}
        given = {"event.name": events.get(event, f"spanbrake.transcript.{self.name}.call"), **more}
        given |= {"session.id": self.session} | (
            {} if event in ("prompt", "tool") else {"model": "acme-1", tokens: 9}
        )
        pairs = [{"key": key, "value": {"stringValue": str(value)}} for key, value in given.items()]
        record = {"timeUnixNano": str(self.regulator.clock()), "attributes": pairs}
        request = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
        self.http.post("/v1/logs", json=request, headers=headers).raise_for_status()

    def spend(self, usd, session="earlier", model="acme-1"):
        """The price list has it at $1 a million tokens."""
        cost = Cost(model, Usage(usd * 10**6))
        self.regulator.on_event(session, cost, user="ana@example.com", attributes={"team.id": "shop"})

    def record(self):
        return self.regulator.session(self.session)


@pytest.fixture
def start(steady_clock):
    with ExitStack() as stack:

        def start(name="claude-code", store="memory", environment=(), **config):
            prices = {model: {"input": 1, "output": 1} for model in ("acme-1", "acme-2")}
            sidecar = Sidecar({"prices": prices, **config}, store, environment=dict(environment))
            stack.enter_context(sidecar)
            http = httpx.Client(base_url=sidecar.http_url, trust_env=False, verify=False, timeout=60)
            return Agent(name, sidecar, stack.enter_context(http))

        start.stop_all = stack.close
        yield start


every_agent = pytest.mark.parametrize("name", RECORDED)


def context(answer):
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def refuses_prompt(answer):
    return answer.get("decision") in ("block", "deny")


def refuses_tool(answer):
    denied = answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"
    return denied or answer.get("continue") is False


@every_agent
def test_loop_is_warned_once_then_stopped_until_the_next_prompt(start, name):
    agent = start(name)
    assert agent.prompt() == {}
    calls, results = zip(*(agent.step() for _ in range(6)), strict=True)
    assert calls == ({},) * 6
    assert ["try another approach" in context(each) for each in results[:5]] == [False] * 3 + [True, False]
    assert "Send a new prompt to go on." in json.dumps(results[5])
    stop = agent.call()
    assert refuses_tool(stop)
    assert ("continue" in stop) == (name != "codex")  # Codex ignores an answer that holds it.
    assert '"allow"' not in json.dumps([results, stop])

    assert agent.prompt(prompt="Look in the archive.") == {}
    assert agent.step() == ({}, {})


@every_agent
def test_command_that_is_described_afresh_is_the_same_command(start, name):
    agent = start(name)
    for number in range(6):
        agent.step(tool_input={"command": "cat missing.txt", "description": "Try" + " again" * number})
    assert refuses_tool(agent.call())


@every_agent
def test_slow_poll_is_no_loop(start, name):
    agent = start(name)
    agent.prompt()
    agent.export()
    polls = [agent.step(15, tool_input={"command": "sleep 15; cat build.log"}) for _ in range(15)]
    assert polls == [({}, {})] * 15


def test_success_that_repeats_is_a_loop_unless_its_result_changes(start):
    agent = start()

    def succeed(output):
        agent.call()
        return agent.result(hook_event_name="PostToolUse", tool_response={"stdout": output, "stderr": ""})

    assert [succeed(f"{left} tests fail") for left in range(15)] == [{}] * 15
    assert [refuses_tool(succeed("1 test is skipped")) for _ in range(11)] == [False] * 10 + [True]


def test_sub_agents_that_make_the_same_call_are_no_loop(start):
    agent = start()
    assert [agent.step(agent_id=f"explorer-{number}") for number in range(8)] == [({}, {})] * 8


def test_hook_in_two_settings_files_reports_each_result_once(start):
    agent = start()
    for _ in range(3):
        agent.step()
        assert agent.result() == {}
    assert agent.record()["messages"]["tool"] == 3


@every_agent
@pytest.mark.parametrize("order", ["hooks first", "telemetry first", "mixed"])
def test_nothing_is_counted_twice_beside_the_telemetry(start, name, order):
    agent, folder = start(name), DATA / "recordings" / RECORDED[name][1]
    expected = json.loads((folder / "expected.json").read_text())
    agent.session = expected["session"]["id"]

    def export(signal, line):
        headers = {"content-type": "application/json", **ANA}
        agent.http.post(f"/v1/{signal}", content=line, headers=headers).raise_for_status()

    exports = [
        (export, path.stem, line) for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()
    ]
    tools = expected["totals"]["tool_calls"]
    hooks = [(agent.prompt,), *[(agent.step,)] * tools]
    queues = [hooks] * len(hooks) + [exports] * len(exports)
    if order == "mixed":
        random.Random(0).shuffle(queues)
    for queue in reversed(queues) if order == "telemetry first" else queues:
        send, *arguments = queue.pop(0)
        send(*arguments)

    record = agent.record()
    assert {key: record[key] for key in expected["totals"]} == expected["totals"]
    assert (record["user"], record["turns"], record["tool_errors"]) == ("ana@example.com", 1, tools)
    assert (record["messages"]["user"], record["messages"]["tool"]) == (1, tools)


def test_telemetry_adds_no_evidence_until_the_hooks_have_fallen_silent(start):
    agent = start()
    agent.prompt()

    def export_loop():
        second = int(time.time()) + agent.ahead - saved.NEW_YEAR - 40
        request = saved.request(saved.looping("s", rounds=12, start=second))
        agent.http.post("/v1/traces", json=request).raise_for_status()
        return agent.regulator.decide("s").kind

    assert export_loop() == "continue"
    agent.ahead = 700
    assert export_loop() == "circuit_break"


@every_agent
@pytest.mark.parametrize("per", ["user", "team.id", "global", ["team.id", "user"]], ids=str)
def test_cap_holds_on_a_new_runs_first_prompt_until_it_is_raised(start, name, per):
    agent = start(name, budgets=[DAILY | {"per": per}])
    agent.spend(10)
    answer = agent.prompt()
    assert refuses_prompt(answer)
    assert 'Budget "daily" has used $10.00 of $10.00' in answer["reason"]
    assert refuses_tool(agent.call())
    assert [decision["reason"] for decision in agent.record()["decisions"]] == ["cost_cap_reached"]

    agent.headers = {"spanbrake-attributes": "user.id=bo&team.id=lab"}
    agent.session = "other"
    assert refuses_prompt(agent.prompt()) == (per == "global")

    agent.headers, agent.session = ANA, "s"
    agent.regulator.credit("daily", agent.regulator.budgets()[0].key, 90, id="more")
    assert agent.prompt() == {}


def test_cap_on_one_service_holds_before_the_telemetry_names_it(start):
    agent = start(budgets=[DAILY | {"usd": 0, "where": {"service": "claude-code"}}])
    assert refuses_prompt(agent.prompt())


def test_hook_with_no_header_goes_by_what_the_telemetry_named(start):
    agent = start(budgets=[DAILY | {"per": "team.id"}])
    agent.headers = {}
    agent.spend(11, session="s")
    assert refuses_prompt(agent.prompt())


def test_cap_on_one_model_lets_the_person_go_on_with_another(start):
    agent = start(budgets=[DAILY | {"where": {"model": "acme-1"}}])
    agent.spend(11, session="s")
    assert refuses_tool(agent.call(model="acme-1"))
    assert (agent.prompt(), agent.call(model="acme-2")) == ({}, {})


@pytest.mark.parametrize("setting", [{"shadow": True}, {"on_exceed": "warn"}])
def test_budget_that_does_not_enforce_says_nothing_to_the_agent(start, setting):
    agent = start(budgets=[DAILY | setting])
    agent.spend(11)
    assert (agent.prompt(), agent.step()) == ({}, ({}, {}))


def test_budget_that_degrades_asks_the_person_to_change_the_model(start):
    agent = start(budgets=[DAILY | {"on_exceed": "degrade_model", "degrade_to": {"acme-1": "acme-2"}}])
    agent.spend(11)
    (text,) = agent.prompt().values()
    assert text.endswith("Go on with acme-2.")


@every_agent
def test_alert_reaches_the_model_once(start, name):
    agent = start(name, budgets=[DAILY | {"alert_at": [0.8]}])
    agent.spend(9)
    assert "About 10% of it is left" in context(agent.prompt())
    assert agent.step() == ({}, {})


@every_agent
def test_remembered_corrections_reach_the_model_of_that_user_alone(start, name):
    agent, task = start(name), "Write the release notes for the billing service"
    for number in range(3):
        agent.regulator.on_event(f"old-{number}", UserCorrection("No emoji.", task), user="ana@example.com")
    assert "No emoji." in context(agent.prompt(prompt=task))
    agent.headers, agent.session = {"spanbrake-attributes": "user.id=bo"}, "other"
    assert agent.prompt(prompt=task) == {}


def test_operators_stop_and_guardrail_refuse_the_prompt(start):
    agent = start(guardrail={"input": ["nightjar"]})
    assert refuses_prompt(agent.prompt(prompt="Describe project Nightjar."))
    assert agent.prompt() == {}
    agent.regulator.stop("s")
    assert "spanbrake lift" in agent.prompt()["reason"]


def lacks_usage(answer):
    return "has had no usage" in answer.get("systemMessage", "") and [*answer] == ["systemMessage"]


def operator_warnings(agent, caplog):
    agent.regulator.sweep()
    return [message for message in caplog.messages if "no usage has arrived" in message]


@every_agent
@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/ledger.sqlite"])
@pytest.mark.parametrize(
    "arrives",
    [
        pytest.param(lambda agent: None, id="nothing"),
        pytest.param(lambda agent: agent.export("prompt"), id="no counts"),
        pytest.param(lambda agent: agent.export("transcript"), id="only an outage's calls"),
        pytest.param(
            lambda agent: agent.export(headers={"spanbrake-attributes": "user.id=old"}), id="old user"
        ),
    ],
)
def test_missing_usage_is_shown_at_each_prompt_until_it_arrives(
    start, name, store, arrives, tmp_path, caplog
):
    agent = start(name, store.format(tmp_path))
    agent.prompt()
    arrives(agent)
    agent.end()
    assert agent.prompt() == {}
    agent.ahead += 60
    assert [lacks_usage(agent.prompt(prompt=text)) for text in ("Is it late?", "Who has it?")] == [True] * 2
    assert len(operator_warnings(agent, caplog)) == 1
    agent.export()
    assert agent.prompt(prompt="Thank you.") == {}


@every_agent
def test_long_turn_with_no_telemetry_is_told_once(start, name):
    agent = start(name)
    agent.prompt()
    steps = [agent.step(40, tool_input={"command": f"make {number}"}) for number in range(4)]
    assert [lacks_usage(result) for _, result in steps] == [False, True, False, False]


def test_operator_hears_once_of_runs_that_end_before_their_usage_is_overdue(start, caplog):
    agent = start("codex")
    for agent.session in ("first", "second"):
        agent.prompt()
        agent.end()
    assert operator_warnings(agent, caplog) == []
    agent.ahead += 60
    wait_for(lambda: operator_warnings(agent, caplog))
    (warning,) = operator_warnings(agent, caplog)
    assert all(word in warning for word in ("codex", "'first'", "'ana@example.com'"))


@every_agent
@pytest.mark.parametrize("identity", [{}, {"session": ["ticket"]}], ids=["own id", "named by ticket"])
def test_usage_that_lags_or_is_not_yet_due_is_not_missing(start, name, identity, caplog):
    agent = start(name, identity=identity)
    agent.prompt()
    agent.end(None)  # The model was never reached.
    agent.ahead += 600
    assert agent.prompt(prompt="Try again.") == {}
    agent.export("prompt", ticket="T-1")
    # Tools run while the first reply is still being written.
    assert [agent.step(100, tool_input={"command": f"make {n}"}) for n in range(3)] == [({}, {})] * 3
    agent.end()
    agent.ahead += 10
    assert agent.prompt(prompt="Is it late?") == {}
    agent.export(ticket="T-1")
    agent.ahead += 600
    assert operator_warnings(agent, caplog) == []
    assert agent.prompt(prompt="Who has it?") == {}


def test_session_that_is_resumed_as_another_user_lacks_no_usage(start):
    agent = start()
    agent.prompt()
    agent.end()
    agent.export()
    agent.ahead, agent.headers = 600, {"spanbrake-attributes": "user.id=bo"}
    assert agent.prompt(prompt="Is it late?") == {}


def test_codex_review_whose_usage_has_a_session_of_its_own_lacks_none(start, caplog):
    agent, review = start("codex"), {"transcript_path": "/home/dev/rollout-2027-01-01T03-12-13-review.jsonl"}
    agent.session = "parent"
    agent.prompt(**review)
    steps = [agent.step(40, tool_input={"command": f"git show {n}"}, **review) for n in range(3)]
    assert steps == [({}, {})] * 3
    assert agent.prompt(prompt="Fix them.") == {}
    assert operator_warnings(agent, caplog) == []


@every_agent
def test_turns_that_bring_no_answer_lack_no_usage(start, name, caplog):
    agent = start(name, budgets=[DAILY])
    agent.prompt()  # The person interrupts it, so no hook ends it.
    agent.export("prompt")
    agent.ahead += 600
    assert agent.prompt(prompt="Try again.") == {}
    agent.spend(10)
    assert refuses_prompt(agent.prompt(prompt="Is it late?"))
    agent.ahead += 600
    assert operator_warnings(agent, caplog) == []


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
@pytest.mark.parametrize("order", [1, -1], ids=["hook first", "usage first"])
def test_usage_that_another_sidecar_took_is_not_missing(start, kind, order, tmp_path, caplog):
    with store_url(kind, tmp_path) as url:
        hooked, exporting = start(store=url), start(store=url)
        hooked.prompt()
        for step in (hooked.end, exporting.export)[::order]:
            step()
        hooked.ahead += 60
        assert operator_warnings(hooked, caplog) == []
        assert hooked.prompt(prompt="Is it late?") == {}
        start.stop_all()


@pytest.mark.parametrize("store", ["memory", "sqlite:///{}/ledger.sqlite"])
def test_restart_while_a_tool_runs_loses_no_usage(start, store, tmp_path, caplog):
    before = start(store=store.format(tmp_path))
    before.prompt()
    before.export()
    start.stop_all()
    after = start(store=store.format(tmp_path))
    after.step()
    after.export("tool")
    after.ahead += 600
    assert operator_warnings(after, caplog) == []
    assert after.prompt(prompt="Is it late?") == {}


@pytest.mark.parametrize("user", ["x" * 300, " ana ", "1042"], ids=["long", "padded", "number"])
def test_user_is_the_same_in_hooks_and_in_telemetry(start, user):
    agent = start()
    agent.headers = {"spanbrake-attributes": write_attributes({"user.id": user})}
    agent.prompt()
    agent.end()
    agent.export(headers=agent.headers)
    agent.ahead += 60
    assert agent.prompt(prompt="Is it late?") == {}


def test_no_text_is_stored(start, tmp_path):
    agent = start(store=f"sqlite:///{tmp_path}/ledger.sqlite")
    for prompt in ("Find the nightjar order", "No, that is wrong. Find the nightjar order"):
        agent.prompt(prompt=prompt)
        for _ in range(6):
            agent.step(tool_input={"command": "cat nightjar"}, error="nightjar: no such file")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Bash" in stored
    assert b"nightjar" not in stored.lower()


def test_token_host_and_origin_are_checked(start):
    agent, token = start(environment={"SPANBRAKE_TOKEN": "t"}), {"authorization": "Bearer t"}
    for status, agent.headers in (
        (401, {}),
        (403, token | {"origin": "https://page.example"}),
        (403, token | {"host": "page.example"}),
        (200, token),
    ):
        assert agent.post({"hook_event_name": "Stop"}).status_code == status


def test_bad_request_is_refused_with_its_cause(start):
    http = start().http
    for agent, body, status, cause in (
        ("cursor", "{}", 404, "claude-code, codex, gemini-cli"),
        ("codex", "[", 400, "session_id and hook_event_name"),
        ("codex", '{"session_id": "s", "hook_event_name": "PreToolUse"}', 400, "tool_name"),
    ):
        reply = http.post(f"/v1/hooks/{agent}", content=body)
        assert (reply.status_code, cause in reply.json()["error"]) == (status, True)


@every_agent
def test_odd_value_in_any_field_is_answered(start, name):
    agent = start(name)
    fields = ("prompt", "tool_input", "tool_response", "error", "duration_ms", "model", "tool_use_id")
    for value in (None, -1, 1e300, "cut \ud83d", [[]], {"stdout": 1, "llmContent": [{"text": None}]}):
        odd = dict.fromkeys(fields, value)
        assert (agent.prompt(**odd), *agent.step(**odd)) == ({}, {}, {})
