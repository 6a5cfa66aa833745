"""A report's rows in FOCUS 1.2, the FinOps Open Cost and Usage Specification."""

import csv
import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, TextIO
from zoneinfo import ZoneInfo

from ...regulator import SpendReport
from ...regulator.budgets.windows import window_at
from ...regulator.events import SECOND
from ...regulator.history.periods import CALENDAR
from .spreadsheet import as_text

_COLUMNS: tuple[str, ...] = (
    "BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd",
    "BilledCost", "EffectiveCost", "ContractedCost", "ListCost", "BillingCurrency",
    "BillingAccountId", "BillingAccountName", "InvoiceIssuerName", "ProviderName", "PublisherName",
    "ServiceName", "ServiceCategory", "ServiceSubcategory",
    "ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription",
    "ConsumedQuantity", "ConsumedUnit", "PricingQuantity", "PricingUnit", "InvoiceId", "Tags",
    "x_Calls", "x_InputTokens", "x_CacheReadTokens", "x_CacheWriteTokens", "x_OutputTokens",
    "x_EstimatedCost",
)  # fmt: skip
_IN_COLUMNS = (*CALENDAR, "provider")


def focus_grouping(by: Sequence[str]) -> list[str]:
    """What a report must be grouped by for `write_focus`: days or hours, the caller, and whatever else."""
    others = [name for name in by if name not in CALENDAR]
    return list(
        dict.fromkeys(["hour" if "hour" in by else "day", "service", "agent", "provider", "model", *others])
    )


def write_focus(report: SpendReport, out: TextIO) -> None:
    """Write a charge for each row. Whoever made the calls is in `Tags`."""
    writer, unit = csv.DictWriter(out, _COLUMNS), report["by"][0]
    writer.writeheader()
    periods = cache(partial(_periods, report, unit))
    for row in report["rows"]:
        tags = {name: row[name] for name in report["by"] if row[name] and name not in _IN_COLUMNS}
        writer.writerow(periods(row[unit]) | _charge(row) | {"Tags": json.dumps(tags)})


def _periods(report: SpendReport, unit: str, moment: str) -> dict[str, str]:
    """The month, and the part of the day or hour that the report covers."""
    start, zone = datetime.fromisoformat(moment), report["timezone"]
    start = start.astimezone(UTC) if start.tzinfo else start.replace(tzinfo=ZoneInfo(zone))
    end = start + (timedelta(hours=1) if unit == "hour" else timedelta(days=1))
    edges = window_at("month", zone, int(start.timestamp()) * SECOND)
    month = [datetime.fromtimestamp(edge, UTC) for edge in edges]
    since, until = (datetime.fromisoformat(report[edge]) for edge in ("since", "until"))
    times = (*month, max(start, since), min(end, until))
    return {
        name: f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        for name, time in zip(_COLUMNS, times, strict=False)
    }


def _charge(row: dict[str, Any]) -> dict[str, object]:
    provider, model = as_text(row["provider"] or "unknown"), row["model"] or "unknown"
    tokens, cost = _decimal(row["input_tokens"] + row["output_tokens"]), _decimal(row["cost_usd"])
    return {
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ContractedCost", "ListCost"), cost),
        # Telemetry does not say which of a provider's accounts was billed.
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), provider),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), provider),
        **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), tokens),
        **dict.fromkeys(("ConsumedUnit", "PricingUnit"), "Tokens"),
        "BillingCurrency": "USD",
        "ServiceName": as_text(model),
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "ChargeCategory": "Usage",
        "ChargeFrequency": "Usage-Based",
        "ChargeDescription": f"Calls to {model}",
        "x_Calls": row["llm_calls"],
        "x_InputTokens": row["input_tokens"],
        "x_CacheReadTokens": row["cache_read_tokens"],
        "x_CacheWriteTokens": row["cache_write_tokens"],
        "x_OutputTokens": row["output_tokens"],
        "x_EstimatedCost": _decimal(row["estimated_usd"]),
    }


def _decimal(number: int | str) -> str:
    """Tools guess a column's type from its values, and these columns must not pass for integers."""
    return str(number) if "." in str(number) else f"{number}.0"
