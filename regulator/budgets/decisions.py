"""A budget's state, put as a decision."""

from ..decisions import (
    COST_CAP,
    AnyDecision,
    BudgetAlert,
    CircuitBreak,
    DegradeModel,
    Evidence,
    Truncate,
    iso_time,
)
from ..events import SECOND
from ..text import mask
from .accounts import Account
from .rule import Rule


def exceeded(
    rule: Rule, key: str, account: Account, time: int, model: str = "", **evidence: object
) -> AnyDecision:
    """What `on_exceed` makes of a cap that was passed, or that a call would pass."""
    action = rule.budget.on_exceed
    facts, state = _evidence(rule, key, account, time) | evidence, _state(rule, key, account.spent)
    if rule.budget.shadow:
        return BudgetAlert(
            "shadow_cap_reached", f"{state}; shadow mode stops nothing.", facts | {"would": action}
        )
    if action == "warn":
        return BudgetAlert(COST_CAP, f"{state}; it only warns.", facts)
    if action == "truncate":
        return Truncate(COST_CAP, f"{state}. Drop the oldest turns and shorten the answer.", facts)
    if action == "degrade_model":
        cheaper = rule.cheaper(model) or rule.cheaper(next(iter(rule.budget.degrade_to)))
        return DegradeModel(COST_CAP, f"{state}. Go on with {cheaper}.", facts | {"model": cheaper})
    return halted(rule, key, account, time, **evidence)


def halted(rule: Rule, key: str, account: Account, time: int, **evidence: object) -> CircuitBreak:
    facts = _evidence(rule, key, account, time) | evidence
    until = (
        f"until {facts['resets_at']}, or raise the cap" if "resets_at" in facts else "here, or raise the cap"
    )
    state = _state(rule, key, account.spent)
    need = f", and this call may need {_text(rule, facts['needed'])}" if "needed" in facts else ""
    if "estimated" in facts:
        state += f" ({_text(rule, facts['estimated'])} of it estimated, for want of a price or usage)"
    if facts.get("needed_is_estimate"):
        need += " by a cautious estimate, since its model has no known price"
    held = (
        f", with {_text(rule, facts['reserved'])} reserved"
        if facts.get("reserved", 0) not in (0, "0")
        else ""
    )
    return CircuitBreak(COST_CAP, f"{state}{held}{need}. Stop {until}.", facts)


def alert(rule: Rule, key: str, account: Account, time: int, name: str) -> AnyDecision:
    if name.startswith("over"):
        return exceeded(rule, key, account, time)
    facts = _evidence(rule, key, account, time) | {"threshold": float(name)}
    return BudgetAlert(
        "threshold_passed", f"{_state(rule, key, account.spent)}, which passes {float(name):.0%}.", facts
    )


def figure(rule: Rule, amount: int) -> str | int:
    """Dollars stay exact as text."""
    return f"{rule.shown(amount):f}" if rule.unit == "usd" else amount


def _evidence(rule: Rule, key: str, account: Account, time: int) -> Evidence:
    facts: Evidence = {"budget": rule.name, "per": rule.per, "key": mask(key), "unit": rule.unit}
    facts |= {"limit": figure(rule, rule.limit(key)), "spent": figure(rule, account.spent)}
    if account.estimated:
        facts["estimated"] = figure(rule, account.estimated)
    if window := rule.window(time):
        facts["resets_at"] = iso_time(window[1] * SECOND)
    return facts


def _state(rule: Rule, key: str, spent: int) -> str:
    used, limit = (_text(rule, figure(rule, amount)) for amount in (spent, rule.limit(key)))
    return f'Budget "{rule.name}" has used {used} of {limit}'


def _text(rule: Rule, amount: object) -> str:
    if rule.unit != "usd":
        return f"{amount:,} {rule.unit[:-1] if amount == 1 else rule.unit}"
    dollars, _, cents = str(amount).partition(".")
    return f"${int(dollars):,}.{cents:0<2}"
