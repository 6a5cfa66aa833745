from spanbrake.regulator import Token
from spanbrake.regulator.detectors import TextCache


def test_the_oldest_entries_give_way():
    texts = TextCache()
    for key in range(200):
        texts.keep_prompt(key, "x" * 100_000)
    assert [key for key in range(200) if key in texts.entries] == list(range(121, 200))


def test_a_long_turn_keeps_its_latest_grounding():
    texts = TextCache()
    texts.keep_prompt(1, "task")
    for n in range(5000):
        texts.keep_grounding(1, f"{n:4000}")
    assert [int(text) for text in texts.read(1).latest_grounding()] == list(range(4936, 5000))
    assert texts.read(1).size < 140 * 4000


def test_a_repeated_result_does_not_push_earlier_grounding_out():
    texts = TextCache()
    texts.keep_prompt(1, "task")
    for text in ["the report", *["still running"] * 5000]:
        texts.keep_grounding(1, text)
    assert texts.read(1).latest_grounding() == ["the report", "still running"]
    assert len(texts.read(1).grounding) < 200


def test_a_transaction_that_runs_again_adds_no_token_twice():
    texts = TextCache()
    for place, text in [(0, "a"), (1, "b"), (1, "b"), (2, "c")]:
        texts.keep_tokens(1, place, [Token(text)])
    assert [token.text for token in texts.read(1).tokens] == ["a", "b", "c"]
