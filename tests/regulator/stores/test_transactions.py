"""What every store promises the engine."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from rig.ledger import NOON, call, store_url
from spanbrake.regulator import CostUpdate, totals
from spanbrake.regulator.sessions.tracking import Sessions
from spanbrake.regulator.stores import StoreError, Table, open_store

COUNTS = Table(
    "c", list[int], lambda _: [0], lambda count, _: (count[0] and 60, "counts", count[0]), capacity=None
)


def bump(tx, key="k"):
    tx.now = NOON
    tx[COUNTS][key][0] += 1
    return tx[COUNTS][key][0]


def test_no_two_tables_share_their_keys():
    modules = [
        module for name, module in sys.modules.copy().items() if name.startswith("spanbrake.regulator")
    ]
    tables = {each for module in modules for each in vars(module).values() if type(each) is Table}
    assert len({table.prefix for table in tables}) == len(tables) > 30


def test_concurrent_transactions_are_serial(url):
    with closing(open_store(url)) as store, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: store.transact(bump), range(80))) == list(range(1, 81))


def test_record_that_becomes_blank_leaves_its_ranking(url):
    with closing(open_store(url)) as store:
        store.transact(lambda tx: [bump(tx, key) for key in "abbccc"])
        store.view(lambda tx: tx[COUNTS]["c"])
        store.transact(lambda tx: tx[COUNTS].overwrite("c", [0]))
        assert store.view(lambda tx: tx.top(COUNTS, "counts", 0, 9)) == [("b", [2]), ("a", [1])]


def test_work_that_fails_leaves_no_trace_and_harms_no_earlier_work(url):
    with closing(open_store(url)) as store:
        store.transact(bump)
        with pytest.raises(ZeroDivisionError):
            store.transact(lambda tx: bump(tx) / (bump(tx, "other") - 1))
        assert store.view(lambda tx: tx.top(COUNTS, "counts", 0, 9)) == [("k", [1])]


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
def test_damaged_record_is_named(kind, tmp_path):
    with store_url(kind, tmp_path) as url, closing(open_store(url)) as store:
        store.backend.commit({}, [("c:k", b'"text"', None, None, 0)], 1, NOON)
        with pytest.raises(StoreError, match="'c:k' is damaged"):
            store.view(lambda tx: tx[COUNTS]["k"])


def test_batch_whose_last_span_fails_late_counts_nothing_and_the_rest_count_when_sent_again(
    regulate, url, monkeypatch
):
    regulator, heard = regulate({"per": "global", "usd": 5}, store=url), []
    regulator.ingest([call(99, start=-5, session="s")])
    regulator.subscribe(heard.append)
    batch = [call(n, start=n, session="s", model="faulty" if n == 10 else "dear") for n in range(1, 11)]
    add_call = Sessions.add_call

    def fail_after_the_other_nine(sessions, session, charge, counters):
        add_call(sessions, session, charge, counters)
        assert charge.model != "faulty"

    monkeypatch.setattr(Sessions, "add_call", fail_after_the_other_nine)
    with pytest.raises(AssertionError):
        regulator.ingest(batch)
    assert (totals(regulator.sessions())["cost_usd"], regulator.budgets()[0].requests, heard) == (
        "0.1",
        1,
        [],
    )
    regulator.ingest(batch[:9])
    assert (totals(regulator.sessions())["cost_usd"], regulator.budgets()[0].spent) == ("1", 1)
    assert sum(isinstance(update, CostUpdate) for update in heard) == 9


def test_half_a_surrogate_pair_in_a_name_loses_no_charge(regulate, url):
    regulator = regulate({"per": "global", "calls": 5}, store=url)
    regulator.ingest([call(1, session="s", error="\ud800Error")])
    assert (regulator.session("s")["cost_usd"], regulator.budgets()[0].spent) == ("0.1", 1)
