import json
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from landmark_retrieval import UserError
from landmark_retrieval.commands.serve import serve


def test_it_listens_on_loopback(url):
    assert urlsplit(url).hostname == "127.0.0.1"


@pytest.mark.parametrize("kind", ["image/jpeg", "multipart/form-data; boundary=b"])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_upload_is_refused_before_it_ends(url, kind, chunked):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.putrequest("POST", "/search")
        connection.putheader("Content-Type", kind)
        connection.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", 10**12)))
        connection.endheaders()
        if chunked:
            chunk = b'--b\r\nContent-Disposition: form-data; name="photo"; filename="a"\r\n\r\n' + bytes(1_000_000)
            connection.send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        response = connection.getresponse()
        assert response.status == 413
        assert "1 MB" in json.load(response)["detail"]


def test_an_abandoned_upload_leaves_it_running(url):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("POST", "/search", b"half", {"Content-Length": "8"})
        connection.close()
        connection.request("GET", "/health")
        assert json.load(connection.getresponse())["photos"] == 70


def test_what_stops_it_from_starting_is_named(url, collection, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="Choose another --port"):
        serve(collection.store, port=urlsplit(url).port)
    with pytest.raises(UserError, match="--port must be"):
        serve(collection.store, port=70000)
    with pytest.raises(UserError, match="no store"):
        serve(tmp_path / "absent", port=0)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(UserError, match=r"pip install \S+\[serve\]"):
        serve(collection.store, port=0)
