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
    "intercept": 1.91,
}

PART: Final = {
    "shortness": -38.56,
    "shared_terms": -2.06,
    "likeness_to_rest": -8.95,
    "own_subject": 5.81,
    "rest_covered": 5.1,
    "rest_shortness": -4.75,
    "invention": -1.17,
    "intercept": 4.15,
}
