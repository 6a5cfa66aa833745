import json
import random
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spanbrake.regulator.text import mask

# Put together here, so that no scanner takes this file for a leak.
BODY = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iL3oR5"
KEYS = [
    *(prefix + BODY for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_")),
    *(prefix + BODY for prefix in ("AIza", "hf_", "gsk_", "xai-", "xoxb-12-", "glpat-", "ya29.", "npm_")),
    "AKIA" + "ABCD2345EFGH6789",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{BODY}\n{BODY}==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("key", KEYS)
def test_key_of_a_known_shape_is_masked_wherever_it_stands(key):
    assert mask(key) == "[masked]"
    assert mask(f"use {key}, then go") == "use [masked], then go"
    assert mask(f"鍵は{key}です") == "鍵は[masked]です"
    assert json.loads(mask(json.dumps({"note": f"line\n{key}"}))) == {"note": "line\n[masked]"}


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("Authorization: Bearer {}", "abc"),
        ("authorization: Basic {}", "dXNlcjpwYXNz"),
        ("send bearer {} along", "f00dfeed.cafe"),
        ("postgres://app:{}@db:5432/main", "p@ss!w0rd"),
        ("redis://:{}@cache", "swordfish"),
        ("https://{}@example.com/repo.git", BODY),
        ("https://example.com/v1?key={}&page=2", BODY),
        ("https://hooks.slack.com/services/{}", "T01/B02/abc"),
        ("curl -u admin:{} example.com", "swordfish"),
        ("Cookie: {}\nAccept: text", "sid=1; theme=dark"),
        ("password={}&user=ann", "swordfish"),
        ("password={} user=ann", "a&b,c;d"),
        ("Server=db;Pwd={};Port=1", "swordfish"),
        ("DB_PASS={}", "$ecret"),
        ("password: {}\nuser: ann", "swordfish"),
        ("Password: {} and then log in", "hunter2"),
        ("my password is {} by the way", "hunter2"),
        ('client_secret = "{}"', 'two \\" words'),
        ("{{'apiKey': '{}', 'n': 1}}", "abc"),
        ('got {{"password": "{}", "n": 1', "a b"),
        ('got {{\\"password\\": \\"{}\\", \\"n\\": 1', "a b"),
        ("aws_secret_access_key = {}", "wJal/K7MDENG+bPx"),
        ("x-api-key: {}", "0123456789"),
        ("export SERVICE_KEY={}", BODY),
        ("access_token={}", "abc123"),
        ("mysql --password {} main", "swordfish"),
        ("<password>{}</password>", "swordfish"),
        ("密码：{}，谢谢", "abc123"),
        ("Пароль: {}", "qwerty"),
    ],
)
def test_secret_is_known_by_what_stands_around_it(form, secret):
    assert mask(form.format(secret)) == form.format("[masked]")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I forgot my password and the reset token never came.",
        "The password is incorrect.",
        "The secret: start early and rest often.",
        "The bearer of bad news wants bearer authentication.",
        "A task-oriented-dialogue-system built with sk-learn-style-pipelines",
        "max_tokens=4096, token: 17, input_tokens: 1200",
        "password = getpass.getpass()",
        "if password == other: pass",
        "def login(password: str) -> None",
        "PASSWORD=$DB_PASSWORD",
        "https://example.com:8080/a@b and http://example.com:80?to=ann@example.com",
        "docker run -u 1000:1000 image",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 123e4567-e89b-12d3-a456-426614174000",
        '{"token": "the", "logprob": -0.1, "password": null, "secret": ""}',
        '{"ask": "Enter password:", "next": "x"}',
        '{\n  "name":   "Zoë \\u00e9",\n  "price": 1.50\n}',
    ],
)
def test_ordinary_text_is_left_as_it_is(text):
    assert mask(text) == text


# The card networks' published test numbers, and the specimens of each standard.
NUMBERS = [
    *("4111111111111111", "4242 4242 4242 4242", "5555-5555-5555-4444", "2223003122003222"),
    *("378282246310005", "3782 822463 10005", "6011111111111117", "3566002020360505", "36227206271667"),
    *("6205500000000000004", "6205 5000 0000 0000 004"),
    *("DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "FR14 2004 1010 0505 0001 3M02 606"),
    *("078-05-1120", "123.456.789-09", "900101-1234567", "11010519491231002X"),
]


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize(
    "form", ["{}", "No, it is {}.", "({}), thanks", "号码是{}。", '{{"note": "a\\n{}"}}']
)
def test_card_account_or_identity_number_is_masked_wherever_it_stands(form, number):
    assert mask(form.format(number)) == form.format("[masked]")


@pytest.mark.parametrize(
    ("form", "number"),
    [
        ("{} 123 12/30", "4242 4242 4242 4242"),
        ("in 2300 {}", "4242 4242 4242 4242"),
        ("pay {} EUR 40", "BE68 5390 0754 7034"),
        ("my SSN is {}, I think", "078051120"),
        ("Social Security number: {}", "078 05 1120"),
        ("passport no. {} expires soon", "X1234567"),
        ("National Insurance number {}", "QQ123456C"),
        ("card_number={}&page=2", "4222222222222"),
        ("CVV {}", "737"),
        ("身份证号{}", "110105491231002"),
    ],
)
def test_number_is_told_from_what_stands_around_it(form, number):
    assert mask(form.format(number)) == form.format("[masked]")


def test_numbers_in_json_become_strings():
    given = {"n": 4111111111111111, "all": [7, 4111111111111111], "userSsn": 78051120, "issn": "0317-8471"}
    masked = {"n": "[masked]", "all": [7, "[masked]"], "userSsn": "[masked]", "issn": "0317-8471"}
    assert json.loads(mask(json.dumps(given))) == masked


@pytest.mark.parametrize(
    "text",
    [
        "4111111111111112, 4242 4242 4242 4241 and DE89370400440532013001 have wrong check digits",
        "0.4111111111111111 or 4111111111111111.25, order-4111111111111111, req_4111111111111111",
        "2026-07-01 12:30:45, 2021 2022 2023 2024, 555-123-4567, +1 415 555 0100, 192.168.100.200",
        "$4,111,111,111.11, ISBN 978-0-306-40615-7, ISSN 0317-8471, part 000-12-3456, v1-078-05-1120",
        "Paid by credit card 2 days ago; credit card: 1200.50; credit_card_7815826; tax id 2024 rules",
        '{"score": 0.4111111111111111, "payment": "credit_card", "card": {"brand": "visa"}}',
    ],
)
def test_ids_times_and_amounts_are_left_as_they_are(text):
    assert mask(text) == text


def test_timestamps_and_random_ids_are_never_masked():
    chance = random.Random(0)
    for _ in range(2000):
        ns, bits = chance.randrange(10**18, 2 * 10**18), chance.getrandbits(128)
        text = f"{ns} {ns // 1000} {ns // 10**6} {uuid.UUID(int=bits)} {bits:032x} {chance.random()}"
        assert mask(text) == text


def test_json_keeps_its_shape_through_layers_of_encoding():
    def call(password, pin):
        return json.dumps({"arguments": json.dumps({"password": password, "passcode": pin, "n": [1]})})

    assert mask(call('a"b\\', 1234)) == call("[masked]", "[masked]")
    assert json.loads(mask(json.dumps(call("x", 1)))) == call("[masked]", "[masked]")


def test_number_in_json_amid_prose_becomes_a_string():
    assert mask('sent {"passcode": 1234} twice') == 'sent {"passcode": "[masked]"} twice'


def test_private_key_that_was_cut_short_is_masked():
    assert mask("key:\n" + KEYS[-1][:60]) == "key:\n[masked]"


PIECES = st.sampled_from(
    [
        *KEYS,
        *NUMBERS[::4],
        "ssn",
        "password",
        "token",
        "=",
        ": ",
        '"',
        "'",
        "\\",
        " ",
        "\n",
        "a1",
        "://u:",
        "@",
        "é",
    ]
)
TEXTS = st.lists(PIECES, max_size=8).map("".join)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(["password", "token", "note"]), TEXTS | st.integers())))
def test_any_json_stays_json_with_the_same_keys(records):
    masked = json.loads(mask(json.dumps(records)))
    assert [list(record) for record in masked] == [list(record) for record in records]
    assert all(record.get("password", "") in ("", "[masked]") for record in masked)


def test_json_nested_too_deeply_to_parse_is_still_masked():
    assert mask("[" * 100_000 + '{"password": "x"}').endswith('{"password": "[masked]"}')
