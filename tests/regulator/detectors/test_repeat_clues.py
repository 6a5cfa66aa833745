import pytest
from spanbrake.regulator.detectors.loops.repeat_clues import finds_nothing, is_poll, without_volatile

LABELS = """
    chunk_id req-id requestId trace_id call_id correlationID pid PPID process processId attempt retry ts ms
    duration_api elapsedSeconds latency uptime timestamp took time_taken walltime runtime queryTime
"""
TIMES = ["2026-07-01T10:20:30.5", "9:20:30", "1782864000123", "1m30.5s", "12 ms", "3 seconds"]


@pytest.mark.parametrize("label", LABELS.split())
@pytest.mark.parametrize("form", ["{} {}", '{{"{}": {}}}', "{}={}"])
def test_a_labelled_number_is_left_out(label, form):
    assert without_volatile(form.format(label, 17)) == without_volatile(form.format(label, 480))


@pytest.mark.parametrize("time", TIMES)
def test_a_time_is_left_out(time):
    assert without_volatile(f"done ({time})") == "done ()"


@pytest.mark.parametrize("text", ["12 results", "items: 17", "s3s", "30 seconds left", "rapid 5"])
def test_other_numbers_stay(text):
    assert without_volatile(text) == text


@pytest.mark.parametrize(
    ("text", "nothing"), [("0 rows", True), ("10 rows", False), ("casino results", False)]
)
def test_nothing_is_found_only_by_a_whole_word(text, nothing):
    assert finds_nothing(text) is nothing


@pytest.mark.parametrize(
    ("result", "polls"), [("Running", True), ("spending", False), ("Error running it", False)]
)
def test_a_poll_is_told_by_a_whole_word(result, polls):
    assert is_poll("status", None, result) is polls
