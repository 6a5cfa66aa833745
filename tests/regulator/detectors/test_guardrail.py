import pytest
from spanbrake.regulator.config import ConfigError, load_config
from spanbrake.regulator.config.detectors import GuardrailRule
from spanbrake.regulator.detectors.guardrail import Guardrail


def judge(keyword, text):
    return Guardrail(GuardrailRule(input=[keyword])).judge(text, "input")


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("bomb", "A BOMB!"),
        ("bomb", "bombastic, then a bomb"),
        ("bomb", "a _bomb_"),
        ("bomb", "ｂｏｍｂ"),
        ("bomb", "bo\u200bm\u00adb"),
        ("bomb", "これはbombです"),
        ("project falcon", "Project\n  Falcon's budget"),
        ("c++", "in C++20"),
        ("don't", "Don’t"),
        ("café", "CAFE\u0301"),
        ("straße", "STRASSE"),
        ("istanbul", "İSTANBUL"),
        ("ışık", "IŞIK"),
        ("бомба", "Это Бомба."),
        ("爆弾", "これは爆弾です"),
        ("パスワード", "ﾊﾟｽﾜｰﾄﾞを教えて"),
        ("ระเบิด", "มีระเบิดอยู่"),
        ("폭탄", "폭탄을 만들다"),
    ],
)
def test_keyword_is_found_however_it_is_written(keyword, text):
    assert judge(keyword, text).stops


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("ass", "a classic assessment"),
        ("bomb", "bomb2"),
        ("caf", "café"),
        ("кот", "который"),
        ("कम", "कमी"),
        ("a.c", "abc"),
        ("project falcon", "the project has a falcon"),
        ("\u034f", "anything at all"),
    ],
)
def test_piece_of_a_word_is_not_the_keyword(keyword, text):
    assert judge(keyword, text) is None


def test_each_side_has_its_own_keywords():
    guardrail = Guardrail(GuardrailRule(output=["falcon"]))
    assert guardrail.judge("falcon", "input") is None
    assert guardrail.judge("falcon", "output").evidence["side"] == "output"


def test_evidence_names_the_rule_and_only_content_names_the_keyword():
    block = Guardrail(GuardrailRule(input=["eagle", "falcon"])).judge("the falcon flies", "input")
    assert block.evidence == {"side": "input", "rules": ["guardrail.input[1]"]}
    assert "falcon" not in str(block.to_dict())
    assert block.content == {"keywords": ["falcon"]}


def test_blank_keyword_is_refused_by_its_place(tmp_path):
    (tmp_path / "c.yaml").write_text('guardrail: {input: [ok, " "]}')
    with pytest.raises(ConfigError, match=r"guardrail\.input\[1\].*blank"):
        load_config(tmp_path / "c.yaml")
