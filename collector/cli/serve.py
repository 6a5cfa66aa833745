"""`spanbrake serve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(f"--{name}", envvar=f"SPANBRAKE_{name.upper()}", metavar=metavar, help=text)


ConfigOption = Annotated[Path | None, _option("config", "FILE", "The sidecar's YAML config.")]
ForwardOption = Annotated[
    str | None, _option("forward", "URL", "The backend: http://, https://, grpc:// or grpcs://.")
]


def serve(
    config: ConfigOption = None,
    store: Annotated[
        str | None,
        _option("store", "URL", "memory, sqlite:///FILE or redis://HOST. By default, a file of yours."),
    ] = None,
    forward: ForwardOption = None,
    grpc: Annotated[str, _option("grpc", "HOST:PORT", "OTLP/gRPC.")] = "127.0.0.1:4317",
    http: Annotated[
        str, _option("http", "HOST:PORT", "OTLP/HTTP, the API and the live page.")
    ] = "127.0.0.1:4318",
    metrics: Annotated[str, _option("metrics", "HOST:PORT", "Prometheus's /metrics.")] = "127.0.0.1:9464",
    allow_unauthenticated: Annotated[
        bool,
        Option(
            "--allow-unauthenticated",
            envvar="SPANBRAKE_ALLOW_UNAUTHENTICATED",
            help="Listen off loopback with no token and no mutual TLS.",
        ),
    ] = False,
) -> None:
    """Run the sidecar: take OTLP, count and judge it, and forward it.

    Secrets come from SPANBRAKE_TOKEN, SPANBRAKE_ADMIN_TOKEN and SPANBRAKE_FORWARD_HEADERS.
    SIGHUP reloads the config.
    """
    from .. import sidecar
    from .terminal import CommandError

    try:
        given = (config, store, forward, grpc, http, metrics)
        sidecar.serve(sidecar.Sidecar(*given, allow_unauthenticated=allow_unauthenticated))
    except sidecar.StartError as error:
        raise CommandError(str(error)) from None
