"""Ordinary work that repeats itself. None of it may be stopped with the default settings."""

import calendar
import uuid

import pytest
from rig.transcript import Transcript, text

PATTERNS = []
NAMES = [
    f"{first} {last}"
    for first in ("Ann", "Bo", "Cy de", "Di", "Ed")
    for last in ("Li", "Ng", "Ox", "Po", "Ra")
]
SCREENSHOT = {"type": "blob", "modality": "image", "content": "aGVsbG8="}


def healthy(work):
    PATTERNS.append(work)
    return work


# Browser agents


@healthy
def tabs_through_each_of_several_forms(agent):
    for form in range(5):
        agent.tool("press", {"key": "Tab"}, "ok", times=9).tool("type", {"text": f"value {form}"}, "ok")


@healthy
def presses_keys_whose_tool_returns_nothing(agent):
    for key, result in (("Down", ""), ("Up", "None"), ("Left", "null")):
        agent.tool("press", {"key": key}, result, times=9)


@healthy
def scrolls_far_between_snapshots(agent):
    for page in range(8):
        agent.tool("scroll", {"by": 500}, "scrolled", times=8).tool("snapshot", {}, f"posts of page {page}")


@healthy
def pages_while_the_system_prompt_shows_the_page(agent):
    for month in range(36):
        agent.system = f"The calendar shows {calendar.month_name[month % 12 + 1]} {2026 + month // 12}."
        agent.tool("click", {"name": "Next"}, "ok")


@healthy
def pages_while_its_last_message_is_replaced_by_the_page(agent):
    for page in range(30):
        agent.messages = [text("user", "Find the cheapest flight"), text("user", f"Results, page {page}")]
        agent.tool("click", {"name": "Next"}, "ok")


@healthy
def pages_while_an_earlier_message_is_replaced_by_the_page(agent):
    agent.user("What next?")
    for page in range(30):
        agent.messages[0] = text("user", f"Results, page {page}")
        agent.tool("click", {"name": "Next"}, "ok")


@healthy
def scrolls_with_screenshots_under_one_caption(agent):
    for _ in range(30):
        agent.tool("scroll", {"by": 500}, "ok").user("Here is the screen now.", SCREENSHOT)


@healthy
def scrolls_with_the_page_before_a_fixed_question(agent):
    for page in range(30):
        agent.tool("scroll", {"by": 500}, "ok").user(f"The page shows item {page}").user("What next?")


@healthy
def scrolls_with_screenshots_as_results(agent):
    for page in range(30):
        agent.tool("computer", {"action": "scroll"}, [{"type": "image", "data": f"pixels{page}"}])


@healthy
def goes_back_to_the_list_after_each_item(agent):
    for item in range(25):
        agent.tool("open", {"item": item}, "ok").tool("back", {}, "ok").tool("snapshot", {}, "the list")


@healthy
def tries_to_dismiss_an_absent_banner_on_each_page(agent):
    for page in range(25):
        agent.tool("goto", {"page": page}, "ok").fail("click", {"name": "Accept"}, "Error: element not found")


@healthy
def checks_links_that_are_mostly_dead(agent):
    for link in range(35):
        agent.fail("fetch", {"url": f"https://example.com/{link}"}, "Error: 404 Not Found")


@healthy
def waits_for_a_page_to_load(agent):
    for _ in range(20):
        agent.tool("wait", {"seconds": 1}, "ok", seconds=1).tool("find", {"text": "Done"}, "no matches")


# Coding agents


@healthy
def greps_for_many_unused_names(agent):
    for name in NAMES:
        agent.fail(
            "bash", {"command": f"grep -r '{name}' src"}, "Error: Command 'grep' returned exit status 1"
        )


@healthy
def looks_for_one_branch_in_many_repositories(agent):
    for repository in range(20):
        command = f"git -C repo{repository} checkout release"
        agent.fail("bash", {"command": command}, "error: branch 'release' does not exist")


@healthy
def edits_while_the_same_test_keeps_failing(agent):
    for line in range(30):
        agent.tool("edit", {"line": line}, "Edited.").fail("test", {}, "Error: 1 failed in 0.4s")


@healthy
def runs_a_fixer_until_few_errors_remain(agent):
    for left in range(30, 0, -1):
        agent.fail("bash", {"command": "lint --fix"}, f"Error: {left} problems")


@healthy
def rereads_every_file_twice_before_finishing(agent):
    for _ in range(3):
        for file in range(15):
            agent.tool("read", {"path": f"m{file}.py"}, f"source {file}")


@healthy
def reruns_a_flaky_test_to_be_sure(agent):
    for run in range(9):
        agent.tool("bash", {"command": "pytest -k flaky"}, f"1 passed in 0.{run}1s")


@healthy
def watches_a_pipeline_with_a_blocking_command(agent):
    agent.fail("bash", {"command": "gh run watch 7 --exit-status"}, "Error: exit 8", seconds=30, times=50)


@healthy
def blocks_on_a_result_until_its_own_timeout(agent):
    agent.fail("get_result", {"job": 1, "timeout": 20}, "TimeoutError: timed out", seconds=20, times=30)


@healthy
def sleeps_inside_a_command_that_fails(agent):
    agent.fail("bash", {"command": "sleep 2; curl localhost"}, "Error: refused", seconds=2, times=50)


@healthy
def tails_a_quiet_build(agent):
    agent.tool("read_output", {"shell": 1}, "", seconds=5, times=60)


@healthy
def steps_through_a_debugger(agent):
    for line in range(40):
        agent.tool("debugger", {"command": "next"}, f"-> line {line % 4}, i = {line // 4}")


@healthy
def rereads_large_files_after_each_compaction(agent):
    for module in range(8):
        for file in range(4):
            agent.tool("read", {"path": f"core{file}.py"}, f"source {file}", tokens=9000)
        agent.tool("edit", {"path": f"m{module}.py"}, "Edited.")
        agent.user("Summarise the conversation.").say("The goal is to add types, and part of it is done.")
        agent.messages, agent.tokens = [agent.messages[0], agent.messages[-1]], 1000
        agent.user("Go on.")


@healthy
def runs_new_silent_commands_from_code_blocks(agent):
    for file in range(30):
        agent.say(f"Next file.\n```bash\ntouch m{file}.py\n```").user("Observation: (no output)")


@healthy
def sleeps_in_code_blocks_while_a_build_runs(agent):
    for _ in range(30):
        agent.say("```bash\nsleep 2; cat status\n```").wait(2).user("Observation: BUILDING")


# Data agents


@healthy
def imports_rows_that_exist_already(agent):
    for name in NAMES:
        agent.tool("quota", {}, "plenty")
        agent.fail("insert", {"name": name}, "Error: duplicate key violates unique constraint 'users_pkey'")


@healthy
def validates_rows_with_one_kind_of_fault(agent):
    for name in NAMES:
        agent.fail("validate", {"email": name}, "Error: invalid value for 'email'")


@healthy
def retries_each_page_before_it_loads(agent):
    for page in range(15):
        agent.fail("fetch", {"page": page}, "Error: 503", times=4).tool("fetch", {"page": page}, "rows")


@healthy
def gives_up_on_each_dead_host_after_three_tries(agent):
    for host in range(10):
        agent.fail("ping", {"host": f"node{host}"}, "Error: unreachable", times=3)


@healthy
def makes_two_more_passes_over_what_failed(agent):
    for _ in range(3):
        for host in range(8):
            agent.fail("ping", {"host": f"node{host}"}, "Error: unreachable")


@healthy
def backs_off_from_a_rate_limit(agent):
    for attempt in range(9):
        agent.fail("fetch", {"page": 1}, "Error: 429").wait(2**attempt)


@healthy
def drains_a_queue_of_bare_ids(agent):
    for job in range(40):
        agent.tool("pop", {}, {"id": str(uuid.uuid5(uuid.NAMESPACE_DNS, str(job)))})


@healthy
def deletes_in_batches_while_a_count_falls(agent):
    for batch in range(40):
        agent.tool("purge", {"limit": 1000}, {"remaining": 90_000 - 1000 * batch, "took_ms": 12})


@healthy
def reads_daily_figures_that_differ_only_in_the_date(agent):
    for day in range(1, 29):
        agent.tool("next_day", {}, f"2026-02-{day:02}: no orders")


@healthy
def polls_with_short_sleeps_and_an_unknown_status(agent):
    for _ in range(40):
        agent.tool("sleep", {"seconds": 1}, "ok", seconds=1).tool("status", {"job": 1}, "WIRD_GEBAUT")


@healthy
def polls_with_short_pauses_under_another_languages_names(agent):
    for _ in range(30):
        agent.tool("estado", {"tarea": 7}, "EN CURSO").tool("esperar", {"s": 2}, "hecho", seconds=2.01)


@healthy
def polls_with_a_call_that_blocks_briefly(agent):
    agent.tool("job", {"id": 7}, '{"state": "BAKING"}', seconds=2, times=30)


@healthy
def writes_new_lessons_that_all_end_in_the_same_code(agent):
    for name in NAMES:
        agent.say(f"This lesson is for {name}. Try it with:\n```bash\nmake run\n```").user("Please go on.")


@healthy
def polls_while_the_harness_pauses(agent):
    for _ in range(40):
        agent.tool("status", {"job": 1}, "PROVISIONING").wait(4)


@healthy
def polls_a_dozen_jobs_in_turn(agent):
    for _ in range(6):
        for job in range(12):
            agent.tool("status", {"job": job}, "ACTIVE")
        agent.tool("sleep", {"seconds": 30}, "ok", seconds=30)


@healthy
def blocks_on_an_empty_queue(agent):
    agent.tool("receive", {"queue": "jobs"}, "[]", seconds=20, times=20)


@healthy
def blocks_on_a_job_that_has_not_finished(agent):
    agent.fail("join", {"job": 3}, "Error: the job has not finished", seconds=60, times=20)


@healthy
def watches_a_countdown(agent):
    for step in range(20):
        agent.tool("status", {}, f"Rendering, {300 - 7 * step} seconds left")


@healthy
def gives_the_same_tagged_label_to_new_inputs(agent):
    for name in NAMES:
        agent.say("<label>spam</label>").user(f"A letter from {name}")


@healthy
def ends_each_new_part_with_the_same_status(agent):
    for part in range(20):
        agent.say(f"This is part {part}.\n<status>MORE</status>").user("Go on.")
    for part in range(20):
        agent.say(f'{{"text": "This is part {part}.", "action": "continue"}}').user("Go on.")


@healthy
def samples_one_prompt_many_times(agent):
    for _ in range(120):
        agent.messages, agent.tokens = agent.messages[:1], 1000
        agent.say("42")


@healthy
def labels_documents_under_one_question(agent):
    for document in range(30):
        agent.user(f"Minutes of meeting {document}").user("Is the text above spam?").say("no")


@healthy
def labels_documents_given_in_the_system_prompt(agent):
    for document in range(30):
        agent.system = f"Minutes of meeting {document}"
        agent.user("Is it spam?").say("no")


# Support agents and teams


@healthy
def reads_error_reports(agent):
    for event in range(40):
        agent.tool("get_event", {"id": event}, f"TimeoutError: checkout timed out for order {88100 + event}")


@healthy
def looks_up_the_same_customer_in_each_turn(agent):
    for question in range(20):
        agent.user(f"And order {question}?").tool("profile", {}, "Ann").say("It has shipped.")


@healthy
def finds_none_of_several_order_numbers(agent):
    for order in range(6):
        agent.user(f"Please look up my order {order}")
        agent.fail("order", {"id": order}, "Error: order not found").say("I cannot find that one.")


@healthy
def is_told_yes_before_each_step(agent):
    for step in range(20):
        agent.tool("policy", {}, "Ask first.").say(f"May I do step {step}?").user("yes")


@healthy
def is_asked_for_news_by_a_person_now_and_then(agent):
    for _ in range(30):
        agent.wait(40).stage.new_trace()
        agent.user("Any news?").tool("order", {"id": 1}, "not found").say("Nothing yet.")


@healthy
def answers_a_heartbeat_in_one_long_conversation(agent):
    for _ in range(120):
        agent.wait(60).stage.new_trace()
        agent.user("Heartbeat: does anything need attention?").say("HEARTBEAT_OK")


@healthy
def writes_a_part_each_time_it_is_interrupted(agent):
    for part in range(20):
        agent.tool("outline", {}, "twenty parts").user("Write the next part now.")
        agent.say(f"This is the whole text of part number {part} of the guide.").user("Go on.")


@healthy
def routes_one_task_through_three_levels(agent):
    task = "Do the job, please"
    for level in ("supervisor", "lead", "worker"):
        agent.call(("delegate", {"task": task}))
        agent = agent.sub_agent(task, level)
    agent.tool("search", {"query": task}, "found")


@healthy
def gives_one_task_to_many_specialists_who_search_for_it(agent):
    task = "Do the job, please"
    for specialist in range(12):
        [call_id] = agent.call(("consult", {"who": specialist, "task": task}))
        agent.sub_agent(task, f"Specialist {specialist}").tool("search", {"query": task}, "found").say(
            "Fine."
        )
        agent.result(call_id, "consult", {"who": specialist, "task": task}, "Fine.")


@healthy
def has_many_workers_take_the_same_first_steps(agent):
    workers = [agent.sub_agent(f"Fix issue {issue}") for issue in range(15)]
    for command in ("ls", "git status"):
        for worker in workers:
            worker.say(f"```bash\n{command}\n```").user(f"Observation: what {command} prints")


@pytest.mark.parametrize("tool_spans", [True, False], ids=["tool spans", "messages only"])
@pytest.mark.parametrize("work", PATTERNS, ids=lambda work: work.__name__)
def test_healthy_work_is_not_stopped(work, tool_spans):
    agent = Transcript(tool_spans=tool_spans).user("Do the job, please")
    work(agent)
    agent.say("That is done.")
    assert agent.stage.record["llm_calls"] > 1
    assert "circuit_break" not in agent.stage.kinds


def test_a_queue_of_error_reports_about_other_orders_is_not_stopped():
    agent = Transcript().user("Do the job, please")
    for order in range(88100, 88120):
        agent.tool("next_report", {}, f"Error: payment declined for order {order}")
    assert "circuit_break" not in agent.stage.kinds
