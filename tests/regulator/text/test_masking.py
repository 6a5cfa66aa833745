import json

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
    [*KEYS, "password", "token", "=", ": ", '"', "'", "\\", " ", "\n", "a1", "://u:", "@", "é"]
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
