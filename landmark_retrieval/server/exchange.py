"""Reading a request's names and upload, and writing answers and refusals."""

import json
from typing import Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from landmark_retrieval.errors import UserError
from landmark_retrieval.store.manifest import DamagedStore


class AsciiJSON(JSONResponse):
    """A name that is not UTF-8 holds lone surrogates, which can only be written as escapes."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def exact_name(request: Request, parameter: str) -> str:
    """A parameter with the bytes that are not UTF-8 kept, as the store keeps them. The framework replaces those."""
    query = request.scope["query_string"].decode(errors="surrogateescape")
    return dict(parse_qsl(query, errors="surrogateescape")).get(parameter, "")


async def read_upload(request: Request) -> bytes:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        content = await request.body()
    else:
        async with request.form() as form:
            fields = [value for _, value in form.multi_items()]
            if len(fields) != 1 or not isinstance(fields[0], UploadFile):
                raise UserError("A form must hold one file and nothing else. Options go in the address, as ?top=5.")
            content = await fields[0].read()
    if not content:
        raise UserError("The upload is empty. Send a photo's file as the body, or use GET with a stored name.")
    return content


def explain_refusals(app: FastAPI) -> None:
    """Make each fault that is not a bug an answer of the form {"detail": sentence}."""

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> AsciiJSON:
        return AsciiJSON({"detail": error.detail}, error.status_code, error.headers)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> AsciiJSON:
        return AsciiJSON({"detail": " ".join(map(_sentence, error.errors()))}, 422)

    @app.exception_handler(UserError)
    async def unusable(_: Request, error: UserError) -> AsciiJSON:
        return AsciiJSON({"detail": str(error)}, 503 if isinstance(error, DamagedStore) else 422)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, error: ClientDisconnect) -> AsciiJSON:
        return AsciiJSON({"detail": "The upload was cut short."}, 400)


def _sentence(fault: dict[str, Any]) -> str:
    plainer = {
        "string_pattern_mismatch": "Give four numbers, as x1,y1,x2,y2",
        "extra_forbidden": "There is no such parameter here. /openapi.json lists them",
    }
    return f"{fault['loc'][-1]}: {plainer.get(fault['type'], fault['msg'])}."
