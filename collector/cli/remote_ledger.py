"""A running sidecar's ledger, and its failures as a command's errors."""

import json
import os
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ...guard.api_client import ApiClient, check_token
from ...guard.brake import RejectedError, UnreachableError
from ...guard.http_connection import NotHttpError
from ...regulator import SpendReport
from ...regulator.decisions import iso_time
from ...semconv.api import MAX_PAGE
from .default_ledgers import default_ledgers_hint
from .options import DEFAULT_URL
from .terminal import CommandError

_ADMIN = "/v1/admin/"
_WRONG_PORT = "is this the sidecar's HTTP port? Give it with no path"


class RemoteLedger:
    """The operator's part of `Regulator`, over the sidecar's API."""

    def __init__(self, url: str, timeout: float = 30) -> None:
        try:
            self._api = ApiClient(url, timeout, proxy=_proxy_for(url))
        except ValueError:
            raise CommandError(
                f"--url: expected a URL such as {DEFAULT_URL}, with no user or password"
            ) from None

    def budgets(
        self, name: str | None, key: str | None, *, offset: int = 0, limit: int = 20
    ) -> list[dict[str, Any]]:
        states = self._rows("/v1/budgets", "budgets", offset, limit, name=name, key=key)
        order = list(dict.fromkeys(state["budget"] for state in states))
        return sorted(states, key=lambda state: order.index(state["budget"]))

    def sessions(
        self, offset: int, limit: int, *, stopped: bool, since: int, until: int
    ) -> list[dict[str, Any]]:
        times = {name: iso_time(time) for name, time in (("since", since), ("until", until)) if time}
        return self._rows("/v1/sessions", "sessions", offset, limit, stopped=stopped or None, **times)

    def audit(self, offset: int, limit: int) -> list[dict[str, Any]]:
        return self._rows(_ADMIN + "audit", "changes", offset, limit)

    def session(self, session: str) -> dict[str, Any] | None:
        return self._call("GET", f"/v1/sessions/{quote(session, safe='').replace('.', '%2E')}")

    def spend(self, *, by: list[str], where: dict[str, list[str]], **others: object) -> SpendReport:
        pairs = [f"{name}={value}" for name, values in where.items() for value in values]
        given = {field: value for field, value in others.items() if value}
        return self._call("GET", "/v1/spend", query={"by": by, "where": pairs, **given})

    def set_limit(self, budget: str, key: str, limit: str | None, *, by: str) -> bool:
        return self._change("limit", budget=budget, key=key, limit=limit, by=by)

    def credit(self, budget: str, key: str, amount: str, *, id: str, by: str) -> bool:
        return self._change("credit", budget=budget, key=key, amount=amount, id=id, by=by)

    def stop(self, session: str, *, by: str) -> bool:
        return self._change("stop", session=session, by=by)

    def lift(self, session: str, *, by: str) -> bool:
        return self._change("lift", session=session, by=by)

    def reset(self, session: str, *, by: str) -> bool:
        return self._change("reset", session=session, by=by)

    def reset_budget(self, name: str, key: str, *, by: str) -> bool:
        return self._change("reset", budget=name, key=key, by=by)

    def forget(self, user: str, *, history: bool) -> bool:
        return self._change("forget", user=user, history=history)

    def export_memory(self, user: str | None) -> str:
        return json.dumps(self._call("GET", _ADMIN + "memory", query={"user": user} if user else {}))

    def import_memory(self, text: str) -> int:
        return self._call("POST", _ADMIN + "memory", body=text.encode())["imported"]

    def close(self) -> None:
        self._api.close()

    def _change(self, action: str, **body: str | bool | None) -> bool:
        return self._call("POST", _ADMIN + action, body=body)["changed"]

    def _rows(
        self, path: str, field: str, offset: int, limit: int, **filters: object
    ) -> list[dict[str, Any]]:
        """Up to `limit` rows, however many pages that takes."""
        given = {name: value for name, value in filters.items() if value is not None}
        rows: list[dict[str, Any]] = []
        for start in range(offset, offset + limit, MAX_PAGE):
            size = min(MAX_PAGE, offset + limit - start)
            page = self._call("GET", path, query={**given, "offset": start, "limit": size})
            rows += page[field]
            if page["next_offset"] is None:
                break
        return rows

    def _call(self, method: str, path: str, **request: Any) -> Any:
        only_admin = os.environ.get("SPANBRAKE_ADMIN_TOKEN") and not os.environ.get("SPANBRAKE_TOKEN")
        variable = "SPANBRAKE_ADMIN_TOKEN" if path.startswith(_ADMIN) or only_admin else "SPANBRAKE_TOKEN"
        name = self._api.origin
        try:
            return self._api.call(method, path, check_token(os.environ.get(variable, "")), **request)
        except ValueError as error:
            raise CommandError(f"{variable}: {error}") from None
        except UnreachableError as error:
            if error.__cause__ is None:
                raise CommandError(str(error)) from None
            if isinstance(error.__cause__, NotHttpError):
                raise CommandError(f"{name}: did not answer in HTTP; {_WRONG_PORT}") from None
            raise CommandError(
                f"{name}: cannot reach a sidecar ({type(error.__cause__).__name__}); "
                f"start `spanbrake serve`, or give --url or --store{default_ledgers_hint()}"
            ) from None
        except RejectedError as error:
            if error.status == 404 and "no such session" in error.cause:
                return None
            cause = error.cause
            if not cause or cause.startswith("no such path"):
                cause = f"answered {error.status}; {_WRONG_PORT}"
            if error.status in (401, 403):
                cause = f"refused ({cause}). Set the same {variable} here"
            raise CommandError(f"{name}: {cause}") from None


def _proxy_for(url: str) -> str:
    """The proxy that the environment names, unless the sidecar is on this machine."""
    parts = urlsplit(url)
    if parts.hostname in (None, "127.0.0.1", "localhost", "::1") or proxy_bypass(parts.netloc):
        return ""
    proxies = getproxies()
    return proxies.get(parts.scheme) or proxies.get("all", "")
