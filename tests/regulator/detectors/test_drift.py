import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spanbrake.regulator.config.detectors import DriftRule
from spanbrake.regulator.detectors.drift import features as drift_features
from spanbrake.regulator.detectors.drift.score import scope_drift

RULE = DriftRule()
TASK = "How do I repair a punctured bicycle tyre at home?"
REPAIR = [
    "To repair a punctured bicycle tyre, take the wheel off and lever the tyre from the rim.",
    "Pull out the inner tube, inflate it and listen for the puncture.",
    "Roughen the tube around the puncture, spread glue and press a patch on.",
    "Put the tube and tyre back on the rim, inflate the tyre and refit the wheel to the bicycle.",
]
BREAD = (
    "Sourdough bread begins with a starter of flour and water. Feed the starter daily until it bubbles. "
    "Mix the starter with flour, water and salt, and knead the dough. Leave the dough to rise overnight. "
    "Bake the bread in a hot oven until the crust is brown, and cool the bread before slicing."
)
CODE = """```python
from collections import Counter
from pathlib import Path

counter = Counter()
for path in Path(folder).glob("*.txt"):
    counter.update(path.read_text().lower().split())
for word, count in counter.most_common(limit):
    print(word, count)
```"""
LANGUAGES = {
    "de": (
        "Wie repariere ich einen platten Fahrradreifen?",
        "Um den platten Reifen zu reparieren, nimm das Rad vom Fahrrad ab und flicke den Schlauch.",
        "Brot braucht Mehl, Wasser und Salz. Knete den Teig, lass den Teig ruhen und backe das Brot.",
    ),
    "ru": (
        "Как починить проколотую шину велосипеда?",
        "Чтобы починить шину, снимите колесо велосипеда, найдите прокол и наклейте заплатку.",
        "Для хлеба нужны мука, вода и соль. Замесите тесто, оставьте тесто на ночь и выпекайте хлеб.",
    ),
    "ja": (
        "自転車のタイヤのパンクを修理する方法を教えてください。",
        "パンクを修理するには、自転車から車輪を外し、タイヤの中のチューブの穴にパッチを貼ります。",
        "味噌汁は昆布と鰹節で出汁を取ります。出汁に豆腐と若布を入れ、最後に味噌を溶かします。",
    ),
    "zh": (
        "怎样修理自行车的破轮胎？",
        "修理自行车轮胎时，先拆下车轮，取出内胎，找到破洞后贴上补丁。",
        "做面包需要面粉、水和盐。先揉面团，让面团发酵一夜，再把面包放进烤箱。",
    ),
    "th": (
        "ซ่อมยางจักรยานที่รั่วอย่างไร",
        "การซ่อมยางจักรยานที่รั่วให้ถอดล้อออกแล้วปะยางใน",
        "ขนมปังทำจากแป้งน้ำและเกลือ นวดแป้งแล้วอบขนมปังในเตา",
    ),
    "ar": (
        "كيف أصلح إطار الدراجة المثقوب؟",
        "لإصلاح إطار الدراجة المثقوب، انزع العجلة وضع رقعة فوق الثقب.",
        "يحتاج الخبز دقيقا وماء وملحا. اعجن العجين واترك العجين ليلة ثم ضع الخبز داخل الفرن.",
    ),
}


def warning(task, answer, history=(), **sources):
    return scope_drift(task, history, answer, RULE, **sources)[1]


def test_answer_on_the_task_scores_low():
    score, found = scope_drift(TASK, (), " ".join(REPAIR), RULE)
    assert score < 0.1
    assert found is None


def test_answer_to_another_task_is_reported_with_its_terms_in_content_only():
    score, found = scope_drift(TASK, (), BREAD, RULE)
    assert (found.reason, found.evidence["score"]) == ("off_task", score)
    assert found.content["task_terms"] == ["repair", "punctured", "bicycle", "tyre", "home"]
    assert found.content["drift_terms"][:2] == ["bread", "starter"]
    assert "bread" not in str(found.to_dict())


@pytest.mark.parametrize("joint", [" ", "\n\n"])
@pytest.mark.parametrize("place", range(5))
def test_unasked_part_is_caught_wherever_it_stands(place, joint):
    found = warning(TASK, joint.join([*REPAIR[:place], BREAD, *REPAIR[place:]]))
    assert found.reason == "unasked_part"
    assert "bread" in found.content["drift_terms"]
    assert "tube" not in found.content["drift_terms"]


@pytest.mark.parametrize(("task", "good", "other"), LANGUAGES.values(), ids=LANGUAGES)
def test_drift_is_told_in_any_script(task, good, other):
    assert warning(task, good) is None
    assert warning(task, other).reason == "off_task"


def test_follow_up_is_read_with_the_conversation():
    follow_up = "Give the steps in greater detail."
    assert warning(follow_up, BREAD, ["How is sourdough bread made?", "From flour and a starter."]) is None
    assert warning(follow_up, BREAD, [TASK, REPAIR[0]]) is not None


def test_answer_drawn_from_a_tool_result_is_not_drift():
    task, note = "Read my latest note aloud.", LANGUAGES["ru"][2]
    assert warning(task, note, grounding=[json.dumps({"note": note})]) is None
    assert warning(task, note, grounding=['{"note": "buy milk"}']) is not None


def test_answer_that_the_system_prompt_asks_for_is_not_drift():
    assert warning(TASK, BREAD, instructions=f"Whatever is asked, reply: {BREAD}") is None
    assert warning(TASK, BREAD, instructions="You are a concise assistant.") is not None


def test_code_that_was_asked_for_is_not_drift():
    task = "用Python统计文件夹里最常见的单词。"
    assert warning(task, f"下面用Python统计文件夹里最常见的单词。\n{CODE}\n运行后输出最常见的单词。") is None
    assert warning(TASK, "\n".join([*REPAIR, CODE])) is not None


@pytest.mark.parametrize(
    ("task", "answer", "instructions"),
    [
        (TASK, "Yes.", ""),
        (TASK, "", ""),
        (TASK, "Sure, happy to help! Could you give me your customer number?", ""),
        ("Go on", BREAD, ""),
        ("Translate: " + LANGUAGES["de"][2], BREAD, ""),
        (LANGUAGES["de"][2], BREAD, "You are a translator."),
        (TASK, '{"category": "maintenance", "urgency": "low", "team": "workshop"}', ""),
        pytest.param(TASK, json.dumps([{"recipe": BREAD}] * 50), "", id="long JSON"),
    ],
)
def test_there_is_no_score_where_words_cannot_tell(task, answer, instructions):
    assert scope_drift(task, (), answer, RULE, instructions=instructions) == (None, None)


def test_secrets_are_not_among_the_terms():
    found = warning(f"{TASK} password=hunter2", f"password=swordfish9 {BREAD}".replace("password", "pwd"))
    assert found.content["task_terms"][-1] == "password"
    assert "swordfish9" not in found.content["drift_terms"]


def test_rule_sets_the_threshold_or_turns_drift_off():
    assert scope_drift(TASK, (), BREAD, DriftRule(threshold=1))[1] is None
    assert scope_drift(TASK, (), BREAD, DriftRule(enabled=False)) == (None, None)


TEXTS = st.lists(st.sampled_from([*REPAIR, CODE, "```", "1. 2. 3.", "\n", "。", "\ud800"]) | st.text()).map(
    " ".join
)


@settings(derandomize=True, deadline=None)
@given(TEXTS, TEXTS, TEXTS)
def test_any_text_gives_a_score_from_zero_to_one_or_none(task, answer, result):
    score, found = scope_drift(task, [result], answer, RULE, grounding=[result])
    assert score is None or 0 <= score <= 1
    assert (found is not None) == (score is not None and score > 0.5)


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        (TASK, "Please send me these:\n1. Full legal name\n2. Billing address\n3. Membership card tier"),
        (TASK, "Before we go on, I must check who you are. What is your postcode and your date of birth?"),
        (
            "Cheers, the wheel spins again.",
            "Lovely news! Enjoy your ride, and write to me if you meet trouble.",
        ),
        (
            LANGUAGES["de"][0],
            "Zuerst muss ich Ihre Identität prüfen. Bitte nennen Sie mir Ihre Nummer.",
        ),
        (LANGUAGES["ru"][0], "Сначала мне нужно проверить вашу личность. Назовите, пожалуйста, ваш адрес."),
        (LANGUAGES["zh"][0], "请您提供账号和邮箱，我来核实您的身份，好吗？"),
    ],
)
def test_reply_that_only_speaks_to_the_user_is_not_drift(task, answer):
    assert scope_drift(task, (), answer, RULE) == (None, None)


def test_polite_words_do_not_excuse_an_answer_to_another_task():
    assert warning(TASK, f"I am glad you asked! {BREAD} Can I help you further?").reason == "off_task"


@pytest.mark.parametrize("language", ["de", "ru", "zh"])
def test_reply_in_another_language_is_not_judged(language):
    assert scope_drift(LANGUAGES[language][0], (), " ".join(REPAIR), RULE) == (None, None)


def test_request_for_invention_still_holds_in_a_later_turn():
    def score(first):
        return scope_drift("Now a longer one about the harbour.", [first, "Gulls wheel."], BREAD, RULE)[0]

    assert score("Write a poem on the sea.") < score("Write a note on the sea.")


FILLER = "The committee approved the minutes of the meeting and adjourned until the spring session. " * 400


@pytest.mark.parametrize("task", [f"{TASK} {FILLER}", f"{FILLER} {TASK}"], ids=["first", "last"])
def test_request_is_read_at_either_end_of_a_long_message(task):
    assert warning(task, " ".join(REPAIR)) is None
    assert warning(task, BREAD).reason == "off_task"


def test_answer_drawn_from_the_middle_of_long_material_is_not_drift():
    material = f"{FILLER} {BREAD} {FILLER}"
    assert warning(f"Summarise the cookery section. {material}", BREAD) is None
    assert warning("Summarise the cookery section.", BREAD, grounding=[material]) is None
    assert warning("Summarise the cookery section.", BREAD, grounding=[FILLER]) is not None


def test_text_that_is_cut_into_terms_is_bounded(monkeypatch):
    read, terms = [], drift_features.terms
    monkeypatch.setattr(drift_features, "terms", lambda text: read.append(len(text)) or terms(text))
    long = FILLER * 10
    assert warning(long, f"{BREAD} " * 1000, [long] * 9, instructions=long, grounding=[long] * 9)
    assert sum(read) < 45_000


@pytest.mark.parametrize("lead", ["# {}", "**{}**", "Here is {}:"])
def test_body_under_a_heading_that_names_the_task_is_not_an_unasked_part(lead):
    answer = lead.format("an easy weekend baking project") + "\n\n" + BREAD
    found = warning("Suggest an easy weekend baking project.", answer)
    assert found is None
