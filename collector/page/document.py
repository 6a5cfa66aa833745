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

_STYLES = ("base", "overview", "sessions")
# The scripts are joined in order, and share one scope.
_FIRST_SCRIPTS = ("dom", "format", "grid", "address", "feeds")
_VIEW_SCRIPTS = (
    *("decisions", "findings", "overview", "trend", "stopped", "budgets"),
    *("list", "chart", "timeline", "session", "main"),
)
_LIVE_SCRIPTS = ("sidecar", "operator")
_FILE_SCRIPTS = ("saved",)


def render(contents: dict[str, Any]) -> str:
    """The page with a replay's contents inside it. It makes no request."""
    return _document(contents)[0]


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


def _document(contents: dict[str, Any] | None) -> tuple[str, str]:
    source, connect = (_LIVE_SCRIPTS, "'self'") if contents is None else (_FILE_SCRIPTS, "'none'")
    style = "\n".join(_asset(f"styles/{name}.css") for name in _STYLES)
    scripts = (_asset(f"scripts/{name}.js") for name in (*_FIRST_SCRIPTS, *source, *_VIEW_SCRIPTS))
    script = "\n".join(('"use strict";', *scripts))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        f"connect-src {connect}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no "<" in it, the data cannot close its element or open a comment.
    data = json.dumps(contents, separators=(",", ":")).replace("<", "\\u003c")
    html = Template(_asset("page.html")).substitute(policy=policy, style=style, script=script, report=data)
    return html, policy


def _asset(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
