"""What the demo prints. Every figure in it was read back from the sidecar or the backend."""

from decimal import Decimal

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...regulator import Decision, SpendReport
from ..cli.formatting import Record
from ..cli.print_spend import print_spend
from .backend import ReceivedDecision

_NOT_EVIDENCE = ("kind", "reason", "suggestion", "session")


class Narration:
    """A method for each scene, in the order of the demo."""

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = min(self._console.width, 110)

    def open(self) -> None:
        self._console.print(
            "[bold]spanbrake demo[/]\n"
            "The model is scripted, so nothing is spent and nothing leaves this machine.\n"
            "The rest is real: OpenTelemetry SDK -> OTLP -> sidecar -> tracing backend."
        )

    def healthy(self, session: Record) -> None:
        self._scene(
            "1. A healthy agent is left alone",
            decision=Text(session["state"], "bold green"),
            spend=_spend(session),
        )

    def looping(self, session: Record, received: ReceivedDecision, gauge: str) -> None:
        fields = received.fields
        self._scene(
            "2. An agent loops on a failing tool, and its spans alone give it away",
            decision=_decision_label(fields["kind"], fields["reason"], "red"),
            backend=f'got it as an event on the span "{received.span}"',
            evidence="  ".join(f"{key}={value}" for key, value in fields.items() if key not in _NOT_EVIDENCE),
            advice=fields["suggestion"],
            gauge=gauge,
            spend=f"{_spend(session)}, as nothing acted on the break",
        )

    def stopped(self, session: Record, decision: Decision, unguarded: Record) -> None:
        saved = 1 - Decimal(session["cost_usd"]) / Decimal(unguarded["cost_usd"])
        self._scene(
            "3. The same agent with the guard is stopped",
            decision=_decision_label(decision.kind, decision.reason, "red"),
            guard=f"raised BrakeError in place of model call {session['llm_calls'] + 1}",
            spend=f"{_spend(session)}, which is {saved:.0%} less",
        )

    def degraded(self, session: Record) -> None:
        decision = next(each for each in session["decisions"] if each["kind"] == "degrade_model")
        self._scene(
            "4. A guarded agent nears its user's budget, and finishes on a cheaper model",
            decision=_decision_label(decision["kind"], decision["reason"], "yellow"),
            advice=decision["suggestion"],
            spend="\n".join(f"{_spend(used)} to {model}" for model, used in session["models"].items()),
        )

    def report(self, report: SpendReport) -> None:
        title = "5. An agent succeeds with caching off, and `spanbrake report` shows what that cost"
        self._console.print(f"\n[bold]{title}[/]")
        print_spend(report, top=3, out=self._console)

    def close(self) -> None:
        self._console.print(
            "\nNext, with your own agents: [bold]spanbrake replay FILE[/], [bold]spanbrake report FILE[/], "
            "or [bold]spanbrake serve[/]."
        )

    def _scene(self, title: str, **rows: str | Text) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", no_wrap=True)
        table.add_column(overflow="fold")
        for label, value in rows.items():
            table.add_row(label, Text.assemble(value))
        self._console.print(f"\n[bold]{title}[/]", Padding(table, (0, 0, 0, 3), expand=False))


def _decision_label(kind: str, reason: str, colour: str) -> Text:
    return Text.assemble((kind, f"bold {colour}"), f" ({reason})")


def _spend(counters: Record) -> str:
    return f"${Decimal(counters['cost_usd']):.4f} in {counters['llm_calls']} model calls"
