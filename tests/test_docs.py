"""Every Python block in the manual runs, every YAML block loads, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rig.model import ScriptedModel
from spanbrake.collector.config import load_whole_config
from spanbrake.regulator import Config

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "examples" / "README.md"])


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{place}")
        for page in PAGES
        for place, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_program_runs(code, tmp_path):
    (tmp_path / "snippet.py").write_text(code)
    (tmp_path / "spanbrake.yaml").write_text("budgets: [{name: per-session, usd: 1}]")
    with ScriptedModel() as model:
        done = subprocess.run(
            [sys.executable, "snippet.py"],
            cwd=tmp_path,
            env=os.environ | model.env,
            capture_output=True,
            text=True,
        )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("code", blocks("yaml"))
def test_config_loads(code, tmp_path):
    (tmp_path / "spanbrake.yaml").write_text(code)
    assert load_whole_config(tmp_path / "spanbrake.yaml").model_fields_set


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
    assert [key for key in Config.model_fields if f"`{key}`" not in text] == []
