"""Limits that are learned from an agent's own runs."""

import random
from itertools import count

import pytest
from rig.application import CALL, Application
from rig.ledger import call, cost, span
from spanbrake.regulator import CallRequest, ConfigError, load_config
from spanbrake.regulator.budgets.samples import MOST_RUNS, SAMPLES
from spanbrake.regulator.owner_keys import AGENT

CAP = {"name": "runaway", "calls": 1000, "learned": 0.9}
_traces = count(1)


def steps(clock, calls, **more):
    """One trace of calls, a second apart. The clock moves to its end."""
    trace, start = next(_traces), clock.now
    clock.advance(calls + 1)
    return [call(n + 2, trace=trace, start=n, time=start, **more) for n in range(calls)]


def usual_runs(regulator, clock, runs=30, calls=4, **more):
    """The sample holds a run of 4 calls as one of up to 5."""
    batch = [step for _ in range(runs) for step in steps(clock, calls, session=f"{clock.now}", **more)]
    regulator.ingest(batch)
    clock.advance(600)


def alerts(regulator, clock, calls, session="s", **more):
    regulator.ingest(steps(clock, calls, session=session, **more))
    return [found["evidence"] for found in regulator.session(session)["decisions"]]


def guarded(regulator, clock, session, calls):
    """How many of its calls a run gets to make, and the last admission."""
    request = CallRequest(model="dear", input_tokens=1000, max_output_tokens=50_000, session=session)
    for made in range(calls):
        clock.advance(1)
        if not (admission := regulator.check(request)).reservation:
            return made, admission
        regulator.settle(admission.reservation, cost())
    return calls, admission


def test_session_far_beyond_its_agents_runs_raises_one_alert(regulate, clock, url):
    regulator = regulate(store=url)
    usual_runs(regulator, clock, names={AGENT: "support"})
    assert alerts(regulator, clock, 15, "long", names={AGENT: "support"}) == []
    [alert] = alerts(regulator, clock, 100, names={AGENT: "support"})
    # The run of 15 calls is now the 95th percentile, and is held as one of up to 17.
    assert (alert["unit"], alert["limit"], alert["agent"]) == ("calls", 51, "support")
    assert 51 < alert["spent"] <= 64
    assert (regulator.decide("s").kind, regulator.decide("s").reason) == (
        "budget_alert",
        "learned_limit_passed",
    )


def test_few_calls_that_are_far_larger_raise_it_too(regulate, clock):
    usual_runs(regulator := regulate(), clock)
    assert [alert["unit"] for alert in alerts(regulator, clock, 12, tokens=100_000)] == ["tokens"]


@pytest.mark.parametrize(
    ("runs", "config", "runaway"),
    [
        (29, {}, {}),
        (30, {}, {"names": {AGENT: "coder"}}),
        (30, {}, {"service": "other"}),
        (30, {"detectors": {"learned": {"enabled": False}}}, {}),
    ],
    ids=["too few runs", "another agent", "another service", "switched off"],
)
def test_no_alert(regulate, clock, runs, config, runaway):
    usual_runs(regulator := regulate(**config), clock, runs)
    assert alerts(regulator, clock, 100, **runaway) == []


def test_conversations_that_pause_after_their_first_turn_do_not_pass_for_short_runs(regulate, clock):
    regulator = regulate()
    for _ in range(40):
        regulator.ingest([step for n in range(50) for step in steps(clock, 1, session=f"s{n}")])
    assert {record["state"] for record in regulator.sessions()} == {"continue"}


def test_sessions_that_run_away_together_do_not_hide_each_other(regulate, clock):
    usual_runs(regulator := regulate(), clock)
    for _ in range(30):
        regulator.ingest([step for n in range(10) for step in steps(clock, 1, session=f"s{n}")])
    assert regulator.decide("s0").reason == "learned_limit_passed"


def test_trace_that_names_its_session_last_is_judged_while_it_runs_and_alerted_once(regulate, clock):
    regulator = regulate()
    for number, calls in enumerate([4] * 30 + [40]):
        made = steps(clock, calls)
        trace = int(made[0].trace_id, 16)
        early = regulator.ingest([call(n + 2, 1, trace=trace, time=s.start) for n, s in enumerate(made)])
        regulator.ingest([span(1, trace=trace, time=made[0].start, session=f"s{number}", names={AGENT: "a"})])
    assert sum(len(verdict.decisions) for verdict in early) == 1
    assert [found["evidence"]["limit"] for found in regulator.session("s30")["decisions"]] == [15]
    assert regulator.decide("s30").session == "s30"


def test_alert_gives_the_model_no_advice_and_refuses_nothing(regulate, clock):
    usual_runs(regulator := regulate({"usd": 1000}), clock)
    made, admission = guarded(regulator, clock, "s", 30)
    assert (made, admission.decision.reason, admission.advice) == (30, "learned_limit_passed", ())


def test_reset_ends_the_alert_for_good(regulate, clock):
    usual_runs(regulator := regulate(), clock)
    alerts(regulator, clock, 20), regulator.reset("s")
    assert (len(alerts(regulator, clock, 100)), regulator.decide("s").kind) == (1, "continue")


@pytest.mark.parametrize(("calls", "tokens", "spent"), [(30, 1000, 16), (12, 50_000, 500_000)])
def test_run_that_a_busy_agents_sample_leaves_out_is_judged_too(regulate, clock, calls, tokens, spent):
    usual_runs(regulator := regulate(), clock, MOST_RUNS)
    alerts(regulator, clock, 1, "the one that is admitted")
    assert [alert["spent"] for alert in alerts(regulator, clock, calls, tokens=tokens)] == [spent]


def test_budget_halts_at_the_learned_quantile_whatever_a_call_might_cost(regulate, clock, url):
    regulator = regulate({"name": "runaway", "usd": 100, "learned": 0.9}, store=url)
    usual_runs(regulator, clock)
    # Runs of $0.40 are held as up to $0.50. Each call reserves $5.10, and the sixth passes the cap.
    made, admission = guarded(regulator, clock, "s", 20)
    evidence = admission.decision.evidence
    assert (made, evidence["limit"], evidence["quantile"]) == (6, "0.5", 0.9)
    regulator.set_limit("runaway", "s", 50)
    assert guarded(regulator, clock, "s", 20)[0] == 20


def test_learned_budget_goes_by_its_own_cap_until_it_has_enough_runs(regulate, clock):
    usual_runs(regulator := regulate(CAP | {"calls": 12, "learned": 0.98}), clock, 49)
    assert guarded(regulator, clock, "s", 20)[0] == 12


def test_learned_cap_does_not_ratchet_down(regulate, clock):
    regulator, chance, halted = regulate(CAP), random.Random(0), []
    for number in range(500):
        wanted = chance.randint(1, 30)
        for step in steps(clock, wanted, session=f"s{number}"):
            if any(found.stops for found in regulator.ingest([step])[0].decisions):
                halted.append(number)
                break
        clock.advance(600)
    assert 0 < len([number for number in halted if number >= 250]) <= 25


def test_runs_stopped_by_a_shared_cap_teach_nothing(regulate, clock):
    regulator = regulate({"per": "user", "calls": 0, "where": {"user": "broke"}})
    usual_runs(regulator, clock), usual_runs(regulator, clock, calls=1, user="broke")
    assert [alert["limit"] for alert in alerts(regulator, clock, 40)] == [15]


def test_sample_is_bounded_and_follows_an_agent_that_changes(regulate, clock):
    usual_runs(regulator := regulate(), clock, 300, calls=1)
    found = [alerts(regulator, clock, 25, f"s{number}") for number in range(15)]
    assert [bool(each) for each in found] == [True] * 10 + [False] * 5
    assert len(regulator._runner.store.view(lambda tx: tx[SAMPLES]["|"]).runs) == MOST_RUNS


def test_processes_that_each_make_one_run_learn_together(tmp_path):
    for number, calls in enumerate([4] * 10 + [12, 60]):
        config = {"detectors": {"learned": {"min_runs": 10}}}
        with Application(config, f"sqlite:///{tmp_path}/ledger") as app:
            for _ in range(calls):
                app.emit(CALL, f"s{number}")
                app.brake.force_flush()
        assert len(app.decisions("budget_alert")) == (calls == 60)


@pytest.mark.parametrize("more", [{"per": "user"}, {"window": "day"}, {"learned": 98}])
def test_learned_cap_that_makes_no_sense_is_refused(more):
    with pytest.raises(ConfigError, match=r"budgets\[0\].*learned"):
        load_config({"budgets": [CAP | more]})
