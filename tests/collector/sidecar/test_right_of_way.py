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
