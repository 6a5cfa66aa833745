from types import SimpleNamespace

from spanbrake.collector.sidecar.ingest_throttle import IngestThrottle


def test_chunks_are_small_only_while_checks_come():
    throttle = IngestThrottle()
    assert throttle.chunk_size >= 512
    with throttle:
        pass
    assert throttle.chunk_size < 100


def test_endless_checks_take_half_of_ingestions_time_at_most(monkeypatch):
    clock, throttle = SimpleNamespace(now=0), IngestThrottle()

    def spend(seconds):
        clock.now += seconds

    monkeypatch.setattr(
        "spanbrake.collector.sidecar.ingest_throttle.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    monkeypatch.setattr(throttle._no_checks, "wait", spend)
    with throttle:
        for _ in range(1000):
            throttle.yield_to_checks()
            spend(0.0001)
    assert 0.15 < clock.now < 0.21
