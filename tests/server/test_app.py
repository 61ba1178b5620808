import gc
import io
import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from landmark_retrieval import Runtime, UserError, extract, search
from landmark_retrieval.live.live_store import LiveStore
from landmark_retrieval.server.app import make_app
from landmark_retrieval.server.schema import Search
from landmark_retrieval.server.service import Service

RUNTIME = Runtime(device="cpu", backend="torch", precision="float32")


def client_of(live):
    return TestClient(make_app(live, ["photos.example"], 1_000_000), "http://127.0.0.1:8000")


@pytest.fixture(scope="module")
def client(collection):
    with LiveStore(collection.store, runtime=RUNTIME) as live, client_of(live) as client:
        yield client


@pytest.fixture
def small(tmp_path, photo_classes, describer):
    """A store of `photos/0.jpg` to `3.jpg` that a test may change."""
    shutil.copytree(photo_classes / "class_0", tmp_path / "photos")
    extract(tmp_path / "photos", model=describer.model, out=tmp_path / "store")
    with LiveStore(tmp_path / "store", runtime=RUNTIME) as live:
        yield live


def names(response):
    return [result["name"] for result in response.raise_for_status().json()["results"]]


def pixels(source):
    return np.asarray(Image.open(source), float)


@pytest.mark.parametrize("options", [{}, {"box": (10, 5, 100, 80)}, {"rerank": "neighbours"}, {"rerank": "local"}])
def test_an_upload_a_form_and_a_name_give_what_search_gives(client, collection, options):
    path = collection.root / "class_2/1.jpg"
    (expected,) = search(collection.store, path, top=4, runtime=RUNTIME, **options).results
    asked = {"top": 4} | options | ({"box": "10,5,100,80"} if "box" in options else {})
    for response in (
        client.post("/search", params=asked, content=path.read_bytes()),
        client.post("/search", params=asked, files={"photo": path.read_bytes()}),
        client.get("/search", params=asked | {"name": "class_2/1.jpg"}),
    ):
        assert names(response) == [match.name for match in expected]
        for key in "score", "confidence":
            found = [result[key] for result in response.json()["results"]]
            assert found == pytest.approx([getattr(match, key) for match in expected], abs=1e-3)


def test_concurrent_queries_each_get_their_own_answer(client, collection):
    asked = [f"lone/{at:02}.jpg" for at in range(16)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda name: client.post("/search", content=(collection.root / name).read_bytes()), asked)
    assert [names(answer)[0] for answer in answers] == asked


def test_a_box_and_a_thumbnail_are_those_of_the_upright_photo(client, collection):
    assert names(client.get("/search?name=turned.jpg&box=0,0,128,96"))[0] == "class_0/0.jpg"
    assert names(client.get("/search?name=turned.jpg&box=128,0,256,96"))[0] == "class_3/0.jpg"
    whole, reduced = client.get("/thumbnail?name=turned.jpg"), client.get("/thumbnail?name=turned.jpg&size=64")
    assert np.abs(pixels(io.BytesIO(whole.content))[:, :128] - pixels(collection.root / "class_0/0.jpg")).mean() < 5
    assert pixels(io.BytesIO(reduced.content)).shape == (24, 64, 3)
    assert (reduced.headers["Photo-Width"], reduced.headers["Photo-Height"]) == ("256", "96")


def test_any_name_can_be_asked_for(client, collection):
    for name in collection.markup, collection.not_utf8, "e\u0301glise.jpg":
        assert names(client.get(f"/search?name={quote(os.fsencode(name))}"))[0] == name
        assert client.get(f"/thumbnail?name={quote(os.fsencode(name))}").status_code == 200
    assert names(client.get("/search?name=\xe9glise.jpg"))[0] == "e\u0301glise.jpg"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(["", "c", "class_1", "lone/", "lone/1", "lone/41.jpg", "z", "<"]),
    st.integers(0),
    st.integers(1, 80),
)
def test_a_page_of_names_is_a_slice_of_those_with_the_prefix(client, collection, prefix, offset, limit):
    matching = [name for name in collection.names if name.startswith(prefix)]
    found = client.get("/photos", params={"prefix": prefix, "offset": offset, "limit": limit}).json()
    assert found == {"total": len(matching), "names": matching[offset : offset + limit]}


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("name=absent.jpg", 404, "no photo named"),
        ("", 422, "name: Field required"),
        ("name=turned.jpg&top=0", 422, "top:"),
        ("name=turned.jpg&top=1001", 422, "1000"),
        ("name=turned.jpg&tpo=3", 422, "tpo: There is no such parameter"),
        ("name=turned.jpg&min_confidence=nan", 422, "min_confidence:"),
        ("name=turned.jpg&box=1,2,3", 422, "four numbers"),
        ("name=turned.jpg&box=0,0,inf,9", 422, "four numbers"),
        ("name=turned.jpg&box=50,50,20,20", 422, "two corners"),
        ("name=turned.jpg&box=300,0,400,50", 422, "Cannot read turned.jpg: the box"),
        ("name=turned.jpg&rerank=rerankers.py:mine", 422, "'neighbours'"),
    ],
)
def test_a_bad_parameter_is_named(client, query, status, words):
    response = client.get(f"/search?{query}")
    assert response.status_code == status
    assert words in response.json()["detail"]


def test_a_bad_upload_is_explained(client, collection):
    photo = (collection.root / "turned.jpg").read_bytes()
    for path in "/search", "/thumbnail", "/matches?other=turned.jpg":
        for body, status, words in [
            ({"content": b""}, 422, "is empty"),
            ({"content": b"<html>"}, 422, "Cannot read the upload"),
            ({"content": photo[:300]}, 422, "Cannot read the upload"),
            ({"content": b"P5 99999 99999 255 "}, 422, "above the limit"),
            ({"files": {"photo": photo}, "data": {"top": "3"}}, 422, "Options go in the address"),
            ({"content": photo, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
            ({"content": photo, "headers": {"content-type": "multipart/form-data; boundary=b"}}, 400, "multipart"),
        ]:
            response = client.post(path, **body)
            assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text


def test_a_refused_upload_does_not_wait_for_the_garbage_collector(collection):
    with LiveStore(collection.store, runtime=RUNTIME) as live:
        service = Service(live, 1_000_000)
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(10):
                with suppress(UserError):
                    service.search(bytes(1_000_000), Search())
            assert tracemalloc.get_traced_memory()[0] < 5_000_000
        finally:
            tracemalloc.stop()
            gc.enable()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(["search?name=turned.jpg", "thumbnail?name=turned.jpg", "photos?", "matches?name=turned.jpg"]),
    st.sampled_from(["name", "other", "box", "top", "size", "prefix", "offset", "rerank"]),
    st.binary(max_size=12) | st.lists(st.integers(-9, 300), max_size=5).map(lambda box: str(box)[1:-1].encode()),
)
def test_no_parameter_is_a_server_error(client, path, parameter, value):
    assert client.get(f"/{path}&{parameter}={quote(value)}").status_code in (200, 404, 422)


def test_only_the_stores_own_photos_are_served(small, tmp_path, photo_classes):
    photos, client = tmp_path / "photos", client_of(small)
    for path in photos / "unlisted.jpg", tmp_path / "private.jpg", tmp_path / "added.jpg":
        shutil.copy(photo_classes / "class_4/0.jpg", path)
    small.add(tmp_path / "added.jpg")
    (photos / "0.jpg").unlink()
    (photos / "0.jpg").symlink_to(tmp_path / "private.jpg")
    (photos / "1.jpg").symlink_to((photos / "1.jpg").rename(tmp_path / "archived.jpg"))
    (photos / "2.jpg").unlink()

    for name in "1.jpg", "3.jpg", "../added.jpg":
        assert client.get("/thumbnail", params={"name": name}).status_code == 200
    for name in (
        "0.jpg",
        "2.jpg",
        "unlisted.jpg",
        "../private.jpg",
        str(tmp_path / "private.jpg"),
        "../store/store.json",
    ):
        for path, others in [("/thumbnail", {}), ("/search", {"box": "0,0,50,50"}), ("/matches", {"other": "3.jpg"})]:
            assert client.get(path, params={"name": name, **others}).status_code == 404
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert names(client.get("/search?name=2.jpg"))[0] == "2.jpg"  # its descriptor outlives it


def test_photos_that_have_moved_are_found_through_root(small, tmp_path):
    (tmp_path / "photos").rename(tmp_path / "moved")
    assert "--root" in client_of(small).get("/thumbnail?name=0.jpg").json()["detail"]
    with LiveStore(tmp_path / "store", root=tmp_path / "moved", runtime=RUNTIME) as live:
        assert client_of(live).get("/thumbnail?name=0.jpg").status_code == 200


def test_it_follows_another_writer_and_says_when_the_store_is_gone(small, tmp_path, photo_classes):
    client = client_of(small)
    (tmp_path / "photos/0.jpg").unlink()
    shutil.copy(photo_classes / "class_4/0.jpg", tmp_path / "photos/new.jpg")
    extract(tmp_path / "photos", out=tmp_path / "store")
    assert sorted(names(client.get("/search?name=new.jpg"))) == ["1.jpg", "2.jpg", "3.jpg", "new.jpg"]
    (tmp_path / "store").rename(tmp_path / "away")
    assert client.get("/health").status_code == 503
    (tmp_path / "away").rename(tmp_path / "store")
    assert client.get("/health").json()["photos"] == 4


def test_it_writes_nothing(small, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before, client = files(), client_of(small)
    assert names(client.post("/search", content=(tmp_path / "photos/0.jpg").read_bytes()))[0] == "0.jpg"
    assert {client.request(method, "/photos?name=0.jpg").status_code for method in ("PUT", "POST", "DELETE")} == {405}
    assert files() == before


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "Photos.Example", "origin": "https://photos.example"}, 200),
        ({"origin": "http://127.0.0.1:8000", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example:8000"}, 403),
        ({"host": "other.example@localhost"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:8001"}, 403),
        ({"origin": "null"}, 403),
        ({"referer": "http://other.example/page"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_foreign_hosts_and_other_sites_are_refused(client, headers, status):
    assert client.get("/thumbnail?name=turned.jpg", headers=headers).status_code == status


def test_any_site_may_link_to_the_page(client):
    assert client.get("/", headers={"referer": "http://other.example/", "sec-fetch-site": "cross-site"}).is_success


def test_the_description_names_every_call_and_no_page_needs_the_network(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/search", "/matches", "/thumbnail", "/photos", "/health"}
    assert {"box", "top", "rerank"} <= {parameter["name"] for parameter in paths["/search"]["post"]["parameters"]}
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404
