"""A large call that waits among small ones. Output costs $10 a million, so the cap of $1 buys 100,000."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from rig.guarded import Bench, ask, served
from rig.ledger import Clock
from rig.programs import wait_for
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.regulator import CallRequest, Regulator
from spanbrake.regulator.budgets import wait_order

CONFIG = {
    "prices": {"gpt-5": {"input": 0, "output": 10}},
    "budgets": [{"name": "cap", "per": "user", "usd": 1}],
}


class Callers:
    """Calls that each have a name, and ask again as the guard would."""

    def __init__(self, store="memory"):
        self.clock, self._began = Clock(), {}
        self.regulator, self._seconds = Regulator(CONFIG, store, clock=self.clock), 0

    def pass_time(self, seconds):
        self.clock.advance(seconds)
        self._seconds += seconds

    def ask(self, name, tokens, **more):
        """The names of the calls in its way, or "" once it is admitted."""
        waited = self._seconds - self._began.setdefault(name, self._seconds)
        fields = {"user": "u", "may_wait": True, "waited": waited, "reservation": name * 32} | more
        found = self.regulator.check(
            CallRequest(model="gpt-5", input_tokens=0, max_output_tokens=tokens, **fields)
        )
        assert found.reservation or found.wait_for
        return "".join(sorted(each[0] for each in found.wait_for))

    def end(self, name):
        self.regulator.release(name * 32)


def large_call_waits(store="memory"):
    """`a` holds 30,000 tokens, and `f` has waited for 80,000 for two seconds."""
    calls = Callers(store)
    assert (calls.ask("a", 30_000), calls.ask("f", 80_000)) == ("", "a")
    calls.pass_time(2)
    assert calls.ask("f", 80_000) == "a"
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
    assert [calls.ask(name, 10_000) for name in "bcd"] == ["", "", "abc"]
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
