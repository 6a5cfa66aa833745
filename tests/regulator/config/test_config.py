from decimal import Decimal
from enum import Enum

import pytest
from rich.pretty import pretty_repr
from spanbrake.regulator import Config, ConfigError, load_config
from spanbrake.regulator.config import Budget, as_data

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
        (
            "budgets: [{name: a, usd:5}]",
            'line 1, column 21: a key has no value; write it with a space as in "usd: 5"',
        ),
        ("budgets: [{name: a, per:user , usd: 5}]", "column 21: a key has no value"),
        ("budgets: [{name: a, usd: 2,000}]", "no comma in a number"),
        ("budgets: [{name: a, usd: 1, per: user, overrides: {acme: 1,000}}]", "a key has no value"),
        ("budgets: [{name: a, usd: 1, per: user, overrides: {acme: }}]", "budgets[0].overrides.acme: input"),
        ("budgets: [{name: a, usd: 1, where: {model: }}]", "budgets[0].where.model: "),
        ("budgets:\n- name: a\n  usd: 1\n  windw:", 'budgets[0].windw: unknown key; did you mean "window"?'),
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


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("tokens: 1_000_000", 10**6),
        ("tokens: 007", 7),
        ("tokens: +5.0", 5),
        ("tokens: 999999999999999", 999_999_999_999_999),
        ("usd: .5", Decimal("0.5")),
        ("usd: 12345678901234.000000000001", Decimal("12345678901234.000000000001")),
        ("shadow: Yes\n  usd: 1", True),
        ("shadow: off\n  usd: 1", False),
        ("alert_at: 0.8\n  usd: 1", [Decimal("0.8")]),
    ],
)
def test_value_is_read_as_people_type_it(tmp_path, text, value):
    [budget] = load(tmp_path, f"budgets:\n- name: a\n  {text}").budgets
    assert getattr(budget, text.partition(":")[0]) == value


def test_python_values_are_converted_exactly():
    scope = Enum("Scope", {"USER": "user"}, type=str).USER
    [budget] = load_config({"budgets": ({"name": 7, "per": scope, "usd": 0.1, "overrides": {1: 2}},)}).budgets
    assert (budget.name, budget.per, budget.usd, budget.overrides) == ("7", "user", Decimal("0.1"), {"1": 2})


def test_every_mistake_is_reported_at_once():
    budgets = [{"tokens": 1.5, "shadow": "maybe"}, {"name": "b", "usd": True, "where": {"model": {}}}]
    with pytest.raises(ConfigError) as error:
        load_config({"budgets": budgets, "detectors": {"drift": {"threshold": "nan"}}})
    assert str(error.value).splitlines() == [
        "config: budgets[0].name: field required",
        'config: budgets[0].tokens: input should be a valid integer, not "1.5"',
        'config: budgets[0].shadow: input should be true or false, not "maybe"',
        'config: budgets[1].usd: input should be a valid decimal, not "True"',
        "config: budgets[1].where.model: expected a list, such as [a, b] or lines that start with a dash",
        'config: detectors.drift.threshold: input should be a finite number, not "nan"',
    ]


def test_config_that_a_program_built_is_converted_and_checked():
    assert load_config(Config(budgets=[{"name": "a", "usd": 0.1}])).budgets[0].usd == Decimal("0.1")
    with pytest.raises(ConfigError, match=r"budgets\[0\]: give exactly one"):
        load_config(Config(budgets=[Budget(name="a")]))


def test_config_turns_back_into_data_without_its_defaults():
    budget = {"name": "a", "usd": "0.10", "where": {"model": ["x*"]}}
    written = {"budgets": [budget | {"per": "session"}], "retention": {"spans": "6h", "sessions": "1m"}}
    assert as_data(load_config(written)) == {"budgets": [budget], "retention": {"sessions": 60}}


def test_printed_config_shows_no_credential():
    url = "//me:hunter2@example.com"
    given = {"store": f"redis:{url}", "notify": [{"url": f"https:{url}"}], "metrics": {"push": url}}
    config = load_config(given | {"pricing": {"refresh_url": f"https:{url}"}})
    assert "Webhook(" in repr(config)
    assert "hunter2" not in repr(config) + pretty_repr(config)
