from decimal import Decimal

import pytest
from spanbrake.regulator import ConfigError, load_config

GOOD = """\
budgets:
  - name: per-user   # für alle
    per: user
    usd: 0.10
    window: month
    timezone: Asia/Tokyo
    alert_at: [0.5, 0.8]
    overrides: {007: 5, no: 1}
retention: {spans: 90m}
prices:
"""


def load(tmp_path, content):
    path = tmp_path / "spanbrake.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        GOOD,
        "\ufeff" + GOOD.replace("\n", "\r\n"),
        GOOD.encode("utf-16"),
        "---\n\n" + GOOD.replace("0.10", '"0.10"'),
    ],
)
def test_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    config = load(tmp_path, saved)
    [budget] = config.budgets
    assert (budget.usd, budget.overrides, config.retention.spans) == (
        Decimal("0.10"),
        {"007": 5, "no": 1},
        5400,
    )


def test_empty_file_means_the_defaults(tmp_path):
    assert load(tmp_path, "# nothing yet\n") == load_config()


def test_anchors_can_be_merged(tmp_path):
    config = load(tmp_path, "budgets:\n- &a {name: a, usd: 1}\n- {<<: *a, name: b}")
    assert [(budget.name, budget.usd) for budget in config.budgets] == [("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "budgets: [{name: a, usd: 1, on_exced: halt}]",
            'budgets[0].on_exced: unknown key; did you mean "on_exceed"?',
        ),
        ("prices: {m: {input: 1, zzz: 1}}", "prices.m.zzz: unknown key; use input, output"),
        ("budgets: [{name: a, usd: -1}]", "budgets[0].usd: input should be greater than or equal to 0"),
        ("budgets: [{name: a, usd: .nan}]", 'budgets[0].usd: input should be a valid decimal, not ".nan"'),
        ("budgets: [{name: a, usd: inf}]", "budgets[0].usd: input should be a finite number"),
        ("budgets: [{name: a, usd:5}]", 'with a space as in "usd: 5"'),
        ("budgets: [{name: a, usd: 1, alert_at: 80}]", "such as 0.8 for 80%"),
        ("budgets: [{name: a}]", "budgets[0]: give exactly one of usd, tokens and calls"),
        ("budgets: [{name: a, usd: 1, timezone: Mars}]", 'budgets[0].timezone: unknown time zone "Mars"'),
        ("budgets: [{name: a, usd: 1}, {name: a, usd: 2}]", 'budgets[1].name: "a" is used twice'),
        ("budgets: [{name: a, usd: 1, per: request, window: day}]", "a per-request budget has no window"),
        ("budgets: [{name: a, usd: 1, per: sesion}]", 'budgets[0].per: did you mean "session"?'),
        ("budgets: [{name: a, usd: 1, on_exceed: degrade_model}]", "give both or neither"),
        (
            "budgets: [{name: a, usd: 1, on_exceed: degrade_model, degrade_to: {a: b, b: a}}]",
            "cycle: a -> b -> a",
        ),
        ("budgets:\n- name: a\n  usd: 1\n  per:", "budgets[0].per: string should have at least 1"),
        ("retention: {spans: soon}", 'retention.spans: "soon" is not a duration'),
        ("store: a\nstore: b", 'line 2, column 1: "store" is given twice'),
        (
            "budgets:\n\t- name: a",
            "line 2, column 1: found character '\\t' that cannot start any token; indent",
        ),
        ("- a list", "expected lines of the form key: value"),
        (b"# caf\xe9", "not UTF-8 text"),
        pytest.param("a: " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "larger than the limit of 1 MiB", id="large"),
    ],
)
def test_mistake_is_named_with_its_file_and_place(tmp_path, content, message):
    with pytest.raises(ConfigError, match=r"spanbrake\.yaml: ") as error:
        load(tmp_path, content)
    assert message in str(error.value)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")
