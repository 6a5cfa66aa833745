"""The page in a real browser: as a file from `replay --html`, and live on a sidecar."""

import re
import threading
import time
from decimal import Decimal
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from rig import ledger
from rig.programs import need
from rig.saved import chat, config, looping, pairs, save, spanbrake
from spanbrake.collector.page import saved as saved_page
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Cost, StoreUnavailableError, Usage
from spanbrake.regulator.decisions import BREAK_REASONS, KINDS, LEARNED_LIMIT
from spanbrake.regulator.history.finding_kinds import FIXES
from spanbrake.regulator.owner_keys import AGENT

pytestmark = pytest.mark.heavy

IMAGE = "<img src=x onerror=\"document.title='run'\">"
SCRIPT = "</script><script>document.title='run'</script><!-- $script #a&b=/"
TRACE_URL = "https://traces.example.com/t/{trace_id}?span={span_id}"
RULES = f"""
budgets:
  - {{name: each, per: session, usd: 0.023, overrides: {{odd: 1}}}}
  - {{name: plan, per: tenant.id, usd: 5, where: {{tenant.id: acme}}}}
page: {{trace_url: "{TRACE_URL}"}}
"""
ADMIN = "operator-secret-0123456789"
DATA = Path(__file__).parents[2] / "data"
DAY = 86400
PHONE = {"width": 360, "height": 740}
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SLOW_NAVIGATION = """{
  const listen = addEventListener.bind(window), later = setTimeout.bind(window);
  window.addEventListener = (name, handle, ...more) =>
    listen(name, name === "hashchange" ? (event) => later(handle, 150, event) : handle, ...more);
}"""
"""A click returns before its view is drawn. With this, a test that does not wait for the view fails."""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = need("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(locale="en-US", timezone_id="UTC"), []
    page.add_init_script(SLOW_NAVIGATION)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    yield page
    page.context.close()
    assert faults == []


def exported(folder, *batches, rules=RULES):
    traces, path = save(folder / "traces", *batches), folder / "page.html"
    ran = spanbrake("replay", traces, "--config", config(folder, rules), "--html", path)
    assert ran.status == 0, ran.err
    return path.as_uri()


def named(span, **names):
    return span | {"attributes": span["attributes"] + pairs(names)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Ann has the most expensive session, at $0.80, but Bob has spent $0.90 over 45 small ones."""
    names = {"tenant.id": "acme", "gen_ai.agent.name": "coder"}
    return exported(
        tmp_path_factory.mktemp("page"),
        [named(chat(f"bob-{n}", n - 3 * DAY, (10_000, 5000), user="bob"), **names) for n in range(45)],
        [chat("long", second, user="ann") for second in range(400)],
        looping(SCRIPT, name=IMAGE, user=IMAGE),
        [chat("ann", 3600), chat("odd", 1, model=IMAGE)],
    )


@pytest.fixture
def sidecar():
    rules = {
        "prices": ledger.PRICES,
        "budgets": [{"name": "plan", "per": "user", "usd": 1, "window": "month"}],
        "history": {"attributes": ["tenant.id"]},
    }
    with Sidecar(rules, "memory", environment={"SPANBRAKE_ADMIN_TOKEN": ADMIN}) as running:
        yield running


def spend(sidecar, session, usd, user="", **more):
    sidecar.regulator.on_event(session, Cost("dear", Usage(10, 5), usd=Decimal(usd)), user=user, **more)


def listed(page):
    return page.locator("#sessions li b:first-child")


def ranked(page, part="spenders"):
    return page.locator(f"#{part} .spender :is(.name, b)")


def stop_figures(page):
    return page.locator("#session > .decision .figures dd")


def address(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).fragment).items()}


def test_file_opens_on_the_money_and_needs_nothing_but_itself(page, saved):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(saved)
    expect(page.locator(".tile b")).to_have_text(["$1.72+", "$0.002", "$0.78", "2"])
    expect(ranked(page)).to_have_text(["bob", "$0.90", "ann", "$0.80", IMAGE, "$0.02", "no user", "$0.002+"])
    expect(ranked(page, "now")).to_have_text(["no user", "$0.002"])
    expect(page.locator("#stopped .name")).to_have_text(["long", SCRIPT])
    expect(page.locator("#budgets .budget").last).to_contain_text("acme18%$0.90 of $5.00")
    expect(page.locator("#findings b").first).to_have_text("Calls went on after a stop")
    expect(
        page.locator("#overview").get_by_role("button", name=re.compile("^(Raise|Credit|Lift)"))
    ).to_have_count(0)
    page.get_by_label("Period").select_option("Last 24 hours")
    expect(ranked(page).first).to_have_text("ann")
    assert asked == [saved]


def test_last_week_leaves_out_this_week_and_so_do_its_links(page, sidecar):
    spend(sidecar, "then", "0.30", "ann", time=time.time_ns() - 7 * DAY * ledger.SECOND)
    spend(sidecar, "now", "0.50", "ann")
    page.goto(sidecar.http_url)
    page.get_by_label("Period").select_option("Last week (UTC)")
    expect(page.locator("#tile-spend b")).to_have_text("$0.30")
    page.locator("#spenders").get_by_text("ann").click()
    expect(listed(page)).to_have_text(["then"])


def test_each_figure_leads_to_its_sessions(page, saved):
    for by, figure, sessions in (
        ("user", "#spenders .spender >> text=bob", 45),
        ("user", "#spenders .spender >> text=no user", 2),
        ("tenant.id", "#spenders .spender >> text=/^acme$/", 45),
        ("agent", "#spenders .spender >> text=no agent", 4),
        ("model", "#spenders .spender >> text=img", 1),
        ("user", "#tile-spend a", 49),
        ("user", "#tile-now a", 1),
        ("user", "#tile-stopped a", 2),
        ("user", "#tile-avoidable a", 2),
        ("user", "#findings .entry", 2),
        ("user", "#budgets a >> text=acme", 45),
        ("user", "#trend rect", 45),
    ):
        page.goto(f"{saved}#by={by}")
        page.locator(figure).first.click()
        expect(page.locator(".pager")).to_have_text(re.compile(f"^{sessions} sessions?$"))


def test_address_holds_the_session_the_search_and_the_filter(page, saved):
    page.goto(saved + "#view=sessions")
    page.get_by_label("Search").fill("ANN")
    expect(listed(page)).to_have_text(["ann", "long"])
    page.get_by_label("Search").fill("nobody")
    expect(page.locator(".pager")).to_have_text("No session matches.")
    page.get_by_label("Search").fill("SCRIPT")
    page.get_by_label("Sort").select_option("Lowest cost")
    page.get_by_label("Filter by decision").select_option("Loop warning")
    expect(listed(page)).to_have_text([SCRIPT])
    listed(page).click()
    page.reload()
    expect(listed(page)).to_have_text([SCRIPT])
    expect(page.locator("#session h2 bdi")).to_have_text(SCRIPT)
    shown = [page.get_by_label(name).input_value() for name in ("Search", "Filter by decision", "Sort")]
    assert shown == ["SCRIPT", "loop_warn", "cheap"]
    page.go_back()
    expect(page.locator("#session h2 bdi")).to_have_text("long")


def test_span_text_stays_text_and_each_decision_follows_its_step(page, saved):
    page.goto(saved)
    page.locator("#stopped .name").last.click()
    expect(page.locator("#timeline .dot.tool")).to_have_text([IMAGE] * 10)
    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == ("spanbrake", 0, 2)
    expect(page.locator(".pin")).to_have_count(2)
    cards = page.locator("#timeline tr:has(.decision)")
    expect(cards.locator(".title")).to_have_text(
        ["1Loop warningRepeating a tool call", "2Circuit breakRepeating a tool call"]
    )
    # The fourth identical call that finds nothing is warned of, and the sixth breaks.
    assert cards.evaluate_all("rows => rows.map(row => row.previousSibling.firstChild.textContent)") == [
        "8",
        "12",
    ]
    page.locator(".pin text").first.click()
    expect(cards.last).to_be_in_viewport()


def test_stop_keeps_its_step_time_and_cost_and_shows_what_was_spent_since(page, saved):
    page.goto(saved + "#session=long")
    expect(stop_figures(page)).to_have_text(["12", "00:00:11", "$0.024", "$0.78"])
    expect(page.locator("#timeline .decision.stop")).to_contain_text("at step 12 · 00:00:11")
    expect(page.locator("#timeline .note")).to_contain_text("Steps 1 to 144 are counted")
    expect(page.locator("#timeline tr:has(.dot) td:first-child").last).to_have_text("400")
    dropped, kept = (
        [tuple(map(float, point.split(","))) for point in page.locator(line).get_attribute("points").split()]
        for line in (".dropped", ".curve")
    )
    zero, dollar = dropped[0][1], (dropped[0][1] - kept[-1][1]) / 0.8
    assert [(zero - y) / dollar for _, y in (*dropped, kept[0])] == pytest.approx([0, 0.024, 0.288, 0.288])
    assert (
        page.locator(".pin.stop polyline").get_attribute("points").split()[-1].startswith(f"{dropped[1][0]},")
    )


def test_failing_tools_have_rows_when_they_have_no_spans(page, tmp_path):
    capture = DATA / "captures/otel-openai-v2-2.4b0-default-loop"
    spanbrake("replay", *capture.glob("*.jsonl*"), "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri() + "#session=sess-order-001")
    steps = page.locator("#timeline tr:has(.dot)")
    expect(steps.locator("td:first-child")).to_have_text([str(number) for number in range(1, 14)])
    expect(steps.locator(".dot")).to_contain_text(["gpt-4o-mini", "lookup_order"] * 6 + ["gpt-4o-mini"])
    expect(steps.locator(".dot.failed")).to_have_text(["lookup_order"] * 6)


def test_trace_id_is_copied_and_opens_in_the_configured_backend(page, saved):
    trace, span = map(chat("ann", 3600).get, ("traceId", "spanId"))
    page.goto(f"{saved}#session={trace}")
    expect(page.locator("#session h2 bdi")).to_have_text("ann")
    for name in ("Open the trace", "acme-1"):
        target = page.locator("#session").get_by_role("link", name=name)
        expect(target).to_have_attribute("href", TRACE_URL.format(trace_id=trace, span_id=span))
        expect(target).to_have_attribute("rel", "noreferrer")
    page.get_by_role("button", name="Copy").click()
    page.get_by_label("Search").press("ControlOrMeta+v")
    expect(page.get_by_label("Search")).to_have_value(trace)
    expect(listed(page)).to_have_text(["ann"])


def test_an_unpriced_call_is_not_shown_as_free(page, saved):
    page.goto(saved + "#session=odd")
    expect(page.locator("#timeline")).to_contain_text("unknown")
    expect(page.locator("#session")).to_contain_text("The cost leaves out 1 call with no known price")


def test_a_call_that_timed_out_is_not_shown_as_free(page, sidecar):
    sidecar.regulator.on_event("slow", Cost("gpt-4o", guess=Usage(40_000, 10_000), error="ReadTimeout"))
    page.goto(f"{sidecar.http_url}/#session=slow")
    expect(page.locator("#timeline")).to_contain_text("$0.20 estimated")


def test_dark_mode_follows_the_system(page, saved):
    page.goto(saved)
    for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 18, 24)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_every_view_and_decision_card_fits_a_phone(page, saved):
    page.set_viewport_size(PHONE)
    page.goto(saved)
    for shown, then in (
        ("#trend svg", "#tile-stopped a"),
        ("#sessions li", "#sessions li:last-child"),
        ("#timeline .decision", ".back"),
        ("#sessions li", "#to-overview"),
    ):
        expect(page.locator(shown).last).to_be_visible()
        edges = page.locator(".decision, .card, .tile, li, td").evaluate_all(
            "all => all.map(each => each.getBoundingClientRect().left + each.scrollWidth)"
        )
        assert max(*edges, page.evaluate("document.documentElement.scrollWidth")) <= PHONE["width"]
        page.locator(then).click()


def test_keyboard_can_skip_the_list(page, saved):
    page.goto(saved + "#session=long")
    expect(listed(page)).to_have_count(49)
    page.get_by_label("Sort").focus()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Skip the list")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#session").get_by_role("link", name="ann")).to_be_focused()


def test_every_kind_reason_and_finding_has_plain_words(page, saved):
    page.goto(saved)
    assert set(page.evaluate("Object.keys(KINDS)")) == set(KINDS) - {"continue"}
    assert set(page.evaluate("Object.keys(REASONS)")) >= {*BREAK_REASONS, LEARNED_LIMIT}
    assert set(page.evaluate("Object.keys(FINDINGS)")) == set(FIXES)


@pytest.mark.parametrize(
    ("case", "reason"),
    [("same-answer-loop", "Repeating a reply"), ("subagent-recursion", "Delegating in a loop")],
)
def test_loops_with_no_repeated_tool_call_read_plainly(page, tmp_path, case, reason):
    spanbrake("replay", DATA / "stops" / case / "traces.jsonl", "--html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("#stopped .account", has_text=reason).get_by_role("link").click()
    card = page.locator("#session > .decision")
    expect(card.locator(".title")).to_have_text(f"Circuit break{reason}")
    assert "_" not in card.inner_text()


def test_learned_limit_reads_plainly(page, tmp_path):
    usual = [chat(f"usual-{run}", 600 * run + step) for run in range(150) for step in range(3)]
    page.goto(
        exported(tmp_path, usual, [chat("far", 2 * DAY + n) for n in range(90)], rules="") + "#session=far"
    )
    card = page.locator("#timeline .decision")
    expect(card.locator(".title")).to_have_text("1Budget alertFar beyond this agent's usual runs")
    expect(card.locator(".facts")).to_contain_text(re.compile(r"limit[\d,]+ (calls|tokens).*quantile\d+%"))


def test_an_overfull_file_keeps_the_most_expensive_and_those_with_decisions(page, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_page, "MAX_SESSIONS", 1)
    calls = [chat(name, tokens=(tokens, 0)) for name, tokens in (("a", 90_000), ("b", 80_000), ("c", 1))]
    page.goto(exported(tmp_path, calls, looping("stuck"), rules=""))
    expect(page.locator("#tile-spend b")).to_have_text("$0.19")
    page.locator("#to-sessions").click()
    expect(listed(page)).to_have_text(["a", "stuck"])
    expect(page.locator(".pager")).to_contain_text("The cheapest sessions were not searched")
    expect(page.locator("#status")).to_contain_text("less 2 cheaper sessions")


def test_file_of_no_calls_says_so(page, tmp_path):
    page.goto(exported(tmp_path, [chat("s") | {"attributes": []}]))
    expect(page.locator("#spenders")).to_have_text("These files hold no model calls.")


def test_an_input_is_never_overwritten_by_the_page(tmp_path):
    traces = save(tmp_path / "traces", [chat("s")])
    assert "is also an input" in spanbrake("replay", traces, "--html", traces).err
    assert "No such file" in spanbrake("replay", traces, "--html", tmp_path / "gone/page.html").err


def test_live_page_asks_for_the_token_and_then_follows_the_ledger(page):
    token, cost = "sender-secret-0123456789", Cost(IMAGE, Usage(10, 5), usd=Decimal("0.25"))
    with Sidecar(None, "memory", environment={"SPANBRAKE_TOKEN": token}) as sidecar:
        policy = page.goto(sidecar.http_url).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        for given, part, then in (
            ("wrong", "#refusal", "refused"),
            (token, "#spenders", "Nothing was spent"),
        ):
            page.get_by_label("Token", exact=True).fill(given)
            page.keyboard.press("Enter")
            expect(page.locator(part)).to_contain_text(then)
        sidecar.regulator.on_event(SCRIPT, cost)
        page.locator("#spenders .spender").click()
        expect(page.locator("#session h2 bdi")).to_have_text(SCRIPT)
        sidecar.regulator.on_event(SCRIPT, cost)
        expect(page.locator("#session .figures dd").first).to_have_text("$0.50")
        assert token not in page.url
        page.get_by_role("button", name="Stop").click()
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("start the sidecar with SPANBRAKE_ADMIN_TOKEN")
    expect(page.locator("#status")).to_contain_text("Cannot read the sidecar")


def test_live_page_names_the_top_spender_and_finds_sessions_beyond_those_it_lists(page, sidecar):
    now, names = time.time_ns(), {"tenant.id": "acme", AGENT: "coder"}
    old = now - 3 * DAY * 10**9
    sidecar.regulator.ingest(
        [
            ledger.call(1, trace=n, time=old, tokens=5, session=f"s-{n}", user="bob", names=names)
            for n in range(1, 251)
        ]
        + [
            ledger.call(1, trace=n, time=now, tokens=9, session=f"s-1{n}", user=f"u{n}")
            for n in range(251, 401)
        ]
    )
    asked = []
    page.on("request", lambda request: asked.append(parse_qs(urlsplit(request.url).query)))
    page.goto(sidecar.http_url)
    expect(page.locator("#spenders .spender").first).to_have_text("bob250 calls48%$0.13")
    expect(page.locator("#tile-now")).to_contain_text("$0.14 since")
    for by, top in (("tenant.id", "acme"), ("agent", "coder"), ("model", "dear")):
        page.get_by_label("Group by").get_by_text(by).click()
        expect(page.locator("#spenders .name", has_text=re.compile(f"^{top}$"))).to_be_visible()
    page.get_by_label("Period").select_option("Last 24 hours")
    expect(page.locator("#tile-spend b")).to_have_text("$0.14")

    page.goto(sidecar.http_url + "#by=tenant.id")
    page.locator("#spenders").get_by_text("acme").click()
    for shown in ("1 to 100 of 250", "101 to 200 of 250"):
        expect(page.locator(".pager span")).to_have_text(shown)
        page.get_by_role("link", name="Next").click()
    expect(listed(page)).to_have_count(50)
    page.get_by_label("Remove the filter: tenant.id acme").click()
    page.get_by_label("Search").fill("s-125")
    expect(listed(page)).to_have_text(["s-125", *(f"s-{n}" for n in range(1251, 1260))])
    assert max(int(query["limit"][0]) for query in asked if "limit" in query) == 100


def confirm(page, action, amount=None, token=None):
    page.get_by_role("button", name=action).click()
    if amount is not None:
        page.locator("#amount").fill(amount)
    if token:
        page.get_by_label("Admin token").fill(token)
    page.locator("#confirm").click()


def test_operator_stops_lifts_raises_and_credits(page, sidecar):
    regulator, row = sidecar.regulator, page.locator("#budgets .account")
    spend(sidecar, "s", "0.9", "ann@example.com")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(sidecar.http_url + "#session=s")
    confirm(page, "Stop s", token="wrong")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed: an operator call needs")
    assert regulator.decide("s").kind == "continue"
    page.get_by_label("Admin token").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page.locator("#session > .decision .title")).to_have_text("Circuit breakStopped by an operator")
    assert regulator.decide("s").reason == "stopped_by_operator"

    page.locator("#to-overview").click()
    confirm(page, "Lift s")
    expect(page.locator("#stopped")).to_contain_text("No session is stopped")
    confirm(page, "Raise ann@example.com in plan", "-4")
    expect(page.get_by_role("alert")).to_contain_text(
        "Nothing was changed: limit must be a number of dollars"
    )
    page.get_by_role("button", name="Cancel").click()
    confirm(page, "Raise ann@example.com in plan", "$4")
    expect(row).to_contain_text("22%$0.90 of $4.00")
    confirm(page, "Credit ann@example.com in plan", "5")
    expect(row).to_contain_text("10%$0.90 of $9.00 · with $5.00 credit")
    confirm(page, "Raise ann@example.com in plan", "")
    expect(row).to_contain_text("$0.90 of $6.00")
    changes = sorted((entry.action, entry.amount, entry.by) for entry in regulator.audit())
    expected = [("credit", "5"), ("lift", ""), ("limit", ""), ("limit", "4"), ("stop", "")]
    assert changes == [(*change, "page") for change in expected]
    kept = page.evaluate(
        "JSON.stringify([sessionStorage, localStorage, [...document.forms[1]].map(each => each.value)])"
    )
    assert ADMIN not in "".join([*asked, page.url, page.content(), kept])


def test_credit_that_is_sent_again_after_a_lost_reply_counts_once(page, sidecar):
    spend(sidecar, "s", "0.9", "ann")
    page.route("**/admin/credit", lambda route: (route.fetch(), route.abort()), times=1)
    page.goto(sidecar.http_url)
    confirm(page, "Credit ann in plan", "5", ADMIN)
    expect(page.get_by_role("alert")).to_contain_text("not confirmed")
    page.locator("#confirm").click()
    expect(page.locator("#change")).to_be_hidden()
    assert sidecar.regulator.budgets("plan", "ann")[0].credit == 5


def test_link_to_a_running_trace_follows_it_to_its_session(page, sidecar):
    now, trace = time.time_ns(), f"{7:032x}"
    sidecar.regulator.ingest([ledger.call(1, 2, trace=7, time=now)])
    page.goto(f"{sidecar.http_url}#session={trace}")
    expect(page.locator("#session")).to_contain_text("a trace that names no session")
    sidecar.regulator.ingest([ledger.span(2, trace=7, time=now, session="named late")])
    expect(page.locator("#session h2 bdi")).to_have_text("named late")
    assert address(page) == {"session": "named late"}


def test_only_a_sessions_own_stop_is_shown_and_no_alert_hides_it(page, sidecar):
    spend(sidecar, "early", "0.5", "ann")
    spend(sidecar, "late", "0.512345678", "ann")
    sidecar.regulator.stop("lifted")
    sidecar.regulator.lift("lifted")
    sidecar.regulator.reconfigure(
        {"budgets": [{"name": "plan", "per": "user", "usd": 1, "window": "month", "alert_at": [0.1]}]}
    )
    spend(sidecar, "lifted", "0.2", "bob")
    page.goto(sidecar.http_url + "#session=early")
    expect(page.locator("#sessions li")).to_have_text(
        ["late$0.51ann · 1 callStopped", "early$0.50ann · 1 call", "lifted$0.20bob · 1 callStopped earlier"]
    )
    expect(page.locator("#session .decision")).to_have_text(re.compile("^Other sessions have since filled"))
    listed(page).last.click()
    expect(page.locator("#session > .decision strong")).to_have_text(["Circuit break", "Budget alert"])
    listed(page).first.click()
    expect(page.locator("#session h2 bdi")).to_have_text("late")
    expect(page.locator("#session > .decision")).to_contain_text("has used $1.01 of $1.00")
    assert not re.search(r"\.\d{5}", page.locator("#session").inner_text())
    page.locator("#to-overview").click()
    expect(page.locator("#stopped .name")).to_have_text(["late"])


def test_hung_sidecar_shows_as_such_with_the_lists_true_age(page, sidecar, monkeypatch):
    """The session goes on being read, and only the list hangs."""
    spend(sidecar, "s", "0.1")
    page.clock.install()
    page.goto(sidecar.http_url + "#session=s")
    expect(page.locator("#status")).to_contain_text("Live · read")
    hung, release, read = threading.Event(), threading.Event(), sidecar.regulator.sessions
    monkeypatch.setattr(
        sidecar.regulator,
        "sessions",
        lambda *page, **more: (hung.set(), release.wait(60), read(*page, **more))[2],
    )
    try:
        while not hung.wait(0.1):
            page.clock.fast_forward(1000)
        page.clock.fast_forward(40_000)
        waiting = r"^The sidecar has not answered for 4\d s\. The figures are [4-9]\d s old\.$"
        expect(page.locator("#status")).to_have_text(re.compile(waiting))
    finally:
        release.set()
    expect(page.locator("#status")).to_have_text(re.compile(r"^Read [4-9]\d s ago"))
    page.clock.fast_forward(61_000)
    expect(page.locator("#status")).to_contain_text("Live · read")


def test_typing_starts_no_search_while_an_earlier_one_runs(page, sidecar, monkeypatch):
    spend(sidecar, "abc", "0.1")
    searched, release, find = [], threading.Event(), sidecar.regulator.find_sessions

    def slowly(query, *rows, **options):
        searched.append(query.text)
        release.wait(60)
        return find(query, *rows, **options)

    monkeypatch.setattr(sidecar.regulator, "find_sessions", slowly)
    page.clock.install()
    try:
        with page.expect_request(re.compile("q=x")):
            page.goto(sidecar.http_url + "#q=x")
        for text in ("a", "ab", "abc"):
            page.get_by_label("Search").fill(text)
            page.clock.run_for(600)
    finally:
        release.set()
    expect(listed(page)).to_have_text(["abc"])
    assert set(searched) == {"x", "abc"}


def test_one_sessions_details_never_stand_under_anothers_address(page, sidecar, monkeypatch):
    for name in ("first", "slow", "broken"):
        spend(sidecar, name, "0.1")
    release, read, pane = threading.Event(), sidecar.regulator.session, page.locator("#session")

    def session(id, **options):
        if id == "broken":
            raise StoreUnavailableError("the store is away")
        release.wait(60 if id == "slow" else 0)
        return read(id, **options)

    monkeypatch.setattr(sidecar.regulator, "session", session)
    page.goto(sidecar.http_url + "#session=first")
    expect(pane.locator("h2")).to_have_text("first")
    try:
        for id, shown in (
            ("slow", "Loading…"),
            ("broken", "This cannot be read: the store is away; try again."),
        ):
            listed(page).get_by_text(id).click()
            expect(pane).to_have_text(shown)
    finally:
        release.set()
    page.goto(sidecar.http_url + "#session=gone")
    expect(pane.locator(".notice")).to_have_text('There is no session or trace "gone" here.')
