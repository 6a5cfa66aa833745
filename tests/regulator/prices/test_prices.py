import json
import logging
import random
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import genai_prices
import pytest
from genai_prices.data import providers
from rig.programs import wait_for
from spanbrake.regulator.config import load_config
from spanbrake.regulator.events import SECOND, Cost, Usage
from spanbrake.regulator.money import to_pico, usd_text
from spanbrake.regulator.prices import Prices, Quote, canonical_model


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * SECOND


NOW = at("2026-11-01")
CALL = Usage(1000, 100)


def usd(model, usage=CALL, *, time=NOW, config=None, **cost):
    quote = Prices(load_config(config)).quote(Cost(model, usage, **cost), time)
    return quote and usd_text(quote.pico)


def random_usage(draw):
    tokens = draw.choice([draw.randrange(5000), draw.randrange(2_000_000), 200_000, 200_001, 272_001])
    reads = draw.randint(0, tokens)
    writes = draw.randint(0, tokens - reads)
    output = draw.randrange(50_000)
    return Usage(tokens, output, reads, writes, draw.randint(0, output), draw.randint(0, writes))


def library_price(usage, provider, model, moment, context=None):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
    )
    return model.calc_price(counts, provider, genai_request_timestamp=moment, price_context=context)


def exact_names(clause):
    if hasattr(clause, "equals"):
        return [clause.equals]
    return [name for each in getattr(clause, "or_", ()) for name in exact_names(each)]


@pytest.mark.parametrize("provider", providers, ids=lambda provider: provider.id)
def test_every_listed_model_costs_what_genai_prices_says(provider):
    draw, prices, compared = random.Random(provider.id), Prices(load_config()), 0
    for name in sorted({name for model in provider.models for name in (model.id, *exact_names(model.match))}):
        model = provider.find_model(name, all_providers=providers)
        for _ in range(0 if model is None else 12 if isinstance(model.prices, list) else 1):
            usage = random_usage(draw)
            moment = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * draw.randrange(40_000))
            expected = library_price(usage, provider, model, moment).total_price
            quote = prices.quote(Cost(name, usage, provider.id), int(moment.timestamp()) * SECOND)
            assert (quote.pico if quote else 0) == to_pico(expected), (name, usage, moment)
            compared += 1
    assert compared


def test_every_listed_service_tier_costs_what_genai_prices_says():
    draw, prices, compared = random.Random(1), Prices(load_config()), set()
    for provider in providers:
        for model in provider.models:
            for variant in model.price_variants or () if provider.find_model(model.id) is model else ():
                ((key, tier),) = variant.when.items()
                if key in ("service_tier", "processing", "speed"):
                    usage, moment = random_usage(draw), datetime(2027, 2, 1, tzinfo=UTC)
                    expected = library_price(usage, provider, model, moment, variant.when).total_price
                    quote = prices.quote(
                        Cost(model.id, usage, provider.id, service_tier=tier), at("2027-02-01")
                    )
                    assert (quote.pico if quote else 0) == to_pico(expected), (model.id, tier)
                    compared.add(tier)
    assert compared >= {"batch", "flex", "priority"}


def test_cache_reads_and_both_kinds_of_write_have_their_own_rates():
    usage = Usage(10_000, 100, cache_read_tokens=6000, cache_write_tokens=3000, cache_write_1h_tokens=1000)
    quote = Prices(load_config()).quote(Cost("claude-sonnet-4-5-20250929", usage), NOW)
    # 1000 at $3, 6000 at $0.30, 2000 at $3.75, 1000 at $6 and 100 at $15; the reads saved $2.70 a million.
    assert quote == Quote(19_800_000_000, 16_200_000_000, "anthropic", "claude-sonnet-4-5")


def test_a_prompt_one_token_past_a_context_tier_pays_the_higher_rate_on_all():
    assert usd("claude-sonnet-4-5", Usage(200_000)) == "0.6"
    assert usd("claude-sonnet-4-5", Usage(200_001)) == "1.200006"


def test_parts_that_exceed_their_whole_are_charged_on_top_of_it():
    assert usd("gpt-4o", Usage(100, 0, cache_read_tokens=1000)) == "0.0015"
    assert usd("gpt-4o", Usage(0, 100, reasoning_tokens=900)) == "0.01"


def test_price_changes_at_midnight_utc_in_whichever_order_calls_come():
    prices, cost, change = Prices(load_config()), Cost("o3", Usage(10**6)), at("2025-06-10")
    times = [change, change - 1, change + 1, -(10**30), 10**30]
    assert [usd_text(prices.quote(cost, time).pico) for time in times] == ["2", "10", "2", "10", "2"]


def test_off_peak_hours_go_by_the_time_of_the_call():
    prices, cost, night = Prices(load_config()), Cost("deepseek-chat", Usage(10**6)), at("2025-03-01T16:30")
    assert [usd_text(prices.quote(cost, time).pico) for time in (night - 1, night)] == ["0.27", "0.135"]


@pytest.mark.parametrize(
    ("model", "provider", "tier", "day", "expected"),
    [
        ("gpt-5", "openai", "default", "2026-11-01", "1.25"),
        ("gpt-5", "openai", "auto", "2026-11-01", "1.25"),
        ("gpt-5", "openai", "flex", "2026-11-01", "0.625"),
        ("gpt-5", "openai", "batch", "2026-11-01", "0.625"),
        ("gpt-5", "openai", "PRIORITY", "2026-11-01", "2.5"),
        ("gpt-5", "openai", "flex", "2026-01-01", "1.25"),
        ("gpt-5", "openai", "priority", "2026-01-01", "2.5"),
        ("gpt-5", "azure.ai.openai", "flex", "2026-11-01", "1.25"),
        ("gpt-5", "azure.ai.openai", "priority", "2026-11-01", "2.5"),
        ("gpt-4", "openai", "flex", "2026-11-01", "30"),
        ("gpt-4", "openai", "priority", "2026-11-01", None),
    ],
)
def test_service_tier_with_no_figure_is_never_undercharged(model, provider, tier, day, expected):
    assert usd(model, Usage(10**6), provider=provider, service_tier=tier, time=at(day)) == expected


BEDROCK = "anthropic.claude-sonnet-4-5-20250929-v1:0"


@pytest.mark.parametrize(
    ("provider", "model", "seller", "listed"),
    [
        ("x_ai", "grok-3", "x-ai", "grok-3"),
        ("xai.chat", "grok-3", "x-ai", "grok-3"),
        ("gcp.gen_ai", "gemini-2.5-pro", "google", "gemini-2.5-pro"),
        ("gcp.gemini", "models/gemini-2.0-flash-001", "google", "gemini-2.0-flash"),
        ("gcp.vertex_ai", "claude-3-5-sonnet-v2@20241022", "google", "claude-3-5-sonnet"),
        (
            "",
            "projects/p/locations/l/publishers/google/models/gemini-2.5-flash",
            "google",
            "gemini-2.5-flash",
        ),
        ("", "gemini-2.5-pro-preview-05-06", "google", "gemini-2.5-pro"),
        ("", "google-gla:gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("azure.ai.inference", "Phi-4", "azure", "phi-4"),
        ("azure.ai.openai", "gpt-35-turbo", "azure", "gpt-3.5-turbo"),
        ("AzureOpenAI", "gpt-4o", "azure", "gpt-4o"),
        ("ibm.watsonx.ai", "mistralai/mistral-large", "mistral", "mistral-large"),
        ("mistral_ai", "mistral-large-latest", "mistral", "mistral-large"),
        ("openai.chat", "gpt-4o-mini-2024-07-18", "openai", "gpt-4o-mini"),
        ("anthropic.messages", "claude-sonnet-4-5-20250929", "anthropic", "claude-sonnet-4-5"),
        ("strands-agents", "gpt-4o-mini", "openai", "gpt-4o-mini"),
        ("litellm", "openai/gpt-4o-mini", "openai", "gpt-4o-mini"),
        ("litellm", "azure/gpt-4o", "azure", "gpt-4o"),
        ("litellm", "openrouter/openai/gpt-4o", "openrouter", "openai/gpt-4o"),
        ("groq.chat", "openai/gpt-oss-120b", "groq", "openai/gpt-oss-120b"),
        ("strands-agents", "text-embedding-3-small", "openai", "text-embedding-3-small"),
        ("mistral_ai", "mixtral-8x7b-instruct-v0.1", "mistral", "mixtral-8x7b"),
        ("unknown", " GPT-4o ", "openai", "gpt-4o"),
        ("openai", "gpt-4.1-20250414", "openai", "gpt-4.1"),
        ("openai", "ft:gpt-4o-mini-2024-07-18:acme::x1", "openai", "ft:gpt-4o-mini"),
        ("openai", "deepseek-chat", "deepseek", "deepseek-chat"),
        ("openai", "anthropic/claude-sonnet-4.5", "anthropic", "claude-sonnet-4-5"),
        ("openai", "accounts/fireworks/models/gpt-oss-120b", "fireworks", "gpt-oss-120b"),
        ("aws.bedrock", BEDROCK, "aws", f"regional.{BEDROCK}"),
        ("anthropic", f"eu.{BEDROCK}", "aws", f"regional.{BEDROCK}"),
        ("strands-agents", f"global.{BEDROCK}", "aws", f"global.{BEDROCK}"),
        ("", f"ca.{BEDROCK}", "aws", f"regional.{BEDROCK}"),
        ("", "bedrock/converse/us.amazon.nova-pro-v1:0", "aws", "amazon.nova-pro-v1:0"),
        ("", f"arn:aws:bedrock:us-east-1:1:inference-profile/global.{BEDROCK}", "aws", f"global.{BEDROCK}"),
    ],
)
def test_model_is_found_however_a_library_names_it(provider, model, seller, listed):
    quote = Prices(load_config()).quote(Cost(model, CALL, provider), NOW)
    assert (quote.provider, quote.model) == (seller, listed)


@pytest.mark.parametrize("provider", ["", "openai", "anthropic", "gcp.vertex_ai", "azure", "aws.bedrock"])
@pytest.mark.parametrize(
    "model",
    [
        "",
        "acme-1",
        "gpt-4o-maxi",
        "claude-opus-4-10",
        "claude-sonnet-4-5-nano",
        "claude-sonnet-4-5-1",
        "my-claude-3-haiku",
        "gemini-2.5-pro-ultra",
        "deepseek-r1-distill-qwen-1.5b",
        "deepseek-r1:7b",
        "o4-mini-turbo",
        "acme-moderation-large",
        "whisper-1",
        "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2c3",
        "/" * 600,
    ],
)
def test_unknown_name_is_not_priced_as_a_model_that_it_resembles(model, provider):
    assert usd(model, provider=provider) is None


def test_response_model_is_priced_and_the_request_model_only_failing_that():
    assert usd("gpt-4o-mini", request_model="gpt-4o") == "0.00021"
    assert usd("internal-7", request_model="gpt-4o") == usd("", request_model="gpt-4o") == "0.0035"


def test_region_that_only_the_request_names_still_sets_the_price():
    answer = "claude-sonnet-4-5-20250929"
    assert usd(answer, provider="aws.bedrock", request_model=f"global.{BEDROCK}") == "0.0045"
    assert usd(answer, provider="anthropic", request_model=f"us.{BEDROCK}") == "0.00495"


OWN = {
    "prices": {
        "Acme-1": {"input": 1, "output": 2, "context_window": 9000},
        "gpt-4o": {"input": 10},
        "gpt-4o-2024-05-13": {"input": 20},
        "azure/gpt-4o": {"input": 30},
        "gpt-4.1-2025-04-14": {"input": 40},
        "local": {"input": 0},
    },
    "pricing": {"aliases": {"Prod-Chat": "gpt-4o-mini", "house": "acme-1"}},
}


@pytest.mark.parametrize(
    ("model", "provider", "expected"),
    [
        ("acme-1", "", "0.0012"),
        ("gateway/acme-1-2026-01-31", "", "0.0012"),
        ("acme-1-large", "", None),
        ("acme-12", "", None),
        ("gpt-4o-2024-08-06", "openai", "0.01"),
        ("gpt-4o-2024-05-13", "openai", "0.02"),
        ("gpt-4o-2024-08-06", "azure.ai.openai", "0.03"),
        ("azure/gpt-4o-2024-08-06", "litellm", "0.03"),
        ("gpt-4o-mini", "openai", "0.00021"),
        ("gpt-4.1", "openai", "0.0028"),
        ("local:latest", "ollama", "0"),
        ("prod-chat", "azure.ai.openai", "0.00021"),
        ("azure/prod-chat", "litellm", "0.00021"),
        ("house", "", "0.0012"),
    ],
)
def test_own_prices_and_aliases_come_first_and_cover_only_their_model(model, provider, expected):
    assert usd(model, provider=provider, config=OWN) == expected


def test_own_cache_rates_default_to_the_rate_of_their_whole():
    usage = Usage(4 * 10**6, 0, 10**6, 2 * 10**6, cache_write_1h_tokens=10**6)
    rates = [{}, {"cache_read": 0}, {"cache_write": 2}, {"cache_write": 2, "cache_write_1h": 5}]
    charged = [usd("m", usage, config={"prices": {"m": {"input": 1, **each}}}) for each in rates]
    assert charged == ["4", "3", "6", "9"]


def test_a_fraction_of_a_picodollar_rounds_up_once():
    config = {"prices": {"m": {"input": "0.0000004", "output": "0.0000004"}}}
    assert usd("m", Usage(1, 1), config=config) == "0.000000000001"


def test_a_stated_cost_wins_over_any_price():
    assert usd("gpt-4o", usd=Decimal("0.10")) == usd("acme-9", None, usd=Decimal("0.10")) == "0.1"


def test_a_known_model_with_no_usage_is_quoted_at_nothing():
    assert usd("gpt-4o", None) == "0"


def test_fallback_is_the_configured_price_for_unknown_models():
    assert usd_text(Prices(load_config()).fallback(CALL)) == "0.0225"
    cheap = load_config({"pricing": {"unknown_price": {"input": 1, "output": 1}}})
    assert usd_text(Prices(cheap).fallback(CALL)) == "0.0011"


def test_context_window_is_the_users_else_the_lists():
    window = Prices(load_config(OWN)).context_window
    assert [window(name) for name in ("acme-1", "gpt-4o", "prod-chat", "x")] == [9000, 128_000, 128_000, None]


def test_ever_new_names_do_not_grow_the_cache():
    prices = Prices(load_config())
    for number in range(5000):
        assert prices.quote(Cost(f"typo-{number}", CALL), NOW) is None
    assert len(prices._tariffs) <= 4096


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("OpenAI/GPT-4o-mini-2024-07-18", "gpt-4o-mini"),
        ("openai:gpt-4-0613", "gpt-4"),
        (f"arn:aws:bedrock:us-east-1:1:inference-profile/us-gov.{BEDROCK}", "claude-sonnet-4-5"),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet"),
        ("claude-3-5-sonnet-latest", "claude-3-5-sonnet"),
        ("models/gemini-2.0-flash-001", "gemini-2.0-flash"),
        ("mistral-large-2411", "mistral-large"),
        ("deepseek-v3", "deepseek-v3"),
        ("llama3:8b", "llama3:8b"),
        ("gpt-4.1", "gpt-4.1"),
        ("acme-9000", "acme-9000"),
        ("ft:gpt-4o:acme::x1", "ft:gpt-4o:acme::x1"),
    ],
)
def test_canonical_name_drops_route_date_and_version_and_nothing_else(name, expected):
    assert canonical_model(name) == expected


def program(code):
    start = (
        "import os, sys; from spanbrake.regulator import *; prices = Regulator({'store': 'memory'}).prices\n"
    )
    return subprocess.check_output([sys.executable, "-W", "ignore", "-c", start + code], timeout=60).split()


def test_building_a_regulator_does_not_load_the_list():
    assert program("print('genai_prices' in sys.modules)") == [b"False"]


def test_child_forked_while_the_list_loads_can_price_calls():
    code = """
prices.preload()
while 'genai_prices' not in sys.modules: pass
child = os.fork()
child and os.wait()
print(prices.bill(Cost('gpt-4o', Usage(1000)), 0).pico)
"""
    assert program(code) == [b"2500000000"] * 2


@pytest.fixture
def feed():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        model = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": 7}}
        server.body = json.dumps([{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}])
        server.asked, server.status = 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}/prices?key=hunter2"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def refreshed(prices, now):
    prices.refresh_if_due(now)
    wait_for(lambda: all(thread.name != "spanbrake-prices" for thread in threading.enumerate()))
    return usd_text(prices.quote(Cost("gpt-4o", Usage(10**6), "openai"), now).pico)


def test_nothing_is_downloaded_unless_asked_for(feed):
    assert refreshed(Prices(load_config({"pricing": {"refresh_url": feed.url}})), NOW) == "2.5"
    assert feed.asked == 0


def test_refresh_replaces_prices_once_in_each_period(feed):
    prices = Prices(load_config({"pricing": {"refresh": "1h", "refresh_url": feed.url}}))
    assert refreshed(prices, NOW) == "7"
    feed.body = feed.body.replace("7", "8")
    assert refreshed(prices, NOW + 3599 * SECOND) == "7"
    assert refreshed(prices, NOW + 3600 * SECOND) == "8"
    assert feed.asked == 2
    assert usd("gpt-4o", Usage(10**6)) == "2.5"


@pytest.mark.parametrize(("status", "body"), [(503, ""), (200, "<html>"), (200, "[]"), (200, '[{"id": 1}]')])
def test_failed_refresh_keeps_the_old_prices_and_is_tried_again_soon(feed, caplog, status, body):
    prices = Prices(load_config({"pricing": {"refresh": "1d", "refresh_url": feed.url}}))
    good, feed.status, feed.body = feed.body, status, body
    with caplog.at_level(logging.WARNING):
        assert refreshed(prices, NOW) == "2.5"
    assert "the last one stays in use" in caplog.text
    assert "hunter2" not in caplog.text
    feed.status, feed.body = 200, good
    assert refreshed(prices, NOW + 300 * SECOND) == "7"


def test_list_loads_while_the_first_span_is_open():
    code = """
import time
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
(provider := TracerProvider()).add_span_processor(RegulatorSpanProcessor(store='memory'))
print('genai_prices' in sys.modules)
span = provider.get_tracer('test').start_span('chat')
while 'genai_prices.data' not in sys.modules: time.sleep(0.01)
print('loading')
"""
    assert program(code) == [b"False", b"loading"]
