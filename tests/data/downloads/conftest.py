import threading

import pycurl
import pytest

from landmark_retrieval.commands.download import download
from landmark_retrieval.data.downloads import transfer
from tests.data.downloads.publishing import Server, tar


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    class Guarded(pycurl.Curl):
        def setopt(self, option, value):
            assert option != pycurl.URL or value.split("://")[1].startswith("127.0.0.1:")
            super().setopt(option, value)

    monkeypatch.setattr(pycurl, "Curl", Guarded)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0))


@pytest.fixture
def server(request, tmp_path):
    with Server(getattr(request, "param", "http")) as server:
        server.download = lambda name, **options: download(name, tmp_path, **{"mirror": server.address, **options})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def holidays(server):
    server.files = {"jpg1.tar.gz": tar({"jpg/1.jpg": b"one"}), "jpg2.tar.gz": tar({"jpg/2.jpg": b"two"})}
    return server
