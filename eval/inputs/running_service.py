"""`serve` in a process of its own, on loopback, and clients for it."""

import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from eval.inputs.generated_stores import centres_for, draw_many, write_store
from landmark_retrieval import index, load

Request = tuple[str, bytes | None]
"""A path with its parameters, and a body to POST."""


class RunningService:
    """Each thread that asks keeps one connection open."""

    def __init__(self, address: str, pid: int) -> None:
        self.address, self._pid, self._own = address, pid, threading.local()

    def ask(self, path: str, body: bytes | None = None) -> int:
        """The answer's status. It is read to its end."""
        if not hasattr(self._own, "connection"):
            self._own.connection = HTTPConnection(self.address)
        self._own.connection.request("GET" if body is None else "POST", path, body)
        response = self._own.connection.getresponse()
        response.read()
        return response.status

    def ask_all(self, requests: Sequence[Request], clients: int) -> list[int]:
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(lambda request: self.ask(*request), requests))

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self._pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def serving(store: Path) -> Iterator[RunningService]:
    command = [sys.executable, "-m", "landmark_retrieval", "serve", str(store), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if announced := re.search(r"Serving .* at http://(\S+)/", line):
                    threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
                    yield RunningService(announced[1], process.pid)
                    return
                print(line, end="", file=sys.stderr)
            raise RuntimeError("The service did not start.")
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def write_indexed_store(path: Path, model: Path, root: Path, rows: int) -> None:
    """Generated rows, under a real model."""
    dim, rng = load(model).dim, np.random.default_rng(0)
    write_store(path, dim, draw_many(centres_for(rows, dim, rng), rows, rng), root, model)
    index(path)
