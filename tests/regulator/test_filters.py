"""A filter selects the same calls in a budget, a spend report and a search for sessions."""

from decimal import Decimal

import pytest
from rig.ledger import call
from spanbrake.regulator.ids import bounded
from spanbrake.regulator.sessions.search import SessionQuery

LONG = "auth0|" + "x" * 300
STORED = bounded(LONG)
CALLS = {
    "a": {"tokens": 1, "user": "u1", "model": "gpt-4o-2024-08-06", "names": {"tenant.id": "acme"}},
    "b": {"tokens": 2, "user": "u12", "model": "gpt-4o"},
    "c": {"tokens": 4, "user": "u?", "model": "gpt-4o-mini"},
    "d": {"tokens": 8, "user": "u*x"},
    "e": {"tokens": 16, "user": STORED},
    "f": {"tokens": 32},
}
"""By session."""


def selected(regulator, name, value):
    """The tokens that a report finds, and the sessions that a search does."""
    regulator.ingest([call(1, trace=n, session=id, **made) for n, (id, made) in enumerate(CALLS.items(), 1)])
    where = {name: [value]}
    sessions = regulator.find_sessions(SessionQuery(where=where)).sessions
    tokens = regulator.spend(where=where)["totals"]["input_tokens"]
    return tokens, "".join(sorted(record["id"] for record in sessions))


@pytest.mark.parametrize(
    ("name", "value", "tokens", "sessions"),
    [
        ("model", "gpt-4o", 3, "ab"),
        ("model", "gpt-4o-2024-08-06", 1, "a"),
        ("model", "*-4o", 3, "ab"),
        ("user", "u1", 1, "a"),
        ("user", "u1*", 3, "ab"),
        ("user", "u?", 4, "c"),
        ("user", "u*x", 8, "d"),
        pytest.param("user", LONG, 16, "e", id="long id"),
        pytest.param("user", STORED, 16, "e", id="stored id"),
        ("user", "*", 31, "abcde"),
        ("tenant.id", "*", 1, "a"),
    ],
)
def test_budget_report_and_search_select_the_same_calls(regulate, name, value, tokens, sessions):
    regulator = regulate({"per": "global", "tokens": 100, "where": {name: value}})
    assert selected(regulator, name, value) == (tokens, sessions)
    assert regulator.budgets()[0].spent == tokens


@pytest.mark.parametrize("value", ["", "unattributed"])
def test_calls_with_no_value_are_found_by_their_key_in_budgets(regulate, value):
    regulator = regulate({"per": "tenant.id", "tokens": 100})
    assert selected(regulator, "tenant.id", value) == (62, "bcdef")
    assert regulator.budgets(key="unattributed")[0].spent == 62


@pytest.mark.parametrize(
    ("per", "key"),
    [("user", LONG), (["user", "model"], "auth0%7C" + "x" * 300 + "|dear")],
    ids=["single", "compound"],
)
def test_long_id_has_its_override_and_can_be_read_and_reset(regulate, per, key):
    regulator = regulate({"per": per, "usd": 1, "overrides": {key: 5}})
    regulator.ingest([call(1, user=STORED)])
    for states in (regulator.budgets(), regulator.budgets(key=key)):
        assert [(state.spent, state.limit) for state in states] == [(Decimal("0.1"), 5)]
    assert regulator.reset_budget("b0", key)
