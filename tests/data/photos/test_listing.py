import os

import pytest

from landmark_retrieval import UserError
from landmark_retrieval.data.photos.listing import list_photos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_photos_are_found_at_any_depth_and_other_files_are_not(tmp_path):
    odd = os.fsdecode(b"caf\xe9.jpg")
    touch(tmp_path, "b/z.JPG", "a b/é.heic", odd, "notes.txt", "._z.jpg", ".trash/old.jpg")
    assert list_photos(tmp_path) == ["a b/é.heic", "b/z.JPG", odd]


def test_links_are_followed_but_no_folder_is_listed_twice(tmp_path):
    touch(tmp_path, "root/z/real/1.jpg", "elsewhere/2.jpg")
    root = tmp_path / "root"
    for name, target in {"alias": "z/real", "z/real/loop": root, "out": "../elsewhere", "self": "self"}.items():
        (root / name).symlink_to(target)
    assert list_photos(root) == ["out/2.jpg", "z/real/1.jpg"]


def test_a_missing_folder_is_an_error_and_not_an_empty_list(tmp_path):
    with pytest.raises(UserError, match="absent"):
        list_photos(tmp_path / "absent")
