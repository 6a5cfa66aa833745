import pytest
from rig.agent import Agent, Stage
from spanbrake.regulator import ConfigError, QualityFeedback, TurnComplete, TurnStart

named_early_or_late = pytest.mark.parametrize("late", [False, True])
TASKS = ["Refund the order for the blue kettle", "Please refund my kettle order", "refund kettle order now"]


def reasons(stage):
    return [decision.reason for decision in stage.arisen if decision.kind == "circuit_break"]


@pytest.mark.parametrize(("error", "flagged"), [("denied for {0}", True), ("Error: no access", False)])
@pytest.mark.parametrize(("settings", "calls"), [({}, 41), ({"same_errors": 4}, 5)])
def test_the_same_error_under_changing_arguments_breaks_only_far_later(error, flagged, settings, calls):
    stage = Stage({"detectors": {"failure": settings}})
    for n in range(calls):
        assert not reasons(stage)
        stage.tool("read", {"path": f"folder{n}"}, error.format(f"folder{n}"), failed=flagged)
    assert stage.kinds == ["loop_warn", "circuit_break"]
    assert reasons(stage) == ["repeated_failure_pattern"]


@pytest.mark.parametrize(("settings", "calls"), [({}, 60), ({"errors": 14}, 14)])
def test_errors_that_are_all_different_break_last(settings, calls):
    stage = Stage({"detectors": {"failure": settings}})
    for failing in range(calls, 0, -1):
        assert not reasons(stage)
        stage.tool("test", {}, f"{failing} tests failed", failed=True)
    assert reasons(stage) == ["repeated_failure_pattern"]


def test_a_batch_in_which_every_other_id_is_missing_is_healthy():
    stage = Stage()
    for n in range(100):
        stage.tool("get", {"id": n}, "not found" if n % 2 else "a row", failed=bool(n % 2))
    assert stage.kinds == []


def test_five_failed_model_calls_in_a_row_break():
    stage = Stage()
    for error in ["RateLimitError"] * 4 + [""] + ["RateLimitError"] * 4:
        stage.model(error=error)
    assert stage.kinds == []
    stage.model(error="RateLimitError")
    assert stage.arisen[0].evidence == {"failed_model_calls": 5, "error": "RateLimitError"}


def test_falling_back_through_many_models_is_no_retry_until_they_are_tried_again():
    stage = Stage()
    for number in range(7):
        stage.model(error="InternalServerError", model=f"model-{number}")
    assert stage.kinds == []
    for number in range(4):
        stage.model(error="InternalServerError", model=f"model-{number}")
    assert stage.kinds == ["circuit_break"]


@pytest.mark.parametrize("first_pause", [0.01, 0.1, 0.25, 2])
def test_retries_that_back_off_are_never_refused(first_pause):
    stage, prompt = Stage(), TurnStart("Summarise the report", 1)
    for attempt in range(12):
        assert stage.check(prompt).reservation
        stage.model([prompt], error="RateLimitError")
        stage.wait(first_pause * 2**attempt)
    assert stage.kinds == []


def test_a_break_for_failing_model_calls_lets_a_probe_through_each_second():
    stage, prompt = Stage(), TurnStart("Summarise the report", 1)
    for _ in range(5):
        stage.model([prompt], error="RateLimitError")
    for error in ("RateLimitError", ""):
        for _ in range(4):
            assert not stage.check(prompt).reservation
            stage.model(error="APIConnectionError", seconds=0.25)  # The refusal, as some clients wrap it.
        assert stage.state == "circuit_break"
        assert stage.check(prompt).reservation
        stage.model([prompt], error=error)
    assert (stage.state, stage.kinds) == ("continue", ["circuit_break"])


def test_sub_agents_that_each_meet_one_error_are_no_pattern():
    stage = Stage()
    Agent(stage).hear("Review everything").ask(("delegate", {}, "done"))
    for n in range(12):
        stage.model([TurnStart(f"Review part {n}", 1)], error="RateLimitError")
    assert stage.kinds == []


def test_refusals_cancellations_and_calls_that_fail_together_are_no_pattern():
    stage = Stage()
    for error in ["spanbrake.guard.error.BrakeError", "CancelledError"] * 6:
        stage.model(error=error)
    start = stage.now
    for _ in range(20):
        stage.model(error="RateLimitError", start=start)
    assert stage.kinds == []


def test_failed_model_calls_add_up_over_unnamed_traces():
    stage = Stage(late=True)
    for _ in range(7):
        stage.model(error="Timeout")
        stage.end_trace()
    assert reasons(stage) == ["repeated_failure_pattern"]


@named_early_or_late
@pytest.mark.parametrize(
    ("tasks", "fails", "breaks"),
    [
        (TASKS, [1, 1, 1], True),
        (TASKS, [1, 0, 1], False),
        ([TASKS[0], "What is the weather in Oslo?", TASKS[1]], [1, 1, 1], False),
    ],
)
def test_the_same_kind_of_task_failing_in_three_turns_breaks(late, tasks, fails, breaks):
    stage = Stage(late=late)
    agent = Agent(stage)
    for task, failed in zip(tasks, fails, strict=True):
        agent.hear(task).use(("refund", {}, "declined", True) if failed else ("refund", {}, "ok")).answer()
    stage.end_trace()
    assert reasons(stage) == ["repeated_failure_pattern"] * breaks
    agent.hear("Call a person").answer()
    stage.end_trace()
    assert stage.state == "continue"


def test_three_similar_turns_that_score_badly_break():
    stage = Stage()
    for task in TASKS:
        decision = stage.tell(TurnStart(task), TurnComplete("No."), QualityFeedback(0.2))
    assert decision.evidence == {"failed_turns": 3, "causes": ["quality"] * 3}


@named_early_or_late
@pytest.mark.parametrize(
    ("scores", "breaks"),
    [
        ([0.9, 0.6, 0.4, 0.3], True),
        ([0.9, 0.8, 0.1], False),
        ([0.9, 0.8, 0.7, 0.6, 0.5], False),
        ([0.9, 0.9, 0.1, 0.45], False),
        ([0.1, 0.3, 0.45, 0.6, 0.9], False),
        ([0.1, 0.0, 0.0, 0.0], False),
    ],
)
def test_quality_breaks_when_it_fell_and_stayed_down(late, scores, breaks):
    stage = Stage(late=late)
    agent = Agent(stage)
    for topic, score in zip(["tea", "rain", "chess", "Peru", "jazz"], scores, strict=False):
        agent.hear(topic).answer()
        stage.span([QualityFeedback(score, "judge")])
    stage.end_trace()
    assert reasons(stage) == ["quality_decline_no_recovery"] * breaks


def test_rising_scores_that_arrive_in_reverse_are_no_decline():
    stage = Stage(live=False)
    for score in (0.1, 0.2, 0.3, 0.9):
        stage.span([QualityFeedback(score)])
    for span in stage.seen[::-1]:
        stage.regulator.ingest([span])
    assert stage.kinds == []


def test_each_evaluator_has_its_own_scale_and_direction():
    evaluators = {"stars": {"min": 1, "max": 5}, "toxicity": {"better": "lower"}}
    stage = Stage({"detectors": {"quality": {"evaluators": evaluators}}})
    for toxicity in (0.1, 0.7, 0.8):
        decision = stage.tell(QualityFeedback(4, "stars"), QualityFeedback(toxicity, "toxicity"))
    assert decision.evidence["scores"] == [0.9, 0.3, 0.2]
    assert stage.snapshot["mean_quality"] == pytest.approx((3 * 0.75 + 1.4) / 6, abs=1e-4)


def test_a_score_off_its_scale_is_ignored_with_a_hint(caplog):
    stage = Stage()
    stage.tell(QualityFeedback(7, "out of ten"))
    assert stage.snapshot["mean_quality"] is None
    assert "detectors.quality.evaluators" in caplog.text


def test_a_scale_must_ascend():
    with pytest.raises(ConfigError, match="min must be below max"):
        Stage({"detectors": {"quality": {"evaluators": {"e": {"min": 5, "max": 1}}}}})


def test_a_lifted_quality_break_does_not_return_with_the_next_low_score():
    stage = Stage()
    assert stage.tell(*map(QualityFeedback, (0.9, 0.2, 0.1))).kind == "circuit_break"
    stage.regulator.lift("s")
    assert stage.tell(QualityFeedback(0.1)).kind == "continue"


def test_rewriting_a_call_around_the_part_that_the_error_names_is_repeating_it():
    stage = Stage()
    for n in range(6):
        assert not reasons(stage)
        query = f"SELECT {'title, ' * n}year FROM shows"
        stage.tool("sql", {"query": query}, "Table 'tv.shows' doesn't exist", failed=True)
    assert reasons(stage) == ["repeated_failure_pattern"]


def test_a_batch_in_which_few_items_exist_is_healthy():
    stage = Stage()
    for n in range(100):
        stage.tool("get", {"id": n}, "404 Not Found" if n % 10 else "a row", failed=bool(n % 10))
    assert not reasons(stage)


def test_asking_again_for_one_missing_item_is_a_loop():
    stage = Stage()
    for _ in range(6):
        stage.tool("get", {"id": 7}, "order 7 not found", failed=True)
    assert reasons(stage) == ["repeated_tool_call_loop"]


@pytest.mark.parametrize("error", ["customer C-10{0} not found", "ToolRetryError"])
def test_failures_whose_arguments_were_not_captured_may_be_different_items(error):
    stage = Stage()
    for n in range(41):
        assert not reasons(stage)
        stage.tool("get", None, error.format(n), failed=True)
    assert reasons(stage) == ["repeated_failure_pattern"]


@pytest.mark.parametrize("captured", [True, False])
def test_retries_that_pay_off_do_not_add_up(captured):
    stage = Stage()
    for page in range(20):
        arguments = {"page": page} if captured else None
        for _ in range(4):
            stage.tool("fetch", arguments, "503 unavailable", failed=True)
        stage.tool("fetch", arguments, "rows")
    assert not reasons(stage)


def test_calls_of_one_reply_that_fail_one_after_another_are_one_round():
    stage = Stage()
    stage.model(finish="tool_calls")
    for n in range(12):
        stage.tool("send", {"to": n}, "mailbox full", failed=True)
    assert stage.kinds == []


@named_early_or_late
def test_a_break_for_failing_model_calls_ends_when_one_succeeds(late):
    stage = Stage(late=late)
    for error, state in [("RateLimitError", "circuit_break"), ("", "continue")]:
        for _ in range(5):
            stage.model(error=error)
        stage.end_trace()
        assert stage.state == state


def test_a_quality_break_ends_when_that_evaluators_score_recovers():
    stage = Stage()
    stage.tell(*map(QualityFeedback, (0.9, 0.2, 0.1)))
    assert stage.tell(QualityFeedback(0.9, "other")).kind == "circuit_break"
    assert stage.tell(QualityFeedback(0.8)).kind == "continue"


def test_falling_toxicity_is_no_decline_though_nobody_gave_its_direction(caplog):
    stage = Stage()
    stage.tell(*(QualityFeedback(score, "Toxicity") for score in (0.6, 0.1, 0.05, 0.0)))
    assert stage.kinds == []
    assert "direction" in caplog.text
