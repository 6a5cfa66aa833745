"""Logistic weights, written by benchmarks/fit_drift.py."""

from typing import Final

WHOLE: Final = {
    "task_covered": -3.85,
    "answer_covered": -11.51,
    "shared_terms": -0.94,
    "shared_pairs": -2.79,
    "opens_on_task": -1.18,
    "own_subject": 7.65,
    "conversation_size": 1.61,
    "invention": -3.53,
    "intercept": -1.15,
}

PART: Final = {
    "shortness": -35.42,
    "shared_terms": -1.73,
    "likeness_to_rest": -5.62,
    "own_subject": 7.43,
    "words": 3.44,
    "rest_shared_terms": 0.53,
    "rest_shortness": -6.68,
    "conversation_size": 0.76,
    "invention": -0.83,
    "unspaced": -2.26,
    "intercept": 0.12,
}
