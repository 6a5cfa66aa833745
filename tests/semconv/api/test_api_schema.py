"""What the guard writes, the sidecar reads back as the same record, and the other way round."""

from decimal import Decimal

import msgspec
from spanbrake.regulator import (
    Admission,
    CallRequest,
    Config,
    Cost,
    LoopWarn,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
)
from spanbrake.regulator.admission import Cap, Caps
from spanbrake.regulator.events import Extras, SideCall
from spanbrake.semconv.api import calls, replies, translation


def test_call_request_keeps_every_field():
    names = dict.fromkeys(("model", "session", "user", "service", "provider", "host", "service_tier"), "x")
    sizes = {"input_tokens": 9, "min_input_tokens": 3, "max_output_tokens": 0, "unknown_size": True}
    ids = {"trace_id": "ab" * 16, "span_id": "cd" * 8, "attributes": {"tenant.id": "acme"}}
    request = CallRequest(**names, **sizes, **ids, turn=TurnStart("Hi", 2, False, ["Before"], "Be brief."))
    assert (
        calls.Check.model_validate_json(msgspec.json.encode(translation.check_body(request))).request(
            Config()
        )
        == request
    )


def test_outcome_keeps_every_billed_unit_and_event():
    usage = Usage(1000, 50, 600, 100, 20, 40, Extras(web_searches=2))
    more = {
        "host": "h",
        "region": "us",
        "billed_usd": Decimal("0.1"),
        "side_calls": (SideCall("advisor", usage),),
    }
    cost = Cost("m", usage, "p", "asked", "id", Decimal(0), firsthand=True, service_tier="fast", **more)
    events = [
        ToolResult("f", "", True, "c0", "{}", True),
        ToolCall("f", "{}", "c1"),
        Token("a", -0.5),
        TurnComplete(""),
    ]
    read = calls.CallOutcome.model_validate_json(msgspec.json.encode(translation.outcome_body(cost, events)))
    assert (read.cost(), read.events()) == (cost, events)


def test_every_field_that_a_cost_and_an_outcome_share_is_sent():
    shared = calls.CallOutcome.model_fields.keys() & Cost.__struct_fields__
    assert shared == {*translation.COST_FIELDS, "guess", "side_calls"}


def test_admission_keeps_its_advice_and_caps():
    warning = LoopWarn(
        "reason", "Try another way.", {"tool": "f"}, {"examples": ["No."]}, time=1_767_225_600 * 10**9
    )
    cap = Cap("plan", "user", {"model": ["m*"]}, "usd", Decimal(1), "u", Decimal("1E-7"), True, True)
    caps = Caps((cap,), {"session": "s"}, "m", "m", {"session": ["chat"], "user": []})
    admission = Admission(warning, "r", "m", 5, 6, (warning,), caps)
    sent = msgspec.json.encode(translation.admission_body(admission))
    replies.AdmissionReply.model_validate_json(sent)
    assert translation.read_admission(msgspec.json.decode(sent)) == admission
