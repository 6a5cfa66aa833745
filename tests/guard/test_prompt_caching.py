"""`cache_prompts` marks Claude's conversations for the cache, and a cache write is reserved as one."""

import copy
import json
import re
from decimal import Decimal

import pytest
from rig.clients import LIBRARIES
from rig.guarded import CONFIG, served
from rig.model import Reply
from spanbrake.guard import guard, guard_all
from spanbrake.regulator import CallRequest, Regulator
from spanbrake.regulator.history.finding_kinds import CACHE_NOT_USED, FIXES

CLAUDE = "claude-haiku-4-5"
MESSAGES = LIBRARIES["Messages"]
ON_CLAUDE = ("Messages", "MessagesOnBedrock", "Converse", "Invoke")
TOOLS = [{"name": "search", "input_schema": {"type": "object"}}]
HOUR = {"type": "ephemeral", "ttl": "1h"}

pytestmark = pytest.mark.usefixtures("provider_env")


def marks(request):
    """The places of the messages that have a cache mark."""
    return [
        at for at, m in enumerate(request.messages) if re.search("cache_control|cachePoint", json.dumps(m))
    ]


def caching(brake):
    return guard(MESSAGES.client(), brake, session="s", user="u", cache_prompts=True)


@pytest.mark.parametrize("stream", [False, True])
def test_end_of_this_request_and_of_the_last_are_marked_for_claude_alone(bench, library, stream):
    messages = [library.user("Find it."), *library.step("a"), *library.step("b")]
    given = copy.deepcopy(messages)
    with guard_all(bench.regulator, cache_prompts=True):
        library.ask(library.client(), messages, stream, model=CLAUDE)
    (sent,) = bench.model.requests
    assert marks(sent) == ([2, 4] if type(library).__name__ in ON_CLAUDE else [])
    assert messages == given


def test_it_is_off_unless_asked_for(bench):
    with guard_all(bench.regulator):
        MESSAGES.ask(MESSAGES.client(), [MESSAGES.user("Find it."), *MESSAGES.step("a")])
    assert marks(bench.model.requests[0]) == []


def test_first_question_is_marked_only_if_tools_make_more_calls_likely(bench):
    request = {"model": "big", "max_tokens": 10, "messages": [MESSAGES.user("Hi")]}
    caching(bench.regulator).messages.create(**request)
    caching(bench.regulator).messages.create(**request, tools=TOOLS)
    single, with_tools = bench.model.requests
    assert single.messages == [{"role": "user", "content": "Hi"}]
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    assert with_tools.messages == [{"role": "user", "content": [marked]}]


@pytest.mark.parametrize(
    "own",
    [
        {"cache_control": HOUR},
        {"system": [{"type": "text", "text": "Be brief.", "cache_control": HOUR}]},
        {"tools": [TOOLS[0] | {"cache_control": HOUR}]},
    ],
)
def test_request_with_a_mark_of_its_own_is_left_alone(bench, own):
    messages = [MESSAGES.user("Find it."), *MESSAGES.step("a")]
    caching(bench.regulator).messages.create(model="big", max_tokens=10, messages=messages, **own)
    assert bench.model.requests[0].messages == messages


def test_server_that_refuses_the_marks_is_asked_again_without(bench):
    bench.model.script(Reply("cache_control: Extra inputs are not permitted", status=400), "Done.")
    messages = [MESSAGES.user("Find it."), *MESSAGES.step("a")]
    MESSAGES.ask(caching(bench.regulator), messages)
    refused, taken = bench.model.requests
    assert (marks(refused), taken.messages, bench.session["llm_calls"]) == ([0, 2], messages, 1)


def test_marked_request_is_reserved_as_a_cache_write_through_a_sidecar_too(bench):
    held, messages = [], [MESSAGES.user("Find it."), *MESSAGES.step("a")]
    bench.model.script(lambda _: held.append(bench.cap.reserved) or "Done.")
    with served(bench.regulator) as url:
        MESSAGES.ask(guard(MESSAGES.client(), url, user="u"), messages, limit=1)
        MESSAGES.ask(caching(url), messages, limit=1)
    plain, written = (amount - Decimal("0.0001") for amount in held)
    assert written == 2 * plain > 0  # The model's price for a write is twice that of input.


@pytest.mark.parametrize(("seconds", "usd"), [(0, "0.01"), (300, "0.0125"), (3600, "0.02")])
def test_longer_lifetime_reserves_more(seconds, usd):
    request = CallRequest(model=CLAUDE, input_tokens=10_000, max_output_tokens=0, cache_seconds=seconds)
    assert Regulator(CONFIG).check(request).caps.reserved_usd == Decimal(usd)


def test_finding_names_the_option():
    assert "cache_prompts=True" in FIXES[CACHE_NOT_USED]
