import pytest
from hypothesis import given
from hypothesis import strategies as st
from spanbrake.regulator.text import terms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Please fix the failing tests!", ["fix", "faili", "test"]),
        ("fetch_user(order_id=A1234567)", ["fetch", "user", "order", "a1234567"]),
        ("Die Straße über den Fluß", ["stras", "flus"]),
        ("Напишите для меня функцию", ["напиш", "функц"]),
        ("l’école «moderne»", ["école", "moder"]),
        ("東京の天気とＡＰＩ", ["東京", "天気", "api"]),
        ("我的数据库", ["数据", "据库"]),
        ("날씨가", ["날씨", "씨가"]),
        ("อากาศ", ["อากา", "ากาศ"]),
        ("भारत विशाल", ["भारत", "विशाल"]),
        ("... \ud800 🎉", []),
    ],
)
def test_terms_are_the_stems_of_content_words_in_order(text, expected):
    assert terms(text) == expected


def test_inflection_case_and_composition_do_not_change_a_term():
    assert terms("Refactoring CAFE\u0301 bugs") == terms("refactor café bug")


@given(st.text("aeisTHE 1-’“…«éÜßİıŉǆдЙёѝ"))
def test_terms_are_the_same_beside_text_in_another_script(text):
    assert terms(f"{text} 天気") == [*terms(text), "天気"]


def test_absurd_pile_of_accents_is_dropped():
    assert terms("bicycle" + "\u0301\u0316" * 100_000) == ["bicyc"]
