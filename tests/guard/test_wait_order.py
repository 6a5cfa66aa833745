"""A large call that waits among small ones. Output costs $10 a million, so the cap of $1 buys 100,000."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from rig.guarded import Bench, ask, served
from rig.ledger import Clock, store_url
from rig.programs import wait_for
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard.waiting import Wait
from spanbrake.regulator import CallRequest, Cost, Regulator, Usage
from spanbrake.regulator.budgets import wait_order
from spanbrake.regulator.budgets.call_plan import CallPlan

CONFIG = {
    "prices": {"gpt-5": {"input": 0, "output": 10}},
    "budgets": [{"name": "cap", "per": "user", "usd": 1}],
}
NO_LIMIT = {"limit_output_below": 16_384, "longest_output_tokens": 128_000}
DEGRADES = {"on_exceed": "degrade_model", "degrade_to": {"gpt-5": "gpt-5-nano"}}
MAY_BE_LOWERED = {"limit_output_below": 16_384, "min_output_tokens": 4096}


class Callers:
    """Calls that each have a name, and ask again as the guard would."""

    def __init__(self, store="memory", config=CONFIG):
        self.clock, self._began = Clock(), {}
        self.regulator, self._seconds = Regulator(config, store, clock=self.clock), 0

    def pass_time(self, seconds):
        self.clock.advance(seconds)
        self._seconds += seconds

    def ask(self, name, tokens, **more):
        """The names of the calls in its way, or "" once it is admitted, or else "refused"."""
        waited = self._seconds - self._began.setdefault(name, self._seconds)
        fields = {"model": "gpt-5", "user": "u", "may_wait": True, "waited": waited} | more
        found = self.regulator.check(
            CallRequest(input_tokens=0, max_output_tokens=tokens, reservation=name * 32, **fields)
        )
        return "" if found.reservation else "".join(sorted(each[0] for each in found.wait_for)) or "refused"

    def keep_asking(self, name, tokens, **more):
        """Ask, and ask again two seconds later."""
        self.ask(name, tokens, **more)
        self.pass_time(2)
        return self.ask(name, tokens, **more)

    def end(self, name):
        self.regulator.release(name * 32)


def large_call_waits(store="memory"):
    """`a` holds 30,000 tokens, and `f` has waited for 80,000 for two seconds."""
    calls = Callers(store)
    assert (calls.ask("a", 30_000), calls.keep_asking("f", 80_000)) == ("", "a")
    return calls


@pytest.mark.parametrize("on_disk", [False, True])
def test_later_call_waits_if_it_would_keep_out_one_that_has_waited_longer(on_disk, tmp_path):
    calls = large_call_waits(f"sqlite:///{tmp_path}/ledger" if on_disk else "memory")
    assert calls.ask("b", 30_000) == "a"
    calls.end("a")
    assert (calls.ask("b", 30_000), calls.ask("f", 80_000), calls.ask("b", 30_000)) == ("f", "", "f")
    calls.end("f")
    assert calls.ask("b", 30_000) == ""


def test_later_calls_go_first_within_the_room_that_the_waiting_one_does_not_need():
    calls = large_call_waits()
    assert [calls.ask(name, 10_000) for name in "bcd"] == ["", "", "a"]
    calls.end("a")
    assert calls.ask("f", 80_000) == ""


def test_call_that_waits_for_another_key_or_cannot_wait_is_not_held_back():
    calls = large_call_waits()
    assert (calls.ask("b", 30_000, user="v"), calls.ask("c", 30_000, may_wait=False)) == ("", "")


def test_call_that_has_stopped_asking_holds_back_others_for_three_seconds():
    calls = large_call_waits()
    calls.pass_time(2)
    assert calls.ask("b", 30_000) == "a"
    calls.pass_time(1)
    assert calls.ask("b", 30_000) == ""


def test_longest_wait_goes_first_though_a_later_call_asks_more_often():
    calls = large_call_waits()
    calls.ask("e", 80_000)
    for _ in range(3):
        calls.pass_time(1)
        assert (calls.ask("f", 80_000), calls.ask("e", 80_000)) == ("a", "a")
    calls.end("a")
    assert (calls.ask("e", 80_000), calls.ask("f", 80_000)) == ("f", "")


def test_call_that_is_refused_holds_back_no_other():
    calls = large_call_waits()
    calls.regulator.settle("a" * 32, Cost("gpt-5", Usage(0, 30_000)))
    assert (calls.ask("f", 80_000), calls.ask("b", 1000)) == ("refused", "")


def test_call_that_waits_for_another_of_unknown_size_keeps_only_the_room_that_it_needs():
    calls = Callers(config=CONFIG | {"prices": {"gpt-5": {"input": 10, "output": 10}}})
    assert calls.ask("a", 1000, unknown_size=True) == ""
    assert (calls.keep_asking("f", 1000, unknown_size=True), calls.ask("b", 1000)) == ("a", "")
    calls.end("a")
    assert (calls.ask("e", 1000, unknown_size=True), calls.ask("f", 1000, unknown_size=True)) == ("b", "")


def test_call_to_a_model_with_no_price_keeps_only_its_reservation():
    # 4,096 tokens cost $0.3072 at the assumed price.
    calls, unpriced = Callers(), {"model": "unpriced", "longest_output_tokens": 16_384}
    assert (calls.ask("a", 80_000), calls.keep_asking("f", None, **unpriced)) == ("", "a")
    assert calls.ask("b", 1000) == ""


def test_first_call_to_a_deployment_keeps_room_for_its_longest_answer():
    # 128,000 tokens cost $9.60 at the assumed price.
    calls = Callers(config=CONFIG | {"budgets": [{"name": "cap", "per": "user", "usd": 5}]})
    first = {"model": "support", "deployment": True, **NO_LIMIT}
    assert (calls.ask("a", 1000), calls.keep_asking("f", None, **first)) == ("", "a")
    assert calls.ask("b", 1000) == "a"


def test_later_calls_leave_room_beside_a_call_that_is_overdue():
    calls = Callers()
    calls.regulator.settle(
        calls.regulator.check(CallRequest(model="gpt-5", input_tokens=0, user="u")).reservation,
        Cost("gpt-5", Usage(0, 81_000)),
    )
    assert calls.ask("d", 3000) == ""
    calls.pass_time(311)
    # Of 19,000 tokens, `d` keeps 3,000. So `f` needs all the others.
    assert (calls.ask("a", 1000), calls.keep_asking("f", None, **NO_LIMIT)) == ("", "a")
    assert calls.ask("b", 1000) == "a"


def test_call_that_alone_holds_too_much_for_a_long_answer_is_the_only_one_in_the_way():
    calls = Callers()
    assert (calls.ask("a", 128_000, **MAY_BE_LOWERED), calls.ask("b", 1000)) == ("", "")
    assert calls.ask("f", 60_000) == "a"  # It holds 52,048.


@pytest.mark.parametrize(
    ("model", "tokens", "budget"),
    [
        ("unpriced", 8000, {}),
        ("gpt-5", 60_000, DEGRADES),
    ],
)
def test_call_waits_for_the_room_that_is_held_for_a_long_answer(model, tokens, budget):
    # Either call may cost $0.60, beside the $0.52048 that is held.
    calls = Callers(config=CONFIG | {"budgets": [CONFIG["budgets"][0] | budget]})
    assert (calls.ask("a", 128_000, **MAY_BE_LOWERED), calls.ask("f", tokens, model=model)) == ("", "a")


def test_longest_wait_keeps_its_room_under_a_budget_that_degrades():
    calls = Callers(config=CONFIG | {"budgets": [CONFIG["budgets"][0] | DEGRADES]})
    assert (calls.ask("a", 128_000, **MAY_BE_LOWERED), calls.keep_asking("f", 90_000)) == ("", "a")
    assert calls.ask("b", 128_000, **MAY_BE_LOWERED) == "a"


def under_two_budgets():
    return Callers(
        config=CONFIG | {"budgets": [*CONFIG["budgets"], {"name": "all", "per": "global", "usd": 2}]}
    )


def test_call_keeps_its_room_under_one_budget_while_it_waits_under_another():
    calls = under_two_budgets()
    assert (calls.ask("a", 30_000), calls.keep_asking("f", 80_000)) == ("", "a")
    calls.end("a")
    assert (calls.ask("c", 70_000, user="v"), calls.ask("d", 60_000, user="w")) == ("", "")
    for _ in range(4):
        calls.pass_time(1)
        assert calls.ask("f", 80_000) == "cd"
    calls.end("c")
    # The budget of all users has room for both, but that of this user has not.
    assert (calls.ask("b", 30_000), calls.ask("f", 80_000)) == ("f", "")


def test_calls_that_began_together_do_not_wait_for_each_other():
    calls = under_two_budgets()
    for name, tokens, user in [("a", 30_000, "u"), ("c", 70_000, "v"), ("d", 15_000, "w")]:
        assert calls.ask(name, tokens, user=user) == ""
    for _ in range(3):
        assert all([calls.ask("e", 80_000), calls.ask("f", 90_000)])
        calls.pass_time(1)
    for name in "acd":
        calls.end(name)
    assert (calls.ask("f", 90_000), calls.ask("e", 80_000)) == ("e", "")


def test_wait_is_noted_though_another_replica_charges_the_account_meanwhile(tmp_path, monkeypatch):
    with store_url("valkey", tmp_path) as store:
        calls, note_wait = Callers(store), CallPlan.note_wait
        other = Regulator(CONFIG, store, clock=calls.clock)
        charges = [partial(other.on_event, session, Cost("gpt-5", Usage(0, 1)), user="u") for session in "st"]
        charges.pop()()
        monkeypatch.setattr(
            CallPlan, "note_wait", lambda plan: (note_wait(plan), charges and charges.pop()())
        )
        calls.ask("a", 30_000)
        assert (calls.ask("f", 80_000, waited=2), calls.ask("b", 30_000)) == ("a", "a")


def test_call_inside_a_streams_loop_does_not_yield_to_one_that_waits_for_that_stream(model, monkeypatch):
    calls = Callers()
    client = Bench(model, calls.regulator).client("chat")
    pauses, pause = [], Wait.pause
    with ask(client, "chat", limit=30_000, model="gpt-5", stream=True) as stream:
        next(stream)
        assert calls.keep_asking("f", 75_000)
        assert calls.ask("b", 20_000) == ""
        monkeypatch.setattr(Wait, "pause", lambda *given: pauses.append(pause(*given)))
        ask(client, "chat", limit=10_000, model="gpt-5")
    assert (pauses, len(model.requests)) == ([None], 2)


@pytest.mark.parametrize("kind", ["processor", "sidecar"])
def test_guarded_call_gets_through_a_steady_flow_of_smaller_ones(model, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(wait_order, "_SHORTEST_WAIT", 0.01)
    brake, held = RegulatorSpanProcessor(CONFIG | {"store": f"sqlite:///{tmp_path}/ledger"}), []

    def hand_over():
        """The next small call begins before the last one ends, unless it is told to wait."""
        small = CallRequest(model="gpt-5", input_tokens=0, max_output_tokens=24_000, user="u", may_wait=True)
        held.append(brake.regulator.check(small).reservation)
        if len(held) > 1 and held[-2]:
            brake.regulator.release(held[-2])

    hand_over()
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        url = stack.enter_context(served(brake.regulator)) if kind == "sidecar" else None
        client = Bench(model, brake.regulator, url).client("chat")
        large = pool.submit(ask, client, "chat", limit=80_000, model="gpt-5")
        try:
            wait_for(lambda: hand_over() or large.done())
        finally:
            brake.regulator.release(held[-1] or "0" * 32)
    assert (large.exception(), len(model.requests), None in held) == (None, 1, True)
    brake.shutdown()
