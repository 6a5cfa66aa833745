"""Calls that Codex and Gemini CLI begin and never report. The records have the real programs' shapes."""

from decimal import Decimal
from functools import partial
from itertools import permutations

import pytest
from rig.ledger import NOON, SECOND, STORES, Clock, store_url
from spanbrake.collector.replay import open_replay
from spanbrake.regulator import Regulator, load_config
from spanbrake.semconv import RawLog, Reader

CONFIG = {"prices": {"acme": {"input": 100, "output": 100}}, "budgets": [{"name": "cap", "usd": 100}]}


class Codex:
    name, prefix, scope, id_key = "codex", "codex.", "codex_otel.log_only", "conversation.id"

    def record(self, second, event, more, session="s"):
        attributes = {"event.name": self.prefix + event, self.id_key: session, "model": "acme", **more}
        resource = {"service.name": self.name}
        return RawLog("", "", "", NOON + int(second * SECOND), attributes, resource, scope=self.scope)

    def request(self, second, session="s"):
        more = {"duration_ms": "27", "http.response.status_code": 200, "endpoint": "/responses"}
        return self.record(second, "api_request", more, session)

    def answer(self, second, tokens):
        return self.record(second, "sse_event", {"event.kind": "response.completed", **self.counts(tokens)})

    def refusal(self, second):
        more = {"event.kind": "response.completed", "error.message": "You've hit your usage limit."}
        return self.record(second, "sse_event", more)

    def transcript(self, second, tokens, **more):
        name = f"spanbrake.transcript.{self.name}.call"
        attributes = {"event.name": name, "session.id": "s", "model": "acme", **self.counts(tokens)}
        return RawLog("", "", name, NOON + int(second * SECOND), attributes | more, {})

    def counts(self, tokens):
        return {"input_token_count": tokens - 100, "output_token_count": 100}


class CodexOnWebSocket(Codex):
    def request(self, second, session="s"):
        return self.record(second, "websocket_request", {"duration_ms": "0", "success": "true"}, session)


class GeminiCli(Codex):
    name, prefix, scope, id_key = "gemini-cli", "gemini_cli.", "gemini-cli", "session.id"

    def request(self, second, session="s", role="main", **more):
        return self.record(second, "api_request", {"role": role, **more}, session)

    def answer(self, second, tokens, role="main", took=0.5, **more):
        more |= {"role": role, "duration_ms": int(took * 1000), **self.counts(tokens)}
        return self.record(second, "api_response", more)

    def refusal(self, second):
        return self.record(second, "api_error", {"role": "main", "status_code": 429, "duration_ms": 500})


CODEX, GEMINI = Codex(), GeminiCli()
every_agent = pytest.mark.parametrize(
    "agent", [CODEX, CodexOnWebSocket(), GEMINI], ids=lambda agent: type(agent).__name__
)


class Ledger:
    """A thousand tokens cost $0.10."""

    def __init__(self, store="memory", **config):
        self.clock, self.reader = Clock(NOON + 100 * SECOND), Reader()
        self.regulator = Regulator(CONFIG | config, store, clock=self.clock)

    def take(self, *records):
        for record in records:
            self.regulator.ingest(self.reader.logs([record]))
        return self.spend()

    def wait(self, seconds):
        self.clock.advance(seconds)
        self.regulator.sweep()
        return self.spend()

    def take_batch(self, records):
        self.regulator.ingest(self.reader.logs(records))
        return self.spend()

    def spend(self):
        """The calls, their cost and their estimates, of which the budget must have had the sum."""
        if not (session := self.regulator.session("s")):
            return (0, 0, 0)
        cost, estimate = Decimal(session["cost_usd"]), Decimal(session["estimated_usd"])
        assert sum(each.spent for each in self.regulator.budgets()) == cost + estimate
        return session["llm_calls"], float(cost), float(estimate)


def interrupted(agent):
    """The second of three calls is never answered."""
    first = [agent.request(0), agent.answer(1, 1000)]
    return [*first, agent.request(10), agent.request(20), agent.answer(21, 3000)]


@every_agent
def test_interrupted_call_is_estimated_once_by_the_call_before_it(agent):
    ledger, records = Ledger(), interrupted(agent)
    assert ledger.take(*records[:3]) == (1, 0.1, 0)  # It may still be under way.
    assert ledger.take(*records[3:]) == (3, 0.4, 0.1)
    assert ledger.take_batch(records) == (3, 0.4, 0.1)
    assert ledger.take(agent.transcript(1.01, 1000), agent.transcript(21.01, 3000)) == (3, 0.4, 0.1)


@every_agent
def test_interrupted_call_is_estimated_once_in_any_order(agent):
    first, answer, *rest = interrupted(agent)
    for order in permutations([first, *rest]):
        assert Ledger().take(answer, *order) == Ledger().take_batch([*order, answer]) == (3, 0.4, 0.1)


@every_agent
@pytest.mark.parametrize("kind", STORES)
def test_last_call_of_a_conversation_is_estimated_after_ten_minutes(agent, kind, tmp_path):
    with store_url(kind, tmp_path) as url:
        ledger, records = Ledger(url), interrupted(agent)
        ledger.take(*records[:3])
        assert ledger.wait(560) == (1, 0.1, 0)
        assert ledger.wait(60) == ledger.wait(600) == ledger.take(*records[:3]) == (2, 0.1, 0.1)
        assert ledger.take(agent.request(2000), agent.answer(2001, 3000)) == (3, 0.4, 0.1)
        ledger.regulator.close()


@every_agent
def test_call_under_way_is_not_estimated_because_the_agents_clock_is_behind(agent):
    ledger = Ledger()
    ledger.wait(3600)
    ledger.take(*interrupted(agent)[:3])
    assert ledger.wait(560) == (1, 0.1, 0)
    assert ledger.wait(60) == ledger.take(agent.request(700)) == ledger.wait(60) == (2, 0.1, 0.1)


@every_agent
def test_slow_answer_takes_the_place_of_its_estimate(agent):
    ledger = Ledger()
    ledger.take(*interrupted(agent)[:3])
    assert ledger.wait(1200) == (2, 0.1, 0.1)
    assert ledger.take(agent.answer(1300, 2000)) == ledger.wait(1200) == (2, 0.3, 0)


@every_agent
def test_request_outlasts_its_sidecar(agent, tmp_path):
    url, records = f"sqlite:///{tmp_path}/ledger.sqlite", interrupted(agent)
    for record in records:
        spend = (ledger := Ledger(url)).take(record)
        ledger.regulator.close()
    assert spend == (3, 0.4, 0.1)


def test_another_application_on_the_store_leaves_a_request_to_its_own_budgets(tmp_path):
    ledger = Ledger(url := f"sqlite:///{tmp_path}/ledger.sqlite")
    ledger.take(*interrupted(CODEX)[:3])
    ledger.wait(100)
    ledger.regulator.close()
    ledger.clock.advance(600)
    other = Regulator({"budgets": [{"name": "other", "usd": 1}]}, url, clock=ledger.clock)
    other.sweep()
    assert other.session("s")["llm_calls"] == 1
    other.close()
    ledger.regulator = Regulator(CONFIG, url, clock=ledger.clock)
    assert ledger.wait(1) == (2, 0.1, 0.1)
    ledger.regulator.close()


@pytest.mark.parametrize(("goes_on_for", "estimate"), [(500, "0"), (700, "0.1")])
def test_replay_estimates_a_last_call_only_if_the_recording_goes_on(goes_on_for, estimate):
    records = [CODEX.request(goes_on_for, "other"), *interrupted(CODEX)[:3]]
    with open_replay(load_config(CONFIG), 0) as replay:
        replay.run(Reader().logs(records))
        summary = replay.summary()
    assert (summary["totals"]["estimated_usd"], summary["dialects"]) == (estimate, {"Codex": 1})


@every_agent
def test_interrupted_first_call_has_the_assumed_size(agent):
    # 8,000 tokens in, and at most the six that 27 ms allow out.
    calls, _, estimate = Ledger().take(agent.request(0), agent.request(10))
    assert (calls, estimate) == (1, 0.8006 if agent is CODEX else 0.8001)


@every_agent
def test_answered_calls_get_no_estimate_in_any_order(agent):
    records = [agent.request(0), agent.answer(1, 1000), agent.transcript(1.01, 1000)]
    for order in permutations([*records, agent.request(10), agent.answer(11, 2000)]):
        assert Ledger().take(*order) == Ledger().take_batch(order) == (2, 0.3, 0)


@every_agent
def test_transcript_takes_the_place_of_the_estimate_for_a_lost_answer(agent):
    ledger = Ledger()
    ledger.take(*interrupted(agent))
    assert ledger.take(agent.transcript(15, 2000)) == (3, 0.6, 0)
    assert ledger.take(*interrupted(agent), agent.answer(14.99, 2000)) == (3, 0.6, 0)


@every_agent
@pytest.mark.parametrize(("sessions", "cost"), [("30d", "0.6"), ("12h", "0.4")])
def test_transcript_of_days_later_replaces_an_estimate_unless_that_has_expired(agent, sessions, cost):
    ledger = Ledger(retention={"sessions": sessions})
    ledger.take(*interrupted(agent))
    ledger.wait(3 * 86400)
    ledger.regulator.ingest(ledger.reader.logs([agent.transcript(15, 2000)]))
    totals = ledger.regulator.spend()["totals"]
    assert (totals["llm_calls"], totals["cost_usd"]) == (3, cost)


@every_agent
def test_requests_that_come_long_after_their_answers_get_no_estimate(agent):
    ledger = Ledger()
    ledger.take(*(agent.answer(2 * number + 1, 1000) for number in range(40)))
    assert ledger.take(agent.request(0), agent.request(2)) == (40, 4, 0)


@every_agent
def test_refused_request_and_another_conversations_request_give_no_estimate(agent):
    records = [agent.request(0), agent.refusal(1), agent.request(2), agent.request(3, "other")]
    assert Ledger().take(*records, agent.answer(4, 1000))[1:] == (0.1, 0)


@pytest.mark.parametrize(
    "more",
    [
        {"endpoint": "/responses", "http.response.status_code": 429, "error.message": "http 429"},
        {"endpoint": "/models", "http.response.status_code": 200},
    ],
)
def test_codex_request_that_opens_no_stream_is_no_call(more):
    records = [CODEX.record(0, "api_request", more), CODEX.request(1), CODEX.answer(2, 1000)]
    assert Ledger().take(*records) == (1, 0.1, 0)


@pytest.mark.parametrize(
    ("cause", "after", "estimate"),
    [
        ("Transport error: network error", 0.1, 0.1),
        ("stream closed before response.completed", 0.1, 0.1),
        ("idle timeout waiting for websocket", 5, 0.1),
        ("websocket closed by server before response.completed", 1, 0.1),
        ("websocket closed by server before response.completed", 0.1, 0),
        ("WebSocket protocol error: Connection reset without closing handshake", 1, 0.1),
        ("The server is overloaded.", 1, 0),
    ],
)
def test_codex_stream_that_breaks_is_estimated_unless_it_was_turned_down(cause, after, estimate):
    more = {"event.kind": "response.completed", "error.message": f"stream disconnected: {cause}"}
    records = [*interrupted(CODEX), CODEX.record(10 + after, "sse_event", more)]
    assert Ledger().take_batch(records)[1:] == Ledger().take(*records)[1:] == (0.4, estimate)


@pytest.mark.parametrize(
    ("event", "more"),
    [
        ("api_error", {"error": "exception AbortError: This operation was aborted sending request"}),
        ("api_error", {"error": "terminated"}),
        ("loop_detected", {"loop_type": "consecutive_identical_tool_calls"}),
    ],
)
def test_gemini_call_that_ends_with_no_counts_is_estimated_once(event, more):
    ended, records = GEMINI.record(10.3, event, {"duration_ms": 300, **more}), interrupted(GEMINI)
    assert Ledger().take(*records[:3], ended, *records[3:]) == (3, 0.4, 0.1)
    assert Ledger().take(*records, ended) == (3, 0.4, 0.1)


def test_geminis_auxiliary_calls_neither_end_a_call_nor_answer_for_one():
    router = [GEMINI.request(15, role="utility_router"), GEMINI.answer(16, 500, "utility_router")]
    ledger, records = Ledger(), interrupted(GEMINI)
    assert ledger.take(*records[:3], *router) == (2, 0.15, 0)
    assert ledger.take(*records[3:]) == (4, 0.45, 0.1)


def test_gemini_call_that_is_interrupted_to_quit_is_estimated():
    ledger = Ledger()
    about, leave = (GEMINI.record(15, "slash_command", {"command": each}) for each in ("about", "quit"))
    assert ledger.take(*interrupted(GEMINI)[:3], about) == (1, 0.1, 0)
    assert ledger.take(leave) == (2, 0.1, 0.1)


def test_calls_of_two_geminis_in_one_conversation_get_no_estimate():
    records = [GEMINI.request(0), GEMINI.request(5), GEMINI.answer(6, 1000), GEMINI.answer(9, 2000, took=9)]
    assert Ledger().take(*records) == (2, 0.3, 0)


def of_sub_agent(id, turn):
    return {"role": "subagent", "prompt_id": f"{id}#{turn}"}


def test_calls_of_two_codexes_in_one_conversation_keep_no_estimate():
    records = [CODEX.request(0), CODEX.request(2), CODEX.answer(5, 1000), CODEX.request(6)]
    records += [CODEX.answer(8, 2000), CODEX.answer(9, 3000)]
    for order in list(permutations(records))[::7]:
        ledger = Ledger()
        assert ledger.take(*order) == ledger.wait(1200) == (3, 0.6, 0)


def test_spare_answer_withdraws_only_the_latest_estimate():
    ledger, records = Ledger(), interrupted(CODEX)
    ledger.take(*records[:4], CODEX.request(20.5))
    assert ledger.take(records[4], CODEX.answer(22, 2000)) == (4, 0.6, 0.1)


def test_answer_whose_request_is_late_or_long_after_leaves_an_earlier_estimate():
    ledger = Ledger()
    ledger.take(*interrupted(CODEX), CODEX.request(25), CODEX.answer(26, 6000))
    assert ledger.take(CODEX.answer(31, 2000), CODEX.request(30)) == (5, 1.2, 0.1)
    assert ledger.take(CODEX.answer(700, 4000)) == (6, 1.6, 0.1)
    assert ledger.take(CODEX.transcript(41, 5000)) == (7, 2.1, 0.1)


def test_geminis_sub_agents_run_side_by_side_and_each_has_its_own_estimate():
    ledger, a, b = Ledger(), partial(of_sub_agent, "a"), partial(of_sub_agent, "b")
    ledger.take(
        GEMINI.request(0), GEMINI.answer(1, 1000), GEMINI.request(2, **a(0)), GEMINI.request(3, **b(0))
    )
    assert ledger.take(GEMINI.answer(4, 2000, **b(0)), GEMINI.request(5, **b(1))) == (2, 0.3, 0)
    assert ledger.take(GEMINI.answer(6, 4000, **a(0)), GEMINI.request(7, **a(1))) == (3, 0.7, 0)
    assert ledger.take(GEMINI.request(20), GEMINI.answer(21, 1000)) == (4, 0.8, 0)
    assert ledger.wait(600) == (6, 0.8, 0.6)
    assert ledger.take(GEMINI.transcript(8, 5000, role="subagent", prompt_id="a")) == (6, 1.3, 0.2)


def test_geminis_sub_agents_whose_ids_begin_with_their_callers_prompt_are_told_apart():
    a, b = (of_sub_agent(f"s########0-investigator-{id}", 0) for id in "ab")
    ledger = Ledger()
    ledger.take(GEMINI.request(0, **a), GEMINI.request(0.01, **b))
    ledger.take(GEMINI.answer(4, 1000, took=4, **a), GEMINI.answer(5, 2000, took=4.99, **b))
    assert ledger.wait(700) == (2, 0.3, 0)


@every_agent
def test_long_conversation_that_is_sent_again_has_each_estimate_once(agent):
    records = []
    for call in range(60):
        records += [agent.request(call), *([agent.answer(call + 0.6, 1000)] if call % 10 != 5 else [])]
    ledger = Ledger()
    assert ledger.take(*records) == ledger.take(*records) == ledger.take_batch(records) == (60, 5.4, 0.6)
    assert ledger.wait(700) == (60, 5.4, 0.6)


def test_stream_that_gemini_cli_leaves_is_estimated_by_its_own_model_and_the_previous_calls_size():
    ledger = Ledger(prices=CONFIG["prices"] | {"large": {"input": 1000, "cache_read": 100, "output": 2000}})
    ledger.take(GEMINI.answer(1, 1000, cached_content_token_count=800, thoughts_token_count=400))
    ledger.take(GEMINI.request(2, model="large"), GEMINI.answer(3, 200, "utility_router"))
    other = GEMINI.record(3.5, "api_response", {"role": "main", **GEMINI.counts(200)}, "other")
    ledger.regulator.ingest(ledger.reader.logs([other]))
    left = GEMINI.record(4, "loop_detected", {"loop_type": "consecutive_identical_tool_calls", "model": ""})
    # 100 fresh tokens cost $0.10, 800 from the cache $0.08, and 500 of output $1.
    ledger.regulator.ingest(ledger.reader.logs([left]))
    session = ledger.regulator.session("s")
    assert (session["unmetered_calls"], session["estimated_usd"]) == (1, "1.18")
