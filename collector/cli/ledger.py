"""The ledger that an operator's command acts on: a running sidecar's, or a store opened directly."""

import json
import os
import sys
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from platformdirs import user_state_path

from ...regulator import Regulator, load_config
from .terminal import CommandError

DEFAULT_URL = "http://127.0.0.1:4318"
_ADMIN = "/v1/admin/"
_WRONG_PORT = "is this the sidecar's HTTP port? Give it with no path"


class RemoteLedger:
    """The operator's part of `Regulator`, over the sidecar's API."""

    def __init__(self, url: str) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or base.userinfo:
            raise CommandError(f"--url: expected a URL such as {DEFAULT_URL}, with no user or password")
        self._name = f"{base.scheme}://{base.netloc.decode()}"
        direct = {f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")}
        self._client = httpx.Client(base_url=base, timeout=30, mounts=direct)

    def budgets(self, name: str | None, key: str | None, *, limit: int) -> list[dict[str, Any]]:
        query = {"name": name, "key": key, "limit": limit}
        given = {field: value for field, value in query.items() if value is not None}
        return self._call("GET", "/v1/budgets", params=given)["budgets"]

    def sessions(self, offset: int, limit: int) -> list[dict[str, Any]]:
        return self._call("GET", "/v1/sessions", params={"offset": offset, "limit": limit})["sessions"]

    def session(self, session: str) -> dict[str, Any] | None:
        return self._call("GET", f"/v1/sessions/{quote(session, safe='').replace('.', '%2E')}")

    def lift(self, session: str) -> bool:
        return self._call("POST", _ADMIN + "lift", json={"session": session})["changed"]

    def reset(self, session: str) -> bool:
        return self._call("POST", _ADMIN + "reset", json={"session": session})["changed"]

    def reset_budget(self, name: str, key: str) -> bool:
        return self._call("POST", _ADMIN + "reset", json={"budget": name, "key": key})["changed"]

    def forget(self, user: str) -> bool:
        return self._call("POST", _ADMIN + "forget", json={"user": user})["changed"]

    def export_memory(self, user: str | None) -> str:
        return json.dumps(self._call("GET", _ADMIN + "memory", params={"user": user} if user else {}))

    def import_memory(self, text: str) -> int:
        return self._call("POST", _ADMIN + "memory", content=text)["imported"]

    def close(self) -> None:
        self._client.close()

    def _call(self, method: str, path: str, **request: Any) -> Any:
        variable = "SPANBRAKE_ADMIN_TOKEN"
        if not path.startswith(_ADMIN) and (
            os.environ.get("SPANBRAKE_TOKEN") or not os.environ.get(variable)
        ):
            variable = "SPANBRAKE_TOKEN"
        headers = {"Content-Type": "application/json"}
        if token := os.environ.get(variable, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise CommandError(f"{variable}: a token holds printable ASCII characters only")
            headers["Authorization"] = f"Bearer {token}"
        try:
            reply = self._client.request(method, path, headers=headers, **request)
        except httpx.RemoteProtocolError:
            raise CommandError(f"{self._name}: did not answer in HTTP; {_WRONG_PORT}") from None
        except httpx.TransportError as error:
            raise CommandError(
                f"{self._name}: cannot reach a sidecar ({error}); "
                f"start `spanbrake serve`, or give --url or --store{_default_ledgers()}"
            ) from None
        if reply.status_code in (401, 403):
            raise CommandError(f"{self._name}: refused ({_cause(reply)}). Set the same {variable} here")
        if reply.status_code == 404 and "no such session" in reply.text:
            return None
        if not reply.is_success or "json" not in reply.headers.get("content-type", ""):
            raise CommandError(f"{self._name}: {_cause(reply)}")
        return reply.json()


def _cause(reply: httpx.Response) -> str:
    with suppress(ValueError, KeyError, TypeError):
        if not (cause := str(reply.json()["error"])).startswith("no such path"):
            return cause
    return f"answered {reply.status_code}; {_WRONG_PORT}"


def _default_ledgers() -> str:
    """Their names hold a hash, so nobody could guess them."""
    files = sorted(user_state_path("spanbrake").glob("*.sqlite"), key=os.path.getmtime, reverse=True)[:10]
    lines = "".join(f"\n  --store sqlite:///{file}" for file in files)
    return lines and f"\nThe latest default ledgers on this machine:{lines}"


@contextmanager
def open_ledger(
    url: str | None,
    store: str | None,
    config: str | Path | None,
    *,
    needs_budgets: bool = False,
    budget: str | None = None,
) -> Generator[Regulator | RemoteLedger]:
    if store is None and config is None:
        with closing(RemoteLedger(url or os.environ.get("SPANBRAKE_URL") or DEFAULT_URL)) as remote:
            yield remote
        return
    if url:
        raise CommandError(
            "give either --url, or --store and --config; a sidecar has its own store and config"
        )
    # In the order of the processor and the sidecar, so that all three open the same ledger.
    config = config or os.environ.get("SPANBRAKE_CONFIG") or None
    if needs_budgets and not config:
        raise CommandError("a store holds the spend but not the caps; give --config too")
    rules = load_config(config)
    if budget not in (None, *(names := [known.name for known in rules.budgets])):
        raise CommandError(f'no budget "{budget}"; {config} has {", ".join(names) or "none"}')
    store = store or os.environ.get("SPANBRAKE_STORE") or rules.store
    if store in (None, "memory"):
        raise CommandError(
            f"no store to open; give --store sqlite:///FILE or redis://HOST{_default_ledgers()}"
        )
    # Opening would create the file, and a mistyped path would then pass for an empty ledger.
    if (
        store.startswith("sqlite:///")
        and not (file := Path(store.removeprefix("sqlite:///"))).expanduser().exists()
    ):
        raise CommandError(
            f"{file}: no such store; an absolute path takes four slashes, as in sqlite:////var/ledger"
        )
    with closing(Regulator(rules, store)) as regulator:
        if not config:
            print("No --config was given, so budgets and their breaks are left out.", file=sys.stderr)
        yield regulator
