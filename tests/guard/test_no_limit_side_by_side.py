"""Requests with no output limit that run side by side. Output costs $10 a million, so $1 buys 100,000."""

import asyncio
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from functools import partial

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from rig.guarded import Bench, ask, served, usd
from rig.model import Reply
from rig.programs import wait_for
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, guarded_call, waiting
from spanbrake.regulator import CallRequest, Cost, Regulator, Usage

PRICES = {name: {"input": 0, "output": 10} for name in ("gpt-4o", "gpt-5", "other")} | {"free": {"input": 0}}


def config(cap):
    return {"prices": PRICES, "budgets": [{"name": "cap", "per": "user", "usd": cap}]}


def capped(cap=1, store="memory"):
    return Regulator(config(cap), store)


def limit_of(request):
    return request.body.get("max_completion_tokens") or request.body.get("max_tokens")


def unlimited(client, model="gpt-5", **more):
    return ask(client, "chat", limit=openai.omit, model=model, **more)


def as_the_guard_asks(longest=128_000, **more):
    fields = {"model": "gpt-5", "limit_output_below": 16_384, "longest_output_tokens": longest}
    return CallRequest(input_tokens=0, session="s", user="u", **fields | {"may_wait": True} | more)


@pytest.fixture(params=["threads", "asyncio", "sidecar", "sqlite"])
def fan_out(request, model, waits, tmp_path, monkeypatch):
    """Makes calls at once on a $1 cap. None is answered until each is sent or waits. Gives the refusals."""
    monkeypatch.setattr(waiting, "_IDLE_SECONDS", 30)  # A loop that is only slow must not count as blocked.
    store = f"sqlite:///{tmp_path}/ledger.sqlite" if request.param == "sqlite" else "memory"
    regulator, all_in = capped(store=store), threading.Event()

    def answer(calls):
        try:
            wait_for(lambda: len(model.requests) + len(waits) >= calls)
        finally:
            all_in.set()

    async def on_tasks(bench, name, calls):
        async with bench.client("chat", True) as client:
            asking = [unlimited(client, name) for _ in range(calls)]
            return await asyncio.gather(asyncio.to_thread(answer, calls), *asking, return_exceptions=True)

    def run(name, calls, tokens):
        model.script(
            lambda sent: Reply(
                f"Answer {sent.number}.", output_tokens=min(tokens, limit_of(sent) or tokens), hold=all_in
            )
        )
        with ExitStack() as stack:
            url = stack.enter_context(served(regulator)) if request.param == "sidecar" else None
            bench = Bench(model, regulator, url)
            if request.param == "asyncio":
                ends = asyncio.run(on_tasks(bench, name, calls))
            else:
                client, pool = bench.client("chat"), stack.enter_context(ThreadPoolExecutor(calls))
                ends = [pool.submit(unlimited, client, name) for _ in range(calls)]
                answer(calls)
                ends = [end.exception() for end in ends]
        return bench, [BrakeError.find(end).decision.reason for end in ends if isinstance(end, Exception)]

    return run


def test_long_answers_of_a_model_whose_longest_is_held_stay_under_the_cap(fan_out):
    bench, refused = fan_out("gpt-4o", 24, 16_384)
    # Six whole answers leave $0.01696, which is less than 4,096 tokens.
    assert (bench.money, refused) == (usd("0.98304"), ["cost_cap_reached"] * 18)
    assert [limit_of(sent) for sent in bench.model.requests] == [None] * 6


def test_long_answers_pass_the_cap_by_one_call_at_most(fan_out):
    bench, refused = fan_out("gpt-5", 24, 60_000)
    # The first holds 4,096 and a quarter of the other 95,904, and leaves 71,928. The next gets 4,096 and a
    # quarter of 67,832, and leaves 50,874. Three more get 16,384 each.
    limits = sorted(limit_of(sent) or 0 for sent in bench.model.requests)
    assert limits == [0, 16_384, 16_384, 16_384, 21_054]
    assert (bench.money, len(refused)) == (usd("1.30206"), 19)


@pytest.mark.parametrize("name", ["gpt-4o", "gpt-5"])
def test_wide_fan_out_of_short_answers_is_neither_refused_nor_cut(fan_out, name):
    bench, refused = fan_out(name, 40, 200)
    assert (bench.money, refused, bench.session["decisions"]) == (usd("0.08"), [], [])
    assert min(limit_of(sent) or 16_384 for sent in bench.model.requests) == 16_384
    assert bench.regulator.decide("s").kind == "continue"


@pytest.mark.parametrize("kind", [Regulator, RegulatorSpanProcessor])
def test_long_answers_of_an_azure_deployment_pass_the_cap_by_one_call_at_most(model, waits, tmp_path, kind):
    brake, all_in = kind(config(1) | {"store": f"sqlite:///{tmp_path}/ledger"}), threading.Event()
    bench = Bench(model, getattr(brake, "regulator", brake))
    client = bench.client("chat", base_url=f"{model.anthropic_url}/openai/deployments/support")
    model.script(
        Reply("Hi.", model="gpt-5", output_tokens=0),
        lambda sent: Reply(
            f"Answer {sent.number}.", model="gpt-5", output_tokens=limit_of(sent) or 60_000, hold=all_in
        ),
    )
    ask(client, "chat", model="support")
    with ThreadPoolExecutor(24) as pool:
        for _ in range(24):
            pool.submit(unlimited, client, "support")
        try:
            wait_for(lambda: len(model.requests) + len(waits) == 25)
        finally:
            all_in.set()
    assert bench.money == usd("1.25536")  # One answer of 60,000 tokens, and four of 16,384.


@pytest.mark.parametrize(("answered_by", "then_at_once"), [("gpt-5", 5), ("unlisted", 3)])
def test_first_call_to_a_deployment_runs_alone_since_its_price_is_unknown(answered_by, then_at_once):
    regulator, request = capped(), as_the_guard_asks(model="support", deployment=True)
    first = regulator.check(request)
    assert (first.max_output_tokens, regulator.check(request).wait_for) == (None, (first.reservation[:12],))
    regulator.settle(first.reservation, Cost(answered_by, Usage(0, 1)))
    assert sum(bool(regulator.check(request).reservation) for _ in range(9)) == then_at_once


def test_first_calls_to_a_deployment_run_side_by_side_if_their_longest_answers_fit():
    # 128,000 tokens cost $9.60 at the assumed price.
    regulator, request = capped(30), as_the_guard_asks(model="support", deployment=True)
    assert sum(bool(regulator.check(request).reservation) for _ in range(9)) == 3


@pytest.mark.parametrize("kind", [Regulator, RegulatorSpanProcessor])
def test_deployment_that_never_answers_is_estimated_at_the_price_of_its_model(model, tmp_path, kind):
    brake = kind(config(1) | {"store": f"sqlite:///{tmp_path}/ledger"})
    bench = Bench(model, getattr(brake, "regulator", brake))
    client = bench.client("chat", max_retries=0, base_url=f"{model.anthropic_url}/openai/deployments/support")
    model.script(Reply("Hi.", model="gpt-5", output_tokens=0), Reply("Timed out.", status=504))
    ask(client, "chat", model="support")
    with pytest.raises(openai.InternalServerError):
        ask(client, "chat", model="support", limit=1000)
    assert (bench.money, bench.session["estimated_usd"]) == (usd("0.01"), "0.01")


def test_model_that_takes_no_limit_holds_a_long_answer(fan_out):
    bench, refused = fan_out("other", 12, 16_384)
    assert (bench.money, len(refused)) == (usd("0.98304"), 6)
    assert [limit_of(sent) for sent in bench.model.requests] == [None] * 6


@pytest.mark.parametrize(("name", "at_once"), [("other", 6), ("unpriced", 3), ("free", 20)])
def test_calls_to_a_model_that_takes_no_limit_run_side_by_side(model, waits, name, at_once):
    # Each holds 16,384 tokens. With no price, it holds 4,096 at $75 a million.
    client, hold = Bench(model, capped()).client("chat"), threading.Event()
    model.script(lambda sent: Reply(f"Answer {sent.number}.", hold=hold))
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(unlimited, client, name) for _ in range(20)]
        wait_for(lambda: len(model.requests) + len(waits) == 20)
        sent = len(model.requests)
        hold.set()
    assert (sent, [call.exception() for call in calls]) == (at_once, [None] * 20)


def test_free_model_does_not_wait_for_room_that_it_does_not_need():
    regulator = capped("0.2")
    for _ in range(2):
        regulator.check(as_the_guard_asks(may_wait=False))
    assert regulator.check(as_the_guard_asks(model="free")).reservation


@pytest.mark.parametrize("name", ["gpt-5", "other"])
def test_calls_far_from_the_cap_are_sent_at_once_as_they_are(model, name, waits):
    client = Bench(model, capped(100)).client("chat")
    for stream in [unlimited(client, name, stream=True) for _ in range(20)]:
        list(stream)
    assert ([limit_of(sent) for sent in model.requests], waits) == ([None] * 20, set())


@pytest.mark.parametrize("opened_by", ["one thread", "a pool", "tasks"])
def test_streams_that_are_all_opened_before_any_is_read_go_ahead(model, opened_by, monkeypatch):
    monkeypatch.setattr(waiting, "_PATIENCE_SECONDS", 600)
    bench = Bench(model, capped())

    async def on_tasks():
        async with bench.client("chat", True) as client:
            for stream in await asyncio.gather(*(unlimited(client, stream=True) for _ in range(24))):
                assert [chunk async for chunk in stream]

    if opened_by == "tasks":
        asyncio.run(on_tasks())
    else:
        client = bench.client("chat")
        with ThreadPoolExecutor(24 if opened_by == "a pool" else 1) as pool:
            streams = list(pool.map(lambda _: unlimited(client, stream=True), range(24)))
        assert all(map(list, streams))
    limits = sorted(limit_of(sent) or 0 for sent in model.requests)
    # Each reserves 4,096 tokens, so the last three have 100,000 less 21, 22 and 23 times that.
    assert (limits, bench.money) == ([0, 5792, 9888, 13_984, *[16_384] * 19, 21_054], usd("0.0048"))


def test_stream_is_refused_if_nothing_can_end_and_not_even_the_smallest_hold_fits(model):
    client = Bench(model, capped("0.1")).client("chat")
    streams = [unlimited(client, stream=True) for _ in range(2)]
    with pytest.raises(BrakeError, match=r"\$0.08192 reserved"):
        unlimited(client)
    assert all(map(list, streams))


def test_call_inside_a_streams_loop_is_not_cut_short_for_the_room_that_the_stream_holds(model):
    client = Bench(model, capped("0.3")).client("chat")
    with unlimited(client, stream=True) as stream:
        next(stream)
        unlimited(client)
    assert [limit_of(sent) for sent in model.requests] == [None, 16_384]


def test_call_waits_for_a_stream_that_another_thread_is_reading(model, waits, monkeypatch):
    monkeypatch.setattr(waiting, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(waiting, "_IDLE_SECONDS", 600)
    client, hold = Bench(model, capped("0.2")).client("chat"), threading.Event()
    model.script(Reply("A long answer.", output_tokens=15_000, hold=hold))
    with ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: list(unlimited(client, stream=True)))
        wait_for(lambda: model.requests)
        pool.submit(unlimited, client)
        wait_for(lambda: waits)
        hold.set()
    assert [limit_of(sent) for sent in model.requests] == [None, 5000]


@pytest.mark.parametrize("in_worker", [False, True])
def test_blocking_call_does_not_wait_for_tasks_of_the_loop_that_it_blocks(model, in_worker):
    bench, hold = Bench(model, capped("0.2")), threading.Event()
    model.script(Reply("Hi", hold=hold))

    async def main():
        async with bench.client("chat", True) as client:
            first = asyncio.ensure_future(unlimited(client))
            await asyncio.to_thread(wait_for, lambda: model.requests)
            with ThreadPoolExecutor(1) as pool:
                call = partial(unlimited, bench.client("chat"))
                pool.submit(call).result() if in_worker else call()
            hold.set()
            await first

    asyncio.run(main())
    assert [limit_of(sent) for sent in model.requests] == [None, 20_000 - 4096]


def test_call_waits_for_a_task_on_a_loop_that_runs(model, waits, monkeypatch):
    monkeypatch.setattr(waiting, "_IDLE_SECONDS", 0)
    bench, hold, pauses = Bench(model, capped("0.2")), threading.Event(), []
    model.script(Reply("A long answer.", output_tokens=15_000, hold=hold))
    pause = waiting.Wait.pause
    monkeypatch.setattr(waiting.Wait, "pause", lambda *given: pauses.append(1) or pause(*given))

    async def main():
        async with bench.client("chat", True) as client:
            calls = asyncio.gather(unlimited(client), unlimited(client))
            await asyncio.to_thread(wait_for, lambda: len(pauses) > 2)
            hold.set()
            await calls

    asyncio.run(main())
    assert [limit_of(sent) for sent in model.requests] == [None, 5000]


def test_call_of_a_killed_process_is_waited_for_only_once(model, monkeypatch):
    monkeypatch.setattr(waiting, "_PATIENCE_SECONDS", 0.05)
    bench, pauses, pause = Bench(model, capped("0.25")), [], waiting.Wait.pause
    bench.regulator.check(as_the_guard_asks())
    unlimited(bench.client("chat"))
    monkeypatch.setattr(waiting.Wait, "pause", lambda *given: pauses.append(pause(*given)))
    unlimited(bench.client("chat"))
    assert ([limit_of(sent) for sent in model.requests], pauses) == ([16_384] * 2, [None])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_wait_for_its_copy_of_a_call(model):
    bench, hold = Bench(model, capped("0.2")), threading.Event()
    model.script(Reply("Hi", hold=hold))
    child = multiprocessing.get_context("fork").Process(target=lambda: unlimited(bench.client("chat")))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(unlimited, bench.client("chat"))
        wait_for(lambda: model.requests)
        child.start()
        child.join(30)
        child.kill()
        hold.set()
    assert (child.exitcode, len(model.requests)) == (0, 2)


@pytest.mark.parametrize("shows_error", [False, True])
def test_wait_that_is_cancelled_costs_nothing_though_it_has_a_span(model, waits, shows_error):
    brake = RegulatorSpanProcessor(config("0.2") | {"store": "memory"})
    provider, bench = TracerProvider(), Bench(model, brake.regulator)
    provider.add_span_processor(brake)
    other = bench.regulator.check(as_the_guard_asks()).reservation
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5", "user.id": "u"}

    async def main():
        began = time.time_ns() - 5 * 10**9
        with provider.get_tracer("app").start_as_current_span(
            "chat", attributes=attributes, start_time=began, set_status_on_exception=shows_error
        ):
            async with bench.client("chat", True) as client:
                call = asyncio.ensure_future(unlimited(client))
                await asyncio.to_thread(wait_for, lambda: waits)
                await asyncio.wait_for(call, 0)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    bench.regulator.release(other)
    assert (model.requests, bench.money) == ([], usd("0"))
    provider.shutdown()


def test_request_with_a_limit_waits_for_long_answers_and_is_not_refused_for_them(model, waits):
    bench = Bench(model, capped("0.2"))
    other = bench.regulator.check(as_the_guard_asks()).reservation
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(ask, bench.client("chat"), "chat", limit=10_000, model="gpt-5")
        wait_for(lambda: waits)
        assert not model.requests
        bench.regulator.release(other)
    assert (call.exception(), limit_of(model.requests[0])) == (None, 10_000)


def test_room_for_a_long_answer_is_hidden_from_those_who_do_not_wait():
    regulator = capped("0.2")
    [cap] = regulator.check(as_the_guard_asks()).caps.budgets
    assert (cap.left, regulator.budgets("cap", "u")[0].reserved) == (Decimal("0.15904"), Decimal("0.04096"))
    assert regulator.check(CallRequest(model="gpt-5", input_tokens=0, user="u")).reservation
    with guarded_call(regulator, "gpt-5", input_tokens=1, user="u") as call:
        assert (call.decision.kind, call.max_output_tokens) == ("continue", None)


def test_check_that_is_sent_again_does_not_wait_for_itself():
    regulator, request = capped("0.2"), as_the_guard_asks(reservation="a" * 32)
    for _ in range(2):
        admission = regulator.check(request)
        assert (admission.reservation, admission.max_output_tokens) == ("a" * 32, None)


def test_stopped_session_is_refused_and_does_not_wait():
    regulator = capped("0.2")
    regulator.check(as_the_guard_asks())
    regulator.stop("s")
    admission = regulator.check(as_the_guard_asks())
    assert (admission.decision.reason, admission.wait_for) == ("stopped_by_operator", ())


def test_prompt_of_unknown_size_waits_for_an_answer_that_may_pass_its_hold():
    regulator = Regulator({"budgets": [{"name": "cap", "tokens": 100_000}]})
    first = regulator.check(as_the_guard_asks()).reservation
    document = CallRequest(
        model="gpt-5", input_tokens=9, max_output_tokens=9, session="s", unknown_size=True, may_wait=True
    )
    assert regulator.check(document).wait_for == (first[:12],)
    regulator.release(first)
    assert regulator.check(document).reservation
    # It holds 18 tokens. The answer beside it gets 4,096 and a quarter of the other 95,886.
    assert regulator.check(as_the_guard_asks()).max_output_tokens == 28_067


@pytest.mark.parametrize("is_async", [False, True])
def test_request_whose_added_limit_is_refused_is_checked_again_without_it(model, is_async):
    bench = Bench(model, capped("0.1"))
    model.script(lambda sent: Reply("Unknown field.", status=400) if limit_of(sent) else "Hi")
    call = unlimited(bench.client("chat", is_async))
    if is_async:
        asyncio.run(call)
    assert ([limit_of(sent) for sent in model.requests], bench.money) == ([10_000, None], usd("0.0002"))


@pytest.mark.parametrize("seed", range(20))
def test_cap_is_passed_by_one_call_at_most_whatever_the_order(seed, tmp_path):
    pick, cap = random.Random(seed), [20_000, 100_000, 700_000][seed % 3]
    regulator = capped(
        Decimal(cap) / 100_000, f"sqlite:///{tmp_path}/ledger.sqlite" if seed % 2 else "memory"
    )
    kinds = [
        as_the_guard_asks(),
        as_the_guard_asks(16_384),
        as_the_guard_asks(limit_output_below=None),
        as_the_guard_asks(None, limit_output_below=None, max_output_tokens=3000),
    ]
    under_way, spent = {}, 0
    for _ in range(200):
        if under_way and pick.random() < 0.3:
            name = pick.choice(list(under_way))
            tokens = min(under_way.pop(name), pick.choice([10, 10, 10, 5000, 128_000]))
            regulator.settle(name, Cost("gpt-5", Usage(0, tokens)))
            spent += tokens
        elif (admission := regulator.check(request := pick.choice(kinds))).reservation:
            limit = admission.max_output_tokens or request.max_output_tokens
            under_way[admission.reservation] = limit or request.longest_output_tokens
            assert spent + sum(sorted(under_way.values())[:-1]) <= cap
    assert spent


def test_call_that_may_wait_does_so_and_one_that_may_not_is_refused():
    regulator = capped("0.1")
    asked = partial(CallRequest, model="gpt-5", input_tokens=0, session="s", user="u", may_wait=True)
    first = regulator.check(asked(max_output_tokens=8000)).reservation
    maximum = asked(max_output_tokens=64_000, min_output_tokens=4096)
    assert regulator.check(maximum).wait_for == (first[:12],)
    refusal = regulator.check(asked(max_output_tokens=4096, may_wait=False)).decision
    assert "Calls under way hold the rest" in refusal.suggestion
    regulator.settle(first, Cost("gpt-5", Usage(0, 100)))
    assert regulator.check(maximum).reservation


def test_call_that_is_cancelled_during_its_check_is_no_call_though_it_has_a_span(model):
    brake = RegulatorSpanProcessor(config(1) | {"store": "memory"})
    provider, bench = TracerProvider(), Bench(model, brake.regulator)
    provider.add_span_processor(brake)
    checking, cancelled, check = threading.Event(), threading.Event(), bench.regulator.check
    bench.regulator.check = lambda request: checking.set() or (cancelled.wait() and check(request))
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5", "session.id": "s"}

    async def main():
        with provider.get_tracer("app").start_as_current_span("chat", attributes=attributes):
            async with bench.client("chat", True) as client:
                call = asyncio.ensure_future(unlimited(client))
                await asyncio.to_thread(checking.wait)
                try:
                    await asyncio.wait_for(call, 0)
                finally:
                    cancelled.set()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert (model.requests, sum(each["llm_calls"] for each in bench.regulator.sessions())) == ([], 0)
    provider.shutdown()
