"""The page as one document, which may run its own style and script and nothing else."""

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from string import Template
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

MAX_SESSIONS = 10_000
_SCRIPTS = ("format.js", "chart.js", "session.js", "list.js", "source.js")


def render(report: dict[str, Any]) -> str:
    """The page with a replay's report inside it. Of very many sessions, it holds those that matter most."""
    kept: list[dict[str, Any]] = []
    place = 0
    for place, record in enumerate(report["sessions"], 1):
        if place <= MAX_SESSIONS or (record["decisions"] and len(kept) < 2 * MAX_SESSIONS):
            kept.append(record)
    return _document(report | {"sessions": kept, "left_out": place - len(kept)})[0]


def routes() -> list[Route]:
    """The page with no data. It reads the API from the browser, so the API's own token guards the ledger."""
    html, policy = _document(None)
    headers = {
        "Content-Security-Policy": f"{policy}; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }

    async def page(_: Request) -> HTMLResponse:
        return HTMLResponse(html, headers=headers)

    return [Route("/", page)]


def _document(report: dict[str, Any] | None) -> tuple[str, str]:
    style, script = _asset("page.css"), '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    connect = "'self'" if report is None else "'none'"
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        f"connect-src {connect}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no "<" in it, the data cannot close its element or open a comment.
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    html = Template(_asset("page.html")).substitute(policy=policy, style=style, script=script, report=data)
    return html, policy


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
