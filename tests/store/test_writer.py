import copy
import errno
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from landmark_retrieval import Describer, Runtime, UserError, open_store
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store import changes, commit
from landmark_retrieval.store.writer import Update, update_store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def update(path, photos, describer):
    def run(root=photos, describer=describer, **options):
        return update_store(path, root, list_photos(root), describer, **options)

    return run


def assert_holds(path, root, describer):
    store, names = open_store(path), list_photos(root)
    assert store.names == names
    expected = describer.describe([root / name for name in names])
    np.testing.assert_allclose(np.asarray(store.descriptors), expected, atol=1e-6)
    np.testing.assert_allclose(np.vstack(list(store.blocks())), expected, atol=1e-6)


def failing_after(describer, count, error):
    def stream(photos):
        for number, output in enumerate(describer.stream(photos)):
            if number == count:
                raise error
            yield output

    failing = copy.copy(describer)
    failing.stream = stream
    return failing


def test_a_rerun_describes_only_what_changed_and_keeps_names_sorted(update, path, photos, describer):
    assert update() == Update(24, 0, 0, {})
    (photos / "class_1/1.jpg").unlink()
    shutil.copy(photos / "class_5/0.jpg", photos / "class_2/2.jpg")
    Image.new("RGB", (40, 30), "red").save(photos / "a first.png")
    assert update() == Update(2, 22, 1, {})
    assert_holds(path, photos, describer)
    assert open_store(path).sizes[:2].tolist() == [[40, 30], [128, 96]]


def test_a_rerun_without_changes_writes_nothing(update, path):
    update()
    before = {file: file.stat().st_mtime_ns for file in path.rglob("[!.]*") if file.is_file()}
    assert update(describer=lambda: pytest.fail("the model was loaded")) == Update(0, 24, 0, {})
    assert before == {file: file.stat().st_mtime_ns for file in path.rglob("[!.]*") if file.is_file()}


def test_an_edit_that_keeps_length_and_time_is_noticed(update, path, photos, describer):
    Image.new("RGB", (32, 32), "red").save(file := photos / "flat.bmp")
    update()
    status = file.stat()
    Image.new("RGB", (32, 32), "blue").save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert update().described == 1
    assert_holds(path, photos, describer)


def test_a_photo_edited_while_it_is_described_is_described_again(update, path, photos, describer):
    Image.new("RGB", (32, 32), "red").save(photos / "flat.bmp")

    def stream(given):
        outputs = list(describer.stream(given))
        Image.new("RGB", (32, 32), "blue").save(photos / "flat.bmp")
        return outputs

    editing = copy.copy(describer)
    editing.stream = stream
    update(describer=editing)
    assert update().described == 1
    assert_holds(path, photos, describer)


def test_a_copied_root_costs_no_describing_and_keeps_the_revision(update, path, photos, tmp_path):
    update()
    revision = open_store(path).manifest.revision
    copied = shutil.copytree(photos, tmp_path / "copied", copy_function=shutil.copyfile)
    assert update(copied) == Update(0, 24, 0, {})
    assert (open_store(path).root, open_store(path).manifest.revision) == (copied, revision)


def test_renamed_photos_and_a_root_that_moves_up_cost_no_describing(update, path, photos, tmp_path, describer):
    update()
    (photos / "class_0").rename(photos / "zebra")
    (photos / "class_1/0.jpg").rename(photos / "class_1/first.jpg")
    assert update() == Update(0, 24, 0, {})
    assert_holds(path, photos, describer)
    shutil.copytree(photos, tmp_path / "all/old", copy_function=shutil.copyfile)
    Image.new("RGB", (40, 30), "red").save(tmp_path / "all/new.png")
    assert update(tmp_path / "all") == Update(1, 24, 0, {})
    assert_holds(path, tmp_path / "all", describer)


def test_another_photo_of_the_same_name_length_and_time_is_no_rename(update, path, photos, describer):
    Image.new("RGB", (32, 32), "red").save(old := photos / "class_0/flat.bmp")
    update()
    Image.new("RGB", (32, 32), "blue").save(new := photos / "class_1/flat.bmp")
    shutil.copystat(old, new)
    old.unlink()
    assert update() == Update(1, 24, 1, {})
    assert_holds(path, photos, describer)


def test_a_root_that_moves_down_does_not_drop_what_it_leaves_behind(update, path, photos):
    (photos / "most").mkdir()
    for label in range(5):
        (photos / f"class_{label}").rename(photos / f"most/class_{label}")
    update()
    with pytest.raises(UserError, match="4 of the 24 photos"):
        update(photos / "most")
    assert update(photos / "most", prune=True) == Update(0, 20, 4, {})


@pytest.mark.parametrize("case", ["empty", "other names", "same names", "all unreadable", "another disk"])
def test_a_wrong_root_is_refused_and_costs_nothing(update, path, photos, photo_classes, tmp_path, describer, case):
    update()
    root = photos if case in ("all unreadable", "another disk") else tmp_path / "wrong"
    names = list_photos(photos) if case in ("same names", "all unreadable") else [] if case == "empty" else ["x.jpg"]
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch() if case == "all unreadable" else Image.new("RGB", (9, 9)).save(root / name)
    with pytest.raises(UserError, match=r"no photos|--prune|could be read"):
        update(root)
    assert_holds(path, photo_classes, describer)


def test_a_large_folder_that_vanishes_needs_prune_but_one_that_is_thinned_does_not(update, photos):
    (photos / "mount").mkdir()
    for number in range(202):
        os.link(photos / "class_0/0.jpg", photos / f"mount/{number}.jpg")
    for number in range(80):
        os.link(photos / "class_0/0.jpg", photos / f"{number}.jpg")
    update()
    for number in range(101):
        (photos / f"mount/{number}.jpg").unlink()
    assert update() == Update(0, 205, 101, {})
    shutil.rmtree(photos / "mount")
    with pytest.raises(UserError, match="101 of the 205 photos"):
        update()
    assert update(prune=True) == Update(0, 104, 101, {})


def test_a_photo_that_cannot_be_reached_just_now_keeps_its_descriptor(update, path, photos, describer, monkeypatch):
    update()

    def stamp(file, real=changes.stamp):
        if file.endswith("class_3/1.jpg"):
            raise OSError(errno.EIO, "Input/output error")
        return real(file)

    monkeypatch.setattr(changes, "stamp", stamp)
    assert update() == Update(0, 23, 0, {"class_3/1.jpg": "Input/output error"})
    assert_holds(path, photos, describer)


def test_a_photo_that_became_corrupt_loses_its_stale_descriptor(update, path, photos):
    update()
    (photos / "class_0/0.jpg").write_text("no photo")
    assert update() == Update(0, 23, 1, {"class_0/0.jpg": "empty, or not an image"})
    assert "class_0/0.jpg" not in open_store(path).names


def test_odd_names_survive(update, path, photos, describer):
    for name in ("é ü.jpg", "line\nbreak.jpg", os.fsdecode(b"latin\xe9.jpg")):
        shutil.copy(photos / "class_0/0.jpg", photos / name)
    update()
    assert_holds(path, photos, describer)
    assert update().unchanged == 27


def test_other_weights_or_preprocessing_are_refused_but_another_precision_is_recorded(update, path, photos, describer):
    update()
    retrained, resized = copy.deepcopy(describer.model), copy.deepcopy(describer.model)
    retrained.head.exponent.data += 1
    resized.image = replace(resized.image, sizes=(64,))
    for model in (retrained, resized):
        with pytest.raises(UserError, match="another model"):
            update(describer=Describer(model, describer.runtime))
    with pytest.raises(UserError, match="EXIF"):
        update(as_stored=True)
    shutil.copy(photos / "class_0/0.jpg", photos / "new.jpg")
    update(describer=Describer(copy.deepcopy(describer.model), Runtime(device="cpu", precision="bfloat16")))
    assert open_store(path).precisions == ["bfloat16", "float32"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_stopped_run_is_resumed_despite_torn_tails(update, path, photos, describer, error, monkeypatch):
    monkeypatch.setattr("landmark_retrieval.store.writer.cores", lambda: 1)
    with pytest.raises(type(error)):
        update(describer=failing_after(describer, 11, error))
    with pytest.raises(UserError, match="has not finished"):
        open_store(path)
    for file in (path / "data").iterdir():
        file.write_bytes(file.read_bytes() + b'[["class_')
    assert update() == Update(14, 10, 0, {})
    assert_holds(path, photos, describer)
    assert not list(path.rglob("*.journal"))


@pytest.mark.parametrize("step", ["write_catalogue", "sweep"])
def test_a_stop_on_either_side_of_the_commit_leaves_a_whole_store(update, path, photos, describer, monkeypatch, step):
    update()
    old = open_store(path).names
    shutil.rmtree(photos / "class_0")
    shutil.rmtree(photos / "class_1")
    shutil.copy(photos / "class_2/0.jpg", photos / "new.jpg")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(commit, step, lambda *_: 1 / 0)
        update()
    assert open_store(path).names == (list_photos(photos) if step == "sweep" else old)
    assert update().described == 0
    assert_holds(path, photos, describer)
    manifest = json.loads((path / "store.json").read_text())
    assert sorted(os.listdir(path / "data")) == sorted([manifest["catalogue"], *manifest["shards"]])  # noqa: PTH208


def test_space_is_reclaimed_while_an_open_reader_keeps_its_rows(update, path, photos, photo_classes, describer):
    update()
    reader = open_store(path)
    for label in range(3):
        shutil.rmtree(photos / f"class_{label}")
    update()
    assert sum(file.stat().st_size for file in path.glob("data/*.f32")) == 12 * describer.model.dim * 4
    assert_holds(path, photos, describer)
    expected = describer.describe([photo_classes / name for name in reader.names])
    np.testing.assert_allclose(reader.descriptors[:], expected, atol=1e-6)


def test_many_small_updates_keep_the_shards_few(update, path, photos, describer, monkeypatch):
    monkeypatch.setattr(commit, "_MOST_SHARDS", 4)
    for number in range(7):
        shutil.copy(photos / f"class_{number % 6}/0.jpg", photos / f"class_{5 - number % 6}/new_{number}.jpg")
        update()
        assert len(list(path.glob("data/*.f32"))) <= 4
    assert_holds(path, photos, describer)


def test_a_second_writer_is_refused(update, path, monkeypatch):
    monkeypatch.setattr("landmark_retrieval.store.opening._WAIT_SECONDS", 0.02)
    update()
    with FileLock(path / ".lock"), pytest.raises(UserError, match="Another process"):
        update()
