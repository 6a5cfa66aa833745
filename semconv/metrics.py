"""Every metric, declared once. The instruments, the reference page and the dashboards come from here."""

from typing import Final, Literal

from msgspec import Struct

Kind = Literal["counter", "gauge", "histogram"]

USD: Final = "{USD}"
_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes"}


class Metric(Struct, frozen=True, eq=False):
    """One metric's name, instrument and labels."""

    name: str
    kind: Kind
    unit: str
    description: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()
    zeros: tuple[str, ...] = ()
    """Values of the only label whose series exist, at zero, from the start."""

    @property
    def prometheus(self) -> str:
        """The name that OpenTelemetry's translation to Prometheus gives it."""
        total = "_total" if self.kind == "counter" else ""
        return self.name.replace(".", "_") + _UNIT_SUFFIXES.get(self.unit, "") + total


METRICS: Final[list[Metric]] = []


def _declare(
    kind: Kind,
    name: str,
    unit: str,
    description: str,
    *labels: str,
    buckets: tuple[float, ...] = (),
    zeros: tuple[str, ...] = (),
) -> Metric:
    METRICS.append(Metric(f"spanbrake.{name}", kind, unit, description, labels, buckets, zeros))
    return METRICS[-1]


TOKEN_TYPES: Final = ("input", "cache_read", "cache_write", "output", "reasoning")
"""They do not overlap, so they add up: `input` leaves out the cache and `output` leaves out reasoning."""

_MODEL = ("service", "provider", "model")
_AGENT = ("service", "agent")
_BUDGET = ("budget", "per", "key", "unit", "shadow")
_SIGNALS = ("traces", "logs", "metrics")
_TENTHS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

# fmt: off
COST = _declare("counter", "cost.usd", USD, "Cost of model calls with a known price.", *_MODEL, "type")
ESTIMATED = _declare("counter", "cost.estimated.usd", USD,
    "The cautious estimate that stands in for unpriced and unmetered calls.", *_MODEL)
SAVED = _declare("counter", "cache.saved.usd", USD,
    "What cache reads would have cost on top at the full input price.", *_MODEL)
TOKENS = _declare("counter", "tokens", "{token}", "Tokens used. The types do not overlap.", *_MODEL, "type")
CALLS = _declare("counter", "calls", "{call}", "Model calls, each counted once.", *_MODEL)
UNPRICED = _declare("counter", "calls.unpriced", "{call}", "Calls to a model with no known price.", *_MODEL)
UNMETERED = _declare("counter", "calls.unmetered", "{call}", "Calls whose usage is estimated.", *_MODEL)
ATTRIBUTED = _declare("counter", "calls.attributed", "{call}",
    "Calls whose user is known by now. The rest are unattributed.", *_MODEL)
CALL_ERRORS = _declare("counter", "call.errors", "{call}", "Failed model calls.", *_MODEL, "error")
CALL_DURATION = _declare("histogram", "call.duration", "s", "Duration of model calls.", *_MODEL,
    buckets=(0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128, 256))

AGENT_COST = _declare("counter", "agent.cost.usd", USD, "Cost of each agent's calls with a known price.",
    *_AGENT)
AGENT_INPUT = _declare("counter", "agent.input_tokens", "{token}",
    "Each agent's input tokens, with those that were read from the cache or written to it.", *_AGENT)
AGENT_CACHE_READ = _declare("counter", "agent.cache_read_tokens", "{token}",
    "Each agent's input tokens that were read from the cache.", *_AGENT)
AVOIDABLE = _declare("counter", "avoidable.usd", USD, "The estimated cost of findings, by their kind.",
    *_AGENT, "kind")

TOOL_CALLS = _declare("counter", "tool.calls", "{call}", "Tool calls, each counted once.", "service", "tool")
TOOL_ERRORS = _declare("counter", "tool.errors", "{call}", "Failed tool calls.", "service", "tool")
TOOL_LOOPS = _declare("counter", "tool.loops", "{decision}",
    "Warnings and breaks for repeating the tool, or its failure.", "service", "tool", "kind")
DECISIONS = _declare("counter", "decisions", "{decision}", "Decisions, each counted when it arises.",
    "service", "kind", "reason")
BREAKS = _declare("counter", "breaks", "{decision}",
    "Circuit breaks of all services. Every reason's series exists from the start.", "reason")
DRIFT = _declare("histogram", "answer.drift", "{score}",
    "How far final answers left their task, from 0 to 1.", "service", buckets=_TENTHS)
QUALITY = _declare("histogram", "answer.quality", "{score}",
    "Evaluators' scores, scaled from 0 (worst) to 1.", "service", buckets=_TENTHS)
CONFIDENCE = _declare("histogram", "answer.confidence", "{score}",
    "Confidence of answers that have logprobs, from 0 to 1.", "service", buckets=_TENTHS)

STOPPED = _declare("gauge", "sessions.stopped", "{session}", "Sessions under a circuit break now.", "reason")
TOP_SPENDERS = _declare("gauge", "top_session.cost.usd", USD, "Cost so far of the most expensive sessions.",
    "session", "user", "service", "state")
BUDGET_LIMIT = _declare("gauge", "budget.limit", "", "The cap, in the budget's unit.", *_BUDGET)
BUDGET_SPENT = _declare("gauge", "budget.spent", "", "Spent in the current window.", *_BUDGET)
BUDGET_RESERVED = _declare("gauge", "budget.reserved", "", "Held for calls in flight.", *_BUDGET)
BUDGET_REMAINING = _declare("gauge", "budget.remaining", "", "What can still be spent.", *_BUDGET)
BUDGET_REQUESTS = _declare("gauge", "budget.requests", "{call}", "Calls in the current window.", *_BUDGET)
BUDGET_LAST = _declare("gauge", "budget.last_request", "", "What the latest call was charged.", *_BUDGET)
BUDGET_TIME_LEFT = _declare("gauge", "budget.time_left", "s",
    "Time to exhaustion at the present burn rate. Absent while nothing burns.", *_BUDGET)
BUDGET_RESET = _declare("gauge", "budget.reset_time", "s",
    "When the window turns, as Unix time. Absent without a window.", *_BUDGET)

RECEIVED = _declare("counter", "received", "{item}", "Spans, log records and metrics that the sidecar took.",
    "signal", zeros=_SIGNALS)
READ = _declare("counter", "read", "{item}", "GenAI spans and logs read, by their dialect.", "dialect")
MALFORMED = _declare("counter", "malformed", "{field}", "Fields that were malformed and so ignored.", "field")
GAPS = _declare("counter", "gaps", "{item}", "Spans that leave something out, or that are a sample.", "gap")
UNREAD = _declare("counter", "unread", "{item}",
    "Spans and logs that seem to hold model usage that no dialect reads, so that it is not counted.", "scope")
REFUSED = _declare("counter", "requests.refused", "{request}", "Requests that the sidecar refused.", "reason")
INGEST_DURATION = _declare("histogram", "ingest.duration", "s",
    "Time that the sidecar took to acknowledge a request.", "signal",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10))
FORWARDED = _declare("counter", "forward.sent", "{item}", "Items that the backend took.",
    "signal", zeros=_SIGNALS)
REJECTED = _declare("counter", "forward.rejected", "{item}",
    "Items that became dead letters, or that the backend rejected in a partial success.",
    "signal", zeros=_SIGNALS)
LOST = _declare("counter", "forward.lost", "{item}",
    "Items that will never be sent: evicted dead letters, damaged files, and decisions that found no room.",
    "signal", zeros=_SIGNALS)
RETRIED = _declare("counter", "forward.retries", "{request}", "Failed deliveries that will be tried again.",
    "signal", zeros=_SIGNALS)
QUEUE_SIZE = _declare("gauge", "queue.size", "By", "What waits on disk for the backend.")
QUEUE_CAPACITY = _declare("gauge", "queue.capacity", "By", "The size at which senders are told to retry.")
QUEUE_AGE = _declare("gauge", "queue.age", "s", "How long the oldest queued request has waited.")
QUEUE_LEFT_BEHIND = _declare("gauge", "queue.left_behind", "By",
    "What stopped sidecars left in the queue directory, and no running one will send.")
DEAD_LETTERS_SIZE = _declare("gauge", "dead_letters.size", "By",
    "Requests that the backend would not take, kept on disk.")
STORE_UP = _declare("gauge", "store.up", "", "1 if the store answered this collection, else 0.")
STORE_ERRORS = _declare("counter", "store.errors", "{error}", "Store operations that failed.")
DROPPED = _declare("counter", "dropped", "{item}", "Spans and logs that the processor could not count.")
INTERNAL_ERRORS = _declare("counter", "internal.errors", "{error}", "Faults in spanbrake that it contained.")
WEBHOOK_FAILURES = _declare("counter", "webhook.failures", "{attempt}",
    "Attempts to send a webhook that failed.", "outcome", zeros=("retried", "given_up"))
CONFIG_RELOADS = _declare("counter", "config.reloads", "{reload}", "Attempts to reload the config.",
    "result", zeros=("ok", "failed"))
# fmt: on
