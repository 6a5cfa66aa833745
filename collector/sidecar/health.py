"""The routes that both HTTP ports have: the probes and /metrics."""

from starlette.concurrency import run_in_threadpool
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

    async def ready(_: Request) -> Response:
        try:
            await run_in_threadpool(regulator.probe)
        except StoreError:
            return PlainTextResponse("the store takes no writes\n", 503)
        return PlainTextResponse("ok\n")

    async def scrape(request: Request) -> Response:
        text = await run_in_threadpool(exposition, metrics, scraper=SCRAPER_HEADER in request.headers)
        return Response(text, media_type=CONTENT_TYPE)

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scrape)]
