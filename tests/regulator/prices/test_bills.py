import random
import sys
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from msgspec.structs import asdict
from spanbrake.regulator import Cost, Extras, Regulator, SideCall, Usage, load_config
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.money import to_pico, usd_text
from spanbrake.regulator.prices import Prices

MOMENT = datetime(2026, 11, 20, tzinfo=UTC)
NOW = int(MOMENT.timestamp()) * SECOND
CALL = Usage(10_000, 1000)


def billed(model, usage=CALL, *, config=None, **cost):
    """The cost, then any estimate after a plus. The second bill of a model takes the short way."""
    prices, cost = Prices(load_config(config)), Cost(model, usage, **cost)
    bill = prices.bill(cost, NOW)
    assert prices.bill(cost, NOW) == bill
    assert bill.unpriced == (bill.estimated_pico > 0)
    return usd_text(bill.pico) + (f" + {usd_text(bill.estimated_pico)}" if bill.estimated_pico else "")


def using(inputs=0, outputs=0, reads=0, writes=0, **extras):
    return Usage(inputs, outputs, reads, writes, extras=Extras(**extras))


@pytest.mark.parametrize(
    ("model", "usage", "expected"),
    [
        # 100 at $2.50, 600 at $32, 150 at $10 and 600 at $64.
        ("gpt-audio", using(700, 750, input_audio_tokens=600, output_audio_tokens=600), "0.05935"),
        # 1000 text at $4, 1000 audio at $32, and 3000 cached audio at $0.40.
        (
            "gpt-realtime",
            using(5000, 0, 3000, input_audio_tokens=4000, cache_audio_read_tokens=3000),
            "0.0372",
        ),
        # Only 1000 tokens are uncached, so at most those are audio at $32; 4000 are cached at $0.40.
        ("gpt-realtime", using(5000, 0, 4000, input_audio_tokens=4000), "0.0336"),
        # The audio cannot be more than the whole: 100 at $32.
        ("gpt-audio", using(100, input_audio_tokens=900), "0.0032"),
        # 40 at $2, 300 at $12 and 2000 at $120.
        ("gemini-3-pro-image-preview", using(40, 2300, output_image_tokens=2000), "0.24368"),
        ("gpt-4o", using(1000, input_image_tokens=800), "0.0025"),
        # 40,000 at $2.50 and 60,000 at twice $2.
        ("gpt-6.2-sol", using(100_000, writes=100_000, cache_write_12h_tokens=60_000), "0.34"),
        ("claude-haiku-4-5", using(12_000, 600, web_searches=3), "0.045"),
        ("gpt-5-mini", using(9000, 500, web_searches=2, file_searches=2), "0.02825"),
        ("whisper-1", using(audio_seconds=100), "0.01"),
        ("tts-1", using(input_characters=2000), "0.03"),
    ],
)
def test_each_billed_unit_has_its_own_rate(model, usage, expected):
    assert billed(model, usage) == expected


def test_every_listed_rate_for_media_agrees_with_genai_prices():
    draw, prices, compared = random.Random(3), Prices(load_config()), 0
    for provider in providers:
        for model in provider.models:
            keys = " ".join(vars(model.get_prices(MOMENT)))
            if any(f"{medium}_mtok" in keys for medium in ("audio", "image", "video")):
                if provider.find_model(model.id) is not model:
                    continue
                counts = {}
                for medium in ("audio", "image", "video"):
                    counts[f"cache_{medium}_read_tokens"] = cached = draw.randrange(1000)
                    counts[f"input_{medium}_tokens"] = cached + draw.randrange(1000)
                    counts[f"output_{medium}_tokens"] = draw.randrange(1000)
                extras = Extras(**counts)
                theirs = genai_prices.Usage(
                    input_tokens=9000, output_tokens=4000, cache_read_tokens=3000, **counts
                )
                expected = model.calc_price(theirs, provider, genai_request_timestamp=MOMENT).total_price
                cost = Cost(model.id, Usage(9000, 4000, 3000, extras=extras), provider.id)
                assert prices.bill(cost, NOW).pico == to_pico(expected), model.id
                compared += 1
    assert compared > 30


def test_part_with_no_known_rate_is_estimated_beside_the_rest():
    assert billed("deepseek-chat", using(web_searches=2)) == "0 + 0.07"
    assert billed("gpt-4o", using(1000, code_executions=1)) == "0.0025 + 0.03"
    assert billed("dall-e-3", using(images=2)) == "0 + 0.5"
    assert billed("whisper-1", Usage(1000)) == "0 + 0.015"
    assert billed("acme-voice", using(1000, input_audio_tokens=1000)) == "0 + 0.04"
    cheap = {"pricing": {"unknown_price": {"input": 1, "each": {"images": 0.02}}}}
    assert billed("dall-e-3", using(images=2, web_searches=1), config=cheap) == "0 + 0.075"


@pytest.mark.parametrize("unit", [name for name in asdict(Extras()) if not name.endswith("tokens")])
def test_no_unit_is_ever_free_for_want_of_a_rate(unit):
    assert billed("gpt-4", using(**{unit: 1})).startswith("0 + ")
    assert billed("m", using(**{unit: 3}), config={"prices": {"m": {"input": 0, "each": {unit: 2}}}}) == "6"


def test_own_rates_for_media_and_long_writes():
    own = {"input": 1, "output": 2, "input_audio": 10, "output_image": 20, "cache_write_12h": 5}
    usage = using(
        3000, 2000, 0, 1000, input_audio_tokens=1000, output_image_tokens=1000, cache_write_12h_tokens=1000
    )
    assert billed("m", usage, config={"prices": {"m": own}}) == "0.038"


def test_side_call_is_priced_as_its_own_model():
    advisor, main = SideCall("claude-opus-5", Usage(20_000, 1600)), Usage(41_000, 500)
    assert billed("claude-haiku-4-5", main, side_calls=(advisor,)) == "0.1835"
    assert billed("claude-haiku-4-5", main, side_calls=(SideCall("acme", Usage(1000)),)) == "0.0435 + 0.015"
    assert billed("acme", Usage(1000), side_calls=(advisor,)) == "0 + 0.155"
    assert billed("claude-haiku-4-5", main, side_calls=(advisor,), billed_usd=Decimal("0.2")) == "0.2"


def test_fast_mode_has_its_own_rates():
    assert billed("claude-opus-5", service_tier="fast") == "0.15"


@pytest.mark.parametrize(
    ("model", "host", "expected", "provider"),
    [
        ("openai/gpt-oss-120b", "api.groq.com", "0.0021", "groq"),
        ("openai/gpt-oss-120b", "https://API.groq.com:443/openai/v1", "0.0021", "groq"),
        ("qwen/qwen3-32b", "openrouter.ai", "0.0018", "openrouter"),
        ("gpt-4o", "acme.openai.azure.com", "0.035", "azure"),
        ("gpt-4o", "127.0.0.1", "0.035", "openai"),
        ("gpt-4o", "eu.api.openai.com", "0.035", "openai"),
        ("gpt-5.4", "api.openai.com", "0.04", "openai"),
        ("gpt-5.4", "eu.api.openai.com", "0.044", "openai"),
        ("claude-opus-5", "aiplatform.googleapis.com", "0.075", "google"),
        ("claude-opus-5", "us-east5-aiplatform.googleapis.com", "0.0825", "google"),
        ("claude-sonnet-4-5@20250929", "aiplatform.eu.rep.googleapis.com", "0.0495", "google"),
        ("claude-sonnet-4@20250514", "us-east5-aiplatform.googleapis.com", "0.045", "google"),
        ("claude-opus-4-1@20250805", "us-east5-aiplatform.googleapis.com", "0.225", "google"),
        ("llama3.2", "localhost", "0 + 0.225", "openai"),
    ],
)
def test_host_sets_the_price_whatever_the_client_calls_its_provider(model, host, expected, provider):
    assert billed(model, provider="openai", host=host) == expected
    assert Prices(load_config()).bill(Cost(model, CALL, "openai", host=host), NOW).provider == provider


def test_us_only_inference_costs_a_tenth_more_on_tokens_alone():
    assert billed("claude-opus-5", using(10_000, 1000, web_searches=1), region="us") == "0.0925"
    assert billed("claude-opus-5", region="global") == "0.075"


def test_own_price_can_name_a_host():
    config = {"prices": {"gpu-1/gpt-oss-120b": {"input": 0}, "groq/gpt-oss-120b": {"input": 1}}}
    assert billed("openai/gpt-oss-120b", host="gpu-1", config=config) == "0"
    assert billed("gpt-oss-120b", provider="openai", host="api.groq.com", config=config) == "0.01"


@pytest.mark.parametrize(
    ("model", "provider", "host", "free"),
    [
        ("llama3.2", "ollama", "localhost", True),
        ("gpt-oss-120b", "Ollama.chat", "gpu-1", True),
        ("ollama_chat/qwen3:8b", "litellm", "", True),
        ("gpt-oss:120b-cloud", "ollama", "localhost", False),
        ("glm-4.6:cloud", "ollama", "localhost", False),
        ("qwen3:8b", "ollama", "ollama.com", False),
        ("llama3.2", "ollama", "api.groq.com", False),
    ],
)
def test_only_a_model_that_ollama_runs_locally_is_free(model, provider, host, free):
    assert (billed(model, provider=provider, host=host) == "0") is free


def test_free_model_never_trips_a_usd_cap_even_without_usage():
    regulator = Regulator({"store": "memory", "budgets": [{"name": "cap", "usd": "0.01"}]})
    for usage in (CALL, None):
        regulator.on_event("s", Cost("llama3.2", usage, "ollama"))
    session = regulator.session("s")
    assert (session["llm_calls"], session["unpriced_calls"], Decimal(session["estimated_usd"])) == (2, 0, 0)
    assert regulator.decide("s").kind == "continue"


def test_stated_costs_rank_around_own_and_listed_prices():
    own = {"prices": {"gpt-4o": {"input": 1}}}
    library = {"library_usd": Decimal(3)}
    both = library | {"billed_usd": Decimal(2)}
    assert billed("gpt-4o", config=own, usd=Decimal(1), **both) == "1"
    assert billed("gpt-4o", config=own, **both) == "0.01"
    assert billed("gpt-4o", **both) == billed("acme", **both) == "2"
    assert billed("gpt-4o", **library) == "0.035"
    assert billed("acme", **library) == billed("gpt-4o", None, **library) == "3"


def test_stated_zero_does_not_hide_real_spend():
    assert billed("gpt-4o", billed_usd=Decimal(0)) == "0.035"
    assert billed("acme", library_usd=Decimal(0)) == "0 + 0.225"
    assert billed("acme:free", billed_usd=Decimal(0)) == "0"


def test_stated_cost_sheds_the_error_of_its_float_and_keeps_the_cache_saving():
    cost = Cost("gpt-4o", Usage(1000, 0, 1000), billed_usd=Decimal(repr(0.1 + 0.2)))
    bill = Prices(load_config()).bill(cost, NOW)
    assert (usd_text(bill.pico), usd_text(bill.saved_pico)) == ("0.3", "0.00125")


def test_worst_case_goes_by_host_and_tier_and_ignores_stated_costs():
    worst = Prices(load_config()).worst_case
    cost = Cost("gpt-5.4", None, "openai", usd=Decimal(9), service_tier="priority", host="eu.api.openai.com")
    assert usd_text(worst(cost, CALL, NOW)) == "0.088"
    assert usd_text(worst(Cost("gpt-4o"), using(1000, images=1), NOW)) == "0.2525"


def test_bills_follow_price_changes_in_whichever_order_calls_come():
    draw, prices = random.Random(5), Prices(load_config())
    edges = [
        datetime.fromisoformat(text).timestamp()
        for text in ("2025-06-10T00Z", "2025-03-01T16:30Z", "2025-03-02T00:30Z")
    ]
    for _ in range(200):
        cost = Cost(draw.choice(["o3", "deepseek-chat"]), CALL)
        time = int(draw.choice(edges) + draw.choice([0, 86400])) * SECOND + draw.choice([-1, 0, 1])
        assert prices.bill(cost, time) == Prices(load_config()).bill(cost, time)


def test_common_bill_takes_two_python_calls():
    prices, cost, calls = Prices(load_config()), Cost("gpt-4o", Usage(900, 40, 100), "openai"), []
    prices.bill(cost, NOW)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    prices.bill(cost, NOW + 1)
    sys.setprofile(None)
    assert calls == ["bill", "charge"]


@pytest.mark.parametrize(
    "make", [lambda: Extras(images=-1), lambda: Extras(pages=1.5), lambda: Cost(billed_usd=Decimal("NaN"))]
)
def test_impossible_figure_is_refused_by_name(make):
    with pytest.raises(ValueError, match=r"images|pages|billed_usd"):
        make()
