import pytest
from openai.types.chat import ChatCompletionMessage
from spanbrake.regulator.text import estimate_tokens

QUESTION = "What is the weather like in Paris today?"
COUNTED = [
    # The counts are those of tiktoken's cl100k_base.
    ("The ferry leaves at noon, so we should be at the harbour well before then.", 17),
    ("Die Fähre legt mittags ab, also sollten wir rechtzeitig am Hafen sein.", 20),
    ("Паром отходит в полдень, поэтому нам нужно быть в порту заранее.", 28),
    ("フェリーは正午に出るので、早めに港に着いておきましょう。", 32),
    ("渡轮中午出发，所以我们应该提前到达港口。", 22),
    ('{"id": 48213, "items": [{"sku": "A-17", "price": 9.99}]}', 27),
    ("def area(r):\n    return 3.14159 * r ** 2\n", 17),
    ("123e4567-e89b-12d3-a456-426614174000", 18),
    ("🎉🚀👍", 9),
    ("Το πλοίο φεύγει το μεσημέρι.", 26),
    ("המעבורת יוצאת בצהריים.", 22),
    ("ጀልባው እኩለ ቀን ላይ ይነሳል።", 47),
    ("ბორანი შუადღისას გადის.", 43),
    ("नौका दोपहर को रवाना होती है।", 29),
    ("Lautta lähtee keskipäivällä, joten olkaamme ajoissa satamassa.", 26),
    ("3 1 4 1 5 9 2 6 5 3", 19),
    ("gattacagctagctaggcatcgatcggatccgatagctagcatgcatcgt", 25),
]


@pytest.mark.parametrize(("text", "tokens"), COUNTED)
def test_estimate_is_at_least_the_real_count_and_under_twice_it(text, tokens):
    assert tokens <= estimate_tokens(text) < 2 * tokens


def test_nothing_is_no_tokens():
    assert [estimate_tokens(empty) for empty in ("", [], None)] == [0, 0, 0]


def test_each_message_costs_a_little_more_than_its_text():
    messages = [{"role": "user", "content": QUESTION}] * 10
    assert 10 * 3 <= estimate_tokens(messages) - 10 * estimate_tokens(QUESTION) <= 10 * 6


def test_message_object_counts_as_its_dictionary_does():
    message = {"role": "assistant", "content": QUESTION}
    assert estimate_tokens([ChatCompletionMessage(**message)]) == estimate_tokens([message])


@pytest.mark.parametrize(
    "holder",
    [
        lambda text: {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": text}}]},
        lambda text: {"role": "assistant", "content": [{"type": "tool_use", "input": {"q": [text, 1]}}]},
        lambda text: {"role": "user", "content": [{"type": "tool_result", "content": text}]},
        lambda text: {"type": "document", "source": {"type": "text", "data": text}},
        lambda text: {"name": "f", "input_schema": {"properties": {"type": {"description": text}}}},
    ],
)
def test_text_counts_wherever_a_request_holds_it(holder):
    assert estimate_tokens([holder(QUESTION)]) - estimate_tokens([holder("")]) == estimate_tokens(QUESTION)


@pytest.mark.parametrize(
    "image",
    [
        lambda data: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        lambda data: {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        lambda data: {"type": "image", "source": {"type": "base64", "data": data}},
        lambda data: {"type": "document", "source": {"type": "base64", "data": data}},
        lambda data: {"type": "image_generation_call", "result": data},
        lambda data: {"url": f"data:image/png;base64,{data}"},
        lambda data: {"inline_data": data.encode()},
    ],
)
def test_image_is_a_fixed_figure_whatever_its_size(image):
    small, large = (estimate_tokens([{"role": "user", "content": [image("QUJD" * n)]}]) for n in (1, 10**5))
    assert 1600 <= small == large < 1650


def test_signature_of_a_thinking_block_is_not_counted():
    block = {"type": "thinking", "thinking": QUESTION}
    assert estimate_tokens({**block, "signature": "QUJD" * 500}) == estimate_tokens(block)
