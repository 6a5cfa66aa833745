"""Logistic weights, written by benchmarks/fit_drift.py."""

from typing import Final

WHOLE: Final = {
    "likeness": -4.55,
    "task_covered": -9.11,
    "answer_covered": -9.08,
    "shared_pairs": -4.09,
    "opens_on_task": -0.93,
    "own_subject": 8.64,
    "conversation_size": 1.13,
    "invention": -3.86,
    "intercept": 2.36,
}

PART: Final = {
    "shortness": -36.81,
    "shared_terms": -1.94,
    "likeness_to_rest": -8.84,
    "own_subject": 5.66,
    "rest_covered": 4.69,
    "rest_shortness": -4.68,
    "invention": -1.36,
    "intercept": 4.29,
}
