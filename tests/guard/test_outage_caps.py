"""Which caps an unchecked call counts against. Every call reserves and costs $0.10."""

from contextlib import ExitStack

import pytest
from rig.guarded import HELLO, PRICES, ask, plain_client, served
from rig.model import Reply, Tool
from rig.programs import free_port
from spanbrake.guard import BrakeError, allowance, guard, guarded_call
from spanbrake.regulator import Regulator

TENANTS = {"name": "plan", "per": "tenant.id", "usd": 1}


class Server:
    """One process with many callers, and a sidecar that can be stopped."""

    def __init__(self, model, stack):
        self.model, self._stack, self._port = model, stack, free_port()
        self.url, self._client = f"http://127.0.0.1:{self._port}", plain_client(model, "chat")

    def start(self, *budgets, **config):
        prices = PRICES | {"other": PRICES["dime"], "dear": {"input": 0, "output": 100_000}}
        self.regulator = Regulator({"prices": prices, "budgets": list(budgets), **config})
        return self.resume()

    def resume(self):
        self._stack.enter_context(served(self.regulator, self._port))
        return self

    def stop(self):
        self._stack.close()

    def refusal(self, session, tenant=None, model="dime", **options):
        options.setdefault("attributes", {"tenant.id": tenant} if tenant else {})
        try:
            ask(guard(self._client, self.url, session=session, **options), "chat", model=model)
        except BrakeError as error:
            return error.decision.reason
        return None

    def sent(self, times, *caller, **options):
        return [self.refusal(*caller, **options) for _ in range(times)].count(None)


@pytest.fixture
def server(model):
    model.script(lambda _: Reply("Hi", input_tokens=1, output_tokens=100))
    with ExitStack() as stack:
        yield Server(model, stack)


def test_tenant_keeps_its_room_though_a_nearly_spent_one_called_last(server):
    server.start(TENANTS)
    assert (server.sent(1, "a", "healthy"), server.sent(9, "b", "spent")) == (1, 9)
    server.stop()
    assert (server.sent(12, "a", "healthy"), server.sent(12, "b", "spent")) == (9, 1)


def test_call_that_was_too_dear_for_a_shared_cap_stops_no_cheaper_one(server):
    server.start({"name": "all", "usd": 1, "per": "global"})
    assert (server.refusal("a"), server.refusal("b", model="dear")) == (None, "cost_cap_reached")
    server.stop()
    assert (server.sent(3, "b", model="dear"), server.sent(12, "a")) == (0, 9)


def test_spent_tenant_stays_refused_in_a_new_session_and_a_new_tenant_has_the_whole_cap(server):
    server.start(TENANTS)
    assert (server.sent(11, "a", "spent"), server.sent(1, "b", "healthy")) == (10, 1)
    server.stop()
    assert server.refusal("c", "spent") == "regulator_unreachable"
    assert (server.sent(6, "d", "new"), server.sent(6, "e", "new")) == (6, 4)


@pytest.mark.parametrize("budgets", [[TENANTS], []])
def test_operators_stop_stands_until_the_brake_says_that_it_was_lifted(server, budgets):
    server.start(*budgets).regulator.stop("a")
    assert (server.refusal("a", "acme"), server.refusal("b", "acme")) == ("stopped_by_operator", None)
    server.stop()
    assert (server.refusal("a", "acme"), server.refusal("b", "acme")) == ("stopped_by_operator", None)
    assert server.refusal("a", "acme", offline_calls=5) == "stopped_by_operator"
    server.resume().regulator.lift("a")
    assert server.refusal("a", "acme") is None
    server.stop()
    assert server.refusal("a", "acme") is None


def test_stop_that_a_settlement_told_of_stands(server):
    server.start()
    with guarded_call(server.url, "dime", input_tokens=1, session="a"):
        server.regulator.stop("a")
    server.stop()
    assert server.refusal("a") == "stopped_by_operator"


def test_key_that_was_refused_allows_only_priced_calls_that_fit(server):
    """$0.05 is left, which would pay for the call to `small`."""
    assert server.start(TENANTS | {"usd": "0.25"}).sent(1, "b", "other", model="small") == 1
    assert server.sent(3, "a", "acme") == 2
    server.stop()
    assert [server.sent(1, "c", "acme", model=model) for model in ("dime", "big", "small")] == [0, 0, 1]


def test_call_counts_against_every_budget_that_covers_it(server):
    runs = {"name": "run", "per": ["tenant.id", "session"], "calls": 3}
    assert server.start(runs, {"name": "all", "per": "global", "usd": "0.8"}).sent(1, "a", "x") == 1
    server.stop()
    assert [server.sent(4, session, "x") for session in "abcd"] == [2, 3, 2, 0]


def test_budget_with_a_filter_holds_only_the_calls_that_match_though_none_had(server):
    server.start(TENANTS | {"usd": "0.3", "where": {"tenant.id": "free-*"}})
    assert server.sent(1, "a", "paid") == 1
    server.stop()
    assert server.sent(25, "a", "paid") == 25
    assert server.sent(5, "b", "free-1") == 3


def test_model_is_known_by_the_name_that_the_brake_gave_it(server):
    """The provider serves `other` as `dime`."""
    server.model.script(lambda _: Reply("Hi", input_tokens=1, output_tokens=100, model="dime"))
    server.start(TENANTS | {"usd": "0.3", "where": {"model": "dime"}})
    assert server.sent(2, "a", "acme", model="other") == 2
    server.stop()
    assert (server.sent(5, "a", "acme", model="other"), server.sent(5, "b", "new", model="other")) == (1, 3)


def test_call_that_names_no_tenant_has_that_of_its_session(server):
    assert server.start(TENANTS).sent(8, "a", "acme") == 8
    server.stop()
    assert (server.sent(5, "a"), server.sent(1, "b", "acme")) == (2, 0)
    assert (server.sent(6, "c"), server.sent(6, "d")) == (6, 4)


def test_session_is_read_from_the_attribute_that_only_the_sidecars_config_names(server):
    server.start({"name": "run", "calls": 3}, identity={"session": ["chat"]})
    assert server.sent(1, "", attributes={"chat": "a"}) == 1
    server.stop()
    assert [server.sent(5, "", attributes={"chat": chat}) for chat in "ab"] == [2, 3]


def test_run_with_no_name_stays_one_session(server):
    assert server.start({"name": "run", "calls": 3}).sent(1, "a") == 1
    server.stop()
    server.model.script(lambda _: Reply(tools=[Tool("look", {})], input_tokens=1, output_tokens=100))
    client, messages = guard(plain_client(server.model, "chat"), server.url), list(HELLO)
    tools = [{"type": "function", "function": {"name": "look"}}]
    for _ in range(3):
        said = ask(client, "chat", messages, model="dime", tools=tools).choices[0].message
        messages += [said.to_dict(), {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "No"}]
    with pytest.raises(BrakeError, match="regulator_unreachable"):
        ask(client, "chat", messages, model="dime", tools=tools)


def test_spent_budget_that_degrades_allows_only_its_cheaper_model(server):
    degrades = {"usd": "0.2", "on_exceed": "degrade_model", "degrade_to": {"dime": "small"}}
    assert server.start(TENANTS | degrades).sent(3, "a", "acme") == 3
    server.stop()
    assert (server.sent(1, "a", "acme"), server.sent(25, "a", "acme", model="small")) == (0, 25)


def test_new_sessions_do_not_make_the_guard_forget_a_tenant(server, monkeypatch):
    monkeypatch.setattr(allowance, "_REMEMBERED", 3)
    assert server.start(TENANTS, {"name": "run", "calls": 100}).sent(9, "a", "acme") == 9
    assert [server.sent(1, session, "other") for session in "bcdef"] == [1] * 5
    server.stop()
    assert server.sent(5, "g", "acme") == 1
