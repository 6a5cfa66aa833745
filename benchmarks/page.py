"""How soon the page names the top spender, and finds their sessions, in real Chromium."""

import argparse
import shutil
import statistics
import time

from month_of_sessions import TOP_SPENDER, filled
from playwright.sync_api import Browser, sync_playwright
from serving import running_sidecar


def visit(browser: Browser, url: str) -> tuple[float, float]:
    """Seconds from opening the page to the top spender's name, and from a click on it to their sessions."""
    with browser.new_page() as page:
        began = time.monotonic()
        page.goto(url)
        top = page.locator("#spenders .spender:first-child", has_text=TOP_SPENDER)
        top.wait_for()
        named = time.monotonic() - began
        page.locator("#status:not(:has-text('Loading'))").wait_for()
        began = time.monotonic()
        top.click()
        page.locator("#sessions li", has_text=TOP_SPENDER).first.wait_for()
        return named, time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=5000)
    parser.add_argument("--store", help="An empty store's URL. By default, a new SQLite file.")
    given = parser.parse_args()
    with (
        filled(given.sessions, given.users, given.store) as config,
        running_sidecar(config) as (_, port),
        sync_playwright() as driver,
    ):
        offline = ["--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        visits = [visit(browser, f"http://127.0.0.1:{port}") for _ in range(5)]
    for name, seconds in zip(
        ("top spender named", "their sessions listed"), zip(*visits, strict=True), strict=True
    ):
        print(f"{name}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s of 5")


if __name__ == "__main__":
    main()
