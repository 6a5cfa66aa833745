"""Pairing a tool's result with the reply that called for it, so that each run of a tool is judged once.

One run may be reported as a call in a reply, by the tool's own span, and as a quote in the next prompt.
Whichever result comes first goes to that conversation's history. A span whose call is unknown goes to a
history of its agent, apart from the conversations, so no history sees a run twice.
"""

from collections.abc import Sequence
from typing import Final

from ...config.detectors import DetectorSettings
from ...events import SECOND, ToolCall, ToolResult
from ..decider import Decider, Raised
from ..hashes import digest, short
from ..loops.exchanges import Exchange, hash_call, string_values
from ..loops.history import NEW
from ..loops.wording import asks_to_sleep
from ..origin import Origin
from ..state import DetectorState
from ..text_cache import TextCache
from .nudges import add_output
from .records import NAME_CHARS, AgentTools, Dialogue, RequestedCall
from .turns import add_dialogue, to_front

MAX_AGENTS: Final = 8
_MAX_CALLS = 128
_MAX_QUOTES = 8
_LONGEST_STEP = 60 * SECOND
"""Codex does not say how long its model took, so a gap up to this is taken for that."""
_MAX_EARLY = 4
_SHORTEST_TASK = 20

Match = tuple[Dialogue, RequestedCall]


class ToolTracker:
    """Follows tool calls and results, and has each complete round judged."""

    def __init__(self, rules: DetectorSettings, decider: Decider, texts: TextCache) -> None:
        self._rule, self._decider, self._texts = rules.loop, decider, texts
        self._keeps_grounding = rules.drift.enabled

    def take_calls(
        self, state: DetectorState, calls: Sequence[ToolCall], origin: Origin, raised: Raised
    ) -> None:
        """Take the tool calls of one reply."""
        dialogue = state.dialogues[-1] if state.dialogues else add_dialogue(state, Dialogue())
        turn = state.recent[-1] if state.recent else None
        requested: list[RequestedCall] = []
        for call in calls[:_MAX_CALLS]:
            hashed = hash_call(call.name, call.arguments)
            sleeps = hashed in dialogue.history.calls and asks_to_sleep(call.name, call.arguments)
            requested.append(RequestedCall(call.name[:NAME_CHARS], short(call.call_id), hashed, sleeps))
            if turn and call.arguments and self._keeps_grounding:
                self._texts.keep_grounding(turn.key, call.arguments)
        state.tokens = 0
        if turn and turn.progress is None and origin.end >= turn.start:
            turn.progress = origin.end

        answered = 0
        if dialogue.requested:
            for old in dialogue.calls:
                answered += old.ran or old.quoted
            first, before = requested[0], dialogue.calls[0]
            same = first.id == before.id and first.call == before.call
            if same and (origin.start < dialogue.requested[1] or (first.id and not answered)):
                return  # The guard's settlement and the call's span both report the reply.
            if not answered and origin.cost is None and not origin.span_id:
                # A direct caller reports the calls of one reply one by one.
                dialogue.calls = (dialogue.calls + requested)[-_MAX_CALLS:]
                return
        state.count("assistant")
        if dialogue.requested and origin.end < dialogue.requested[0]:
            return
        # The model moved on from the last reply's calls before all of them had a result.
        round_ended = 0 < answered < len(dialogue.calls)
        dialogue.calls, dialogue.requested, dialogue.reply = requested, (origin.start, origin.end), None
        if turn:
            turn.interrupts = False
        if dialogue.history.until < state.model.until <= origin.start and len(state.dialogues) == 1:
            dialogue.history.until = state.model.until  # Another model call, as for a summary, is no wait.
        if dialogue.depth:
            self._look_for_handoff(state, dialogue, calls, origin, raised)
        if state.early and self._claim_early(state, dialogue, origin):
            round_ended = not dialogue.pending
        if round_ended:
            self._judge(state, dialogue, origin, raised)

    def take_result(self, state: DetectorState, result: ToolResult, origin: Origin, raised: Raised) -> None:
        """Take a result, from the tool's own span or from a later prompt."""
        call_id = short(result.call_id) if result.call_id else 0
        match = _find(state, result, call_id, origin) if state.dialogues else None
        if not result.quoted:
            state.count_results(1)
        elif not _count_quote(state, match, result, call_id, origin):
            if not (match or result.name or call_id):
                self._take_output(state, result, origin, raised)
            return
        if match and (match[1].ran or match[1].quoted):
            match[1].ran = match[1].quoted = True
            return
        if state.dialogues and (reply := state.dialogues[-1].reply) and not reply.command:
            state.dialogues[-1].reply = None  # It did call a tool, though that was not captured.
        if result.result and state.recent and self._keeps_grounding:
            self._texts.keep_grounding(state.recent[-1].key, result.result)
        if match:
            self._answer(state, match, result, origin, raised)
        elif result.quoted:
            self._add_unrequested_quote(state, result, origin, raised)
        elif result.failed or result.result is not None or state.agents:
            self._add_to_agent(state, result, call_id, origin, raised)

    def _take_output(self, state: DetectorState, result: ToolResult, origin: Origin, raised: Raised) -> None:
        """Take a nameless result as the output of the code in the latest reply, if that had any."""
        dialogue = state.dialogues[-1]
        if (reply := dialogue.reply) and reply.command and reply.end <= origin.start:
            add_output(dialogue.history, reply, None, result.result or "", origin.start, self._rule)
            dialogue.reply = None
            self._judge(state, dialogue, origin, raised)

    def _answer(
        self, state: DetectorState, match: Match, result: ToolResult, origin: Origin, raised: Raised
    ) -> None:
        dialogue, call = match
        if result.result is None and not (result.quoted or result.failed):
            return  # The span was made with content off; the quote may yet tell what came back.
        began, ended = dialogue.requested or (0, 0)
        end = origin.start if result.quoted else origin.end
        hashed = call.call or hash_call(call.name, result.arguments)
        exchange = Exchange(
            call.name, hashed, origin.start, end, ended - began, ended > began and not result.quoted
        )
        exchange.sleeps = call.sleeps
        parallel = len(dialogue.calls) > 1
        exchange.joins = parallel and any(other.ran or other.quoted for other in dialogue.calls)
        call.ran, call.quoted = not result.quoted, result.quoted
        dialogue.history.read(exchange, result.arguments, result.result, result.failed, not origin.named)
        dialogue.history.add(exchange, self._rule, dialogue.growth)
        if not dialogue.hands_down:
            state.handoffs = 0
        if not (parallel and dialogue.pending):
            self._judge(state, dialogue, origin, raised)

    def _add_unrequested_quote(
        self, state: DetectorState, result: ToolResult, origin: Origin, raised: Raised
    ) -> None:
        """Where replies are not captured, the prompts alone show the rounds."""
        dialogue = state.dialogues[-1]
        if dialogue.requested:
            return
        history, name = dialogue.history, result.name[:NAME_CHARS]
        dialogue.joined_late = dialogue.joined_late or not history.until
        hashed = hash_call(result.name, result.arguments)
        exchange = Exchange(name, hashed, origin.start, origin.start, state.model.thinking)
        exchange.joins = origin.start <= history.until
        history.read(exchange, result.arguments, result.result, result.failed, not origin.named)
        history.add(exchange, self._rule, dialogue.growth)
        self._judge(state, dialogue, origin, raised)

    def _add_to_agent(
        self, state: DetectorState, result: ToolResult, call_id: int, origin: Origin, raised: Raised
    ) -> None:
        model, name, key = state.model, result.name[:NAME_CHARS], short(result.agent)
        trace, parent = short(origin.trace_id), short(origin.parent_id)
        agent = state.agents.get(key)
        if (
            agent is None
            or (agent.concluded and agent.trace != trace)
            or agent.history.until <= model.task_ended <= origin.start
        ):
            agent = AgentTools()
        history, hashed = agent.history, hash_call(result.name, result.arguments)
        exchange = Exchange(name, hashed, origin.start, origin.end, model.thinking, model.thinking > 0)
        if origin.coding_agent:
            exchange.thinking = max(model.thinking, min(origin.start - history.until, _LONGEST_STEP))
        history.read(exchange, result.arguments, result.result, result.failed, not origin.named)
        if call_id and exchange.fingerprint:
            state.early = [*state.early[1 - _MAX_EARLY :], (call_id, exchange)]
        if state.dialogues and not origin.hook and _will_be_quoted(state, name):
            # It is judged when a prompt quotes it, as only prompts tell sub-agents apart.
            exchange.read_wording(result.arguments, result.result or "")
            return
        if agent.trace == trace and agent.parent != parent:
            history.inherited = history.seen.copy()
        agent.trace, agent.parent, agent.concluded = trace, parent, False
        state.agents.pop(key, None)
        state.agents[key] = agent
        if len(state.agents) > MAX_AGENTS:
            del state.agents[next(iter(state.agents))]
        # The calls of one reply may overlap, or run one after another.
        same_reply = model.wanted_tools and model.until < history.until
        exchange.joins = origin.start < history.until or (
            same_reply and exchange.fingerprint not in history.seen
        )
        history.add(exchange, self._rule)
        if history.outcomes == NEW and state.dialogues and state.dialogues[-1].reply:
            # The reply's code did something new, whatever it prints.
            state.dialogues[-1].history.see_change()
        self._judge(state, agent, origin, raised)

    def _claim_early(self, state: DetectorState, dialogue: Dialogue, origin: Origin) -> bool:
        """A tool can finish before the streamed reply that called for it does."""
        early, state.early = state.early, []
        claimed = False
        for call_id, exchange in early:
            call = next((each for each in dialogue.calls if each.id == call_id and not each.ran), None)
            if call and exchange.start >= origin.start:
                call.ran, exchange.joins, exchange.thinking = True, claimed, exchange.start - origin.start
                dialogue.history.add(exchange, self._rule, dialogue.growth)
                claimed = True
        return claimed

    def _look_for_handoff(
        self,
        state: DetectorState,
        dialogue: Dialogue,
        calls: Sequence[ToolCall],
        origin: Origin,
        raised: Raised,
    ) -> None:
        """See whether a sub-agent, whose task is the same as its parent's, passes that task to a tool."""
        above = {call.call for other in state.dialogues if other is not dialogue for call in other.calls}
        dialogue.hands_down = any(
            digest(value) == dialogue.prompt
            or (requested.call in above and len(value) >= _SHORTEST_TASK and " " in value)
            for call, requested in zip(calls, dialogue.calls, strict=False)
            for value in string_values(call.arguments)
        )
        if dialogue.hands_down and dialogue.depth > 1:
            state.handoffs += 1
            self._decider.after_handoff(state, dialogue.depth, origin, raised)

    def _judge(
        self, state: DetectorState, owner: Dialogue | AgentTools, origin: Origin, raised: Raised
    ) -> None:
        history = owner.history
        if state.recent:
            turn = state.recent[-1]
            own = not isinstance(owner, Dialogue) or owner.prompt in (0, turn.text)
            if own and origin.end >= turn.start:
                turn.failure, turn.failed_call = "tool" if history.failed_call else "", history.failed_call
        if history.outcomes != NEW or state.advice:
            self._decider.after_round(state, history, origin, raised)


def _find(state: DetectorState, result: ToolResult, call_id: int, origin: Origin) -> Match | None:
    """The call that a result answers: by id, else by name, and then by arguments if several fit."""
    first, hashed = None, None
    for dialogue in reversed(state.dialogues):
        if not dialogue.requested or origin.end < dialogue.requested[0]:
            continue
        for call in dialogue.calls:
            if call.quoted if result.quoted else call.ran:
                continue
            if call.id != call_id if call.id and call_id else call.name != result.name[:NAME_CHARS]:
                continue
            if first is None:
                first = dialogue, call
                continue
            hashed = hash_call(result.name, result.arguments) if hashed is None else hashed
            if hashed in (0, first[1].call):
                return first
            if call.call == hashed:
                return dialogue, call
    return first


def _count_quote(
    state: DetectorState, match: Match | None, result: ToolResult, call_id: int, origin: Origin
) -> bool:
    """Count a result that a prompt quotes. False if an earlier prompt had quoted it."""
    mark = call_id or short(result.result or "", short(result.name))
    seen = mark in state.quotes
    if match:
        dialogue = match[0]
        if seen and dialogue.requested and origin.start < dialogue.requested[1]:
            # Some providers give every call the same id, and this prompt is older than the call.
            return False
        if dialogue is not state.dialogues[-1]:
            to_front(state, dialogue)
    else:
        dialogue = state.dialogues[-1] if state.dialogues else add_dialogue(state, Dialogue())
        # Log records repeat the whole history, of which only the answers to the last reply are news.
        old_history = origin.cost is None and dialogue.requested and origin.start >= dialogue.requested[0]
        quoted = any(call.quoted and call.id == call_id for call in dialogue.calls)
        if seen or old_history or quoted or not result.name:
            return False
    if not seen:
        state.quotes.append(mark)
        del state.quotes[:-_MAX_QUOTES]
    state.count_quotes(match[1].name if match else result.name[:NAME_CHARS], 1, result.failed)
    return True


def _will_be_quoted(state: DetectorState, tool: str) -> bool:
    """Whether a conversation is known to use this tool."""
    calls = (call for dialogue in state.dialogues if dialogue.prompt for call in dialogue.calls)
    return tool in state.quoted or any(call.name == tool for call in calls)
