"""Wording a budget's alerts and breaks, with their evidence."""

import math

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
from ..owner_keys import UNATTRIBUTED
from ..text import mask
from .balance import Balance
from .rule import Rule


def exceeded(balance: Balance, model: str = "", **evidence: object) -> AnyDecision:
    """What `on_exceed` makes of a cap that was passed, or that a call would pass."""
    rule = balance.rule
    action, facts, state = rule.budget.on_exceed, _evidence(balance) | evidence, _state(balance)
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
    return halted(balance)


def halted(
    balance: Balance,
    needed: int | None = None,
    reserved: int | None = None,
    *,
    model: str = "",
    guessed: bool = False,
    output_tokens: int = 0,
) -> CircuitBreak:
    """A break, perhaps for a call that `needed` more than is left. If `guessed`, its price is unknown.

    `output_tokens` is given where the call would fit if it were not allowed so long an answer.
    """
    rule, facts, text = balance.rule, _evidence(balance, needed or 0), _state(balance)
    if reserved is not None:
        facts["reserved"] = figure(rule, reserved)
        text += f", with {_text(rule, facts['reserved'])} reserved" if reserved else ""
    if needed is not None:
        facts["needed"] = figure(rule, needed)
        text += f", and this call may need {_text(rule, facts['needed'])}"
        text += f" on {model}" if model and rule.unit == "usd" else ""
    if guessed:
        facts["needed_is_estimate"] = True
        text += " by a cautious estimate, since its model has no known price"
    if output_tokens:
        text += f". That allows for an answer of {output_tokens:,} tokens"
        return CircuitBreak(
            COST_CAP, f"{text}, so give the call a lower max_tokens, or raise the cap.", facts
        )
    if reserved and needed and balance.account.spent + needed <= balance.terms.limit:
        advice = "Calls under way hold the rest, so run fewer at once, give them a lower max_tokens"
        return CircuitBreak(COST_CAP, f"{text}. {advice}, or raise the cap.", facts)
    if "retry_after" in facts:
        return CircuitBreak(
            COST_CAP, f"{text}. Try again in {facts['retry_after']:,} s, or raise the cap.", facts
        )
    until = f"until {facts['resets_at']}" if "resets_at" in facts else "here"
    return CircuitBreak(COST_CAP, f"{text}. Stop {until}, or raise the cap.", facts)


def alert(balance: Balance, name: str) -> AnyDecision:
    """The decision for one of the alerts in a key's terms."""
    if name.startswith("over"):
        return exceeded(balance)
    facts = _evidence(balance) | {"threshold": float(name)}
    return BudgetAlert("threshold_passed", f"{_state(balance)}, which passes {float(name):.0%}.", facts)


def highest_alert(balance: Balance) -> list[AnyDecision]:
    """The alert for the highest threshold that the spend has passed, if there is one."""
    spent = balance.account.spent
    passed = [name for name, at in balance.terms.alerts if spent and spent >= at]
    return [alert(balance, name) for name in passed[-1:]]


def figure(rule: Rule, amount: int) -> str | int:
    """An amount as evidence shows it. Dollars are text, so that they stay exact."""
    return f"{rule.shown(amount):f}" if rule.unit == "usd" else amount


def _evidence(balance: Balance, needed: int = 0) -> Evidence:
    rule, account, limit = balance.rule, balance.account, balance.terms.limit
    facts: Evidence = {"budget": rule.name, "per": rule.per, "key": mask(balance.key), "unit": rule.unit}
    facts |= {"limit": figure(rule, limit), "spent": figure(rule, account.spent)}
    if balance.is_learned:
        facts["quantile"] = rule.budget.learned
    if account.estimated:
        facts["estimated"] = figure(rule, account.estimated)
    if resets_at := balance.resets_at(needed):
        facts["resets_at"] = iso_time(resets_at)
        if rule.rolling:
            facts["retry_after"] = max(1, math.ceil((resets_at - balance.time) / SECOND))
    return facts


def _state(balance: Balance) -> str:
    """The sentence that starts each suggestion."""
    rule = balance.rule
    used, limit = (
        _text(rule, figure(rule, amount)) for amount in (balance.account.spent, balance.terms.limit)
    )
    window = f" in {rule.budget.window}" if rule.rolling else ""
    learned = ", a cap learned from this agent's runs" if balance.is_learned else ""
    unnamed = f" for calls with no {rule.per}" if balance.key == UNATTRIBUTED else ""
    state = f'Budget "{rule.name}" has used {used} of {limit}{window}{unnamed}{learned}'
    if estimated := balance.account.estimated:
        part = _text(rule, figure(rule, estimated))
        state += f" ({part} of it estimated for calls that timed out, or had no usage or price)"
    return state


def _text(rule: Rule, amount: object) -> str:
    if rule.unit != "usd":
        return f"{amount:,} {rule.unit[:-1] if amount == 1 else rule.unit}"
    dollars, _, cents = str(amount).partition(".")
    return f"${int(dollars):,}.{cents:0<2}"
