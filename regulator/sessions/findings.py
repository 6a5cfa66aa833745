"""Finding the avoidable part of each charge, and keeping it with the call and in its session.

What was claimed of a call is stored on its span's record, so that it is withdrawn with the charge.
"""

from collections.abc import Iterable, Sequence

from ..events import Cost
from ..history import avoidable
from ..history.avoidable import LARGE_RESULT_TOKENS, MAX_CONVERSATIONS, PromptChain, Saving
from ..history.finding_kinds import (
    CACHE_EXPIRED,
    CACHE_MISSED,
    CACHE_NOT_USED,
    CACHES_UNASKED,
    SPENT_AFTER_BREAK,
)
from ..history.recording import Recorder
from ..ledger import Charge, Ledger, SpanRecord
from ..message_cues import ASKS_FOR_TOOL
from ..owner_keys import AGENT
from ..prices import Prices, TokenRates
from ..stores.transaction import Transaction
from ..updates import CostUpdate, FindingUpdate
from .session import OTHER, STEPS, FindingTotals, Session

_MAX_FINDINGS = 32
_MAX_DOUBTED = 3
_CLOCK_ERROR = 1_000_000
_NEARLY_ALL = 0.9
"""A provider caches whole blocks, so a read falls a little short of the prompt that it repeats."""


class Findings:
    """The findings within one transaction."""

    def __init__(self, tx: Transaction, ledger: Ledger, prices: Prices, history: Recorder) -> None:
        self._tx, self._find, self._prices, self._history = tx, ledger.find_span, prices, history
        self._rates: dict[tuple[str, str], TokenRates | None] = {}
        self._withdrawn: tuple[CostUpdate, tuple[Saving, ...], int | None] | None = None
        """The latest withdrawal and what was kept with it, for the charge that comes next to replace it."""
        self._moving: set[str] = set()
        """The calls whose span has a new charge already, while their claims still lie with the old one."""

    def expect(self, corrections: Iterable[Charge]) -> None:
        """Note the corrections that the ledger has made, and that `add` is yet to be given."""
        self._moving |= {each.call for each in corrections if type(each) is CostUpdate and each.sign < 0}

    def add(self, session: Session, charge: CostUpdate, first: bool) -> int | None:
        """Take one signed charge, and return its span's `reusable`. It is `first` unless it corrects one."""
        if not (span := self._find((charge.trace_id, charge.report_id))):
            return None
        if charge.sign < 0:
            self._moving.discard(charge.call)
            self._withdrawn = (charge, span.avoidable, span.reusable)
            self._set(session, span, charge, ())
            return span.reusable
        after_break, stays, reusable = charge.after_break, False, None
        if not first and self._withdrawn and self._withdrawn[0].first_charged == charge.first_charged:
            (old, claims, reusable), self._withdrawn = self._withdrawn, None
            if _judged_alike(old, charge):
                self._set(session, span, charge, claims)
                span.reusable = reusable
                return reusable
            stays = old.usage.input_tokens > 0 and (old.session, old.agent) == (charge.session, charge.agent)
            after_break = any(claim[0] == SPENT_AFTER_BREAK for claim in claims)
        found, judged = self._judge(session, charge, span.cost) if span.cost else ((), None)
        # Judged again in the same conversation, a call would be taken to follow itself.
        span.reusable = reusable if stays else judged
        if after_break and charge.pico:
            found = ((SPENT_AFTER_BREAK, "", charge.pico),)
        if found:
            self._set(session, span, charge, found)
        return span.reusable

    def _judge(self, session: Session, charge: CostUpdate, cost: Cost) -> tuple[Sequence[Saving], int | None]:
        """Add the call to its conversation, and return what was avoidable in it and what was reusable."""
        usage, agent, known = charge.usage, charge.names.get(AGENT, ""), session.conversations
        if cost.operation != "chat" or not usage.input_tokens:
            return (), None
        found, reads = (), usage.cache_read_tokens
        if reads:
            for each in known:
                if each.doubted and each.model == charge.model and each.agent == agent:
                    self._review(session, each, reads)
        last = avoidable.continued_by(known, agent, charge)
        if last:
            # What was read from the cache is not new, even if the call that sent it first was not seen.
            growth = usage.input_tokens - max(last.prompt + last.answer, reads)
            mostly_unread = 2 * reads < last.prompt
            missed = mostly_unread and (cost.cache_reported or reads > 0)
            tools = self._tools_since(session, last, charge) if growth > LARGE_RESULT_TOKENS else ()
            if growth > max(last.prompt, LARGE_RESULT_TOKENS) and not tools and mostly_unread:
                last = None  # Nothing suggests that so much longer a prompt starts with the last one.
            elif missed or tools or last.carried:
                found = self._claims(last, charge, missed, growth, tools)
        if last:
            reusable = last.prompt if last.prompt >= avoidable.smallest_cached(charge.model) else 0
        else:
            reusable = 0 if any(each.agent == agent for each in known) else None
            if len(known) >= MAX_CONVERSATIONS:
                known.remove(min(known, key=lambda each: each.end))
            known.append(last := PromptChain(agent, charge.model, unwritten=usage.input_tokens))
        last.earlier, last.prompt, last.answer = last.prompt, usage.input_tokens, usage.output_tokens
        last.start, last.end = charge.time, charge.time + charge.duration
        last.trace_id, last.report_id = charge.trace_id, charge.report_id
        if reads or usage.cache_write_tokens:
            last.cached, last.long_lived = True, last.long_lived or usage.cache_write_1h_tokens > 0
        return found, reusable

    def _claims(
        self, last: PromptChain, charge: CostUpdate, missed: bool, growth: int, tools: Sequence[str]
    ) -> list[Saving]:
        model, usage = (charge.model, charge.provider), charge.usage
        if model not in self._rates:
            self._rates[model] = self._prices.token_rates(*model, charge.time)
        if not ((rates := self._rates[model]) and charge.pico):
            return []
        claims: list[Saving] = []
        if missed and (claim := avoidable.cache_saving(last, charge, rates)):
            claims.append(claim)
            if len(last.doubted) < _MAX_DOUBTED:
                last.doubted.append((charge.trace_id, charge.report_id, last.prompt, usage.input_tokens))
        if tools or last.carried:
            new = avoidable.new_excess(growth, tools, last.carried) if tools else ("", 0)
            cheap = bool(claims or usage.cache_read_tokens)
            claims += avoidable.result_savings(last.carried, new, usage, rates, at_read_rate=cheap)
        # The standard rates are scaled to what the call cost, which follows tiers, discounts and gateways.
        listed = rates.prompt(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        scale = charge.pico / max(1, listed + usage.output_tokens * rates.output)
        scale = min(scale, 1) if usage.extras else scale
        return [(kind, tool, paid) for kind, tool, pico in claims if (paid := round(pico * scale)) > 0]

    def _review(self, session: Session, conversation: PromptChain, reads: int) -> None:
        """Judge again the earlier calls that missed the cache, now that a hit shows what the cache holds."""
        doubted, conversation.doubted = conversation.doubted, []
        for trace_id, report_id, earlier_prompt, prompt in doubted:
            span = None if trace_id + report_id in self._moving else self._find((trace_id, report_id))
            if not (span and (charge := span.charge) and charge.session == session.id and span.avoidable):
                continue
            (kind, _, pico), *others = span.avoidable
            missed = kind in (CACHE_MISSED, CACHE_EXPIRED)
            if missed and _NEARLY_ALL * earlier_prompt <= reads <= min(earlier_prompt, _NEARLY_ALL * prompt):
                # The earlier prompt goes on, so that call began a conversation of its own.
                self._set(session, span, charge, ())
                conversation.carried = {}
            elif kind == CACHE_NOT_USED and _is_automatic(self._prices, charge):
                self._set(session, span, charge, ((CACHE_MISSED, "", pico), *others))
            elif missed and reads >= _NEARLY_ALL * prompt and not conversation.doubted:
                # That was a hit on the later prompt, and the earlier one may yet go on.
                conversation.doubted.append((trace_id, report_id, earlier_prompt, prompt))

    def _tools_since(self, session: Session, last: PromptChain, charge: CostUpdate) -> Sequence[str]:
        """The tools whose results this prompt is the first to hold. A name is empty where it is not known."""
        span, ran = self._find((last.trace_id, last.report_id)), self._tools_run(session, last, charge.time)
        requested = span.tool_charge.requested if span and span.tool_charge else ()
        if ran:
            return requested or ran
        if 2 * charge.usage.cache_read_tokens < last.prompt and (
            last.cached or any(tool.ran for tool in session.tools.values())
        ):
            return ()  # The tool may be a sub-agent that is still running, and this call its first.
        return requested or ([""] if span and span.cost and span.cost.finish_reason in ASKS_FOR_TOOL else ())

    def _tools_run(self, session: Session, last: PromptChain, until: int) -> list[str]:
        # Steps are listed as they end, and a withdrawal has no time.
        steps = STEPS.read_back(
            self._tx, session.id, session.steps, lambda step: 0 < step.time + step.duration <= last.end
        )
        latest = {step.key: step for step in steps}.values()
        between = [step for step in latest if last.end - _CLOCK_ERROR <= step.time < until + _CLOCK_ERROR]
        tools = [
            step
            for step in between
            if step.kind == "tool" and step.time + step.duration < until + _CLOCK_ERROR
        ]
        # A tool with model calls inside it is a sub-agent, whose own tools do not reach this prompt.
        calls = [step.time for step in between if step.kind == "model" and step.time < until]
        agents = [
            (first, tool.time + tool.duration)
            for tool in tools
            for first in calls
            if 0 <= first - tool.time < tool.duration
        ]
        return [tool.name for tool in tools if not any(first < tool.time < end for first, end in agents)]

    def _set(self, session: Session, span: SpanRecord, charge: CostUpdate, claims: Sequence[Saving]) -> None:
        """Replace what is claimed of a call."""
        for sign, listed in ((-1, span.avoidable), (1, claims)):
            for kind, tool, pico in listed:
                totals = _totals(session.findings, (kind, charge.agent, charge.model, tool))
                totals.pico += sign * pico
                totals.calls += sign
                self._tx.updates.append(update := FindingUpdate(sign, kind, tool, pico, charge))
                self._history.findings.append(update)
        span.avoidable = tuple(claims)


def _judged_alike(old: CostUpdate, new: CostUpdate) -> bool:
    """Whether a correction leaves a call in its conversation, at its size and price."""
    same = (old.session, old.agent, old.model, old.usage, old.pico)
    return same == (new.session, new.agent, new.model, new.usage, new.pico)


def _is_automatic(prices: Prices, charge: CostUpdate) -> bool:
    """Most providers that cache without being asked charge nothing extra for a write."""
    if CACHES_UNASKED.search(charge.model):
        return True
    rates = prices.token_rates(charge.model, charge.provider, charge.time)
    return rates is not None and rates.cache_write == rates.input


def _totals(findings: list[FindingTotals], about: tuple[str, str, str, str]) -> FindingTotals:
    for totals in findings:
        if totals.about == about:
            return totals
    if len(findings) >= _MAX_FINDINGS and about != (other := (about[0], OTHER, OTHER, "")):
        return _totals(findings, other)
    findings.append(FindingTotals(about))
    return findings[-1]
