"""The service's addresses. GET asks about a stored photo, by its name, and POST about an uploaded one."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from landmark_retrieval.live.live_store import LiveStore
from landmark_retrieval.report.page import LOOK
from landmark_retrieval.server import schema
from landmark_retrieval.server.exchange import AsciiJSON, exact_name, explain_refusals, read_upload
from landmark_retrieval.server.guards import Guard
from landmark_retrieval.server.service import Service, Source
from landmark_retrieval.threads import cores

_STATIC = Path(__file__).parent / "static"


def make_app(live: LiveStore, hosts: Iterable[str], max_upload: int) -> FastAPI:
    app = FastAPI(
        title="landmark-retrieval",
        summary="Find the photos in a store that show the same place or object as a query.",
        version=version("landmark-retrieval"),
        docs_url=None,  # the framework's own pages load scripts from the network
        redoc_url=None,
        responses=schema.PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Guard, hosts=hosts, max_upload=max_upload)
    explain_refusals(app)
    service = Service(live, max_upload)
    _add_searches(app, service)
    _add_thumbnails(app, service)
    _add_page(app)
    return app


async def _answer(work: Callable[..., Any], *arguments: Any) -> Response:
    return AsciiJSON(await to_thread.run_sync(work, *arguments))


def _add_searches(app: FastAPI, service: Service) -> None:
    @app.post("/search", response_model=schema.Results, openapi_extra=schema.UPLOAD)
    async def search_by_upload(request: Request, given: Annotated[schema.Search, Query()]) -> Response:
        """The store's photos that are most like the upload."""
        return await _answer(service.search, await read_upload(request), given)

    @app.get("/search", response_model=schema.Results)
    async def search_by_name(request: Request, given: Annotated[schema.StoredSearch, Query()]) -> Response:
        """The store's photos that are most like one of its own, which finds itself too."""
        return await _answer(service.search, exact_name(request, "name"), given)

    @app.post("/matches", response_model=schema.Matches, openapi_extra=schema.UPLOAD)
    async def match_upload(request: Request, given: Annotated[schema.Comparison, Query()]) -> Response:
        """The verified local matches between the upload and a stored photo."""
        return await _answer(service.matches, await read_upload(request), exact_name(request, "other"), given.corners)

    @app.get("/matches", response_model=schema.Matches)
    async def match_by_name(request: Request, given: Annotated[schema.StoredComparison, Query()]) -> Response:
        """The verified local matches between two stored photos."""
        return await _answer(service.matches, exact_name(request, "name"), exact_name(request, "other"), given.corners)

    @app.get("/photos", response_model=schema.Photos)
    async def list_photos(request: Request, given: Annotated[schema.Listing, Query()]) -> Response:
        """A page of the store's names, sorted."""
        return await _answer(service.photos, exact_name(request, "prefix"), given.offset, given.limit)

    @app.get("/health", response_model=schema.Health)
    async def health() -> Response:
        """Whether the store can be read, and what the service offers."""
        return await _answer(service.health)


def _add_thumbnails(app: FastAPI, service: Service) -> None:
    decoders = CapacityLimiter(cores())  # a page asks for dozens at once, which must not take the searches' threads

    async def jpeg(source: Source, size: int) -> Response:
        picture = await to_thread.run_sync(service.thumbnail, source, size, limiter=decoders)
        headers = {"Photo-Width": str(picture.width), "Photo-Height": str(picture.height)}
        return Response(
            picture.jpeg, headers=headers | {"Cache-Control": "private, max-age=60"}, media_type="image/jpeg"
        )

    @app.get("/thumbnail", response_class=Response, responses=schema.JPEG)
    async def thumbnail_by_name(request: Request, given: Annotated[schema.StoredSized, Query()]) -> Response:
        """A stored photo as a JPEG, upright and without its metadata."""
        return await jpeg(exact_name(request, "name"), given.size)

    @app.post("/thumbnail", response_class=Response, responses=schema.JPEG, openapi_extra=schema.UPLOAD)
    async def thumbnail_of_upload(request: Request, given: Annotated[schema.Sized, Query()]) -> Response:
        """The upload as a JPEG, for formats that a browser cannot show."""
        return await jpeg(await read_upload(request), given.size)


def _add_page(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/static/look.css", include_in_schema=False)
    async def look() -> Response:
        return FileResponse(LOOK)

    app.mount("/static", StaticFiles(directory=_STATIC))
