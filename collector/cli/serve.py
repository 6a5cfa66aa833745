"""`spanbrake serve`."""

from typing import Annotated

from typer import Option

from .options import ForwardUrl, SidecarConfig, sidecar_option
from .terminal import CommandError


def serve(
    config: SidecarConfig = None,
    store: Annotated[
        str | None,
        sidecar_option(
            "store", "URL", "memory, sqlite:///FILE or redis://HOST. By default, a file of yours."
        ),
    ] = None,
    forward: ForwardUrl = None,
    grpc: Annotated[str, sidecar_option("grpc", "HOST:PORT", "OTLP/gRPC.")] = "127.0.0.1:4317",
    http: Annotated[
        str, sidecar_option("http", "HOST:PORT", "OTLP/HTTP, the API and the live page.")
    ] = "127.0.0.1:4318",
    metrics: Annotated[
        str, sidecar_option("metrics", "HOST:PORT", "Prometheus's /metrics.")
    ] = "127.0.0.1:9464",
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

    try:
        given = (config, store, forward, grpc, http, metrics)
        sidecar.serve(sidecar.Sidecar(*given, allow_unauthenticated=allow_unauthenticated))
    except sidecar.StartError as error:
        raise CommandError(str(error)) from None
