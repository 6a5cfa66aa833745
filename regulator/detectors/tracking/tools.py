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
from ..loops.history import NEW, RoundHistory
from ..loops.repeat_clues import asks_to_sleep
from ..origin import Origin
from ..state import DetectorState
from ..text_cache import TextCache
from .nudges import add_output
from .records import NAME_CHARS, AgentTools, Dialogue, RequestedCall
from .turns import add_dialogue, skip_failed_attempts, to_front

MAX_AGENTS: Final = 8
_MAX_CALLS = 128
_EARLIER_QUOTES = slice(-7, None)
_LONGEST_STEP = 60 * SECOND
"""Codex does not say how long its model took, so a gap up to this long counts as the model's time."""
_MAX_EARLY = 4
_SHORTEST_TASK = 20

Match = tuple[Dialogue | None, RequestedCall | None]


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
            name, arguments = call.name, call.arguments
            hashed = hash_call(name, arguments)
            sleeps = hashed in dialogue.history.calls and asks_to_sleep(name, arguments)
            requested.append(RequestedCall(name[:NAME_CHARS], short(call.call_id), hashed, sleeps))
            if turn and arguments and self._keeps_grounding:
                self._texts.keep_grounding(turn.key, arguments)
        state.tokens = 0
        if turn and turn.progress is None and origin.end >= turn.start:
            turn.progress = origin.end
        # Most replies come after the last one, once all of its calls have results.
        unusual = dialogue.requested and (dialogue.waiting or origin.start < dialogue.requested[1])
        if unusual and not _is_next_reply(state, dialogue, requested, origin):
            return
        state.replies += 1
        # The model moved on from the last reply's calls before all of them had a result.
        round_ended = unusual and 0 < dialogue.waiting < len(dialogue.calls)
        dialogue.calls, dialogue.waiting, dialogue.reply = requested, len(requested), None
        dialogue.requested = origin.start, origin.end
        if turn:
            turn.interrupts = False
        if dialogue.history.until < state.model.until <= origin.start and len(state.dialogues) == 1:
            # Time in other model calls, such as a summary's, is not waiting. A pause before a failed one is.
            if not state.model.errors:
                dialogue.history.until = state.model.until
            elif dialogue.failed_from:
                skip_failed_attempts(dialogue, state.model.until)
        if dialogue.depth:
            self._look_for_handoff(state, dialogue, calls, origin, raised)
        if state.early and self._claim_early(state, dialogue, origin):
            round_ended = not dialogue.waiting
        if round_ended:
            self._judge(state, dialogue.history, dialogue.prompt, origin, raised)

    def take_result(self, state: DetectorState, result: ToolResult, origin: Origin, raised: Raised) -> None:
        """Take a result from the tool's own span."""
        state.own_results += 1
        # With content off the span holds no result, though the next prompt may still quote it.
        tells = result.result is not None or result.failed
        if not (tells or state.dialogues or state.agents):
            return
        call_id = short(result.call_id)
        dialogue, call = _find(state, result, call_id, origin)
        if call and call.quoted:
            call.ran = True
            return
        self._note_run(state, result)
        if dialogue and call:
            if tells:
                call.ran = True
                self._answer(state, dialogue, call, result, origin, raised)
        elif tells or state.agents:
            self._add_to_agent(state, result, call_id, origin, raised)

    def take_quote(self, state: DetectorState, result: ToolResult, origin: Origin, raised: Raised) -> None:
        """Take a result that a prompt quotes, unless an earlier prompt had quoted it."""
        call_id = short(result.call_id)
        mark = call_id or short(result.result or "", short(result.name))
        dialogue, call = _find(state, result, call_id, origin)
        if not (dialogue and call):
            self._take_unrequested_quote(state, result, mark, origin, raised)
            return
        if mark not in state.quotes:
            state.quotes = [*state.quotes[_EARLIER_QUOTES], mark]
        elif dialogue.requested and origin.start < dialogue.requested[1]:
            return  # Some providers give every call the same id, and this prompt is older than the call.
        if dialogue is not state.dialogues[-1]:
            to_front(state, dialogue)
        state.count_quotes(call.name, 1, result.failed)
        call.quoted = True
        if not call.ran:
            self._note_run(state, result)
            self._answer(state, dialogue, call, result, origin, raised)

    def _note_run(self, state: DetectorState, result: ToolResult) -> None:
        if state.dialogues and (reply := state.dialogues[-1].reply) and not reply.command:
            state.dialogues[-1].reply = None  # The reply did call a tool, though the call was not captured.
        if result.result and state.recent and self._keeps_grounding:
            self._texts.keep_grounding(state.recent[-1].key, result.result)

    def _answer(
        self,
        state: DetectorState,
        dialogue: Dialogue,
        call: RequestedCall,
        result: ToolResult,
        origin: Origin,
        raised: Raised,
    ) -> None:
        began, ended = dialogue.requested or (0, 0)
        hashed, history = call.call or hash_call(call.name, result.arguments), dialogue.history
        exchange = Exchange(call.name, hashed, origin.start, origin.start, ended - began)
        if not result.quoted:
            exchange.end, exchange.timed = origin.end, ended > began
        exchange.sleeps, exchange.joins = call.sleeps, dialogue.waiting < len(dialogue.calls)
        dialogue.waiting -= 1
        history.read(exchange, result.arguments, result.result, result.failed, not origin.named)
        history.add(exchange, self._rule, dialogue.growth)
        if not dialogue.hands_down:
            state.handoffs = 0
        if not dialogue.waiting:
            self._judge(state, history, dialogue.prompt, origin, raised)

    def _take_unrequested_quote(
        self, state: DetectorState, result: ToolResult, mark: int, origin: Origin, raised: Raised
    ) -> None:
        """Where replies are not captured, the prompts alone show the rounds."""
        dialogue = state.dialogues[-1] if state.dialogues else add_dialogue(state, Dialogue())
        history, name, call_id = dialogue.history, result.name[:NAME_CHARS], short(result.call_id)
        if not (name or call_id):
            # It is the output of the code in the latest reply, if that had any.
            if (reply := dialogue.reply) and reply.command and reply.end <= origin.start:
                add_output(history, reply, None, result.result or "", origin.start, self._rule)
                dialogue.reply = None
                self._judge(state, history, dialogue.prompt, origin, raised)
            return
        # Log records repeat the whole history, in which only the last reply's results are new.
        old_history = origin.cost is None and dialogue.requested and origin.start >= dialogue.requested[0]
        quoted = any(call.quoted and call.id == call_id for call in dialogue.calls)
        if old_history or quoted or not name or mark in state.quotes:
            return
        state.quotes = [*state.quotes[_EARLIER_QUOTES], mark]
        state.count_quotes(name, 1, result.failed)
        self._note_run(state, result)
        if dialogue.requested:
            return
        dialogue.joined_late = dialogue.joined_late or not history.until
        hashed = hash_call(result.name, result.arguments)
        exchange = Exchange(name, hashed, origin.start, origin.start, state.model.thinking)
        exchange.joins = origin.start <= history.until
        history.read(exchange, result.arguments, result.result, result.failed, not origin.named)
        history.add(exchange, self._rule, dialogue.growth)
        self._judge(state, history, dialogue.prompt, origin, raised)

    def _add_to_agent(
        self, state: DetectorState, result: ToolResult, call_id: int, origin: Origin, raised: Raised
    ) -> None:
        model, name, key = state.model, result.name[:NAME_CHARS], short(result.agent)
        trace, parent = short(origin.trace_id), short(origin.parent_id)
        agent = state.agents.get(key)
        if (
            agent is None
            or (agent.trace != trace and (agent.concluded or _runs_side_by_side(state, origin)))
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
        self._judge(state, history, 0, origin, raised)

    def _claim_early(self, state: DetectorState, dialogue: Dialogue, origin: Origin) -> bool:
        """A tool can finish before the streamed reply that called for it does."""
        early, state.early = state.early, []
        claimed = False
        for call_id, exchange in early:
            call = next((each for each in dialogue.calls if each.id == call_id and not each.ran), None)
            if call and exchange.start >= origin.start:
                call.ran, exchange.joins, exchange.thinking = True, claimed, exchange.start - origin.start
                dialogue.history.add(exchange, self._rule, dialogue.growth)
                dialogue.waiting -= 1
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
        self, state: DetectorState, history: RoundHistory, prompt: int, origin: Origin, raised: Raised
    ) -> None:
        """Have a complete round judged. `prompt` is that of its conversation, or 0 if that is unknown."""
        if state.recent:
            turn, failed = state.recent[-1], history.failed_call
            if (failed or turn.failure) and prompt in (0, turn.text) and origin.end >= turn.start:
                turn.failure, turn.failed_call = "tool" if failed else "", failed
        if history.outcomes != NEW or state.advice:
            self._decider.after_round(state, history, origin, raised)


def _is_next_reply(
    state: DetectorState, dialogue: Dialogue, calls: list[RequestedCall], origin: Origin
) -> bool:
    """Whether these calls are a new reply's. If not, they are ignored, or added to the last reply's."""
    began, ended = dialogue.requested or (0, 0)
    first, before, untouched = calls[0], dialogue.calls[0], dialogue.waiting == len(dialogue.calls)
    if (
        first.id == before.id
        and first.call == before.call
        and (origin.start < ended or (first.id and untouched))
    ):
        return False  # The guard's settlement and the call's span both report the reply.
    if untouched and origin.cost is None and not origin.span_id:
        # A direct caller reports the calls of one reply one by one.
        dialogue.calls = (dialogue.calls + calls)[-_MAX_CALLS:]
        dialogue.waiting = len(dialogue.calls)
        return False
    state.replies += origin.end < began
    return origin.end >= began


def _find(state: DetectorState, result: ToolResult, call_id: int, origin: Origin) -> Match:
    """The call that a result answers: by id, else by name, and then by arguments if several fit."""
    owner = first = hashed = None
    for dialogue in reversed(state.dialogues):
        if not dialogue.requested or origin.end < dialogue.requested[0]:
            continue
        for call in dialogue.calls:
            if call.quoted if result.quoted else call.ran:
                continue
            if call.id != call_id if call.id and call_id else call.name != result.name[:NAME_CHARS]:
                continue
            if first is None:
                owner, first = dialogue, call
                continue
            hashed = hash_call(result.name, result.arguments) if hashed is None else hashed
            if hashed in (0, first.call):
                return owner, first
            if call.call == hashed:
                return dialogue, call
    return owner, first


def _runs_side_by_side(state: DetectorState, origin: Origin) -> bool:
    """Whether the latest turn began in a new trace before the last was answered, so each trace is a run."""
    if len(state.recent) < 2 or origin.coding_agent or not origin.parent_id:
        return False
    earlier, latest = state.recent[-2:]
    return earlier.answered is None and earlier.trace != latest.trace


def _will_be_quoted(state: DetectorState, tool: str) -> bool:
    """Whether a conversation is known to use this tool."""
    calls = (call for dialogue in state.dialogues if dialogue.prompt for call in dialogue.calls)
    return tool in state.quoted or any(call.name == tool for call in calls)
