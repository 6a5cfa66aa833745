"""`spanbrake connect`, in a temporary home."""

import codecs
import json
import os
import socket
import subprocess
import tempfile
import tomllib
from importlib import import_module
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.programs import free_port, need
from rig.saved import spanbrake
from spanbrake.collector.connect.syntaxes import SYNTAXES, Edit
from spanbrake.collector.sidecar import Sidecar

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini-cli": ".gemini/settings.json",
}
CODEX = ".codex/config.toml"
every_agent = pytest.mark.parametrize("agent", FILES)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "CLAUDE_", "CODEX_", "GEMINI_", "SPANBRAKE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home := tmp_path / "O'Neil $HOME"))
    for folder in (".claude", ".codex", ".gemini"):
        (home / folder).mkdir(parents=True)
    return home


def connect(agent, *options):
    """Without the look at the sidecar, since most of these addresses are not the tests' own."""
    with patch.object(import_module("spanbrake.collector.cli.connect"), "_sidecar_trouble", lambda _: []):
        return spanbrake("connect", agent, "--write", "--user", "ana", *options)


def contents(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def run_hook(file, event):
    """Runs the hook as an agent does. Returns its exit status and its answer."""
    (handler,) = json.loads(file.read_text())["hooks"][event][0]["hooks"]
    payload = json.dumps({"session_id": "s", "hook_event_name": event, "prompt": "Hi", "tool_name": "Bash"})
    need("curl")
    done = subprocess.run(["sh", "-c", handler["command"]], input=payload, capture_output=True, text=True)
    assert done.stderr == ""
    return done.returncode, json.loads(done.stdout or "{}")


@every_agent
def test_printing_writes_nothing_and_hides_the_token(home, monkeypatch, agent):
    monkeypatch.setenv("SPANBRAKE_TOKEN", "s3cret")
    words = spanbrake("connect", agent, "--user", "ana", "--team", "shop").words
    assert f"http://127.0.0.1:4318/v1/hooks/{agent}" in words
    assert "user.id=ana&team.id=shop" in words
    assert "s3cret" not in words
    assert contents(home) == {}


@every_agent
def test_write_keeps_the_rest_saves_a_backup_and_changes_nothing_the_second_time(home, agent):
    own = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint"}]}
    before = json.dumps({"theme": "dusk é", "hooks": {"PreToolUse": [own], "BeforeTool": [own]}}, indent=4)
    (file := home / FILES[agent]).write_text(before)
    assert f"{file.name}.backup-1" in connect(agent).words
    assert file.with_name(f"{file.name}.backup-1").read_text() == before
    after = json.loads(file.read_text())
    assert (after["theme"], after["hooks"]["PreToolUse"][0], after["hooks"]["BeforeTool"][0]) == (
        "dusk é",
        own,
        own,
    )

    written = contents(home)
    assert "Wrote" not in connect(agent).words
    assert contents(home) == written

    assert connect(agent, "--url", "https://brake.example/", "--team", "lab").status == 0
    text = file.read_text()
    assert "127.0.0.1" not in text
    assert text.count("https://brake.example/v1/hooks/") == (5 if agent == "claude-code" else 4)
    assert file.with_name(f"{file.name}.backup-1").read_text() == before


def test_codexs_background_server_is_named_only_while_it_runs(home):
    advice = "codex app-server daemon restart"
    assert advice not in connect("codex").err
    (link := home / ".codex/app-server-control/app-server-control.sock").parent.mkdir()
    with tempfile.TemporaryDirectory() as short:
        link.symlink_to(f"{short}/socket")
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{short}/socket")
            server.listen()
            assert advice in connect("codex").err
        assert advice not in connect("codex").err


def test_gemini_clis_hooks_have_a_name_to_show_in_place_of_their_command(home):
    connect("gemini-cli")
    hooks = json.loads((home / FILES["gemini-cli"]).read_text())["hooks"]
    assert [groups[0]["hooks"][0]["name"] for groups in hooks.values()] == ["spanbrake"] * 4


def test_comments_byte_order_mark_and_line_ends_are_kept(home):
    lines = ["// Mine", "{", '\t"ui": {"a": "//b /* c"}, /* why */', '\t"telemetry": {', "\t\t// none yet"]
    lines += ["\t},", '\t"last": 1.50 // the end', "}"]
    (file := home / FILES["gemini-cli"]).write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    assert connect("gemini-cli").status == 0
    data = file.read_bytes()
    assert data.startswith(codecs.BOM_UTF8)
    assert data.count(b"\n") == data.count(b"\r\n")
    after = data.decode("utf-8-sig").split("\r\n")
    assert [line for line in lines if line not in after] == ['\t"last": 1.50 // the end']
    assert '\t"last": 1.50, // the end' in after
    assert '\t\t"enabled": true,' in after


@pytest.mark.parametrize(
    "otel",
    [
        "",
        '[otel]\nenvironment = "prod" # ours\nexporter = "none"\n',
        'otel.environment = "prod" # ours\n',
        'otel = { environment = "prod" } # ours\n',
        '[otel.exporter.otlp-grpc]\nendpoint = "http://localhost:4318"\n[otel.other]\na = 1\n',
        '[otel.trace_exporter.otlp-http]\na = 1\n[other]\n[otel.exporter.otlp-http]\nprotocol = "json"\n',
    ],
)
def test_codexs_config_keeps_all_else_however_it_is_laid_out(home, otel):
    before = f'# Mine\nmodel = "gpt-5" # the usual\n{otel}\n[projects."/srv"]\ntrust_level = "trusted"\n'
    (file := home / CODEX).write_text(before)
    assert "/hooks" in connect("codex").err
    after = file.read_text()
    assert after.startswith('# Mine\nmodel = "gpt-5" # the usual\n')
    assert after.count("# ours") == before.count("# ours")
    wanted = tomllib.loads(before)
    exporter = {"endpoint": "http://127.0.0.1:4318/v1/logs", "protocol": "binary"}
    exporter["headers"] = {"spanbrake-attributes": "user.id=ana"}
    wanted.setdefault("otel", {})["exporter"] = {"otlp-http": exporter}
    assert tomllib.loads(after) == wanted


@pytest.mark.parametrize("text", ["", " \n", "{}", '{"hooks": null, "telemetry": null}', "// To do"])
def test_file_with_nothing_in_it_is_filled(home, text):
    (file := home / FILES["gemini-cli"]).write_text(text)
    assert connect("gemini-cli").status == 0
    assert json.loads(file.read_text().removeprefix("// To do"))["telemetry"]["logPrompts"] is False


@pytest.mark.parametrize(
    ("agent", "name", "data", "cause"),
    [
        ("claude-code", FILES["claude-code"], b'{"a": 1,\n}', "line"),
        ("claude-code", FILES["claude-code"], b"[]", "expected an object"),
        ("claude-code", FILES["claude-code"], b'{"hooks": {"PreToolUse": {}}}', "PreToolUse must be a list"),
        ("gemini-cli", FILES["gemini-cli"], "{}".encode("utf-16"), "UTF-8"),
        ("gemini-cli", FILES["gemini-cli"], b"[" * 100_000, "recursion"),
        ("codex", CODEX, b"model = ", "line 1"),
        ("codex", CODEX, b"[otel]\na = 1\na = 2", "already exists"),
        ("codex", CODEX, b"otel = 1", "otel must be a section"),
        ("codex", FILES["codex"], b"{", "line 1"),
    ],
    ids=range(9),
)
def test_file_that_cannot_be_parsed_is_refused_and_no_file_is_touched(home, agent, name, data, cause):
    (home / name).write_bytes(data)
    ran = connect(agent)
    assert (ran.status, name in ran.err, cause in ran.err) == (1, True, True), ran.err
    assert contents(home) == {home / name: data}


def test_link_and_permissions_are_kept_but_a_token_makes_the_file_private(home, monkeypatch):
    (target := home / "dotfiles.json").write_text("{}")
    (link := home / FILES["claude-code"]).symlink_to(target)
    target.chmod(0o444)
    assert "read-only" in connect("claude-code").err
    target.chmod(0o664)
    connect("claude-code")
    assert (link.is_symlink(), "hooks" in target.read_text()) == (True, True)
    assert target.stat().st_mode & 0o777 == 0o664

    monkeypatch.setenv("SPANBRAKE_TOKEN", "s3cret")
    connect("claude-code")
    holders = [path for path, data in contents(home).items() if b"s3cret" in data]
    assert [path.stat().st_mode & 0o777 for path in holders] == [0o600] * 3
    assert "s3cret" not in json.dumps(json.loads(target.read_text())["hooks"])


@every_agent
def test_file_with_a_token_that_it_must_escape_is_made_private_too(home, monkeypatch, agent):
    path = home / (CODEX if agent == "codex" else FILES[agent])
    path.touch(), path.chmod(0o644)
    monkeypatch.setenv("SPANBRAKE_TOKEN", 's3cret"\\')
    connect(agent)
    assert ("s3cret" in path.read_text(), path.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude-code", FILES["claude-code"], '{"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "URL"}}'),
        ("claude-code", FILES["claude-code"], '{"env": {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "URL/v1/logs"}}'),
        ("codex", CODEX, 'otel.exporter.otlp-http.endpoint = "URL/v1/logs"'),
        ("gemini-cli", FILES["gemini-cli"], '{"telemetry": {"otlpEndpoint": "URL"}}'),
    ],
)
def test_another_endpoint_is_replaced_only_when_asked(home, agent, name, text):
    (home / name).write_text(text.replace("URL", "https://me:pw@otel.example"))
    before, offer = contents(home), "`--forward https://otel.example`"
    assert offer in spanbrake("connect", agent, "--user", "ana").err
    ran = connect(agent)
    assert (ran.status, offer in ran.err, "pw@" in ran.err, contents(home)) == (1, True, False, before)
    assert connect(agent, "--replace").status == 0
    assert "otel.example" not in (home / name).read_text()


def test_backend_of_another_signal_keeps_its_key_and_never_gets_the_token(home, monkeypatch):
    monkeypatch.setenv("SPANBRAKE_TOKEN", "s3cret")
    own = {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "https://m.example", "OTEL_EXPORTER_OTLP_HEADERS": "key=1"}
    (file := home / FILES["claude-code"]).write_text(json.dumps({"env": own}))
    assert connect("claude-code").status == 0
    after = json.loads(file.read_text())["env"]
    assert own.items() <= after.items()
    assert [name for name in after if "s3cret" in after[name]] == ["OTEL_EXPORTER_OTLP_LOGS_HEADERS"]


def test_settings_that_would_leave_the_brake_off_are_named(home, monkeypatch):
    (home / FILES["claude-code"]).write_text('{"disableAllHooks": true}')
    assert "Remove disableAllHooks" in connect("claude-code").err
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "https://otel.example")
    assert "Unset OTEL_EXPORTER_OTLP_ENDPOINT" in connect("gemini-cli").err


def test_bad_url_name_or_token_is_refused(home, monkeypatch):
    for option, value in (("--url", "http://a/$(id)"), ("--url", "localhost:1"), ("--team", "a\nb")):
        assert connect("codex", option, value).err.startswith(option)
    assert "leave out /v1/traces" in connect("codex", "--url", "http://127.0.0.1:1/v1/traces").err
    monkeypatch.setenv("SPANBRAKE_TOKEN", "a$HOME")
    assert connect("codex").err.startswith("SPANBRAKE_TOKEN")
    assert contents(home) == {}


@pytest.mark.usefixtures("patient_hooks")
def test_names_and_token_reach_the_sidecar_as_they_were_given(home, monkeypatch):
    user, token = "Zoë' $(echo x) `y` \"&team.id=z ~41 %41+", "a'b\"c `d`\\"
    monkeypatch.setenv("SPANBRAKE_TOKEN", token)
    with Sidecar({"budgets": [{"name": "none", "per": "user", "usd": 0}]}, "memory") as sidecar:
        connect("codex", "--url", sidecar.http_url, "--user", user)
        status, answer = run_hook(home / FILES["codex"], "UserPromptSubmit")
        assert (status, answer["decision"], sidecar.regulator.session("s")["user"]) == (0, "block", user)


@every_agent
def test_connecting_again_keeps_the_user_and_the_team_unless_others_are_given(home, agent):
    def whose(*options):
        with patch.object(import_module("spanbrake.collector.cli.connect"), "_sidecar_trouble", lambda _: []):
            return spanbrake("connect", agent, "--write", *options).words

    whose("--user", "Zoë O'Neil", "--team", "R&D")
    assert 'as user "Zoë O\'Neil" of team "R&D", from' in whose()
    assert 'as user "ana" of team "R&D", from' in whose("--user", "ana")
    assert 'as user "ana", from' in whose("--team", "")
    assert "team.id" not in (home / FILES[agent]).read_text()


def test_it_says_when_no_sidecar_answers_or_the_token_is_wrong(home, monkeypatch):
    def warnings(url):
        done = spanbrake("connect", "claude-code", "--write", "--user", "ana", "--url", url)
        assert (done.status, url in (home / FILES["claude-code"]).read_text()) == (0, True)
        return done.err

    assert "cannot reach a sidecar" in warnings(f"http://127.0.0.1:{free_port()}")
    with Sidecar(store="memory", environment={"SPANBRAKE_TOKEN": "right"}) as sidecar:
        assert "Set the same SPANBRAKE_TOKEN" in warnings(sidecar.http_url)
        monkeypatch.setenv("SPANBRAKE_TOKEN", "right")
        assert "Nothing is counted" not in warnings(sidecar.http_url)


@pytest.mark.parametrize("hangs", [False, True], ids=["down", "hangs"])
def test_hook_lets_the_agent_go_on_when_the_sidecar_gives_no_answer(home, hangs):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connect(
            "gemini-cli", "--url", f"http://127.0.0.1:{silent.getsockname()[1] if hangs else free_port()}"
        )
        assert run_hook(home / FILES["gemini-cli"], "BeforeTool") == (0, {})
        status, answer = run_hook(home / FILES["gemini-cli"], "BeforeAgent")
        assert (status, list(answer)) == (0, ["systemMessage"])


_TEXT = st.text('a"\\/*{}[],: \n', max_size=4)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_TEXT, _VALUES, max_size=3), _TEXT, _VALUES, st.sampled_from([None, 0, 2, "\t"]))
def test_edit_of_any_json_changes_that_value_alone(document, key, value, indent):
    text = json.dumps({"inner": document}, indent=indent).replace("\n", ' // "]},\n')
    syntax = SYNTAXES["json with comments"]
    edited = syntax.edit(text, Edit(("inner", key), value))
    assert syntax.read(edited) == {"inner": document | {key: value}}
