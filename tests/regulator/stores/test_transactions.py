"""What every store promises the engine, and what write-behind adds."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from rig.ledger import NOON, store_url
from rig.valkey import Valkey
from spanbrake.regulator.budgets.accounts import ACCOUNTS, Call, Charge
from spanbrake.regulator.budgets.rule import Place
from spanbrake.regulator.stores import StoreError, Table, behind, open_store
from spanbrake.regulator.stores.behind import WriteBehind

COUNTS = Table("c", list[int], capacity=None)


def bump(tx, key="k"):
    count = (tx.get(COUNTS, key) or [0])[0] + 1
    tx.put(COUNTS, key, [count], 60, "counts", count)
    return count


def count(tx):
    return tx.get(COUNTS, "k")


def pay(tx, limit=10**6):
    return tx.amend(ACCOUNTS, "a", Charge(Place("a", None, "r", limit), Call(1, 1, False, NOON), ())).spent


@pytest.fixture(params=["sqlite", "valkey"])
def pair(request, tmp_path):
    """Two processes' views of one store, the first of them write-behind."""
    with (
        store_url(request.param, tmp_path) as url,
        closing(open_store(url)) as other,
        closing(WriteBehind(open_store(url))) as mine,
    ):
        yield mine, other


def test_concurrent_transactions_are_serial(url):
    with closing(open_store(url)) as store, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: store.transact(bump, NOON), range(80))) == list(range(1, 81))
        list(pool.map(lambda _: store.transact(pay, NOON), range(80)))
        assert store.view(lambda tx: tx.get(ACCOUNTS, "a").spent) == 80


def test_deleted_record_leaves_its_ranking(url):
    with closing(open_store(url)) as store:
        store.transact(lambda tx: [bump(tx, key) for key in "abbccc"], NOON)
        store.transact(lambda tx: tx.delete(COUNTS, "c", "counts"), NOON)
        assert store.view(lambda tx: tx.top(COUNTS, "counts", 0, 9)) == [("b", [2]), ("a", [1])]


def test_damaged_record_is_named(pair):
    _, store = pair
    store.transact(lambda tx: tx.put(COUNTS, "k", "text", None), NOON)
    with pytest.raises(StoreError, match="'c:k' is damaged"):
        store.view(count)


def test_deferred_work_answers_at_once_and_is_committed_later(pair):
    mine, other = pair
    done = []
    assert [mine.defer(bump, NOON, lambda *results: done.append(results)) for _ in range(2)] == [1, 2]
    assert (mine.glance(count), other.view(count), done) == ([2], None, [])
    mine.flush()
    assert (other.view(count), done) == ([2], [(1, 1), (2, 2)])
    assert mine.defer(bump, NOON, lambda *_: None) == 3


def test_deferred_work_is_done_again_when_another_process_got_in_first(pair):
    mine, other = pair
    done = []
    mine.defer(bump, NOON, lambda *results: done.append(results))
    other.transact(bump, NOON)
    assert (mine.view(count), done) == ([2], [(1, 2)])


@pytest.mark.parametrize(("limit", "results"), [(5, (1, 1)), (1, (1, 2))])
def test_shared_account_is_redone_only_if_the_outcome_changes(pair, limit, results):
    mine, other = pair
    done = []
    mine.defer(lambda tx: pay(tx, limit), NOON, lambda *results: done.append(results))
    other.transact(pay, NOON)
    assert (mine.view(lambda tx: tx.get(ACCOUNTS, "a").spent), done) == (2, [results])


def test_writers_that_overlap_with_flushes_lose_nothing(pair):
    mine, other = pair

    def both(tx):
        return bump(tx), pay(tx)

    actions = [lambda: mine.defer(both, NOON, lambda *_: None)] * 3 + [mine.flush]
    actions += [lambda: other.transact(both, NOON), lambda: mine.transact(both, NOON)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda action: action(), actions * 40))
    assert mine.view(lambda tx: (count(tx), tx.get(ACCOUNTS, "a").spent)) == ([200], 200)


def test_work_that_fails_or_cannot_be_stored_harms_no_other(pair):
    mine, other = pair
    with pytest.raises(ZeroDivisionError):
        mine.defer(lambda tx: bump(tx) / 0, NOON, lambda *_: None)
    for work in (bump, lambda tx: tx.put(COUNTS, "bad", ["\ud800"], None), bump):
        mine.defer(work, NOON, lambda *_: None)
    with pytest.raises(UnicodeEncodeError):
        mine.flush()
    assert other.view(count) == [2]


def test_work_waits_through_an_outage_up_to_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(behind, "MAX_WAITING", 3)
    with Valkey(tmp_path) as server, closing(WriteBehind(open_store(server.url))) as store:
        store.transact(bump, NOON)
        server.stop()
        for expected in (2, 3, 4):
            assert store.defer(bump, NOON, lambda *_: None) == expected
            with pytest.raises(StoreError):
                store.flush()
        with pytest.raises(StoreError, match="3 spans are already waiting"):
            store.defer(bump, NOON, lambda *_: None)
        server.start()
        assert store.view(count) == [4]
