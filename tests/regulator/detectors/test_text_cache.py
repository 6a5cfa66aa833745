from spanbrake.regulator import Token
from spanbrake.regulator.detectors import TextCache


def test_the_oldest_notes_give_way():
    notes = TextCache()
    for key in range(200):
        notes.prompt(key, "x" * 100_000)
    assert [key for key in range(200) if key in notes] == list(range(121, 200))


def test_a_long_turn_keeps_its_latest_grounding():
    notes = TextCache()
    notes.prompt(1, "task")
    for n in range(5000):
        notes.ground(1, f"{n:4000}")
    assert [int(text) for text in notes.read(1).grounding] == list(range(4936, 5000))


def test_a_transaction_that_runs_again_adds_no_token_twice():
    notes = TextCache()
    for place, text in [(0, "a"), (1, "b"), (1, "b"), (2, "c")]:
        notes.tokens(1, place, [Token(text)])
    assert [token.text for token in notes.read(1).tokens] == ["a", "b", "c"]
