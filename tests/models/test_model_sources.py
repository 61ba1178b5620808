import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch

import landmark_retrieval as lr
from landmark_retrieval import UserError, distributed
from landmark_retrieval.models.model_sources import resolve, resolve_together

COMMIT = "c" * 40


def test_a_model_in_memory_serves_as_its_folder_does_and_stays_as_it_was(tiny_model, photo_classes, tmp_path):
    model, query = lr.load(tiny_model), photo_classes / "class_0/0.jpg"
    fingerprint = model.fingerprint()
    lr.extract(photo_classes, out=tmp_path / "store", model=model)
    store = lr.open_store(tmp_path / "store")
    assert store.fingerprint == fingerprint and not (store.path / "model/README.md").exists()
    assert lr.extract(photo_classes, out=store, model=tiny_model).unchanged == 24
    assert lr.search(store, query, model=model) == lr.search(store.path, query)
    scores = [lr.evaluate("folder", photo_classes, model=each, sizes=[48]).map for each in (model, store, tiny_model)]
    assert scores[0] == scores[1] == scores[2]
    config = lr.recipe("quick", {"train.steps": 1, "validation.classes": 0, "loss.name": "multi-similarity"})
    assert (
        lr.load(lr.train(photo_classes, out=tmp_path / "t", model=model, config=config).model).fingerprint()
        != fingerprint
    )
    assert model.fingerprint() == fingerprint and all(each.requires_grad for each in model.parameters())
    with torch.no_grad():
        next(model.head.parameters()).add_(1)
    with pytest.raises(UserError, match="another model"):
        lr.extract(photo_classes, out=store, model=model)
    with pytest.raises(UserError, match="another model"):
        lr.search(store, query, model=model)


def test_an_open_store_serves_as_its_path_does(tiny_model, photo_classes, tmp_path):
    store = lr.open_store(lr.extract(photo_classes, out=tmp_path / "store", model=tiny_model).store)
    lr.export(store, format="npy", out=tmp_path / "rows.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), np.asarray(store.descriptors))
    lr.export(store, format="pairs", out=tmp_path / "pairs.txt", queries=store, top=1)
    assert len((tmp_path / "pairs.txt").read_text().splitlines()) == 24
    maps = [lr.evaluate("folder", photo_classes, descriptors=each).map for each in (store, store.path)]
    assert maps[0] == maps[1]
    assert lr.index(store).photos == 24
    with pytest.raises(UserError, match="open store here, not a Model"):
        lr.index(lr.load(store))


def test_a_model_that_would_not_load_again_gets_no_store(tiny_model, photo_classes, tmp_path):
    model = lr.load(tiny_model)
    model.backbone.stages[0].append(torch.nn.Tanh())
    with pytest.raises(UserError, match="other layers"):
        lr.extract(photo_classes, out=tmp_path / "store", model=model)
    assert not (tmp_path / "store").exists()


def test_processes_with_different_weights_are_refused(monkeypatch):
    ours, theirs = (lr.wrap(torch.nn.Conv2d(3, 4, 16), 16) for _ in range(2))
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setattr(distributed, "gather", lambda own: [own, theirs.fingerprint()])
    assert resolve_together(theirs) is theirs
    with pytest.raises(UserError, match="different weights"):
        resolve_together(ours)


def test_a_published_name_gives_its_cached_model_unless_a_folder_has_that_name(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    cached = shutil.copytree(tiny_model, tmp_path / "landmark-retrieval/published/netvlad-pitts30k")
    assert resolve("netvlad-pitts30k") == cached
    Path("netvlad-pitts30k").mkdir()
    assert resolve("netvlad-pitts30k") == Path("netvlad-pitts30k")
    with pytest.raises(UserError, match="Did you mean the published model netvlad-tokyotm"):
        lr.load("netvlad-tokyo")


@pytest.fixture
def hub(tiny_model):
    """A stand-in on loopback with `us/ours` and `us/other`, and the paths that it was asked for."""
    ours = {path.name: path.read_bytes() for path in tiny_model.iterdir()} | {"code.py": b"x", "big.safetensors": b"y"}
    repositories, asked = {"ours": ours, "other": {"config.json": b"{}"}}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            _, _, name, action, *rest = [*self.path.split("?")[0].removeprefix("/api/models").split("/"), "", "", ""]
            files = repositories.get(name, {})
            if action == "resolve":
                body = files[rest[1]]
            elif action == "tree":
                listed = [{"type": "file", "path": file, "size": len(files[file]), "oid": file} for file in files]
                body = json.dumps(listed).encode()
            else:
                siblings = [{"rfilename": file} for file in files]
                body = json.dumps({"id": f"us/{name}", "sha": COMMIT, "siblings": siblings}).encode()
            self.send_response(200 if files else 404)
            for header in ("Content-Length", len(body)), ("ETag", hashlib.sha1(body).hexdigest()):
                self.send_header(*header)
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_the_hub_is_asked_for_the_models_own_files_alone_without_torch(hub, tiny_model, tmp_path):
    script = """
import sys
from landmark_retrieval import UserError
from landmark_retrieval.models.model_sources import resolve
for name in "us/ours@v1", "us/other", "us/absent", "not a name":
    try:
        print(resolve("hf-hub:" + name))
    except UserError as error:
        print(error)
print("torch" in sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    environment |= {"HF_ENDPOINT": hub[0], "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "*"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    folder, other, absent, malformed, has_torch = run.stdout.splitlines()
    assert lr.load(folder).fingerprint() == lr.load(tiny_model).fingerprint()
    assert "has no model.json" in other and "Cannot get" in absent and "Cannot get" in malformed
    assert has_torch == "False"
    assert any("/revision/v1" in path for path in hub[1])
    fetched = {path.rpartition("/")[2] for path in hub[1] if "/resolve/" in path}
    assert fetched == {"model.json", next(tiny_model.glob("weights-*")).name}
