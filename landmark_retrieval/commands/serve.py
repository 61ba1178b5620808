"""`serve`: search over HTTP, and a page to search from."""

import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from landmark_retrieval import progress
from landmark_retrieval.config import Runtime
from landmark_retrieval.config.checks import require
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, path_of


@dataclass(frozen=True)
class Served:
    """Where the service was, once it has stopped."""

    url: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __rich__(self) -> str:
        return "Stopped."


def serve(
    store: StoreSource,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    allow_hosts: Sequence[str] = (),
    max_upload: float = 50,
    root: PathLike | None = None,
    model: ModelSource | None = None,
    runtime: Runtime = Runtime(),
) -> Served:
    """Search a store from a web page, or over HTTP.

    The page is at /, and the API is described at /openapi.json. The store is only read, and changes to it show at once.

    Args:
        store: A store made by extract.
        port: The port to listen on. 0 takes any that is free.
        host: The address to listen on. With 0.0.0.0, anyone who can reach this machine can see the photos.
        allow_hosts: Names by which the service is reached, as through a proxy. Others are refused.
        max_upload: The largest upload, in MB.
        root: Where the store's photos are now, if they have moved.
        model: For a store that was made with your own network: that network, as my_nets.py:name.
    """
    require(0 <= port <= 65535, f"--port must be from 0 to 65535, not {port}.")
    require(0 < max_upload < math.inf, f"--max_upload must be a number of MB above 0, not {max_upload}.")
    require(bool(host), "--host is empty. Give an address, such as 127.0.0.1.")
    try:
        import uvicorn

        from landmark_retrieval.server.app import make_app
    except ModuleNotFoundError as error:
        raise UserError(f'serve needs {error.name}. In the checkout, run: pip install ".[serve]"') from error
    from landmark_retrieval.live.live_store import LiveStore

    hosts = [host, *([allow_hosts] if isinstance(allow_hosts, str) else allow_hosts)]
    with _listener(host, port) as listener, LiveStore(path_of(store), root=root, model=model, runtime=runtime) as live:
        if not (folder := live.searcher().root).is_dir():
            progress.say(f"The photos cannot be shown, since {folder} is gone. Say where they are with --root.")
        app = make_app(live, hosts, round(max_upload * 1e6))
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        # Logging is the host program's to set up, and so is trust in a proxy's headers.
        settings = uvicorn.Config(
            app, log_config=None, access_log=False, proxy_headers=False, lifespan="off", ws="none"
        )
        progress.say(f"Serving {len(live):,} photos at {url} (Ctrl+C stops it).")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(settings).run([listener])
    return Served(url)


def _listener(host: str, port: int) -> socket.socket:
    """Opened before the model loads, so that a port in use is reported at once."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # a name that cannot be encoded is a TypeError
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
