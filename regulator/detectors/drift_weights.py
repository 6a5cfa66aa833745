"""Logistic weights, written by benchmarks/fit_drift.py."""

from typing import Final

WHOLE: Final = {
    "likeness": -4.58,
    "task_covered": -9.62,
    "answer_covered": -9.73,
    "shared_pairs": -4.21,
    "opens_on_task": -0.73,
    "own_subject": 9.4,
    "conversation_size": 1.09,
    "invention": -4.03,
    "intercept": 2.11,
}

PART: Final = {
    "shortness": -36.85,
    "shared_terms": -2.04,
    "likeness_to_rest": -8.23,
    "own_subject": 5.75,
    "rest_covered": 4.77,
    "rest_shortness": -4.98,
    "invention": -1.27,
    "intercept": 4.13,
}
