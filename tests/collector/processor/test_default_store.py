"""Which ledger a program with no service name gets, as its releases come and go."""

import os
import sys
import tempfile
from contextlib import closing
from decimal import Decimal

import pytest
from opentelemetry.sdk.resources import Resource
from spanbrake.collector.processor.default_store import default_path, open_default
from spanbrake.regulator import Cost, Regulator
from xxhash import xxh3_64_hexdigest


@pytest.fixture
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture
def start(monkeypatch):
    """Starts a program in a folder, as a shell or as a service manager would, and gives its ledger."""

    def start(program, folder, shell=True):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("PWD", str(folder) if shell else "/")
        monkeypatch.setattr(sys, "argv", [str(program)])
        ledger = default_path(Resource({}))
        ledger.parent.mkdir(parents=True, exist_ok=True)
        ledger.touch()
        return ledger

    return start


LAUNCHES = {
    "script": lambda link: (link / "app.py", link.parent),
    "script in a shell's folder": lambda link: ("app.py", link),
    "script in a service's folder": lambda link: ("app.py", link, False),
    "launcher in a shell's folder": lambda link: ("/usr/bin/gunicorn", link),
    "launcher in a service's folder": lambda link: ("/usr/bin/gunicorn", link, False),
}


def deploy(folder, link=None):
    folder.mkdir(parents=True)
    (folder / "app.py").touch()
    if link:
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
    return folder


def first_versions_ledger(state_directory, name, path, written):
    digest = xxh3_64_hexdigest(ascii([name, str(path)]).encode())[:8]
    ledger = state_directory / "spanbrake" / f"{name.replace('.', '_')}-{digest}.sqlite"
    ledger.parent.mkdir(parents=True, exist_ok=True)
    ledger.touch()
    os.utime(ledger, (written, written))
    return ledger


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_ledger_outlives_releases_behind_a_symlink_and_the_removal_of_old_ones(site, start, launch):
    ledgers = set()
    for name in ("spring", "summer", "autumn"):
        release = deploy(site / "releases" / name, site / "live")
        ledgers.add(start(*launch(site / "live")))
        (release / "app.py").unlink()
        release.rmdir()
    assert len(ledgers) == 1


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize(
    ("link", "folders"),
    [
        ("current", ["releases/blue", "releases/green", "releases/red"]),
        ("shop", ["shop-1.9", "shop-1.10.1", "shop-2.0"]),
        ("live", ["builds/9f2c1ab", "builds/0d41e77", "builds/c55e310"]),
    ],
)
@pytest.mark.parametrize("moved_on", [False, True])
def test_latest_ledger_of_the_first_version_is_found(
    site, start, state_directory, launch, link, folders, moved_on
):
    for written, folder in enumerate(folders[:2], 1):
        release = deploy(site / folder, site / link)
        named = ("app", release / "app.py") if launch.startswith("script") else (release.name, release)
        latest = first_versions_ledger(state_directory, *named, written)
    if moved_on:
        deploy(site / folders[2], site / link)
    assert start(*LAUNCHES[launch](site / link)) == latest


def test_one_script_has_one_ledger_by_whichever_path_it_is_started(site, start):
    script = deploy(site / "code" / "shop") / "app.py"
    (site / "bin").mkdir()
    (site / "bin" / "shop").symlink_to(script)
    assert start(site / "bin" / "shop", site) == start(script, site)


@pytest.mark.parametrize(
    "links", [{"a": "code/shop", "b": "code/billing"}, {"tenant1": "disk/tenant1", "tenant2": "disk/tenant2"}]
)
def test_different_programs_behind_symlinks_keep_their_own_ledgers(site, start, links):
    for link, folder in links.items():
        deploy(site / folder, site / link)
    assert len({start(site / link / "app.py", site) for link in links}) == 2


@pytest.mark.parametrize("has_temporary_folder", [True, False])
def test_processes_with_no_writable_home_share_a_temporary_ledger_and_say_so(
    tmp_path, monkeypatch, caplog, has_temporary_folder
):
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_temporary_folder else blocked))
    for _ in range(2):
        with closing(Regulator({}, open_default(Resource({"service.name": "shop"})))) as regulator:
            regulator.on_event("s", Cost("gpt-4o", usd=Decimal(1)))
            spent = regulator.session("s")["cost_usd"]
    where = f"in {tmp_path}/spanbrake-" if has_temporary_folder else "in memory"
    assert (spent, f"Spend is kept {where}" in caplog.text) == ("2" if has_temporary_folder else "1", True)


@pytest.mark.parametrize("folder_is", ["another user's", "open to others", "a symlink"])
def test_temporary_folder_that_is_not_private_is_left_alone(tmp_path, monkeypatch, caplog, folder_is):
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    user = os.getuid() + (folder_is == "another user's")
    monkeypatch.setattr(os, "getuid", lambda: user)
    folder = tmp_path / f"spanbrake-{user}"
    if folder_is == "a symlink":
        folder.symlink_to(tempfile.mkdtemp())
    else:
        folder.mkdir()
        folder.chmod(0o777 if folder_is == "open to others" else 0o700)
    open_default(Resource({"service.name": "shop"})).close()
    assert list(folder.iterdir()) == []
    assert f"{folder} is not private to this user). Spend is kept in memory" in caplog.text
