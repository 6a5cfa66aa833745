"""The history sums to the ledger, outlives sessions, and stays bounded."""

import itertools
import random
import threading
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from rig.ledger import NOON, PRICES, SECOND, at, call, span
from spanbrake.regulator import QueryError, Regulator, totals
from spanbrake.regulator.engine import JournaledRegulator
from spanbrake.regulator.stores import open_store

AGENT = "gen_ai.agent.name"
DAY = 86400
TENANT = {"attributes": ["tenant.id"]}
numbers = itertools.count(1)


def spend(regulator, time=NOON, **more):
    """One call in a trace of its own, by default for $0.10."""
    regulator.ingest([call(1, trace=next(numbers), time=at(time) if isinstance(time, str) else time, **more)])


def costs(regulator, by, *period, **more):
    rows = regulator.spend(*period, by=by, **more)["rows"]
    return {",".join(str(row[name]) for name in by.split(",")): row["cost_usd"] for row in rows}


def compact(regulator, clock):
    clock.advance(400)
    regulator.sweep()


def test_spend_is_grouped_and_filtered_the_same_before_and_after_compaction(regulate, url, clock):
    regulator = regulate(store=url, history=TENANT)
    spend(regulator, user="ann", names={"tenant.id": "a|b=c%7C", AGENT: "triage"}, service="shop")
    spend(regulator, user="bob", names={"tenant.id": "acme"}, tokens=3000)
    spend(regulator, "2026-06-14T23:59Z", user="bob", model="cheap")
    for _ in range(2):
        assert costs(regulator, "tenant.id") == {"acme": "0.3", "a|b=c%7C": "0.1", "None": "0.001"}
        assert list(costs(regulator, "day,user")) == ["2026-06-14,bob", "2026-06-15,bob", "2026-06-15,ann"]
        assert costs(regulator, "agent,service", where={"user": "a*"}) == {"triage,shop": "0.1"}
        assert costs(regulator, "hour", where={"model": ["cheap", "x"]}) == {"2026-06-14T23:00Z": "0.001"}
        found = regulator.spend(by="user", limit=1)
        assert (found["totals"]["cost_usd"], found["totals"]["llm_calls"]) == ("0.401", 3)
        assert ([row["user"] for row in found["rows"]], found["more_rows"]) == (["bob"], 1)
        compact(regulator, clock)


def random_calls(rng):
    """Spans whose names come on their ancestors, and each call's true names and tokens."""
    spans, truth = [], []
    for trace in range(1, 5):
        time = NOON - rng.randrange(3 * DAY) * SECOND
        user, tenant = rng.choice(["u", "v", None]), rng.choice(["x", "y", None])
        place = {"trace": trace, "time": time}
        named = {"session": rng.choice("ab"), "user": user, "names": {"tenant.id": tenant}}
        spans.append(span(1, seconds=9999, **named, **place))
        for step, agent in ((2, "planner"), (3, "coder")):
            spans.append(span(step, 1, start=step * 2000, seconds=2000, names={AGENT: agent}, **place))
            for index in range(rng.randint(1, 3)):
                number, start = next(numbers) + 10, step * 2000 + index * 600
                used = {"tokens": rng.randint(1, 999), "model": rng.choice(["dear", "cheap"])}
                used |= {"id": f"r{number}", "start": start, **place}
                spans.append(call(number, step, scope="library", **used))
                if rng.random() < 0.4:
                    spans.append(call(number + 10**9, number, firsthand=True, scope="sdk", **used))
                when = datetime.fromtimestamp(time // SECOND + start, UTC)
                names = {"user": user, "tenant.id": tenant, "agent": agent, "model": used["model"]}
                names |= {"day": f"{when:%F}", "hour": f"{when:%FT%H}:00Z"}
                truth.append((names, used["tokens"]))
    return spans, truth


def scramble_and_check(regulate, clock, seed, store):
    rng, clock.now = random.Random(seed), NOON + DAY * SECOND
    spans, truth = random_calls(rng)
    sent = spans + rng.sample(spans, len(spans) // 2)
    rng.shuffle(sent)
    regulator = regulate({"per": "user", "usd": 1000}, store=store, history=TENANT)
    while sent:
        size = rng.choice([1, 1, 2, 10])
        regulator.ingest(sent[:size])
        del sent[:size]
        if rng.random() < 0.15:
            compact(regulator, clock)
    ledger = totals(regulator.sessions(limit=1000))
    for by in (by for size in (1, 2, 6) for by in itertools.combinations(truth[0][0], size)):
        expected, found = Counter(), regulator.spend(by=by)
        for names, tokens in truth:
            expected[tuple(names[name] for name in by)] += tokens
        assert {tuple(row[name] for name in by): row["input_tokens"] for row in found["rows"]} == expected
        assert found["totals"].items() <= ledger.items()
        assert sum(Decimal(row["cost_usd"]) for row in found["rows"]) == Decimal(ledger["cost_usd"])


def test_history_equals_the_ledger_under_any_shuffle_resend_and_late_name(regulate, clock):
    for seed in range(30):
        scramble_and_check(regulate, clock, seed, "memory")


def test_history_equals_the_ledger_on_every_store(regulate, clock, url):
    scramble_and_check(regulate, clock, 1000, url)


def test_writers_compactors_and_readers_that_run_at_once_count_each_call_once(url, clock):
    if url == "memory":
        regulators = [Regulator({"prices": PRICES}, url, clock)] * 2
    else:
        regulators = [
            JournaledRegulator({"prices": PRICES}, lambda: open_store(url), on_error=print) for _ in range(2)
        ]
    seen = [[], []]

    def work(regulator, counts):
        regulator.clock = clock
        for _ in range(20):
            spend(regulator)
            compact(regulator, clock)
            counts.append(regulator.spend()["totals"]["llm_calls"])

    threads = [threading.Thread(target=work, args=pair) for pair in zip(regulators, seen, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(counts == sorted(set(counts)) for counts in seen)
    assert max(seen[0] + seen[1]) == regulators[0].spend()["totals"]["llm_calls"] == 40
    for regulator in regulators:
        regulator.close()


def test_reload_between_two_calls_loses_neither(regulate):
    regulator = regulate()
    spend(regulator)
    regulator.reconfigure({"prices": PRICES, "history": TENANT})
    spend(regulator, names={"tenant.id": "acme"})
    assert costs(regulator, "tenant.id") == {"acme": "0.1", "None": "0.1"}


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_history_outlives_sessions_then_is_kept_by_day_then_expires(regulate, clock, tmp_path, kind):
    regulator = regulate(store="memory" if kind == "memory" else f"sqlite:///{tmp_path}/ledger.sqlite")
    spend(regulator, "2026-06-14T20:00Z", session="s")
    compact(regulator, clock)
    clock.advance(40 * DAY)
    regulator.sweep()
    assert regulator.sessions() == []
    assert costs(regulator, "day", "last month", timezone="Asia/Tokyo") == {"2026-06-15": "0.1"}
    clock.advance(100 * DAY)
    regulator.sweep()
    exact, rounded = (regulator.spend("2026-06", by="day", timezone=zone) for zone in ("UTC", "Asia/Tokyo"))
    assert [row["day"] for row in exact["rows"] + rounded["rows"]] == ["2026-06-14"] * 2
    assert (exact["approximate"], rounded["approximate"]) == (False, True)
    clock.advance(261 * DAY)
    regulator.sweep()
    assert regulator.spend("all")["totals"]["llm_calls"] == 0


def test_full_day_counts_further_users_as_other_and_follows_their_corrections(regulate, url, clock):
    regulator = regulate(store=url, history={"max_series": 2})
    for tokens, user in enumerate("abcd", 1):
        spend(regulator, user=user, tokens=tokens * 1000)
    compact(regulator, clock)
    regulator.ingest([call(2, 1, trace=10**9, user="e")])
    compact(regulator, clock)
    regulator.ingest([span(1, trace=10**9, names={AGENT: "late"})])
    compact(regulator, clock)
    expected = {"d,None": "0.4", "c,None": "0.3", "other,None": "0.3", "other,late": "0.1"}
    assert costs(regulator, "user,agent") == expected
    assert costs(regulator, "hour,model") == {"2026-06-15T12:00Z,dear": "1.1"}
    assert "max_series" in regulator.spend()["notes"][0]


def test_forget_detaches_a_user_only_when_asked_and_keeps_the_totals(regulate, url, clock):
    regulator = regulate(store=url, history={"attributes": ["enduser.id"]})
    spend(regulator, user="ann", names={"enduser.id": "ann"})
    spend(regulator, user="anna")
    compact(regulator, clock)
    spend(regulator, user="ann", names={"enduser.id": "ann"})
    assert not regulator.forget("ann")
    assert costs(regulator, "user") == {"ann": "0.2", "anna": "0.1"}
    assert regulator.forget("ann", history=True)
    for period in ("30d", "1h"):
        assert costs(regulator, "user,enduser.id", period) == {
            "forgotten,forgotten": "0.2",
            "anna,None": "0.1",
        }
    assert not regulator.forget("ann", history=True)


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("hours", [-72, 0, 2], ids=["days ago", "now", "clock ahead"])
def test_span_that_corrects_a_forgotten_users_call_leaves_it_forgotten(
    regulate, url, clock, compacted, hours
):
    regulator, time = regulate(store=url, history=TENANT), NOON + hours * 3600 * SECOND
    regulator.ingest([call(2, 1, user="ann", time=time)])
    if compacted:
        compact(regulator, clock)
    assert regulator.forget("ann", history=True)
    regulator.ingest([span(1, names={"tenant.id": "acme"}, time=time)])
    for _ in range(2):
        assert costs(regulator, "user,tenant.id", "2026-06") == {"forgotten,acme": "0.1"}
        compact(regulator, clock)


def test_call_under_way_is_forgotten_and_one_in_the_next_quarter_hour_is_not(regulate, url, clock):
    regulator = regulate(store=url)
    assert not regulator.forget("ann", history=True)
    clock.advance(900)
    spend(regulator, user="ann")
    spend(regulator, user="bob", tokens=2000)
    spend(regulator, NOON + 900 * SECOND, user="ann", tokens=4000)
    for _ in range(2):
        assert costs(regulator, "user") == {"forgotten": "0.1", "bob": "0.2", "ann": "0.4"}
        compact(regulator, clock)


@pytest.mark.parametrize(
    ("since", "until", "zone", "expected"),
    [
        (None, None, "UTC", ("2026-05-16T12:00:00Z", "2026-06-15T12:15:00Z")),
        (None, "2026-03-31", "UTC", ("2026-03-01T00:00:00Z", "2026-03-31T00:00:00Z")),
        ("7d", "1d", "UTC", ("2026-06-08T12:00:00Z", "2026-06-14T12:00:00Z")),
        ("last month", None, "Asia/Kolkata", ("2026-05-01T00:00:00+05:30", "2026-06-01T00:00:00+05:30")),
        ("last week", None, "UTC", ("2026-06-08T00:00:00Z", "2026-06-15T00:00:00Z")),
        ("Yesterday", "now", "UTC", ("2026-06-14T00:00:00Z", "2026-06-15T12:00:00Z")),
        ("2026-03", None, "Europe/Berlin", ("2026-03-01T00:00:00+01:00", "2026-04-01T00:00:00+02:00")),
        (
            "2026-06-01T09:05+02:00",
            "2026-06-01T08:01",
            "UTC",
            ("2026-06-01T07:00:00Z", "2026-06-01T08:15:00Z"),
        ),
    ],
)
def test_period_is_read_as_people_write_it(regulate, since, until, zone, expected):
    found = regulate().spend(since, until, timezone=zone)
    assert (found["since"], found["until"]) == expected


def test_day_ends_at_midnight_in_a_zone_with_a_half_hour_offset(regulate, clock):
    regulator = regulate()
    spend(regulator, "2026-05-31T18:29Z")
    spend(regulator, "2026-05-31T18:30Z", tokens=2000)
    compact(regulator, clock)
    assert costs(regulator, "day", timezone="Asia/Kolkata") == {"2026-05-31": "0.1", "2026-06-01": "0.2"}
    assert costs(regulator, "model", "last month", timezone="Asia/Kolkata") == {"dear": "0.1"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"by": "tenant"},
            r'by: .* no "tenant"\. Did you mean "tenant.id".*model, user, tenant.id.*attributes',
        ),
        ({"where": {"plan": "x"}}, 'where: the history has no "plan"'),
        ({"where": {"day": "2026-06-01"}}, "since and until"),
        ({"since": "soon"}, 'since: "soon" is not a time'),
        ({"since": "999999w"}, 'since: "999999w" is not a time'),
        ({"until": "2026-13"}, 'until: "2026-13" is not a time'),
        ({"since": "1d", "until": "2d"}, "since .* is not before until"),
        ({"since": "2030-01-01"}, "in the future"),
        ({"timezone": "../Mars"}, "unknown time zone"),
    ],
)
def test_bad_question_is_refused_by_name(regulate, arguments, message):
    with pytest.raises(QueryError, match=message):
        regulate(history=TENANT).spend(**arguments)


def test_reader_with_no_config_can_group_by_what_was_kept(regulate, tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.sqlite"
    spend(regulate(store=url, history=TENANT), names={"tenant.id": "acme"})
    assert costs(regulate(store=url), "tenant.id") == {"acme": "0.1"}
    assert costs(regulate(store=url), "tenant.id", "2025-01") == {}


def test_report_notes_spend_from_before_an_attribute_was_kept(regulate, url, clock):
    regulator, acme = regulate(store=url), {"tenant.id": "acme"}
    spend(regulator, "2026-06-15T09:00Z", tokens=9000)
    regulator.reconfigure({"prices": PRICES, "budgets": [{"name": "plan", "per": "tenant.id", "usd": 50}]})
    spend(regulator, names=acme)
    spend(regulator)
    for _ in range(2):
        filtered, grouped = regulator.spend("2026-06", where=acme), regulator.spend("4h", by="tenant.id")
        assert filtered["totals"]["cost_usd"] == "0.1"
        for found in (filtered, grouped, regulator.spend("2h", where=acme, compare=True)):
            assert ['did not keep "tenant.id"' in note for note in found["notes"]] == [True]
        assert regulator.spend("2h", by="tenant.id")["notes"] == []
        assert regulator.spend(by="user,agent,day")["notes"] == []
        compact(regulator, clock)


def test_question_with_too_many_rows_is_refused(regulate, monkeypatch):
    monkeypatch.setattr("spanbrake.regulator.history.query.MAX_ROWS", 2)
    regulator = regulate()
    regulator.ingest([call(1, trace=number, user=f"u{number}") for number in (1, 2, 3)])
    assert len(regulator.spend(by="user", where={"user": ["u1", "u2"]})["rows"]) == 2
    with pytest.raises(QueryError, match="over 2 rows"):
        regulator.spend(by="user")
