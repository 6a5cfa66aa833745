"""What `spanbrake check` prints: a config in plain words."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from ...regulator import Config
from ...regulator.config.budgets import SCOPES, Budget
from ...regulator.notifications.transport import SECRET_VARIABLE
from ..sidecar.config import SidecarSettings
from .formatting import amount, counted, duration

_ACTIONS = {
    "halt": "calls are stopped",
    "truncate": "old turns are dropped and answers shortened to fit, or the call is stopped",
    "warn": "an alert is raised and nothing is stopped",
}
_FORWARDED = {
    "keep": "as it came",
    "mask": "with secrets masked",
    "strip": "with no prompts, answers or tool text",
}


def explain(config: Config) -> dict[str, list[str]]:
    """Sentences under their headings."""
    return {
        "Budgets": [_budget(budget) for budget in config.budgets]
        or ["None: spend is counted, and never capped."],
        "Detectors": list(_detectors(config)),
        "Prices": list(_prices(config)),
        "Data": list(_data(config)),
    }


def _duration(seconds: float) -> str:
    return duration(seconds, exact=True)


def _usd(value: Decimal) -> str:
    return f"${value:,.2f}" if value == round(value, 2) else f"${value.normalize():,f}"


def _quoted(words: Iterable[str]) -> str:
    return " or ".join(f'"{word}"' for word in words)


def _budget(budget: Budget) -> str:
    def size(value: Decimal) -> str:
        return _usd(value) if budget.unit == "usd" else amount(value, budget.unit)

    plain_names = {"global": "everything together", "request": "one model call"}
    who = plain_names.get(
        budget.per, f"each {'' if budget.per in SCOPES else 'value of '}{' and '.join(budget.parts)}"
    )
    span = f" per calendar {budget.window} ({budget.timezone})" if budget.window else " in all"
    span = f" in any {budget.window}" if budget.rolling_seconds else span
    sentences = [f"{budget.name}: {who} may use {size(budget.cap)}{'' if budget.per == 'request' else span}."]
    if budget.per not in ("global", "request", "session"):
        sentences.append(f'Calls with no {" or ".join(budget.parts)} share the key "unattributed".')
    if budget.where:
        filters = " and ".join(f"{name} is {_quoted(values)}" for name, values in budget.where.items())
        sentences.append(f"Only calls whose {filters} count.")
    sentences += [f'"{key}" may use {size(cap)}.' for key, cap in budget.overrides.items()]
    if budget.learned:
        sentences.append(
            f"The cap falls to what {budget.learned:.0%} of the agent's recent runs stay within."
        )
    if budget.alert_at:
        shares = " and ".join(f"{(share * 100).normalize():f}%" for share in sorted(set(budget.alert_at)))
        sentences.append(f"An alert is raised at {shares}.")
    moves = ", ".join(f"{model} gives way to {cheap}" for model, cheap in budget.degrade_to.items())
    action = (
        _ACTIONS.get(budget.on_exceed) or f"{moves}, and other models are stopped unless they are as cheap"
    )
    if budget.shadow:
        return " ".join(
            [*sentences, f"It is in shadow mode and only reports; without that, past the cap {action}."]
        )
    return " ".join([*sentences, f"Past the cap, {action}."])


def _detectors(config: Config) -> Iterator[str]:
    rules = config.detectors
    loop, failure, quality, context = rules.loop, rules.failure, rules.quality, rules.context
    polling = f", or of {_quoted(sorted(loop.polling_tools))}" if loop.polling_tools else ""
    large = f", or {context.tokens:,} tokens" if context.tokens else ""
    drift, corrections, confidence = rules.drift, rules.corrections, rules.confidence
    meanings = {
        "loop": f"stop when a call that fails or finds nothing comes back {loop.repeats} more times, "
        f"and any other call or reply {2 * loop.repeats}; "
        f"{loop.heavy_repeats} if each adds {loop.heavy_tokens:,} tokens; "
        f"{loop.patient_repeats} for polls {_duration(loop.patience)} apart{polling}",
        "failure": f"stop when a tool's error comes back {failure.same_errors} more times, "
        f"or at {failure.errors} errors of any kind, "
        f"{failure.model_errors} failed model calls with no back-off, "
        f"or {failure.turns} failed turns in a row on similar tasks",
        "quality": f"stop when scores were good, and the latest {quality.scores} average under "
        f"{quality.floor:g} and are not recovering",
        "context": f"warn when a prompt passes {context.share:.0%} of the model's window{large}",
        "learned": f"alert when a session makes {rules.learned.factor:g} times the calls of 95% of its "
        f"agent's recent runs, once {rules.learned.min_runs} have finished",
        "drift": f"warn when an answer's drift score is above {drift.threshold:g}",
        "corrections": f"warn after {counted(corrections.warn_after, 'correction')} on similar tasks",
        "confidence": f"warn of {confidence.min_tokens} tokens together under {confidence.floor:.0%} likely",
    }
    for name, meaning in meanings.items():
        yield f"{name}: {meaning if getattr(rules, name).enabled else 'off'}."
    if loop.enabled or failure.enabled:
        yield "Anything new that the agent sees starts the counts of repeats and tool errors afresh."
    yield (
        "A loop, failure or quality break ends with a new user turn, "
        f"or {_duration(rules.cooldown)} after its last cause."
    )
    for side, words in (("A user's message", config.guardrail.input), ("An answer", config.guardrail.output)):
        if words:
            yield f"{side} is blocked if it holds {_quoted(words)}."


def _prices(config: Config) -> Iterator[str]:
    pricing = config.pricing
    refresh = (
        f"downloaded afresh every {_duration(pricing.refresh)}" if pricing.refresh else "never downloaded"
    )
    yield f"The bundled price list is used, and {refresh}."
    for model, price in config.prices.items():
        yield f"{model} costs {_usd(price.input)} in and {_usd(price.output)} out, per million tokens."
    for alias, model in pricing.aliases.items():
        yield f"{alias} is priced as {model}."
    unknown = pricing.unknown_price
    yield (
        f"A model with no known price counts against USD budgets "
        f"at {_usd(unknown.input)} in and {_usd(unknown.output)} out."
    )


def _data(config: Config) -> Iterator[str]:
    yield f"The ledger is kept {_store(config.store)}, unless SPANBRAKE_STORE or an argument names a store."
    yield f"An idle session is kept for {_duration(config.retention.sessions)}."
    for what, keys in (("session", config.identity.session), ("user", config.identity.user)):
        if keys:
            yield f"The {what} is read from {_quoted(keys)} before the usual attributes."
    yield f"Decisions quote {'masked' if config.content.emit else 'no'} prompt, answer or tool text."
    corrections = config.detectors.corrections
    if corrections.enabled and corrections.examples:
        yield f"Masked examples of a named user's corrections are kept for {_duration(corrections.keep)}."
    for place, webhook in enumerate(config.notify):
        # Even the host can be the secret part of a webhook's URL.
        target = f"the URL in {webhook.url_env}" if webhook.url_env else f"the URL of notify[{place}]"
        form = "in Slack's form" if webhook.is_slack else f"as JSON, signed if {SECRET_VARIABLE} is set"
        yield f"Each {' and '.join(webhook.kinds)} is sent to {target}, {form}."
    if config.decision_log:
        yield f"Decisions are logged to {config.decision_log}."
    content = config.sidecar.read(SidecarSettings).forward.content
    yield f"A sidecar that forwards sends telemetry {_FORWARDED[content]}."


def _store(url: str | None) -> str:
    if url in (None, "memory"):
        return "in memory, and lost on a restart" if url else "in a file in your state directory"
    if url.startswith("sqlite:///"):
        return f"in the SQLite file {url.removeprefix('sqlite:///')}"
    # The URL may hold a password.
    return "in Valkey or Redis"
