"""Logistic weights, written by benchmarks/fit_drift.py."""

from typing import Final

WHOLE: Final = {
    "task_covered": -3.62,
    "answer_covered": -10.98,
    "shared_terms": -1.0,
    "shared_pairs": -2.95,
    "opens_on_task": -1.36,
    "own_subject": 8.02,
    "conversation_size": 1.48,
    "invention": -3.63,
    "intercept": -0.89,
}

PART: Final = {
    "shortness": -33.0,
    "shared_terms": -1.75,
    "likeness_to_rest": -5.52,
    "own_subject": 8.02,
    "words": 3.89,
    "rest_shared_terms": 0.54,
    "rest_shortness": -6.97,
    "conversation_size": 0.8,
    "invention": -0.83,
    "unspaced": -2.31,
    "intercept": -0.65,
}
