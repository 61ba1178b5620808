import shutil

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import landmark_retrieval as lr
from landmark_retrieval import UserError

FLOAT32 = lr.Runtime(precision="float32")


def model(seed=0, size=64):
    torch.manual_seed(seed)
    return lr.wrap(
        torch.nn.Sequential(torch.nn.Conv2d(3, 6, 8, 8), torch.nn.AdaptiveMaxPool2d(1)), size, resize="shrink"
    )


def conf(name, **preprocessing):
    return {"output": "global-feats", "model": {"name": name}, "preprocessing": preprocessing}


def content(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, item: found.update({name: item[()]} if isinstance(item, h5py.Dataset) else {}))
    return found


@pytest.fixture
def images(photo_classes, tmp_path):
    root = shutil.copytree(photo_classes / "class_0", tmp_path / "images/db").parent
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(root / "db/0.jpg").save(root / "turned.JPG", exif=exif)
    Image.open(root / "db/0.jpg").save(root / "not_for_hloc.bmp")
    return root


def test_the_file_has_each_photo_as_stored_in_hlocs_layout(images, tmp_path):
    path = lr.extract_global_features(conf(model(size=128)), images, tmp_path / "new", runtime=FLOAT32)
    names, found = ["db/0.jpg", "db/1.jpg", "db/2.jpg", "db/3.jpg", "turned.JPG"], content(path)
    assert path == tmp_path / "new/global-feats.h5"
    assert set(found) == {f"{name}/{key}" for name in names for key in ("global_descriptor", "image_size")}
    for name in names:
        expected = model(size=128).describe(np.asarray(Image.open(images / name)), "float32")[0]
        np.testing.assert_allclose(found[f"{name}/global_descriptor"], expected, atol=5e-4)
        assert found[f"{name}/global_descriptor"].dtype == np.float16
        assert found[f"{name}/image_size"].tolist() == [128, 96]


def test_what_is_done_is_skipped_unless_overwritten_and_other_features_stay(images, tmp_path):
    def extract(image_list, name=None, overwrite=False):
        lr.extract_global_features(conf(name or model()), images, None, False, image_list, path, overwrite)
        return content(path)

    path = tmp_path / "features.h5"
    with h5py.File(path, "w", libver="latest") as file:
        file["db/0.jpg/global_descriptor"], file["db/1.jpg/keypoints"] = np.zeros(6), np.ones((3, 2))
    (tmp_path / "a_list.txt").write_text("# names\ndb/0.jpg PINHOLE 128 96\n\n")
    (tmp_path / "b_list.txt").write_text("db/1.jpg\n")
    found = extract(tmp_path / "*_list.txt")
    assert not found["db/0.jpg/global_descriptor"].any() and found["db/1.jpg/global_descriptor"].dtype == np.float32
    assert len(found) == 4
    with pytest.raises(UserError, match="another model"):
        extract(["db/2.jpg"], model(seed=1))
    found = extract(["db/0.jpg", "db/1.jpg"], model(seed=1), overwrite=True)
    assert found["db/0.jpg/global_descriptor"].any() and "db/1.jpg/keypoints" in found


def test_netvlad_is_the_published_model_at_the_confs_size(images, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    lr.save(model(), tmp_path / "landmark-retrieval/published/netvlad-pitts30k")
    path = lr.extract_global_features(conf("netvlad", resize_max=96), images, tmp_path, False, runtime=FLOAT32)
    expected = model(size=96).describe(images / "db/1.jpg", "float32")[0]
    np.testing.assert_allclose(content(path)["db/1.jpg/global_descriptor"], expected, atol=1e-6)


def test_faults_are_named_and_lose_nothing(images, tmp_path):
    for settings, options, words in [
        (conf("superpoint"), {}, "no model called superpoint"),
        (conf(model(), resize_force=True), {}, "resize_force"),
        (conf(model()), {"image_list": ["absent.jpg"]}, "absent.jpg"),
        (conf(model()), {"feature_path": images / "db/0.jpg"}, "as hloc's HDF5"),
    ]:
        with pytest.raises(UserError, match=words):
            lr.extract_global_features(settings, images, tmp_path, **options)
    (images / "z.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"Cannot read z\.jpg"):
        lr.extract_global_features(conf(model()), images, tmp_path)
    assert len(content(tmp_path / "global-feats.h5")) == 2 * 5
