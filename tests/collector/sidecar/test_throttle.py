from types import SimpleNamespace

from spanbrake.collector.sidecar.throttle import IngestThrottle
from spanbrake.regulator import Cost, Observation, TurnComplete

CALLS = [Observation("t", str(number), cost=Cost()) for number in range(500)]


def test_batch_is_one_transaction_while_nobody_checks():
    assert list(IngestThrottle().chunks(CALLS)) == [CALLS]


def test_batch_goes_on_in_short_chunks_even_while_a_check_never_ends():
    throttle = IngestThrottle()
    with throttle.serving_check():
        parts = list(throttle.chunks(CALLS))
    assert len(parts) >= 3
    assert [each for part in parts for each in part] == CALLS


def test_endless_checks_take_half_of_ingestions_time_at_most(monkeypatch):
    clock, throttle = SimpleNamespace(now=0), IngestThrottle()

    def spend(seconds):
        clock.now += seconds

    monkeypatch.setattr(
        "spanbrake.collector.sidecar.throttle.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    monkeypatch.setattr(throttle._no_checks, "wait", spend)
    with throttle.serving_check():
        for _ in range(1000):
            throttle.yield_to_checks()
            spend(0.0001)
    assert 0.15 < clock.now < 0.21


def test_final_answers_go_in_smaller_chunks_than_other_calls_while_checks_keep_coming():
    throttle = IngestThrottle()
    with throttle.serving_check():
        pass
    answers = [Observation("t", str(number), events=[TurnComplete("Done.")]) for number in range(100)]
    assert 5 * len(next(throttle.chunks(answers))) < len(next(throttle.chunks(CALLS)))
