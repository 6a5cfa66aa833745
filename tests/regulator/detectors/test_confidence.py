import math

import pytest
from spanbrake.regulator.config.detectors import ConfidenceRule
from spanbrake.regulator.detectors.confidence import Confidence, confidence
from spanbrake.regulator.events import Token

RULE = ConfidenceRule()


def tokens(*pairs):
    return [Token(text, chance and math.log(chance)) for text, chance in pairs]


@pytest.mark.parametrize("answer", [[], [Token("a"), Token("b", math.nan)]])
def test_without_logprobs_there_is_no_figure(answer):
    assert confidence(answer, RULE) == (Confidence(None, 0.0), None)


def test_confidence_is_the_geometric_mean_of_the_tokens_that_have_a_logprob():
    found, warning = confidence(tokens(("a", 0.9), ("b", None), ("c", 0.4), ("d", None)), RULE)
    assert (found.value, found.coverage, warning) == (pytest.approx(0.6), 0.5, None)


def test_guesses_that_stand_together_are_given_as_character_ranges():
    answer = tokens(
        ("Né", 0.9), (" in", None), (" 18", 0.1), ("4", 0.1), ("7", 0.9), (" Ulm", 0.1), (".", 0.9)
    )
    _, warning = confidence(answer, RULE)
    assert (warning.evidence["starts"], warning.evidence["ends"]) == ([5], [14])
    assert warning.evidence["probabilities"] == [0.1]
    assert warning.content == {"texts": [" 1847 Ulm"]}
    assert "Ulm" not in str(warning.to_dict())


def test_scattered_unlikely_words_are_no_warning():
    assert confidence(tokens(("a", 0.05), ("b", 0.9), ("c", 0.9)) * 20, RULE)[1] is None


def test_only_the_sixteen_worst_stretches_are_listed():
    sure = [("x", 0.9)] * 2
    answer = tokens(*[("x", 0.1)] * 3, *sure) * 30 + tokens(*[("x", 0.01)] * 3)
    evidence = confidence(answer, RULE)[1].evidence
    assert (evidence["spans"], len(evidence["starts"]), evidence["starts"][-1]) == (31, 16, 150)


def test_piece_of_a_secret_is_not_quoted():
    answer = tokens(("password=", 0.9), ("hun", 0.1), ("ter", 0.1), ("2", 0.1))
    assert confidence(answer, RULE)[1].content == {}


@pytest.mark.parametrize(("logprob", "value"), [(-9999.0, 0), (-math.inf, 0), (1e308, 1), (0.0, 1)])
def test_absurd_logprob_still_gives_a_probability(logprob, value):
    assert confidence([Token("a", logprob)], RULE)[0].value == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize("rule", [ConfidenceRule(enabled=False), ConfidenceRule(floor=0)])
def test_warning_can_be_turned_off(rule):
    assert confidence(tokens(("a", 0.01)) * 5, rule)[1] is None
