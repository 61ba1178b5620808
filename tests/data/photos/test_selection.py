import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval import UserError
from landmark_retrieval.data.photos.selection import find_photos

NAMES = ["class_0/0.jpg", "class_0/1.jpg"]


@pytest.fixture
def photos(tmp_path, photo_classes):
    return shutil.copytree(photo_classes, tmp_path / "photos")


@pytest.mark.parametrize(
    "text",
    [
        "class_0/0.jpg\nclass_0/1.jpg",
        "\ufeffclass_0\\0.jpg\r\n\r\n.\\class_0\\1.jpg \r\n",
        '# mine\n"class_0/0.jpg"\n{root}/class_0/1.jpg\n',
    ],
)
def test_a_list_as_people_save_it_gives_the_same_names(photos, text):
    (photos / "list.txt").write_bytes(text.format(root=photos).encode())
    assert find_photos(photos / "list.txt") == (photos, NAMES)


def test_a_list_kept_elsewhere_needs_a_root(photos, tmp_path):
    (file := tmp_path / "list.txt").write_text("\n".join(NAMES))
    assert find_photos(file, root=photos) == (photos, NAMES)
    with pytest.raises(UserError, match="--root"):
        find_photos(file)


def test_names_stay_the_same_when_the_photos_given_narrow_to_one_folder(photos, tmp_path):
    (link := tmp_path / "link").symlink_to(photos)
    paths = [link / name for name in NAMES]
    assert find_photos(paths) == (link / "class_0", ["0.jpg", "1.jpg"])
    assert find_photos(paths, last_root=photos) == (link, NAMES)


def test_a_root_that_does_not_hold_the_photos_is_refused(photos):
    with pytest.raises(UserError, match="does not hold"):
        find_photos([photos / "class_0"], root=photos / "class_1")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.binary(max_size=30) | st.text('a./\\"# \n\0', max_size=20).map(str.encode))
def test_any_list_gives_names_below_the_root_or_a_message(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("list")
    (folder / "a.jpg").touch()
    (folder / "list.txt").write_bytes(b"a.jpg\n" + content)
    try:
        root, names = find_photos(folder / "list.txt")
    except UserError:
        return
    assert root / names[0] == folder / "a.jpg"
    assert not any(name.startswith("/") or ".." in name.split("/") for name in names)


@pytest.mark.parametrize("fields", ["", " PINHOLE 96 64 80 80 48 32", "\t0.7 0 0.7 0 1 2 3", ",Big Ben"])
def test_fields_after_a_path_are_ignored_and_paths_keep_their_spaces(tmp_path, fields):
    names = ["a b.jpg", "old.jpg 2/c 1.PNG", "absent.jpg"]
    (tmp_path / "old.jpg 2").mkdir()
    for name in names[:2]:
        (tmp_path / name).touch()
    (tmp_path / "list.txt").write_text(f'"{names[0]}"{fields}\n{names[1]}{fields}\n{names[2]}{fields}\n')
    assert find_photos(tmp_path / "list.txt") == (tmp_path, names)


def test_a_list_of_pairs_is_not_taken_for_a_list_of_photos(photos):
    (photos / "pairs.txt").write_text(" ".join(NAMES))
    with pytest.raises(UserError, match="one path a line"):
        find_photos(photos / "pairs.txt")


@pytest.mark.parametrize("accent", ["\u00e9", "e\u0301"])
def test_each_part_of_a_path_is_found_however_its_accents_are_encoded(tmp_path, accent):
    on_disk, given = "cafe\u0301/mus\u00e9e/\u00e9te\u0301.jpg", f"caf{accent}/mus{accent}e/{accent}t{accent}.jpg"
    (tmp_path / on_disk).parent.mkdir(parents=True)
    (tmp_path / on_disk).touch()
    (tmp_path / "caf\u00e9").mkdir(exist_ok=True)
    (tmp_path / "list.txt").write_text(given, encoding="utf-8")
    for photos in tmp_path / "list.txt", tmp_path / given, (tmp_path / given).parent:
        assert find_photos(photos, root=tmp_path) == (tmp_path, [on_disk])


def test_photos_that_cannot_be_read_are_selected_so_that_they_get_reported(photos):
    (photos / "class_0/0.nef").touch()
    assert "class_0/0.nef" in find_photos(photos)[1]
    assert find_photos(photos / "class_0/0.nef")[1] == ["0.nef"]
