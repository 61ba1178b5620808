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


def test_thumbnails_and_recycle_bins_are_passed_over(tmp_path):
    photos = ["Cache/1.jpg", "My.photoslibrary/originals/A/1.jpg", "a/1.jpg", "recycled/1.jpg", "thumbnails/1.jpg"]
    others = ["a/@eaDir/1.jpg", "#recycle", "@Recycle", "$RECYCLE.BIN/S-1", "__MACOSX/a", "Cat Previews.lrdata/0"]
    others += ["My.photoslibrary/resources/derivatives", "a/CaptureOne/Cache/Thumbnails", "System Volume Information"]
    touch(tmp_path, *photos, *(f"{folder}/thumb.jpg" for folder in others))
    assert list_photos(tmp_path) == photos
    assert list_photos(tmp_path / "#recycle") == ["thumb.jpg"]


def test_a_format_that_cannot_be_read_is_listed_or_named_in_a_remark(tmp_path, capsys):
    touch(tmp_path, "1.CR2", "1.jpg", "2.jxl")
    assert list_photos(tmp_path, any_format=True) == ["1.CR2", "1.jpg", "2.jxl"]
    assert list_photos(tmp_path) == ["1.jpg"]
    assert "2 photos in formats that are not supported (JPEG XL, camera RAW): 1.CR2, 2.jxl" in capsys.readouterr().err
