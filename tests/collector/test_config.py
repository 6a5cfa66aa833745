"""Sections that belong to the collector's components are validated at start, like the regulator's own."""

import subprocess
import sys

import pytest
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.cli import main
from spanbrake.collector.config import load_whole_config
from spanbrake.collector.sidecar import Sidecar
from spanbrake.collector.sidecar.config import SidecarSettings
from spanbrake.regulator import ConfigError, Regulator
from spanbrake.regulator.config import as_data

MISTAKES = {
    "sidecar: {forward: {contnet: mask}}": 'sidecar.forward.contnet: unknown key; did you mean "content"?',
    "page: {trace_url: 'javascript:alert({trace_id})'}": "page.trace_url: give an http or https URL with "
    "{trace_id} in it, as in http://localhost:16686/trace/{trace_id}",
    "page: {trace_url: 'https://me:secret@example.com/{trace_id}'}": "page.trace_url: leave out the user "
    "name and password, since every reader of the page sees it",
    "sidecar: {queue: {size: 1 gig}}": 'sidecar.queue.size: "1 gig" is not a size; write bytes, or a form '
    "such as 512KiB, 4MiB or 1GB",
    "sidecar: yes": "sidecar: expected lines of the form key: value",
    "metrics: {top_spenders: 101}": "metrics.top_spenders: input should be less than or equal to 100",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items())
def test_mistake_in_a_components_section_is_refused_at_every_start(text, message, tmp_path):
    (file := tmp_path / "spanbrake.yaml").write_text(text)
    for start in (RegulatorSpanProcessor, Sidecar):
        with pytest.raises(ConfigError) as raised:
            start(file, "memory")
        assert str(raised.value) == f"{file}: {message}"
    with pytest.raises(SystemExit) as exited:
        main(["check", str(file)])
    assert exited.value.code == f"{file}: {message}"


def test_regulator_alone_takes_a_file_with_other_components_sections(tmp_path):
    (file := tmp_path / "spanbrake.yaml").write_text("sidecar: {drain: 1m}\nmetrics: {top_spenders: 3}")
    config = Regulator(file).config
    assert config.sidecar.read(SidecarSettings).drain == 60
    assert load_whole_config(as_data(config)) == config


def test_validating_the_sidecars_section_loads_no_server():
    program = (
        "import sys; from spanbrake.collector.config import load_whole_config;"
        "load_whole_config({'sidecar': {'drain': 3}});"
        "print({'grpc', 'uvicorn', 'starlette', 'httpx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("written", "size"),
    [("4MiB", 4_194_304), ("1.5 GB", 1_500_000_000), ("4M", 4_000_000), ("64kbit", 8000), ("10_000", 10_000)],
)
def test_size_is_read_with_its_unit(written, size):
    config = load_whole_config({"sidecar": {"queue": {"size": written}}})
    assert config.sidecar.read(SidecarSettings).queue.size == size


def test_processor_starts_without_the_slow_libraries(tmp_path):
    (file := tmp_path / "spanbrake.yaml").write_text("budgets: [{name: a, usd: 1}]\nsidecar: {drain: 3}")
    program = (
        "import sys; from spanbrake.collector import RegulatorSpanProcessor;"
        f"RegulatorSpanProcessor({str(file)!r}, 'memory');"
        "print({'pydantic', 'pydantic_core', 'genai_prices', 'http.client'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
