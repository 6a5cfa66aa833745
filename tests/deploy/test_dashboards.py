import json
import math
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
import yaml
from rig.backend import Backend
from rig.programs import free_port, need, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.semconv.metrics import METRICS

DEPLOY = Path(__file__).parents[2] / "deploy"
FILES = sorted((DEPLOY / "grafana/dashboards").glob("*.json"))
BOARDS = [json.loads(path.read_text()) for path in FILES]
PANELS = [panel for board in BOARDS for panel in board["panels"] if panel["type"] != "row"]
TOKEN = "a-token-for-this-test"
GRAFANA_TYPES = """
import type * as schema from "@grafana/schema";
// JSON holds an enum as its value.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
// @ts-expect-error A wrong value must be refused, or this check proves nothing.
({ graphMode: "wrong" }) satisfies Partial<Json<stat.Options>>;
""" + "\n".join(
    f"import type * as {name.lower()} from "
    f'"@grafana/schema/dist/esm/raw/composable/{name.lower()}/panelcfg/x/{name}PanelCfg_types.gen";'
    for name in ("BarGauge", "Stat", "Table", "TimeSeries")
)


def test_the_committed_dashboards_are_what_the_code_generates(tmp_path):
    subprocess.run([sys.executable, DEPLOY / "grafana/generate.py", tmp_path], check=True)
    generated = {path.name: path.read_text() for path in tmp_path.glob("*.json")}
    assert len(generated) == 3
    assert generated == {path.name: path.read_text() for path in FILES}, "run deploy/grafana/generate.py"


@pytest.mark.parametrize("path", [*FILES, DEPLOY / "prometheus/alerts.yml"], ids=lambda path: path.name)
def test_every_metric_that_is_queried_is_declared(path):
    declared = {
        metric.prometheus + suffix
        for metric in METRICS
        for suffix in (("_bucket", "_sum", "_count") if metric.kind == "histogram" else ("",))
    }
    used = set(re.findall(r"spanbrake_\w+", path.read_text()))
    assert used
    assert used <= declared


def test_every_panel_is_described_has_a_unit_and_fits_the_grid():
    for panel in PANELS:
        defaults, place = panel["fieldConfig"]["defaults"], panel["gridPos"]
        assert panel["description"], panel["title"]
        assert defaults["unit"], panel["title"]
        assert defaults["thresholds"]["steps"], panel["title"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert place["x"] + place["w"] <= 24, panel["title"]
    for board in BOARDS:
        assert [each["name"] for each in board["templating"]["list"]] == ["datasource", "service", "model"]


@pytest.mark.heavy
def test_dashboards_and_their_panels_options_match_grafanas_types(tmp_path):
    """The compiler must come from a `node_modules` that also holds `@grafana/schema`."""
    compiler = Path(need("tsc"))
    if not ((modules := compiler.parents[1]) / "@grafana/schema").is_dir():
        need("@grafana/schema")
    (tmp_path / "node_modules").symlink_to(modules)
    lines = [GRAFANA_TYPES]
    lines += [f"({json.dumps(board, indent=1)}) satisfies Json<schema.Dashboard>;" for board in BOARDS]
    for panel in PANELS:
        kind, custom = panel["type"], panel["fieldConfig"]["defaults"].get("custom")
        lines.append(f"({json.dumps(panel.get('options', {}))}) satisfies Partial<Json<{kind}.Options>>;")
        lines += [f"({json.dumps(custom)}) satisfies Json<{kind}.FieldConfig>;"] if custom else []
    (tmp_path / "boards.ts").write_text("\n".join(lines))
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    done = subprocess.run([compiler, *flags, "boards.ts"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@contextmanager
def prometheus(folder, target):
    """The shipped configuration, pointed at `target` and scraping faster."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "token").write_text(TOKEN)
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
    server = subprocess.Popen([need("prometheus"), *flags, "--log.level=warn"], cwd=folder)
    try:
        with httpx.Client(base_url=f"http://{address}/api/v1", timeout=60, trust_env=False) as client:
            yield client
    finally:
        server.kill()
        server.wait()


def ask(client, query, at=None, service=".*"):
    for name, value in {
        "$__range": "1h",
        "$__rate_interval": "10m",
        "$service": service,
        "$model": ".*",
    }.items():
        query = query.replace(name, value)
    reply = client.get("/query", params={"query": query} | ({"time": at} if at else {})).raise_for_status()
    found = [(each["metric"], float(each["value"][1])) for each in reply.json()["data"]["result"]]
    return [(labels, value) for labels, value in found if math.isfinite(value)]


def latest_scrape(client):
    with suppress(httpx.HTTPError):
        return sum(value for _, value in ask(client, "timestamp(up) and up == 1"))
    return 0


def next_scrape(client):
    last = latest_scrape(client)
    return wait_for(lambda: (time := latest_scrape(client)) > last and time)


def query_of(title):
    (panel,) = (panel for panel in PANELS if panel["title"] == title)
    return panel["targets"][0]["expr"]


@pytest.mark.heavy
def test_under_traffic_every_panel_has_data_and_agrees_with_the_ledger(tmp_path):
    need("prometheus")
    config, secret = (DEPLOY / "spanbrake.yaml").read_text(), {"SPANBRAKE_TOKEN": TOKEN}
    with (
        Backend() as backend,
        SidecarProcess(tmp_path / "sidecar", config, forward=backend.http_url, env=secret) as sidecar,
        prometheus(tmp_path, httpx.URL(sidecar.metrics_url).netloc.decode()) as client,
    ):
        next_scrape(client)
        environment = os.environ | secret | {"OTEL_EXPORTER_OTLP_ENDPOINT": sidecar.http_url}
        subprocess.run([sys.executable, DEPLOY / "traffic.py", "--once"], env=environment, check=True)
        wait_for(lambda: sidecar.metric("spanbrake_forward_sent_total"))
        # One scrape may be under way, the next shows new series at zero, and the third their values.
        for _ in range(3):
            # At the very time of a scrape, increase() has nothing to extrapolate.
            at = next_scrape(client)
        sessions = sidecar.http.get("/v1/sessions").json()["sessions"]

        for panel in PANELS:
            for target in panel["targets"]:
                found = ask(client, target["expr"], at)
                assert found, f"{panel['title']}: no data for {target['expr']}"
                for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                    assert all(label in labels for labels, _ in found), f"{panel['title']}: no {label}"

        def shown(title, service=".*"):
            return sum(value for _, value in ask(client, query_of(title), at, service))

        def spent(records):
            return pytest.approx(float(sum(Decimal(record["cost_usd"]) for record in records)), rel=1e-9)

        assert shown("Spend") > 1
        assert shown("Spend") == spent(sessions)
        assert shown("Spend", "coding") == spent(each for each in sessions if each["service"] == "coding")
        assert shown("Spend by agent") == spent(sessions)
        findings = [{"cost_usd": found["usd"]} for record in sessions for found in record["findings"]]
        assert shown("Avoidable spend by cause") == spent(findings)
        assert shown("Usage that is not read") == 1
        assert shown("Model calls") == sum(record["llm_calls"] for record in sessions)
        assert shown("Unpriced share") == pytest.approx(1 / shown("Model calls"))
        assert shown("Sessions stopped now") == shown("Circuit breaks") == 3
        # Each of these is the first break of a service that Prometheus had never seen.
        breaks = {
            (each["service"], each["reason"]): n for each, n in ask(client, query_of("Breaks by reason"), at)
        }
        assert breaks == {
            ("support", "repeated_tool_call_loop"): 1,
            ("coding", "repeated_failure_pattern"): 1,
            ("research", "cost_cap_reached"): 1,
        }
        assert "search_docs" in {labels["tool"] for labels, _ in ask(client, query_of("Looping tools"), at)}

        for variable in BOARDS[0]["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert len({labels[label] for labels, _ in ask(client, series, at)}) >= 3
