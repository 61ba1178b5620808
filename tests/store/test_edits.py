"""`extract --add` and `remove`."""

import shutil

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Runtime, UserError, extract, open_store, remove
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store import edits

FLOAT32 = Runtime(device="cpu", precision="float32")


def paint(file, colour="red"):
    file.parent.mkdir(exist_ok=True)
    Image.new("RGB", (40, 30), colour).save(file)
    return file


def add(photos, path, **options):
    return extract(photos, out=path, add=True, runtime=FLOAT32, **options)


def assert_holds(path, names, describer):
    store = open_store(path)
    assert store.names == sorted(names)
    np.testing.assert_allclose(store.descriptors, describer.describe([store.root / n for n in store.names]), atol=1e-6)


def test_adding_keeps_the_rest_and_describes_only_new_and_changed_photos(path, photos, describer):
    (photos / "bad.jpg").write_text("no photo")
    given = [paint(photos / "class_1/new.png"), paint(photos / "class_2/0.jpg"), photos / "class_3", photos / "bad.jpg"]
    result = add(given, path)
    assert (result.described, result.unchanged, result.dropped, list(result.reasons)) == (2, 4, 0, ["bad.jpg"])
    assert_holds(path, set(list_photos(photos)) - {"bad.jpg"}, describer)
    revision = open_store(path).manifest.revision
    assert add(given, path).described == extract(photos, out=path).described == 0
    assert open_store(path).manifest.revision == revision


def test_adding_drops_nothing_even_if_a_known_photo_is_now_unreadable(path, photos, photo_classes):
    (photos / "class_0/0.jpg").write_text("no photo")
    with pytest.raises(UserError, match="could be read"):
        add(photos / "class_0/0.jpg", path)
    with pytest.raises(UserError, match="--prune"):
        add(photos, path, prune=True)
    assert add(photos / "class_0", path).skipped == 1
    assert open_store(path).names == list_photos(photo_classes)


def test_a_photo_from_outside_the_root_stays_until_its_file_goes(path, photos, tmp_path, describer):
    outside = paint(tmp_path / "uploads/a.png")
    add(outside.parent, path)
    assert extract(photos, out=path).unchanged == 25
    assert_holds(path, ["../uploads/a.png", *list_photos(photos)], describer)
    moved = shutil.move(photos, tmp_path / "deeper/photos")
    assert extract(moved, out=path).unchanged == 25
    assert_holds(path, ["../../uploads/a.png", *list_photos(moved)], describer)
    outside.unlink()
    assert extract(moved, out=path).dropped == 1


def test_photos_that_have_moved_are_not_added_a_second_time(path, photos, tmp_path):
    moved = photos.rename(tmp_path / "moved")
    with pytest.raises(UserError, match="--root"):
        add(moved, path)
    result = add([moved / "class_0", paint(moved / "new.png")], path, root=moved)
    assert (result.described, result.unchanged, open_store(path).names) == (1, 4, list_photos(moved))


def test_a_root_reached_through_a_link_gives_the_same_names(path, photos, tmp_path):
    (tmp_path / "link").symlink_to(photos)
    assert add(tmp_path / "link/class_0", path).unchanged == 4
    assert remove(path, tmp_path / "link/class_0/0.jpg").removed == ["class_0/0.jpg"]


def test_a_stopped_add_is_resumed_though_other_changes_came_between(path, photos, describer, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(edits, "commit_changes", lambda *_: 1 / 0)
        add(paint(photos / "first.png"), path)
    add(paint(photos / "second.png", "blue"), path)
    remove(path, "class_0/0.jpg")
    assert "first.png" not in open_store(path).names
    assert add(photos / "first.png", path).described == 0
    assert_holds(path, set(list_photos(photos)) - {"class_0/0.jpg"}, describer)
    assert not list(path.glob("data/*.journal"))


def test_photos_and_folders_are_removed_by_name_or_path_and_their_files_stay(path, photos, describer):
    result = remove(path, ["class_0/", "class_1\\0.jpg", photos / "class_1/1.jpg"])
    assert (result.removed, result.photos) == (list_photos(photos)[:6], 18)
    assert_holds(path, list_photos(photos)[6:], describer)


@pytest.mark.parametrize(
    ("given", "message"),
    [(["class_0", "class_"], "has no 'class_'"), ([""], "has no ''"), ([f"class_{n}" for n in range(6)], "no photo")],
)
def test_a_removal_that_cannot_be_done_whole_removes_nothing(path, given, message):
    with pytest.raises(UserError, match=message):
        remove(path, given)
    assert len(open_store(path)) == 24


def test_the_root_or_a_folder_above_it_stands_for_every_photo_below(path, photos):
    add(paint(photos.parent / "outside.png"), path)
    with pytest.raises(UserError, match="no photo"):
        remove(path, photos.parent)
    assert len(remove(path, photos).removed) == 24 and open_store(path).names == ["../outside.png"]


def test_a_damaged_amendment_costs_only_its_own_photos(path, photos, describer):
    add(paint(photos / "new.png"), path)
    (path / "data" / open_store(path).manifest.amendment).write_bytes(b"damaged")
    with pytest.raises(UserError, match="damaged"):
        open_store(path)
    assert extract(photos, out=path, runtime=FLOAT32).described == 1
    assert_holds(path, list_photos(photos), describer)
