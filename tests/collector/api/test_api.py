import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.guarded import CONFIG, capped, served
from rig.ledger import Clock
from spanbrake.collector.api import OPERATOR_PREFIX, routes
from spanbrake.regulator import Regulator, StoreUnavailableError, ToolCall, ToolResult

CALL = {"session": "s", "user": "u", "model": "big", "input_tokens": 100, "max_output_tokens": 100}
USED = {"model": "big", "input_tokens": 100, "output_tokens": 20, "response_id": "r"}
TIMES = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T09:00:01+09:00"}


class Api:
    """Checks every reply, and every request that was accepted, against the OpenAPI document."""

    def __init__(self, http, regulator):
        self.http, self.regulator = http, regulator
        self.document = http.get("/openapi.json").json()

    def __call__(self, path, body=None, status=200, **query):
        method = "get" if body is None else "post"
        content = body if body is None or isinstance(body, str) else json.dumps(body)
        reply = self.http.request(method, f"/v1/{path}", content=content, params=query)
        assert reply.status_code == status, reply.text
        paths = self.document["paths"]
        described = (paths.get(f"/v1/{path}") or paths[f"/v1/{path.partition('/')[0]}/{{id}}"])[method]
        self._conforms(reply.json(), described["responses"].get(str(status)) or described["responses"]["4XX"])
        if status == 200 and body is not None:
            self._conforms(
                {k: v for k, v in json.loads(content).items() if v is not None}, described["requestBody"]
            )
        return reply.json()

    def _conforms(self, value, described):
        schema = {
            **described["content"]["application/json"]["schema"],
            "components": self.document["components"],
        }
        jsonschema.Draft202012Validator(schema).validate(value)

    def spend(self, **call):
        return self("settle", {"reservation": self("check", CALL | call)["reservation"], **USED})

    def money(self):
        (state,) = self("budgets", name="cap", key="u")["budgets"]
        return state["spent"], state["reserved"], state["remaining"]


def serve():
    regulator = Regulator(CONFIG)
    with served(regulator) as url, httpx.Client(base_url=url, timeout=60, verify=False) as http:
        yield Api(http, regulator)


api = pytest.fixture(serve, name="api")
shared_api = pytest.fixture(serve, name="shared_api", scope="module")


def test_reservation_is_replaced_by_the_real_cost_once(api):
    admission = api("check", CALL)
    assert (admission["decision"]["kind"], admission["model"]) == ("continue", "big")
    assert api.money() == ("0", "0.011", "0.989")
    for _ in range(2):
        api("settle", {"reservation": admission["reservation"], **USED})
    api("release", {"reservation": admission["reservation"]})
    assert api.money() == ("0.003", "0", "0.997")
    assert api("sessions/s")["cost_usd"] == "0.003"
    assert api("snapshots/s") == json.loads(json.dumps(api.regulator.snapshot("s")))


def test_release_frees_a_reservation(api):
    reservation = api("check", CALL)["reservation"]
    for name in (reservation, reservation, "never-made"):
        api("release", {"reservation": name})
    assert api.money() == ("0", "0", "1")
    assert "reservation" in api("settle", {"reservation": "never-made", **USED}, 404)["error"]


def test_refused_call_is_a_200_with_no_reservation(api):
    admission = api("check", CALL | {"max_output_tokens": 10_000})
    assert (admission["reservation"], admission["decision"]["reason"]) == (None, "cost_cap_reached")


@pytest.mark.parametrize(
    "budget",
    [
        {"usd": 1},
        {"usd": 0},
        {"usd": "0.005", "on_exceed": "degrade_model", "degrade_to": {"big": "small"}},
        {"tokens": 190, "on_exceed": "truncate"},
    ],
)
def test_asking_without_reserving_gives_the_same_answer_and_records_nothing(api, budget):
    api.regulator.reconfigure(capped(**budget))
    asked = api("check", CALL | {"reserve": False})
    assert (asked["reservation"], api.money()[1], api("sessions")["sessions"]) == (None, "0", [])
    real = api("check", CALL)
    assert asked["decision"]["kind"] == real["decision"]["kind"]
    assert all(asked[name] == real[name] for name in ("model", "max_input_tokens", "max_output_tokens"))


def test_numbered_user_and_tenant_are_the_same_as_their_text(api):
    api.regulator.reconfigure({**CONFIG, "budgets": [{"name": "tenant", "per": "tenant.id", "calls": 1}]})
    api.spend(user=42, input_tokens=100.0, attributes={"tenant.id": 7, "trial": True, "share": 0.5})
    assert api("sessions/s")["user"] == "42"
    assert api("check", CALL | {"attributes": {"tenant.id": "7"}})["reservation"] is None


def test_null_is_the_same_as_absent(api):
    reservation = api("check", CALL | {"trace_id": None, "message": None})["reservation"]
    api("settle", {"reservation": reservation, **USED, "model": None, "cache_read_tokens": None})
    assert api.money()[0] == "0.003"


@pytest.mark.parametrize(
    ("figures", "spent"),
    [({"usd": 0.1}, "0.1"), ({}, "0.011"), ({"input_tokens": 100, "cache_read_tokens": 900}, "0.0019")],
)
def test_settlement_takes_a_price_no_figures_or_input_that_leaves_out_the_cache(api, figures, spent):
    api("settle", {"reservation": api("check", CALL)["reservation"], **figures})
    assert api.money()[0] == spent


def test_reasoning_that_exceeds_the_output_is_added_to_it(api):
    api("settle", {"reservation": api("check", CALL)["reservation"], **USED, "reasoning_tokens": 30})
    assert (api("sessions/s")["output_tokens"], api.money()[0]) == (50, "0.006")


def test_charge_is_recorded_once_even_past_the_cap(api):
    for call in ("a", "a", "b"):
        reply = api(
            "charge", {"call": call, "session": "s", "user": "u", "model": "big", "usd": "0.75", **TIMES}
        )
    assert (api.money()[0], reply["decision"]["kind"]) == ("1.5", "circuit_break")


def loop(regulator):
    for _ in range(8):
        regulator.on_event("s", ToolCall("search", "{}"))
        regulator.on_event("s", ToolResult("search", "nothing"))


@pytest.mark.parametrize("field", ["message", "user_message"])
def test_loop_break_ends_with_a_new_message_or_an_operators_word(api, field):
    loop(api.regulator)
    assert api("check", CALL)["decision"]["reason"] == "repeated_tool_call_loop"
    assert api.http.post("/v1/check", json=CALL | {field: "Try another way."}).json()["reservation"]
    loop(api.regulator)
    assert [api("admin/lift", {"session": "s"})["changed"] for _ in range(2)] == [True, False]
    assert api("check", CALL)["reservation"]


def test_operator_sets_a_limit_credits_and_stops_and_reads_it_back(api):
    key = {"budget": "cap", "key": "u"}
    assert api("admin/limit", key | {"limit": 2.5, "by": "billing"}) == {"changed": True}
    credits = [api("admin/credit", key | {"amount": amount, "id": 17}) for amount in ("0.10", 0.1)]
    assert (credits, api.money()[2]) == ([{"changed": True}, {"changed": False}], "2.6")
    assert api("admin/stop", {"session": "s"}) == {"changed": True}
    assert api("check", CALL)["decision"]["reason"] == "stopped_by_operator"
    assert [each["id"] for each in api("sessions", stopped="true")["sessions"]] == ["s"]
    for path, body, status, cause in [
        ("limit", key, 400, "limit: field required"),
        ("limit", key | {"limit": -1}, 400, "limit must be a number of dollars"),
        ("limit", key | {"limit": True}, 400, "limit: "),
        ("limit", '{"budget": "cap", "key": "u", "limit": NaN}', 400, "limit must be"),
        ("limit", key | {"limit": 1, "budget": "cpa"}, 404, 'no budget "cpa"; use one of cap'),
        ("credit", key | {"amount": 1}, 400, "id: field required"),
        ("credit", key | {"amount": 1, "id": "17"}, 400, 'id "17" has credited 0.1'),
    ]:
        assert cause in api(f"admin/{path}", body, status)["error"]
    assert api.http.post("/v1/admin/limit", json=key | {"limit": None}).json() == {"changed": True}
    assert api.money()[2] == "1.1"
    first, rest = api("admin/audit", limit=3), api("admin/audit", offset=3)
    assert [each["action"] for each in first["changes"]] == ["limit", "stop", "credit"]
    assert (first["next_offset"], rest["next_offset"], rest["changes"][0]["by"]) == (3, None, "billing")


def test_operator_resets_a_session_or_a_budget(api):
    api.regulator.reconfigure({**CONFIG, "budgets": [*CONFIG["budgets"], {"name": "run", "calls": 1}]})
    api.spend()
    assert api("check", CALL)["reservation"] is None
    assert api("admin/reset", {"session": "s"}) == {"changed": True}
    api.spend()
    assert api.money()[0] == "0.006"
    assert api("admin/reset", {"budget": "cap", "key": "u"}) == {"changed": True}
    assert api.money()[0] == "0"
    assert "has cap, run" in api("admin/reset", {"budget": "cpa", "key": "u"}, 404)["error"]
    assert "has cap, run" in api("budgets", status=404, name="cpa")["error"]


def test_sessions_come_in_pages_most_expensive_first(api):
    for name, calls in (("a", 1), ("b/c ?#é%2F", 3), ("d", 2)):
        for _ in range(calls):
            api.spend(session=name)
    first, second = api("sessions", limit=2), api("sessions", limit=2, offset=2, steps="true")
    assert [session["id"] for session in first["sessions"] + second["sessions"]] == ["b/c ?#é%2F", "d", "a"]
    assert (first["next_offset"], second["next_offset"], len(second["sessions"][0]["steps"])) == (2, None, 1)
    assert api(f"sessions/{quote('b/c ?#é%2F')}")["llm_calls"] == 3
    for path in ("sessions/nobody", "snapshots/nobody"):
        assert "no such session" in api(path, status=404)["error"]


@pytest.mark.parametrize("field", ["score", "quality"])
def test_falling_scores_break_the_session(api, field):
    replies = [
        api.http.post("/v1/feedback", json={"session": "s", field: score}).json()
        for score in (0.9, 0.9, 0.4, 0.3, 0.1)
    ]
    assert (replies[0]["decision"]["kind"], replies[-1]["decision"]["reason"]) == (
        "continue",
        "quality_decline_no_recovery",
    )


def test_corrections_warn_their_own_user_and_can_be_moved_and_erased(api):
    task = "Refactor the payment module to use async handlers"

    def warning(user, session):
        return api("check", CALL | {"session": session, "user": user, "message": task})["decision"]

    for number in range(3):
        correction = f"Do not add logging to handler {number}"
        api("feedback", {"session": f"s{number}", "user": "u", "correction": correction, "task": task})
    assert "Do not add logging" in str(warning("u", "a")["content"])
    assert warning("other", "b")["kind"] == "continue"
    memory = api("admin/memory", user="u")
    assert api("admin/forget", {"user": "u"}) == {"changed": True}
    assert warning("u", "c")["kind"] == "continue"
    assert api("admin/memory", memory) == {"imported": 1}
    assert warning("u", "d")["kind"] == "procedural_warning"


@pytest.mark.parametrize(
    ("path", "body", "says"),
    [
        ("check", CALL | {"input_tokens": -1}, "input_tokens: input should be greater than or equal to 0"),
        ("check", CALL | {"input_tokens": float("nan")}, "input_tokens"),
        ("check", CALL | {"input_tokens": True}, "input_tokens"),
        ("check", CALL | {"max_output_tokens": 10**30}, "max_output_tokens"),
        ("check", CALL | {"sesion": "s"}, 'sesion: unknown field, did you mean "session"?'),
        ("check", CALL | {"sesion": None}, "sesion: unknown field"),
        ("check", CALL | {"message": {"text": "Hi", "role": "user"}}, "message.role: unknown field"),
        ("check", CALL | {"trace_id": "xyz"}, "trace_id"),
        ("check", CALL | {"session": "s" * 2000}, "session"),
        ("check", {"input_tokens": 1}, "model: field required"),
        ("check", "", "body: invalid JSON"),
        ("check", "[]", "body: input should be"),
        pytest.param("check", "[" * 100_000, "body: invalid JSON", id="deep"),
        *(("settle", {"reservation": "r", "usd": usd}, "usd") for usd in (-1, "NaN", float("inf"), "lots")),
        (
            "settle",
            {"reservation": "r", "logprobs": [{"text": "a", "logprob": float("nan")}]},
            "logprobs[0].logprob",
        ),
        ("charge", {"call": "c", "model": "big", **TIMES, "end": "9999-01-01T00:00:00Z"}, "end"),
        ("feedback", {"session": "s", "score": float("inf")}, "score: input should be a finite number"),
        ("feedback", {"session": "s", "score": 5}, "score: outside the evaluator's scale of 0 to 1"),
        ("check", CALL | {"input_tokens": 1.5}, "input_tokens"),
        ("feedback", {"session": "s"}, "give a score, a correction or both"),
        ("admin/reset", {"budget": "cap"}, "give either session, or budget and key"),
        ("admin/reset", {"session": "s", "budget": "cap", "key": "u"}, "give either"),
        ("admin/memory", '{"version": 1, "users": [', "not a correction memory"),
    ],
)
def test_bad_request_is_refused_by_name(shared_api, path, body, says):
    assert says in shared_api(path, body, 400)["error"]


@pytest.mark.parametrize("query", [{"limit": 0}, {"offset": -1}, {"limit": "many"}, {"page": 2}])
def test_bad_query_is_refused_by_name(shared_api, query):
    assert shared_api("sessions", status=400, **query)["error"].startswith(next(iter(query)))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "name"]), inner),
    max_leaves=3,
)


@given(data=st.data(), model=st.sampled_from(["Check", "Settle", "Charge", "Feedback"]))
def test_no_value_in_any_field_is_a_server_error(shared_api, data, model):
    valid = {
        "Check": CALL,
        "Settle": {
            "reservation": shared_api(
                "check", CALL | {"user": "fuzz", "input_tokens": 0, "max_output_tokens": 0}
            )["reservation"]
        },
        "Charge": {"call": "c", **USED, **TIMES},
        "Feedback": {"session": "s", "score": 1},
    }[model]
    field = data.draw(
        st.sampled_from(sorted(shared_api.document["components"]["schemas"][model]["properties"]))
    )
    reply = shared_api.http.post(
        f"/v1/{model.lower()}", content=json.dumps(valid | {field: data.draw(VALUES)})
    )
    assert reply.status_code in (200, 400, 404), reply.text


@pytest.mark.parametrize("chunked", [False, True])
def test_body_past_the_limit_is_refused(shared_api, chunked):
    pieces = [b" " * 2**20] * 17
    reply = shared_api.http.post("/v1/check", content=iter(pieces) if chunked else b"".join(pieces))
    assert (reply.status_code, reply.json()) == (413, {"error": "body: larger than the limit of 16 MiB"})


def test_unavailable_store_asks_for_a_retry(api):
    def locked(_):
        raise StoreUnavailableError("the store is locked")

    api.regulator.check = locked
    assert api("check", CALL, 503) == {"error": "the store is locked; try again"}
    assert api.http.post("/v1/check", json=CALL).headers["retry-after"] == "1"


def test_slow_engine_call_holds_up_no_other(api):
    entered, leave = threading.Event(), threading.Event()
    api.regulator.lift = lambda _, by: entered.set() or leave.wait(60)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(api, "admin/lift", {"session": "s"})
        assert entered.wait(60)
        assert api("check", CALL)["reservation"]
        assert not slow.done()
        leave.set()


def test_document_describes_every_route_and_marks_the_operators(shared_api):
    document = shared_api.document
    operations = {
        (m.upper(), path): op for path, methods in document["paths"].items() for m, op in methods.items()
    }
    served_routes = {(m, r.path_format) for r in routes(shared_api.regulator) for m in r.methods - {"HEAD"}}
    assert served_routes - operations.keys() == {("GET", "/openapi.json")}
    for (_, path), operation in operations.items():
        assert operation["security"] == [{"operator" if path.startswith(OPERATOR_PREFIX) else "token": []}]
        in_path = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "path" and p["required"]]
        assert in_path == re.findall(r"{(\w+)}", path)
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    named = {part.partition('"')[0] for part in json.dumps(document).split('"$ref": "')[1:]}
    assert named == {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_spend_is_grouped_filtered_and_compared(api):
    for user, day in (("u", "01"), ("u", "02"), ("v", "02"), ("w", "02")):
        times = {"start": f"2026-01-{day}T10:00:00Z", "end": f"2026-01-{day}T10:00:01Z"}
        api("charge", USED | times | {"call": user + day, "session": user, "user": user})
    asked = {"since": "2026-01-02", "until": "2026-01-03", "where": ["user=u", "user=v"]}
    report = api("spend", **asked, by="day,user", compare=True)
    assert sorted((row["day"], row["user"], row["cost_usd"]) for row in report["rows"]) == [
        ("2026-01-02", "u", "0.003"),
        ("2026-01-02", "v", "0.003"),
    ]
    assert (report["totals"]["cost_usd"], report["compare"]["change_usd"]) == ("0.006", "0.003")
    assert "history: {attributes: [tenant]}" in str(api("spend", status=400, by="tenant"))
    assert "NAME=VALUE" in str(api("spend", status=400, where="user"))


def test_sessions_are_searched_and_filtered_by_the_server(api):
    for session, user in (("anna-1", "bob"), ("anna-1", "bob"), ("x", "ann"), ("y", "")):
        api.spend(session=session, user=user)
    first = api("sessions", q=" Ann", limit=1)
    assert ([each["id"] for each in first["sessions"]], first["matches"], first["next_offset"]) == (
        ["x"],
        2,
        1,
    )
    for query, ids in (
        ({"where": ["user=bob", "user="]}, ["anna-1", "y"]),
        ({"budget": "cap", "key": "ann"}, ["x"]),
        ({"sort": "cheap", "decision": "none"}, ["x", "y", "anna-1"]),
        ({"until": "2020-01-01T00:00:00Z"}, []),
    ):
        assert [each["id"] for each in api("sessions", **query)["sessions"]] == ids


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ({"where": "usr=ann"}, 'where: there is no "usr"; use one of user, '),
        ({"where": "ann"}, 'where: "ann" is not of the form NAME=VALUE'),
        ({"decision": "stop"}, 'decision: there is no "stop"; use one of circuit_break, '),
        ({"finding": "cache"}, 'finding: there is no "cache"; use one of cache_not_used, '),
        ({"budget": "cap"}, "give both budget and key"),
        ({"since": "soon"}, "since: input should be a valid datetime"),
    ],
)
def test_search_that_cannot_match_is_refused_by_name(shared_api, query, error):
    assert error in shared_api("sessions", status=400, **query)["error"]


CHAT = {"path": "/v1/chat/completions", "body": '{"model": "big", "max_tokens": 100, "messages": []}'}
CALLER = {"session": "s", "user": "u"}


def raw_settlement(request, reply, **more):
    response = {"status": 200, "body": base64.b64encode(json.dumps(reply).encode()).decode()}
    now = datetime.now(UTC).isoformat()
    return CALLER | {"request": request, "response": response, "call": "c", "start": now, "end": now, **more}


@pytest.mark.parametrize(
    ("method", "path", "checked", "settled"),
    [
        ("POST", "/v1/messages", True, True),
        ("POST", "/v1/messages/count_tokens", False, False),
        ("GET", "/v1/chat/completions", False, False),
        ("GET", "/v1/responses/resp_1", False, True),
    ],
)
def test_route_says_which_raw_requests_concern_the_sidecar(shared_api, method, path, checked, settled):
    route = shared_api("raw/route", {"method": method, "path": path})
    assert (route["checked"], route["settled"]) == (checked, settled)


@pytest.mark.parametrize("check", ["made", "not made", "forgotten"])
def test_raw_call_is_charged_once_however_often_it_is_settled(api, check):
    state = ""
    if check != "not made":
        admission = api("raw/check", CALLER | {"request": CHAT})
        assert (admission["send"]["body"], admission["worst_case"]["calls"]) == (None, "1")
        assert (
            int(admission["caps"]["budgets"][0]["left"]) + int(admission["worst_case"]["picodollars"])
            == 10**12
        )
        state = admission["send"]["state"]
        if check == "forgotten":
            api("release", {"reservation": admission["reservation"]})
            state = state.replace(admission["reservation"], "0" * 32)
    settlement = raw_settlement(CHAT, {"usage": {"prompt_tokens": 100, "completion_tokens": 20}}, state=state)
    for _ in range(2):
        assert api("raw/settle", settlement)["resend"] is None
    assert api.money() == ("0.003", "0", "0.997")


def test_raw_settlement_that_is_repeated_after_its_reservation_is_forgotten_counts_once():
    with served(regulator := Regulator(CONFIG, clock=(clock := Clock()))) as url:
        asked = CALLER | {"request": CHAT, "reservation": "a" * 32}
        httpx.post(f"{url}/v1/raw/check", json=asked).raise_for_status()
        settlement = raw_settlement(CHAT, {"usage": {"prompt_tokens": 100, "completion_tokens": 20}})
        for _ in range(2):
            httpx.post(f"{url}/v1/raw/settle", json=settlement | asked).raise_for_status()
            clock.advance(86400)
            regulator.sweep()
    assert [session["cost_usd"] for session in regulator.sessions()] == ["0.003"]


def test_raw_background_response_is_charged_its_usage_once_it_is_retrieved(api):
    request = {"path": "/v1/responses", "body": '{"model": "big", "input": "Hi", "background": true}'}
    state = api("raw/check", CALLER | {"request": request})["send"]["state"]
    reply = {"id": "resp_1", "model": "big", "object": "response", "background": True, "status": "queued"}
    api("raw/settle", raw_settlement(request, reply, state=state))
    reply |= {"status": "completed", "usage": {"input_tokens": 100, "output_tokens": 20}}
    for call in ("first", "second"):
        api("raw/settle", raw_settlement({"method": "GET", "path": "/v1/responses/resp_1"}, reply, call=call))
    assert api.money() == ("0.003", "0", "0.997")


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"state": "{}"}, "state"),
        ({"notes": "[1]"}, "notes"),
        ({"request": {"path": "/v1/files"}}, "request.path"),
        ({"response": {"status": 200, "body": "a"}}, "response.body"),
    ],
)
def test_bad_field_of_a_raw_call_is_named(shared_api, change, field):
    error = shared_api("raw/settle", raw_settlement(CHAT, {}) | change, 400)["error"]
    assert error.startswith(f"{field}: ")


def test_raw_calls_leave_a_store_outage_to_their_caller(api, monkeypatch):
    def unavailable(*_, **__):
        raise StoreUnavailableError("down")

    for name in ("check", "charge"):
        monkeypatch.setattr(api.regulator, name, unavailable)
    assert "down" in api("raw/check", CALLER | {"request": CHAT}, 503)["error"]
    assert "down" in api("raw/settle", raw_settlement(CHAT, {}), 503)["error"]
