"""The body of a message: JSON for programs, or Slack's form for people."""

from collections.abc import Sequence

from ..decisions import iso_time
from ..stores.table import encode
from .outbox import Notice

FORMAT = 1
_SLACK_GROUPS = 5
_NAME_CHARACTERS = 60
_SUGGESTION_CHARACTERS = 300
# Slack pings on `<!channel>`. Services that take its form ping on a bare `@channel`, so that is split too.
_INERT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\N{ZERO WIDTH SPACE}", "`": "'"})


def json_body(notices: Sequence[Notice], now: int) -> str:
    """The decisions as one event, in the shape that Standard Webhooks recommends."""
    data = {"version": FORMAT, "decisions": [notice.to_dict() for notice in notices]}
    return encode({"type": "spanbrake.decisions", "timestamp": iso_time(now), "data": data}).decode()


def slack_body(notices: Sequence[Notice]) -> str:
    """A paragraph for each cause, which shows its first decision and counts the others."""
    groups: dict[tuple[object, ...], list[Notice]] = {}
    for notice in notices:
        if decision := notice.decision:
            cause = (decision.kind, decision.reason, decision.evidence.get("budget"))
            groups.setdefault(cause, []).append(notice)
    # A break must not be crowded out by warnings.
    ranked = sorted(groups.values(), key=lambda group: not (group[0].decision and group[0].decision.stops))
    paragraphs = [_paragraph(group) for group in ranked[:_SLACK_GROUPS]]
    if rest := sum(map(len, ranked[_SLACK_GROUPS:])):
        paragraphs.append(f"Decisions with other causes: {rest:,}.")
    return encode({"text": "\n\n".join(paragraphs), "unfurl_links": False, "unfurl_media": False}).decode()


def _paragraph(group: list[Notice]) -> str:
    first, decision = group[0], group[0].decision
    assert decision
    names = {"session": decision.session, "user": first.user, "service": first.service}
    if (key := decision.evidence.get("key")) not in ("global", "request", *names.values()):
        names["key"] = key or ""
    # As code, a name is neither formatted nor made a link.
    who = ", ".join(f"{what} `{_inert(name, _NAME_CHARACTERS)}`" for what, name in names.items() if name)
    lines = [f"*{decision.kind.replace('_', ' ').capitalize()}* in {who}"]
    lines.append(_inert(decision.suggestion, _SUGGESTION_CHARACTERS))
    if len(group) > 1:
        lines.append(f"And {len(group) - 1:,} more with the same cause.")
    return "\n".join(lines)


def _inert(text: str, length: int) -> str:
    """Users' text as one short line that neither pings anyone nor makes a link."""
    line = " ".join(text.split())
    return (line if len(line) <= length else line[: length - 1] + "…").translate(_INERT)
