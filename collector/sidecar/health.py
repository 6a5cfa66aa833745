"""The routes that both HTTP ports have: the probes and /metrics."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from ...regulator import StoreError
from ...regulator.engine import JournaledRegulator
from ..metrics import Metrics
from ..metrics.prometheus import CONTENT_TYPE, SCRAPER_HEADER, exposition


def health_routes(regulator: JournaledRegulator, metrics: Metrics) -> list[Route]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    def ready(_: Request) -> Response:
        try:
            regulator.probe()
        except StoreError:
            return PlainTextResponse("the store takes no writes\n", 503)
        return PlainTextResponse("ok\n")

    def scrape(request: Request) -> Response:
        return Response(
            exposition(metrics, scraper=SCRAPER_HEADER in request.headers), media_type=CONTENT_TYPE
        )

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scrape)]
