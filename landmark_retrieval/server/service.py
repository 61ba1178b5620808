"""What each of the API's calls does. They block, and each sees one commit of the store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException

from landmark_retrieval.data.photos.reading import BadPhoto, Box, Photo
from landmark_retrieval.errors import UserError
from landmark_retrieval.live.live_store import LiveStore
from landmark_retrieval.models.backbones.foreign import FOREIGN, require_feature_map
from landmark_retrieval.ranking.local_matching import Matcher
from landmark_retrieval.ranking.matches import LIKELY
from landmark_retrieval.ranking.queries import Query
from landmark_retrieval.ranking.reranking import Reranker, choose_rerank
from landmark_retrieval.ranking.searcher import Searcher
from landmark_retrieval.report.page import Picture, picture
from landmark_retrieval.server import schema
from landmark_retrieval.server.collection import own_photo, row_of, rows_beginning

Source = str | bytes
"""A stored photo's name, or an uploaded file."""


class Service:
    def __init__(self, live: LiveStore, max_upload: int) -> None:
        self._live, self._max_upload = live, max_upload

    def health(self) -> dict[str, Any]:
        with self._searcher() as searcher:
            has_map = searcher.describer.model.config.backbone != FOREIGN
            return {
                "status": "ok",
                "photos": len(searcher.store),
                "model": searcher.store.fingerprint,
                "rerank": [name for name in schema.RERANKERS if has_map or not _needs_photos(name)],
                "likely": LIKELY,
                "max_upload_bytes": self._max_upload,
            }

    def photos(self, prefix: str, offset: int, limit: int) -> dict[str, Any]:
        with self._searcher() as searcher:
            rows = rows_beginning(searcher.store, prefix)
            return {"total": len(rows), "names": [searcher.store.name(row) for row in rows[offset : offset + limit]]}

    def thumbnail(self, source: Source, size: int) -> Picture:
        with self._searcher() as searcher:
            return picture(_photo(searcher, source), size)

    def search(self, source: Source, options: schema.Search) -> dict[str, Any]:
        with self._searcher() as searcher:
            if needs_photos := _needs_photos(options.rerank):
                require_feature_map(searcher.describer.model.config, f"rerank={options.rerank}")
            if isinstance(source, str) and options.box is None:
                query = searcher.stored(row_of(searcher.store, source))
                query = query._replace(photo=_photo(searcher, source)) if needs_photos else query
            else:
                query = Query("query", _photo(searcher, source, options.corners))
            rerank = choose_rerank(options.rerank, None, None)
            (answer,) = searcher.answer([query], options.top, rerank, options.exact, options.min_confidence)
            return {"results": [match.as_json() for match in answer.matches]}

    def matches(self, source: Source, other: str, box: Box | None) -> dict[str, Any]:
        with self._searcher() as searcher:
            require_feature_map(searcher.describer.model.config, "Showing what matched")
            (found,) = Matcher(searcher.describer)(_photo(searcher, source, box), [_photo(searcher, other)])
            points = found.points.round(1)
            return {"query_points": points[:, :2].tolist(), "points": points[:, 2:].tolist(), "box": found.box}

    @contextmanager
    def _searcher(self) -> Iterator[Searcher]:
        try:
            searcher = self._live.searcher()
        except UserError as error:
            raise HTTPException(503, str(error)) from error
        try:
            yield searcher
        except BadPhoto as fault:  # callers know photos by their names, and need not learn where they lie
            message = str(fault).replace("the bytes given", "the upload")
            for root in searcher.root.resolve(), searcher.root:
                message = message.replace(f"{root}{os.sep}", "")
            # Its frames refer back to it and hold the upload, which would stay until a full garbage collection.
            fault.__traceback__ = fault.__cause__ = fault.__context__ = None
            raise UserError(message) from None


def _photo(searcher: Searcher, source: Source, box: Box | None = None) -> Photo:
    if isinstance(source, bytes):
        return Photo(source, box, searcher.store.as_stored)
    return replace(own_photo(searcher, row_of(searcher.store, source)), box=box)


def _needs_photos(rerank: str) -> bool:
    return rerank != "none" and Reranker.needs_photos(rerank)
