"""The manual's programs and the guide's commands run, its YAML loads, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from rig.model import ScriptedModel, always_call
from spanbrake.collector.cli import app
from spanbrake.collector.config import load_whole_config
from spanbrake.regulator import Config
from spanbrake.regulator.config.yaml_file import read_yaml
from typer.testing import CliRunner

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples" / "README.md"])
AGENT, TENANTS = ROOT / "docs/guide/brake-an-agent.md", ROOT / "docs/guide/cap-tenants.md"


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def blocks(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.name}-{place}")
        for page in pages
        for place, code in enumerate(blocks_of(page, language))
    ]


def run_program(code, folder, *script):
    (folder / "snippet.py").write_text(code)
    with ScriptedModel(*script) as model:
        done = subprocess.run(
            [sys.executable, "snippet.py"],
            cwd=folder,
            env=os.environ | model.env,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def run_commands(page):
    """Runs the page's commands that open its ledger, and gives all that they print."""
    printed = ""
    for line in "".join(blocks_of(page, "sh")).splitlines():
        words = shlex.split(line.partition(" > ")[0], comments=True)
        if words[0] == "spanbrake" and "--config" in words and "traces.jsonl" not in words:
            result = CliRunner().invoke(app, words[1:], env={"COLUMNS": "200"})
            assert result.exit_code == 0, (line, result.output)
            printed += result.stdout
    return printed


@pytest.fixture
def folder_for(tmp_path, monkeypatch):
    """An empty working folder, with a page's first config."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPANBRAKE_STORE", raising=False)

    def prepare(page):
        (tmp_path / "spanbrake.yaml").write_text(blocks_of(page, "yaml")[0])
        return tmp_path

    return prepare


@pytest.mark.parametrize("code", blocks("python", [page for page in PAGES if page not in (AGENT, TENANTS)]))
def test_program_runs(code, tmp_path):
    (tmp_path / "spanbrake.yaml").write_text("budgets: [{name: per-session, usd: 1}]")
    run_program(code, tmp_path)


def test_guide_stops_a_looping_agent_and_shows_why(folder_for):
    [program], [shown] = blocks_of(AGENT, "python"), blocks_of(AGENT, "text")
    assert run_program(program, folder_for(AGENT), always_call) == shown
    assert "tool=lookup_order, identical_calls=6" in run_commands(AGENT)


def test_guide_raises_a_tenants_cap_and_reports_its_spend(folder_for):
    folder, (call, billing) = folder_for(TENANTS), blocks_of(TENANTS, "python")
    run_program(call, folder)
    printed = run_commands(TENANTS)
    run_program(billing, folder)
    # 100 tokens in at $0.15 a million, and 20 out at $0.60.
    assert "$0.000027 in 1 model call" in printed
    assert "left of $500.00" in printed


def test_traces_saved_as_the_manual_shows_are_reported(tmp_path):
    [program] = blocks_of(ROOT / "docs/reference/cli.md", "python")
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 1000,
    }
    for _ in range(2):
        run_program(f"{program}trace.get_tracer('app').start_span('chat', attributes={call}).end()", tmp_path)
    printed = CliRunner().invoke(app, ["report", str(tmp_path / "traces.pb")]).stdout
    # Twice 1,000 tokens at $0.15 a million.
    assert "$0.0003 in 2 model calls" in printed


@pytest.mark.parametrize("code", blocks("yaml"))
def test_config_loads(code, tmp_path):
    (tmp_path / "spanbrake.yaml").write_text(code)
    assert read_yaml(tmp_path / "spanbrake.yaml")
    load_whole_config(tmp_path / "spanbrake.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_configuration_page_names_every_top_level_key():
    text = (ROOT / "docs" / "reference" / "configuration.md").read_text()
    assert [key for key in Config.__struct_fields__ if f"`{key}`" not in text] == []


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name
        for page in ROOT.glob("docs/**/*.md")
        if f"({page.relative_to(ROOT).as_posix()}" not in readme
    ] == []
