"""How soon the page names the top spender, and finds their sessions, in real Chromium."""

import argparse
import random
import shutil
import statistics
import tempfile
import time
from contextlib import closing
from itertools import islice

from playwright.sync_api import Browser, sync_playwright
from sidecar import running_sidecar
from spanbrake.regulator import Cost, Observation, Regulator, Usage

_SECOND = 10**9
_DAYS = 29
_MODELS = ("gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5")
_TOP = "top-spender"
_CONFIG = {"budgets": [{"name": "plan", "per": "user", "usd": 10_000, "window": "month"}]}


def fill(regulator: Regulator, sessions: int, users: int) -> None:
    """Sessions of one call, spread over a month. One in fifty is the top spender's, and is cheap."""
    rng, now = random.Random(1), time.time_ns()

    def call(number: int) -> Observation:
        start = now - _DAYS * 86400 * _SECOND * (sessions - number) // sessions
        user, tokens = (f"user-{rng.randrange(users)}", 4000) if number % 50 else (_TOP, 2000)
        ids, names = (
            (f"{number + 1:032x}", f"{number + 1:016x}", ""),
            {"session": f"s-{number}", "user": user},
        )
        cost = Cost(rng.choice(_MODELS), Usage(tokens + rng.randrange(1000), 200))
        return Observation(*ids, start, start + _SECOND, names, service="shop", cost=cost)

    calls = map(call, range(sessions))
    while batch := list(islice(calls, 500)):
        regulator.ingest(batch)
    regulator.sweep()


def visit(browser: Browser, url: str) -> tuple[float, float]:
    """Seconds from opening the page to the top spender's name, and from a click on it to their sessions."""
    with browser.new_page() as page:
        began = time.monotonic()
        page.goto(url)
        top = page.locator("#spenders .spender:first-child", has_text=_TOP)
        top.wait_for()
        named = time.monotonic() - began
        page.locator("#status:not(:has-text('Loading'))").wait_for()
        began = time.monotonic()
        top.click()
        page.locator("#sessions li", has_text=_TOP).first.wait_for()
        return named, time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=5000)
    parser.add_argument("--store", help="An empty store's URL. By default, a new SQLite file.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = _CONFIG | {"store": given.store or f"sqlite:///{folder}/ledger.sqlite"}
        with closing(Regulator(config)) as regulator:
            fill(regulator, given.sessions, given.users)
        with running_sidecar(False, config) as (_, port), sync_playwright() as driver:
            offline = ["--disable-background-networking", "--disable-component-update"]
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
            visits = [visit(browser, f"http://127.0.0.1:{port}") for _ in range(5)]
    for name, seconds in zip(
        ("top spender named", "their sessions listed"), zip(*visits, strict=True), strict=True
    ):
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s of 5")


if __name__ == "__main__":
    main()
