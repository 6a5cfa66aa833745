"""What can be checked with no container engine or cluster."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from rig.programs import free_port, need, wait_for
from rig.sidecar import SidecarProcess
from rig.valkey import Valkey
from spanbrake.collector.config import load_whole_config

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CALL = {"session": "s", "user": "u", "model": "gpt-4o", "input_tokens": 1_200_000, "max_output_tokens": 1}
"""Three dollars."""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.heavy
def test_alert_rules_pass_their_tests_and_none_is_untested():
    rules, tests = (DEPLOY / "prometheus" / name for name in ("alerts.yml", "alerts.test.yml"))
    run(need("promtool"), "test", "rules", tests)
    cases = [case for test in yaml.safe_load(tests.read_text())["tests"] for case in test["alert_rule_test"]]
    fired = {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert fired == set(re.findall(r"alert: (\w+)", rules.read_text()))


@pytest.mark.heavy
def test_compose_resolves_with_one_token_real_files_and_loopback_ports():
    command = (need("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    compose = json.loads(run(*command, env=os.environ | {"SPANBRAKE_TOKEN": "mine"}))
    services = compose["services"]
    tokens = [services[name]["environment"]["SPANBRAKE_TOKEN"] for name in ("spanbrake", "traffic")]
    assert [*tokens, compose["configs"]["token"]["content"]] == ["mine"] * 3
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(
            Path(each["source"]).exists() for each in service.get("volumes", ()) if each["type"] == "bind"
        )
    settings = services["spanbrake"]["environment"]
    assert {httpx.URL(settings[f"SPANBRAKE_{name}"]).host for name in ("STORE", "FORWARD")} <= set(services)
    assert load_whole_config(DEPLOY / "spanbrake.yaml").budgets


def test_the_collectors_pipelines_use_what_it_defines_and_do_not_loop():
    config = yaml.safe_load((DEPLOY / "otel-collector.yaml").read_text())
    pipelines = config["service"]["pipelines"].values()
    for role in ("receivers", "processors", "exporters"):
        assert {name for pipeline in pipelines for name in pipeline[role]} == set(config[role])
    returning = [pipeline for pipeline in pipelines if "otlp/judged" in pipeline["receivers"]]
    assert [pipeline["exporters"] for pipeline in returning] == [["otlp_http/backend"]] * 3


def test_collector_queues_on_disk_for_spanbrake_and_hands_the_backends_failures_back_to_it():
    config = yaml.safe_load((DEPLOY / "otel-collector.yaml").read_text())
    assert config["service"]["extensions"] == list(config["extensions"])
    to_spanbrake, to_backend = config["exporters"].values()
    assert to_spanbrake["sending_queue"]["storage"] in config["extensions"]
    assert to_spanbrake["sending_queue"]["block_on_overflow"]
    assert to_spanbrake["retry_on_failure"]["max_elapsed_time"] == "0s"
    assert to_backend["sending_queue"] == to_backend["retry_on_failure"] == {"enabled": False}


@pytest.mark.parametrize("shape", ["sidecar", "gateway"])
@pytest.mark.heavy
def test_two_pods_started_as_the_manifests_say_share_one_cap_and_stay_in_service(shape, tmp_path):
    built = list(yaml.safe_load_all(run(need("kustomize"), "build", DEPLOY / "kubernetes" / shape)))
    maps = {each["metadata"]["name"]: each["data"] for each in built if each["kind"] == "ConfigMap"}
    pods = [each["spec"]["template"]["spec"] for each in built if "template" in each.get("spec", ())]
    ((pod, container),) = (
        (pod, container)
        for pod in pods
        for container in pod["containers"] + pod.get("initContainers", [])
        if container["name"] == "spanbrake"
    )
    state = re.search(r"XDG_STATE_HOME=(\S+)", (DEPLOY / "Dockerfile").read_text())[1]
    claims = [claim for each in built for claim in each.get("spec", {}).get("volumeClaimTemplates", ())]
    (kept,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == state)
    assert kept in [claim["metadata"]["name"] for claim in claims]
    env = dict(maps[container["envFrom"][0]["configMapRef"]["name"]])
    for each in container["env"]:
        value = each.get("value") or f"secret-{each['valueFrom']['secretKeyRef']['key']}"
        env[each["name"]] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], value)
    folder, name = env.pop("SPANBRAKE_CONFIG").rsplit("/", 1)
    (mount,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount)
    config = maps[volume["configMap"]["name"]][name]
    (store,) = (each for each in built if each["kind"] == "Service" and "valkey" in each["metadata"]["name"])
    address = f"{store['metadata']['name']}:{store['spec']['ports'][0]['port']}"
    assert address in env["SPANBRAKE_STORE"]

    with Valkey(tmp_path, password=env["VALKEY_PASSWORD"]) as valkey:
        env["SPANBRAKE_STORE"] = env["SPANBRAKE_STORE"].replace(address, f"127.0.0.1:{valkey.port}")
        env["SPANBRAKE_FORWARD"] = f"http://127.0.0.1:{free_port()}"
        with (
            SidecarProcess(tmp_path / "a", config, env=env) as first,
            SidecarProcess(tmp_path / "b", config, env=env) as second,
        ):
            answers = [each.http.post("/v1/check", json=CALL).json() for each in (first, second)]
            assert [answer["reservation"] is not None for answer in answers] == [True, False]
            assert httpx.post(f"{first.http_url}/v1/check", json=CALL, trust_env=False).status_code == 401
            valkey.stop()  # No probe may take a pod out of service for a store outage.
            for probe in (value["httpGet"] for key, value in container.items() if key.endswith("Probe")):
                assert {"name": probe["port"], "containerPort": 9464} in container["ports"]
                url = httpx.URL(first.metrics_url).copy_with(path=probe["path"])
                assert httpx.get(url, trust_env=False).status_code == 200


@pytest.mark.heavy
def test_the_dockerfiles_steps_and_command_work_outside_a_container(tmp_path):
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").replace("0.0.0.0", "127.0.0.1")
    for path in ("/src", "/opt/spanbrake", "/var/lib/spanbrake"):
        text = text.replace(path, f"{tmp_path}{path}")
    ports = {port: str(free_port()) for port in ("4317", "4318", "9464")}
    text = re.sub(r":(4317|4318|9464)\b", lambda found: f":{ports[found[1]]}", text)
    steps = re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE)
    last = dict(steps)
    assert last["USER"] == "10001:10001"

    (tmp_path / "src").mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "src" / name)
    run(sys.executable, "-m", "venv", tmp_path / "base")
    env = os.environ | {"PATH": f"{tmp_path}/base/bin:{os.defpath}"}
    for step in (step for word, step in steps if word == "RUN"):
        run("sh", "-c", step.replace("-o 10001 -g 10001", ""), env=env, cwd=tmp_path)
    shutil.rmtree(tmp_path / "src")

    env |= dict(pair.replace("$PATH", os.defpath).split("=") for pair in shlex.split(last["ENV"]))
    command = json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"])
    health = json.loads(last["HEALTHCHECK"].partition("CMD")[2])
    server = subprocess.Popen(command, env=env | {"SPANBRAKE_TOKEN": "mine"}, cwd=tmp_path)
    try:
        wait_for(lambda: subprocess.run(health, env=env, capture_output=True).returncode == 0)
        sender = {"SPANBRAKE_TOKEN": "mine", "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{env['SPANBRAKE_HTTP']}"}
        run("python", DEPLOY / "traffic.py", "--once", env=env | sender, cwd=tmp_path)
        url = f"http://{env['SPANBRAKE_HTTP']}/v1/sessions"
        sessions = httpx.get(url, headers={"authorization": "Bearer mine"}, trust_env=False).json()[
            "sessions"
        ]
        assert sessions[0]["id"].startswith("overspending")
        assert list(Path(last["VOLUME"]).rglob("*.sqlite"))
        server.terminate()
        assert server.wait(60) == 0
    finally:
        server.kill()
        server.wait()
