"""A scripted agent that reports to a real regulator what instrumentation would have seen."""

import itertools
import json

from spanbrake.regulator import (
    CallRequest,
    Cost,
    Observation,
    Regulator,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
)
from spanbrake.regulator.events import SECOND

START = 1_767_225_600 * SECOND
REPORTS = ("messages", "spans", "both")
"""Where tool calls show: in the model's messages, in the tools' own spans, or in both."""


class Stage:
    """One regulator and its clock. With `late`, only each trace's root names the session and user."""

    def __init__(self, config=None, *, store="memory", user="ann", late=False, live=True):
        self.now, self.user, self.late, self.live = START, user, late, live
        self.regulator = Regulator(config, store, lambda: self.now)
        self.session, self.seen, self.arisen = "s", [], []
        self.regulator.subscribe(
            lambda update: self.arisen.append(update.decision) if hasattr(update, "decision") else None
        )
        self.ids = itertools.count(1)
        self.trace = self.root = ""
        self.opened = 0

    def names(self):
        return {"session": self.session} | ({"user": self.user} if self.user else {})

    def wait(self, seconds):
        self.now += int(seconds * SECOND)

    def new_trace(self):
        self.end_trace()
        self.trace, self.root, self.opened = f"{next(self.ids):032x}", f"{next(self.ids):016x}", self.now

    def end_trace(self):
        if self.trace:
            self.send(Observation(self.trace, self.root, "", self.opened, self.now, self.names()))
        self.trace = ""

    def span(self, events, *, seconds=1, start=None, **fields):
        if not self.trace:
            self.new_trace()
        start = self.now if start is None else start
        end = start + int(seconds * SECOND)
        self.now = max(self.now, end)
        names = None if self.late else self.names()
        ids = (self.trace, f"{next(self.ids):016x}", self.root)
        self.send(Observation(*ids, start, end, names, events=events, **fields))

    def tool(self, name, arguments, result, *, failed=False, call_id="", agent="", **timing):
        arguments = json.dumps(arguments) if isinstance(arguments, dict) else arguments
        self.span([ToolResult(name, result, failed, call_id, arguments, agent=agent)], tool="tool", **timing)

    def model(self, events=(), *, tokens=100, model="gpt-4o", error="", finish="", **timing):
        usage = None if error else Usage(tokens, 10)
        cost = Cost(model, usage, response_id=f"r{next(self.ids)}", error=error, finish_reason=finish)
        self.span(events, cost=cost, **timing)

    def send(self, observation):
        self.seen.append(observation)
        if self.live:
            self.regulator.ingest([observation])

    def tell(self, *events):
        for event in events:
            self.wait(0.1)
            decision = self.regulator.on_event(self.session, event, user=self.user)
        return decision

    def check(self, turn):
        request = CallRequest(
            model="gpt-4o", input_tokens=10, session=self.session, user=self.user, turn=turn
        )
        return self.regulator.check(request)

    @property
    def record(self):
        return self.regulator.session(self.session)

    @property
    def snapshot(self):
        return self.regulator.snapshot(self.session)

    @property
    def state(self):
        return self.regulator.decide(self.session).kind

    @property
    def kinds(self):
        return [decision.kind for decision in self.arisen]


class Agent:
    """One conversation on a stage."""

    def __init__(self, stage, *, reports="both", instructions="", call_id=None, name=""):
        self.stage, self.reports, self.instructions = stage, reports, instructions
        self.call_id, self.name = call_id, name
        self.history, self.text, self.index, self.quotes = [], "", 0, []

    def hear(self, text, *, new_trace=True):
        if new_trace:
            self.stage.new_trace()
        self.text, self.index, self.quotes = text, self.index + 1, []
        return self

    def prompt(self):
        return TurnStart(self.text, self.index, not self.quotes, self.history[-6:], self.instructions)

    def reply(self, events, **fields):
        events = [] if self.reports == "spans" else [self.prompt(), *self.quotes, *events]
        self.stage.model(events, **fields)

    def ask(self, *calls, **fields):
        """Each call is (name, arguments, result) or (name, arguments, result, failed)."""
        results = []
        for name, arguments, result, *failed in calls:
            call_id = f"call_{next(self.stage.ids)}" if self.call_id is None else self.call_id
            results.append(ToolResult(name, result, bool(failed), call_id, json.dumps(arguments), True))
        asks = [ToolCall(each.name, each.arguments, each.call_id) for each in results]
        self.reply(asks, finish="tool_calls", **fields)
        self.quotes = results

    def run(self, seconds=1):
        start = self.stage.now
        for each in self.quotes if self.reports != "messages" else ():
            fields = {"failed": each.failed, "call_id": each.call_id, "agent": self.name}
            self.stage.tool(each.name, each.arguments, each.result, start=start, seconds=seconds, **fields)
        self.stage.now = start + int(seconds * SECOND)

    def use(self, *calls, times=1, seconds=1, **fields):
        for _ in range(times):
            self.ask(*calls, **fields)
            self.run(seconds)
        return self

    def answer(self, text="Done.", **fields):
        self.reply([TurnComplete(text)], finish="stop", **fields)
        self.history += [self.text, text]
        return self
