"""What every request must pass before it reaches the API: its Host, the page that sent it, and its size."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = "localhost", "127.0.0.1", "::1"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    # Over plain HTTP a browser may not say which site asks for a picture. This makes it withhold the picture itself.
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Guard:
    """ASGI middleware. Besides `hosts`, the service answers to loopback's names and to the address that was called."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str], max_upload: int) -> None:
        self.app, self.max_upload = app, max_upload
        self.hosts = {*_LOOPBACK, *(_host_name(host) or host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        headers = Headers(scope=scope)
        try:
            self._check_host(headers.get("host", ""), scope["server"][0])
            _check_site(headers, is_page=scope["path"] == "/")
            self._check_size(int(headers.get("content-length", 0)))
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, with_headers)
        else:
            await self.app(scope, counted, with_headers)

    def _check_host(self, host: str, called: str) -> None:
        """Another site can point its own name at this machine, and its pages would then count as ours."""
        if _host_name(host) not in (*self.hosts, called):
            raise HTTPException(403, f"This service does not answer to {host!r}. To allow it, use --allow_hosts.")

    def _check_size(self, size: int) -> None:
        if size > self.max_upload:
            limit = f"{self.max_upload / 1e6:g} MB"
            raise HTTPException(413, f"The upload is larger than the limit of {limit}, which --max_upload sets.")


def _check_site(headers: Headers, is_page: bool) -> None:
    """Browsers say where a request comes from; other clients say nothing. Any site may link to the page itself."""
    sender = headers.get("origin") or (None if is_page else headers.get("referer"))
    is_foreign = sender is not None and sender.lower().split("/")[2:3] != [headers["host"].lower()]
    if is_foreign or (not is_page and headers.get("sec-fetch-site") in ("cross-site", "same-site")):
        raise HTTPException(403, "Other sites' pages may not use this service. Call it from your own server instead.")


def _host_name(host: str) -> str | None:
    """Without its port, which a tunnel or a container changes."""
    try:
        address = urlsplit(f"//{host}")
    except ValueError:
        return None
    return address.hostname if address.netloc == host and address.username is None else None
