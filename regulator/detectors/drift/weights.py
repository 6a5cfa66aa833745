"""Logistic weights, written by benchmarks/fit_drift.py."""

from typing import Final

WHOLE: Final = {
    "task_covered": -3.17,
    "answer_covered": -11.44,
    "shared_terms": -0.96,
    "shared_pairs": -2.99,
    "opens_on_task": -1.29,
    "own_subject": 7.67,
    "conversation_size": 1.67,
    "invention": -3.36,
    "intercept": -1.4,
}

PART: Final = {
    "shortness": -33.03,
    "shared_terms": -1.79,
    "likeness_to_rest": -5.52,
    "own_subject": 8.05,
    "words": 3.96,
    "rest_shared_terms": 0.51,
    "rest_shortness": -7.06,
    "conversation_size": 0.87,
    "invention": -1.04,
    "unspaced": -2.2,
    "intercept": -0.68,
}
