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
