import hashlib
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from landmark_retrieval import UserError, load
from landmark_retrieval.models.checkpoints import published
from landmark_retrieval.models.checkpoints.published import PUBLISHED, Published, published_model
from tests.data.downloads.conftest import loopback_only, server  # noqa: F401
from tests.data.downloads.publishing import PAGE
from tests.models.checkpoints import authors


@pytest.fixture
def publish(server, monkeypatch, tmp_path):  # noqa: F811
    """The table then holds one model, on the loopback address."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run(content, sha256=""):
        server.files = {"a.pth": content} if content else {}
        monkeypatch.setattr(published, "PUBLISHED", {"tiny": Published(f"{server.address}/a.pth", "home", sha256)})
        return server

    return run


def test_a_model_is_fetched_once_however_many_ask(publish):
    torch.save(authors.cosplace(), file := io.BytesIO())
    host = publish(file.getvalue(), hashlib.sha256(file.getvalue()).hexdigest()[:7])
    with ThreadPoolExecutor(3) as pool:
        (folder,) = set(pool.map(published_model, ["tiny"] * 3))
    assert published_model("tiny") == folder
    assert len(host.asked) == 1
    assert load(folder).history["convert"]["name"] == "tiny"
    assert not (folder / ".download").exists()


@pytest.mark.parametrize(
    ("content", "sha256", "words"),
    [(b"other weights", "abc1234", "not abc1234"), (PAGE, "", "did not give"), (None, "", "Fetch it by hand")],
)
def test_a_wrong_file_is_refused_and_not_kept(publish, tmp_path, content, sha256, words):
    publish(content, sha256)
    with pytest.raises(UserError, match=words):
        published_model("tiny")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


def test_addresses_are_spelled_as_in_their_authors_code():
    assert PUBLISHED["gl18-resnet101-gem"].url.endswith("/networks/gl18/gl18-tl-resnet101-gem-w-a4d43db.pth")
    assert PUBLISHED["gl18-resnet101-gem"].sha256 == "a4d43db"
    assert PUBLISHED["eigenplaces-resnet50-2048"].url.endswith("/v1.0/ResNet50_2048_eigenplaces.pth")
    assert sum(name.startswith("cosplace") for name in PUBLISHED) == 30


def test_the_table_needs_no_torch():
    code = "import sys, landmark_retrieval.models.checkpoints.published; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
