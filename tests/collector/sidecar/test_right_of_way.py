from types import SimpleNamespace

from spanbrake.collector.sidecar import right_of_way
from spanbrake.collector.sidecar.right_of_way import RightOfWay
from spanbrake.regulator import Cost, Observation

CALLS = [Observation("t", str(number), cost=Cost()) for number in range(500)]


def test_batch_is_one_transaction_while_nobody_checks():
    assert list(RightOfWay().slices(CALLS)) == [CALLS]


def test_batch_goes_on_in_short_slices_even_while_a_check_never_ends():
    way = RightOfWay()
    with way.urgent():
        parts = list(way.slices(CALLS))
    assert len(parts) >= 3
    assert [each for part in parts for each in part] == CALLS


def test_endless_checks_take_half_of_ingestions_time_at_most(monkeypatch):
    clock, way = SimpleNamespace(now=0), RightOfWay()

    def spend(seconds):
        clock.now += seconds

    monkeypatch.setattr(right_of_way, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(way._clear, "wait", spend)
    with way.urgent():
        for _ in range(1000):
            way.give_way()
            spend(0.0001)
    assert 0.15 < clock.now < 0.21
