from decimal import Decimal

import pytest
from playwright.sync_api import expect, sync_playwright
from rig.programs import need
from rig.saved import chat, config, looping, save, spanbrake
from spanbrake.collector.page import document
from spanbrake.collector.page.document import render
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Cost, Usage

IMAGE = "<img src=x onerror=\"document.title='run'\">"
SCRIPT = "</script><script>document.title='run'</script><!-- $script #a&b=/"
CAP = "budgets: [{name: each, per: session, usd: 0.5}]"
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    page.context.close()
    assert faults == []


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    long = [chat("long", second, user="ann") for second in range(400)]
    traces = save(
        folder / "traces", long, looping(SCRIPT, name=IMAGE), [chat("calm", 900), chat("odd", 1, model=IMAGE)]
    )
    ran = spanbrake(
        "replay", traces, "--config", config(folder, CAP), "--html", folder / "page.html", "--json"
    )
    return (folder / "page.html").as_uri(), ran.json


def listed(page):
    return page.locator("#sessions a > b:first-child")


def test_file_needs_nothing_but_itself(page, saved):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(saved[0])
    expect(page.locator("#totals dd")).to_have_text(["$0.82+", "4", "2", "412", "618K"])
    assert asked == [saved[0]]


def test_sessions_sort_filter_and_search(page, saved):
    page.goto(saved[0])
    expect(listed(page)).to_have_text(["long", SCRIPT, "calm", "odd"])
    page.get_by_label("Sort").select_option("Lowest cost")
    expect(listed(page)).to_have_text(["odd", "calm", SCRIPT, "long"])
    for kind, found in (
        ("loop_warn", [SCRIPT]),
        ("continue", ["odd", "calm"]),
        ("stopped", [SCRIPT, "long"]),
    ):
        page.get_by_label("Filter by decision").select_option(kind)
        expect(listed(page)).to_have_text(found)
    page.get_by_label("Search").fill("ANN")
    expect(listed(page)).to_have_text(["long"])
    page.get_by_label("Search").fill("nobody")
    expect(page.locator("#more")).to_have_text("No session matches.")


def test_span_text_stays_text_and_each_decision_follows_its_step(page, saved):
    page.goto(saved[0])
    listed(page).nth(1).click()
    page.reload()
    expect(page.locator("#session h2 bdi")).to_have_text(SCRIPT)
    expect(page.locator("#timeline .dot.tool")).to_have_text([IMAGE] * 10)
    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == (
        "spanbrake sessions",
        0,
        2,
    )
    decisions = saved[1]["sessions"][1]["decisions"]
    expect(page.locator(".pin")).to_have_count(len(decisions))
    for decision, row in zip(decisions, page.locator("#timeline tr:has(.decision)").all(), strict=True):
        assert row.evaluate("row => row.previousSibling.title").endswith(decision["span_id"])
        expect(row).to_contain_text(decision["suggestion"])
        expect(row.locator("dt")).to_have_text(list(decision["evidence"]))


def test_curve_starts_at_what_the_dropped_steps_cost_and_crosses_the_cap_at_the_break(page, saved):
    page.goto(saved[0])
    kept = len(saved[1]["sessions"][0]["steps"])
    expect(page.locator("#timeline h3")).to_contain_text(f"{400 - kept} earlier steps")
    points = [
        tuple(map(float, point.split(",")))
        for point in page.locator(".curve").get_attribute("points").split()
    ]
    zero = float(page.locator(".grid").first.get_attribute("y1"))
    cap = float(page.locator(".cap line").get_attribute("y1"))
    usd = [0.5 * (zero - y) / (zero - cap) for _, y in points]
    assert (usd[0], usd[-1]) == pytest.approx((0.002 * (400 - kept), 0.8))
    crossing = next(x for (x, _), spent in zip(points, usd, strict=True) if spent > 0.501)
    assert float(page.locator(".pin circle").get_attribute("cx")) == pytest.approx(crossing)
    page.locator(".pin text").click()
    expect(page.locator("#timeline .decision")).to_be_in_viewport()


def test_an_unpriced_call_is_not_shown_as_free(page, saved):
    page.goto(saved[0] + "#session=odd")
    expect(page.locator("#timeline")).to_contain_text("unknown")
    expect(page.locator("#session")).to_contain_text("The cost leaves out 1 unpriced call")


def test_dark_mode_follows_the_system(page, saved):
    page.goto(saved[0])
    for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 18, 24)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_ten_thousand_sessions_are_searchable_but_few_are_drawn(page, saved, tmp_path):
    calm = saved[1]["sessions"][2]
    sessions = [calm | {"id": f"s-{number}"} for number in range(10_000)]
    (path := tmp_path / "many.html").write_text(render(saved[1] | {"sessions": sessions}), encoding="utf-8")
    page.goto(path.as_uri())
    expect(page.locator("#more")).to_have_text("100 of 10,000 sessions")
    page.evaluate("document.getElementById('more').scrollIntoView()")
    expect(listed(page)).to_have_count(200)
    page.get_by_label("Search").fill("s-9999")
    expect(listed(page)).to_have_text(["s-9999"])


def test_an_overfull_page_keeps_the_most_expensive_and_those_with_decisions(
    page, saved, tmp_path, monkeypatch
):
    monkeypatch.setattr(document, "MAX_SESSIONS", 1)
    long, stuck, calm, odd = saved[1]["sessions"]
    (path := tmp_path / "few.html").write_text(
        render(saved[1] | {"sessions": [calm, odd, stuck, long]}), "utf-8"
    )
    page.goto(path.as_uri())
    expect(listed(page)).to_have_text([SCRIPT, "calm"])
    expect(page.locator("#status")).to_contain_text("less 2 cheaper sessions")


def test_an_input_is_never_overwritten_by_the_page(tmp_path):
    traces = save(tmp_path / "traces", [chat("s")])
    assert "is also an input" in spanbrake("replay", traces, "--html", traces).err
    assert "No such file" in spanbrake("replay", traces, "--html", tmp_path / "gone/page.html").err


def test_live_page_asks_for_the_token_and_then_follows_the_ledger(page, monkeypatch):
    monkeypatch.setenv("SPANBRAKE_TOKEN", token := "sender-secret-0123456789")
    cost = Cost(IMAGE, Usage(10, 5), usd=Decimal("0.25"))
    with Sidecar(None, "memory") as sidecar:
        policy = page.goto(sidecar.http_url).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#refusal")).to_contain_text("refused")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#session")).to_contain_text("No sessions yet")
        for total in ("$0.25", "$0.50"):
            sidecar.regulator.on_event(SCRIPT, cost)
            expect(page.locator("#session .figures dd").first).to_have_text(total)
            expect(page.locator("#totals dd").first).to_have_text(total)
        expect(page.locator("#session h2 bdi")).to_have_text(SCRIPT)
        assert token not in page.url
    expect(page.locator("#status")).to_contain_text("Cannot read the sidecar")
