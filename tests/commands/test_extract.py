import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from landmark_retrieval import Describer, UserError, cli, extract, load, open_store, recipe
from landmark_retrieval.commands.extract import Extracted
from landmark_retrieval.models.recipe_check import require_made_from


@pytest.fixture(scope="module")
def config(tiny_config):
    return recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1]})


@pytest.fixture(scope="module")
def store(tmp_path_factory, photo_classes, config):
    return extract(photo_classes, out=tmp_path_factory.mktemp("store"), config=config).store


def test_bad_files_are_counted_and_listed_with_their_reason(tmp_path, photo_classes, store, capsys):
    photos = shutil.copytree(photo_classes / "class_0", tmp_path / "photos")
    (photos / "cut.jpg").write_bytes((photos / "0.jpg").read_bytes()[:1500])
    (photos / "\x1b[2J.jpg").touch()
    arguments = ["extract", str(photos), "--out", str(tmp_path / "store"), "--model", str(store)]
    assert cli.main([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["described"], result["unchanged"], result["skipped"]) == (4, 0, 2)
    assert "truncated" in result["reasons"]["cut.jpg"]
    assert cli.main(arguments) == 0
    shown = capsys.readouterr().out
    assert "0 described, 4 unchanged, 0 dropped, 2 skipped" in shown and "cut.jpg" in shown and "\x1b" not in shown
    np.testing.assert_allclose(open_store(tmp_path / "store").descriptors, open_store(store).descriptors[:4], atol=1e-6)


def test_a_run_that_describes_nothing_fails_and_does_not_tie_the_store(tmp_path, photo_classes, store, tiny_model):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/empty.jpg").touch()
    with pytest.raises(UserError, match=r"empty\.jpg \(empty, or not an image\)"):
        extract(tmp_path / "photos", out=tmp_path / "store", model=store)
    assert extract(photo_classes / "class_0", out=tmp_path / "store", model=tiny_model).described == 4


def test_a_store_accepts_its_own_recipe_and_refuses_another(photo_classes, store, config, tiny_model):
    assert extract(photo_classes, out=store, config=config).unchanged == 24
    for changes in ({"image.sizes": [96]}, {"seed": 1}, {"whitening.dim": 3}):
        with pytest.raises(UserError, match="other settings"):
            extract(photo_classes, out=store, config=recipe(config, changes))
    with pytest.raises(UserError, match="another model"):
        extract(photo_classes, out=store, model=tiny_model)


def test_a_model_that_release_0_2_made_from_dinov2_passes_for_that_recipe(tmp_path):
    model = {
        "sha256": "0",
        "model": {
            "backbone": "vit_small_patch14_dinov2.lvd142m",
            "head": "attended",
            "pools": [1],
            "clusters": 32,
            "local_dim": 48,
        },
        "image": {"sizes": [448], "resize": "aspect"},
        "history": {
            "recipe": {
                "init": {"weights": "pretrained", "photos": 200, "alpha": 30.0, "upright": True},
                "whitening": {"dim": 0, "photos": 65000},
                "seed": 0,
            }
        },
    }
    (tmp_path / "model.json").write_text(json.dumps(model))
    require_made_from(tmp_path, recipe("dinov2"))
    with pytest.raises(UserError, match=r"image\.sizes is \[448\]"):
        require_made_from(tmp_path, recipe("dinov2", {"image.sizes": [224]}))
    model["model"]["head"] = "never_imported.py:Head"
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(UserError, match=r"model\.head is never_imported"):
        require_made_from(tmp_path, recipe("dinov2"))


def test_turned_photos_are_recorded_and_reported_once(tmp_path, photo_classes, store, monkeypatch):
    def stream(self, photos, real=Describer.stream):
        for number, output in enumerate(real(self, photos)):
            yield output._replace(turns=number)

    monkeypatch.setattr(Describer, "stream", stream)
    result = extract(photo_classes / "class_0", out=tmp_path, model=store)
    assert result.as_json()["turned"] == {"1.jpg": 90, "2.jpg": 180, "3.jpg": 270}
    assert "Turned '3.jpg': 270° clockwise." in str(result.__rich__())
    assert extract(photo_classes / "class_0", out=tmp_path).turned == {}
    assert open_store(tmp_path).turns.tolist() == [0, 1, 2, 3]


def test_a_long_list_of_skipped_photos_is_cut_short_and_counted_by_reason(tmp_path):
    reasons = {f"{number}.jpg": "cut" for number in range(500)} | {"a.nef": "camera RAW"}
    lines = str(Extracted(tmp_path, 1, 0, 0, reasons, 0, {}).__rich__()).splitlines()
    assert len(lines) == 22 and lines[20].startswith("Skipped 481 more (480 × cut, 1 × camera RAW)")


@pytest.mark.parametrize("name", ["thesis.txt", "store.json"])
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, photo_classes, store, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="is not a store"):
        extract(photo_classes, out=tmp_path, model=store)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]


def test_a_killed_run_is_resumed_from_its_journal(tmp_path, photo_classes, store):
    """The child stalls on its last photo, once a checkpoint is due after every one."""
    code = (
        "import sys, time, landmark_retrieval as lr; from landmark_retrieval.store import journal, writer;"
        "journal._SECONDS, real = 0, writer.checksum;"
        "writer.checksum = lambda path: time.sleep(600) if path.endswith('5/3.jpg') else real(path);"
        "lr.extract(sys.argv[1], out=sys.argv[2], model=sys.argv[3])"
    )
    with subprocess.Popen([sys.executable, "-c", code, photo_classes, tmp_path, store]) as child:
        while sum(file.read_bytes().count(b"\n") for file in tmp_path.glob("data/*.journal")) < 23:
            assert child.poll() is None
            time.sleep(0.05)
        child.kill()
    result = extract(photo_classes, out=tmp_path)
    assert (result.described, result.unchanged) == (1, 23)
    np.testing.assert_allclose(open_store(tmp_path).descriptors, open_store(store).descriptors, atol=5e-3)


def test_under_torchrun_each_process_writes_its_own_shard(tmp_path, photo_classes, store):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "landmark_retrieval", "extract", photo_classes, "--out", tmp_path]
    output = subprocess.check_output([*command, "--model", store, "--device=cpu", "--precision=float32", "--json"])
    assert json.loads(output)["described"] == 24
    written = open_store(tmp_path)
    assert len(written.manifest.shards) == 2 and written.names == open_store(store).names
    expected = load(store).describe([photo_classes / name for name in written.names], "float32")
    np.testing.assert_allclose(written.descriptors, expected, atol=1e-5)
