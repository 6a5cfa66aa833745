"""The three real programs, after `spanbrake connect --write`. `.ci/agents` installs them and runs this."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

import pytest
from rig.ledger import MIDDAY_ZONE
from rig.model import Reply, ScriptedModel, Tool
from rig.programs import free_port, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.regulator import Regulator

MODULES = Path(os.environ["AGENTS"], "node_modules")
TOKEN = "s3cret+/token=="
USER = "Zoë O'Neil+ci&co,$(id) 100%25"
PROMPT = "Where is order A-1042?"
SUBTASK = "Ask the carrier."
DAILY = {"name": "daily", "per": "user", "window": "day", "timezone": MIDDAY_ZONE}
PATIENT_MAIN = """
from spanbrake.collector.cli import main
from spanbrake.collector.connect import claude_code, codex, connection, gemini_cli

connection._HOOK_SECONDS *= 20
claude_code._TIMEOUT_SECONDS *= 20
codex._TIMEOUT_SECONDS *= 20
gemini_cli._TIMEOUT_MILLISECONDS *= 20
main()
"""
"""The command line, with hooks that outwait a stall. One that gives up lets the agent go on unchecked."""


class Program:
    """One program in an empty home, with an empty environment and a dummy key."""

    def __init__(self, home, model):
        self.home, self.model, self.calls = home, model, 0
        (home / "shop").mkdir(parents=True)
        self.path = os.pathsep.join([str(Path(shutil.which("node")).parent), "/usr/bin", "/bin"])
        file, text = self.settings()
        (home / file).parent.mkdir()
        (home / file).write_text(text)

    def connect(self, url, user=USER):
        options = ["--write", "--url", url, "--user", user, "--team", "shop"]
        return self._start(
            [sys.executable, "-c", PATIENT_MAIN, "connect", self.name, *options], SPANBRAKE_TOKEN=TOKEN
        )

    def run(self, *commands):
        """The model asks for each command in turn and then answers. Returns what the person sees."""
        steps, self.calls = list(commands), 0

        def step(request):
            self.calls += 1
            tools = [Tool(self.tool, {self.argument: steps.pop(0)})] if steps and request.tools else []
            return Reply("" if tools else "Shipped.", tools, input_tokens=1000, output_tokens=100)

        return self.follow(step)

    def follow(self, step, *options):
        """Run with `step` as the model, and with more options on the command line."""
        self.model.script(step)
        command, variables = self.command(*options)
        done = self._start(command, check=False, **variables)
        return done.stdout + done.stderr

    def _start(self, command, check=True, **variables):
        return subprocess.run(
            command,
            env={"PATH": self.path, "HOME": str(self.home), **variables},
            cwd=self.home / "shop",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=check,
        )


class ClaudeCode(Program):
    name, tool, argument = "claude-code", "Bash", "command"
    price = Decimal("0.0045")  # 1,000 tokens at $3 a million, and 100 at $15
    resume = ("--continue",)
    delegate = Tool("Agent", {"description": "Look", "prompt": SUBTASK, "subagent_type": "general-purpose"})

    def settings(self):
        return ".claude/settings.json", json.dumps(
            {"permissions": {"allow": ["Bash(cat:*)", "Bash(sleep:*)"]}}
        )

    def command(self, *more):
        (program,) = MODULES.glob("@anthropic-ai/claude-code-linux-*[4]/claude")
        options = ["--model", "claude-sonnet-4-6", "--permission-mode", "default", *more]
        return [program, "-p", PROMPT, *options, "--output-format", "stream-json", "--verbose"], {
            "ANTHROPIC_BASE_URL": self.model.anthropic_url,
            "ANTHROPIC_API_KEY": "test",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }


class Codex(Program):
    name, tool, argument = "codex", "exec_command", "cmd"
    resume = ("resume", "--last")
    delegate = Tool("spawn_agent", {"message": SUBTASK, "fork_context": True}, "multi_agent_v1")
    price = Decimal("0.00225")  # At $1.25 and $10

    def settings(self):
        provider = f'name = "OpenAI", base_url = "{self.model.openai_url}", env_key = "KEY"'
        lines = ['model = "gpt-5"', 'model_provider = "scripted"', "check_for_update_on_startup = false"]
        lines += ["analytics.enabled = false", f"model_providers.scripted = {{ {provider} }}"]
        return ".codex/config.toml", "\n".join(lines)

    def command(self, *more):
        # A person trusts the hooks in the interactive program, which a test cannot do.
        options = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust", *more]
        return [MODULES / ".bin/codex", "exec", *options, PROMPT], {"KEY": "test"}


class GeminiCli(Program):
    name, tool, argument = "gemini-cli", "run_shell_command", "command"
    resume = ("--resume", "latest")
    delegate = Tool("invoke_agent", {"agent_name": "generalist", "prompt": SUBTASK})
    price = Decimal("0.00225")  # At $1.25 and $10

    def settings(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "model": {"disableLoopDetection": True},
            "tools": {"allowed": ["run_shell_command(cat)", "run_shell_command(sleep)"]},
        }
        return ".gemini/settings.json", f"// Mine\n{json.dumps(settings)}"

    def command(self, *more):
        return [MODULES / ".bin/gemini", "-m", "gemini-2.5-pro", "-p", PROMPT, *more], {
            "GOOGLE_GEMINI_BASE_URL": self.model.anthropic_url,
            "GEMINI_API_KEY": "test",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "METADATA_SERVER_DETECTION": "none",
        }


@pytest.fixture(params=[ClaudeCode, Codex, GeminiCli], ids=lambda kind: kind.name)
def program(request, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through .ci/agents"
    with ScriptedModel() as model:
        yield request.param(tmp_path / "home", model)


@pytest.fixture
def sidecar(program, tmp_path):
    budgets = [
        DAILY | {"usd": 50 * program.price},
        {"name": "team", "per": "team.id", "usd": 100},
    ]
    with SidecarProcess(
        tmp_path / "sidecar", {"budgets": budgets}, env={"SPANBRAKE_TOKEN": TOKEN}
    ) as running:
        program.connect(running.http_url)
        yield running


def only_session(sidecar):
    (session,) = sidecar.http.get("/v1/sessions").json()["sessions"]
    return session


def an_hour_later(sidecar):
    """Do the store's housekeeping as it will be done then."""
    (file,) = sidecar.folder.glob("state/**/*.sqlite")
    later = Regulator(sidecar.config_path, f"sqlite:///{file}", lambda: time.time_ns() + 3600 * 10**9)
    with closing(later):
        later.sweep()


def last_request(program):
    return json.dumps(program.model.requests[-1].body)


def cap(sidecar, usd):
    sidecar.reload({"budgets": [DAILY | {"usd": usd}]})


def test_healthy_work_is_untouched_and_counted_once(program, sidecar):
    for number in range(6):
        (program.home / f"shop/{number}.txt").write_text(f"part {number}")
    seen = program.run(*(f"cat {number}.txt" for number in range(6)), "cat missing.txt", "cat 0.txt")

    assert "Shipped." in seen
    assert "spanbrake-notice" not in last_request(program)
    session = only_session(sidecar)
    wanted = {
        "user": USER,
        "turns": 1,
        "llm_calls": 9,
        "tool_calls": 8,
        "tool_errors": 1,
        "input_tokens": 9000,
    }
    assert {key: session[key] for key in wanted} == wanted
    assert session["decisions"] == []
    budgets = sidecar.http.get("/v1/budgets").json()["budgets"]
    spent = {each["key"]: Decimal(each["spent"]) for each in budgets}
    assert spent == dict.fromkeys([USER, "shop"], 9 * program.price)


def test_loop_is_warned_and_then_stopped(program, sidecar):
    seen = program.run(*["cat missing.txt"] * 15)

    assert "Stopped by spanbrake" in seen
    assert last_request(program).count("try another approach") == 1
    # Codex cannot be made to end its turn, so the model goes on asking and its tools are denied.
    # Claude Code ends it at the call after a failure, and Gemini CLI before the sixth result is sent.
    calls, results = {"claude-code": (7, 6), "codex": (16, 6), "gemini-cli": (6, 5)}[program.name]
    assert (program.calls, last_request(program).count("No such file")) == (calls, results)
    session = only_session(sidecar)
    assert [decision["kind"] for decision in session["decisions"]] == ["loop_warn", "circuit_break"]
    assert Decimal(session["cost_usd"]) == program.calls * program.price


@pytest.mark.parametrize("program", [GeminiCli], indirect=True)
def test_calls_that_gemini_cli_leaves_for_its_own_loop_check_are_estimated(program, sidecar):
    settings = program.home / ".gemini/settings.json"
    settings.write_text(
        settings.read_text().replace('"disableLoopDetection": true', '"disableLoopDetection": false')
    )
    price = {"gemini-2.5-pro": {"input": 1.25, "output": 10}}  # Its list price varies by date.
    sidecar.reload({"budgets": [DAILY | {"usd": 30}], "prices": price})
    program.run(*["cat missing.txt"] * 15)

    session = only_session(sidecar)
    assert (program.calls, session["llm_calls"], session["unmetered_calls"]) == (6, 6, 2)
    assert (list(session["models"]), session["unpriced_calls"]) == (["gemini-2.5-pro"], 0)
    costs = [Decimal(session[key]) for key in ("cost_usd", "estimated_usd")]
    assert costs == [4 * program.price, 2 * program.price]


@pytest.mark.parametrize("program", [Codex], indirect=True)
def test_request_that_codex_never_reports_an_answer_to_is_estimated(program, sidecar):
    program.run()
    replies = iter([Reply("It is on its way.", hang_up=True), Reply("Shipped.", (), 1000, 100)])
    assert "Shipped." in program.follow(lambda _: next(replies), *program.resume)

    session = only_session(sidecar)
    assert (session["llm_calls"], session["unmetered_calls"]) == (3, 1)
    assert Decimal(session["cost_usd"]) == 2 * program.price
    # It has the first call's size, or more output if the provider was slow to take it.
    assert Decimal(session["estimated_usd"]) >= program.price


@pytest.mark.parametrize("program", [Codex], indirect=True)
def test_request_that_goes_long_without_an_answer_is_estimated_until_it_has_one(program, sidecar):
    def spend():
        an_hour_later(sidecar)
        session = only_session(sidecar)
        return session["llm_calls"], session["unmetered_calls"], Decimal(session["cost_usd"])

    program.run()
    reply = Reply("It is on its way.", (), 1000, 100, hold=threading.Event())
    with ThreadPoolExecutor() as pool:
        pool.submit(program.follow, lambda _: reply, *program.resume)
        wait_for(lambda: spend() == (2, 1, program.price))
        reply.hold.set()
    assert spend() == (2, 0, 2 * program.price)


def test_daily_cap_holds_on_the_next_runs_first_prompt_for_that_user_alone(program, sidecar):
    cap(sidecar, program.price)
    assert "Shipped." in program.run()

    seen = program.run()
    assert program.calls == 0
    assert "Shipped." not in seen
    if program.name != "codex":  # `codex exec` says only that a hook blocked the prompt.
        assert "spanbrake credit" in seen

    program.connect(sidecar.http_url, "bo")
    assert "Shipped." in program.run()


def test_cap_stops_the_tools_in_the_middle_of_a_turn(program, sidecar):
    cap(sidecar, program.price)
    (program.home / "shop/order.txt").write_text("in the post")
    program.run("sleep 4", "cat order.txt")

    assert "in the post" not in last_request(program)
    assert program.calls == (3 if program.name == "codex" else 1)


def test_hook_approves_no_tool(program, sidecar):
    program.run("touch made.txt")
    assert program.calls == 2
    assert not (program.home / "shop/made.txt").exists()


def test_work_goes_on_without_the_sidecar(program):
    program.connect(f"http://127.0.0.1:{free_port()}")
    (program.home / "shop/order.txt").write_text("in the post")
    assert "Shipped." in program.run("cat order.txt")
    assert "in the post" in last_request(program)


def test_person_and_operator_are_told_when_the_telemetry_goes_elsewhere(program, tmp_path):
    impatient = "from spanbrake.regulator import missing_usage; missing_usage.PATIENCE = 0"
    with SidecarProcess(tmp_path / "sidecar", env={"SPANBRAKE_TOKEN": TOKEN}, prelude=impatient) as sidecar:
        program.connect(sidecar.http_url)
        file = program.home / program.settings()[0]
        file.write_text(file.read_text().replace(f'"{sidecar.http_url}', f'"{sidecar.http_url}/elsewhere'))
        assert "Shipped." in program.run()
        wait_for(lambda: "no usage has arrived" in sidecar.log)
        seen = program.follow(lambda _: Reply("Shipped."), *program.resume)
    assert "Shipped." in seen
    if program.name != "codex":  # `codex exec` shows no hook's message.
        assert "has had no usage" in seen


@pytest.mark.parametrize("program", [Codex], indirect=True)
def test_codex_review_is_not_told_that_its_usage_is_missing(program, tmp_path):
    impatient = "from spanbrake.regulator import missing_usage; missing_usage.PATIENCE = 0"
    with SidecarProcess(tmp_path / "sidecar", env={"SPANBRAKE_TOKEN": TOKEN}, prelude=impatient) as sidecar:
        program.connect(sidecar.http_url)
        tools = [Tool(program.tool, {program.argument: f"sleep {seconds}"}) for seconds in (0, 3)]
        replies = iter([*(Reply("", [tool]) for tool in tools), Reply("Shipped.")])
        program.follow(lambda _: next(replies), "review")
        sessions = sidecar.http.get("/v1/sessions").json()["sessions"]
        assert sorted(each["llm_calls"] for each in sessions) == [0, 3]
        sidecar.stop()
        assert "no usage has arrived" not in sidecar.log


@pytest.mark.parametrize("program", [Codex], indirect=True)
def test_connect_finds_codexs_real_background_server(program):
    def daemon(action):
        program._start([MODULES / ".bin/codex", "app-server", "daemon", action])

    (settings := program.home / ".codex/app-server-daemon/settings.json").parent.mkdir()
    settings.write_text(json.dumps({"updater": {"autoUpdateEnabled": False}}))
    url, advice = f"http://127.0.0.1:{free_port()}", "daemon restart"
    daemon("start")
    try:
        assert advice in program.connect(url).stderr
    finally:
        daemon("stop")
    assert advice not in program.connect(url).stderr


class Outages:
    """A sidecar that comes and goes at one address, and a model whose every call has counts of its own."""

    def __init__(self, program, folder):
        self.program, self.folder, self.stack = program, folder, ExitStack()
        self.address, self.delegated = f"127.0.0.1:{free_port()}", 0
        program.connect(f"http://{self.address}")

    def up(self):
        config = {"budgets": [{"name": "team", "per": "team.id", "usd": 100}]}
        config["prices"] = {"gemini-2.5-pro": {"input": 1.25, "output": 10}}  # Its list price varies by date.
        sidecar = SidecarProcess(self.folder, config, env={"SPANBRAKE_TOKEN": TOKEN}, http=self.address)
        self.sidecar = self.stack.enter_context(sidecar)

    def down(self):
        self.stack.close()

    def run(self, *steps, options=()):
        """A step is a tool, a command, or a function to call before the next of those."""
        steps, program = list(steps), self.program

        def step(request):
            tools, last = [], request.messages[-1]
            if last.get("role") == "user" and SUBTASK in json.dumps(last):
                self.delegated += 1
                if "complete_task" in request.tools:
                    tools = [Tool("complete_task", {"result": {"response": "Shipped."}})]
            else:
                while steps and callable(steps[0]):
                    steps.pop(0)()
                if steps:
                    tool = steps.pop(0)
                    tools = [Tool(program.tool, {program.argument: tool}) if isinstance(tool, str) else tool]
            counts = (1000 + request.number, 100 + request.number)
            return Reply("" if tools else "Shipped.", tools, *counts)

        assert "Shipped." in program.follow(step, *options)

    def notes(self):
        return list(self.program.home.glob(".*/spanbrake-outage.1"))

    def check_totals(self):
        """Once the catch-up is over, the ledger has what the model served."""
        wait_for(lambda: not self.notes())
        an_hour_later(self.sidecar)
        numbers = [request.number for request in self.program.model.requests]
        tokens = (sum(1000 + n for n in numbers), sum(100 + n for n in numbers))
        rates = ("3", "15") if self.program.name == "claude-code" else ("1.25", "10")
        cost = sum(Decimal(rate) * count for rate, count in zip(rates, tokens, strict=True)) / 10**6
        (row,) = self.sidecar.http.get("/v1/spend?by=user").json()["rows"]
        assert (row["user"], row["llm_calls"]) == (USER, len(numbers))
        assert (row["input_tokens"], row["output_tokens"], Decimal(row["cost_usd"])) == (*tokens, cost)
        (team,) = self.sidecar.http.get("/v1/budgets").json()["budgets"]
        assert (team["key"], Decimal(team["spent"])) == ("shop", cost)


@pytest.fixture
def outages(program, tmp_path):
    made = Outages(program, tmp_path / "sidecar")
    with made.stack:
        yield made


def test_spend_during_an_outage_is_counted_once_in_its_own_session(program, outages):
    outages.up()
    outages.run("sleep 0")
    assert not outages.notes()
    outages.down()
    outages.run(program.delegate, "sleep 2", options=program.resume)
    assert outages.delegated == 1
    (note,) = outages.notes()
    text = note.read_text()
    outages.up()
    assert only_session(outages.sidecar)["llm_calls"] == 2

    outages.run()
    outages.check_totals()
    sessions = outages.sidecar.http.get("/v1/sessions").json()["sessions"]
    # Codex's telemetry, too, gives a sub-agent a session of its own.
    others = [1, 1] if program.name == "codex" else [1]
    assert [each["llm_calls"] for each in sessions] == [len(program.model.requests) - len(others), *others]
    assert not any(each["decisions"] for each in sessions)

    note.write_text(text)  # As if the acknowledgement had been lost.
    outages.run(program.delegate, "sleep 2")
    note.write_text(text)
    outages.run()
    outages.check_totals()


def test_same_prompt_during_an_outage_and_after_it_is_charged_twice_to_its_own_users(program, outages):
    program.run("sleep 0")
    program.connect(f"http://{outages.address}", "bo")
    program.run("sleep 0")
    outages.up()
    program.run("sleep 0")
    wait_for(lambda: not outages.notes())
    sessions = outages.sidecar.http.get("/v1/sessions").json()["sessions"]
    found = sorted((each["user"], Decimal(each["cost_usd"])) for each in sessions)
    assert found == [(user, 2 * program.price) for user in (USER, "bo", "bo")]


def test_copy_of_a_session_repeats_none_of_its_calls(program, outages):
    outages.up()
    outages.run("sleep 0")
    session = only_session(outages.sidecar)["id"]
    outages.down()
    if program.name == "gemini-cli":
        options = ("--session-file", next(program.home.glob(".gemini/tmp/*/chats/*.jsonl")))
    else:
        options = ("fork", session) if program.name == "codex" else ("--resume", session, "--fork-session")
    outages.run(program.delegate, "sleep 1", options=options)
    outages.up()
    outages.run()
    outages.check_totals()


def test_outage_in_the_middle_of_a_turn_changes_no_total(outages):
    outages.up()
    outages.run("sleep 2", outages.down, "sleep 15", "sleep 0", outages.up, "sleep 1", "sleep 3")
    outages.check_totals()


def test_outage_during_only_the_last_call_of_a_turn_changes_no_total(outages):
    outages.up()
    outages.run("sleep 2", outages.down)
    outages.up()
    outages.run("sleep 2")
    outages.check_totals()


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_logs_are_counted_where_metrics_have_a_backend_and_a_key_of_their_own(program, sidecar):
    own = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    own["OTEL_EXPORTER_OTLP_HEADERS"] = "authorization=Bearer theirs"
    (program.home / ".claude/settings.json").write_text(json.dumps({"env": own}))
    program.connect(sidecar.http_url)
    program.run()
    session = only_session(sidecar)
    assert (session["user"], session["llm_calls"]) == (USER, 1)


@pytest.mark.parametrize("program", [ClaudeCode], indirect=True)
def test_commands_that_the_agent_runs_do_not_inherit_the_exporters_settings(program, sidecar):
    settings = program.home / ".claude/settings.json"
    settings.write_text(settings.read_text().replace("Bash(sleep:*)", "Bash(env)"))
    program.run("env")
    assert "HOME=" in last_request(program)
    assert "OTEL_EXPORTER" not in last_request(program)
