import json

import pytest

from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import files_in, tar

ORIGINAL = {f"paris_{n}.tgz": tar({f"paris/{n}.jpg": b"original"}) for n in (1, 2)}
BLURRED = {f"paris_{n}-v1.tgz": tar({f"paris/{n}.jpg": b"blurred!"}) for n in (1, 2)}


@pytest.fixture
def paris(server):
    server.files = {**ORIGINAL, **BLURRED, "gnd_rparis6k.pkl": b"labels"}
    return server


def assert_takes(edition, server, folder):
    assert server.download("rparis6k").edition.name == edition
    content = {"original": b"original", "blurred": b"blurred!"}[edition]
    assert files_in(folder / "paris") == {"1.jpg": content, "2.jpg": content}
    assert files_in(folder / ".downloads") == {}


def test_the_originals_are_preferred(paris, tmp_path):
    assert_takes("original", paris, tmp_path)
    assert not BLURRED.keys() & paris.asked


def test_half_of_the_originals_is_not_taken(paris, tmp_path, capsys):
    del paris.files["paris_2.tgz"]
    assert_takes("blurred", paris, tmp_path)
    assert "Trying the photos with blurred faces" in capsys.readouterr().err


def test_half_of_each_edition_gives_no_photos(paris, tmp_path):
    del paris.files["paris_2.tgz"], paris.files["paris_1-v1.tgz"]
    with pytest.raises(UserError, match=r"(?s)paris_2\.tgz could not.*paris_1-v1\.tgz could not"):
        paris.download("rparis6k")
    assert files_in(tmp_path, hidden=False) == {"gnd_rparis6k.pkl": b"labels"}


def test_a_folder_that_cannot_be_written_is_no_reason_to_take_the_blurred_photos(paris, tmp_path):
    (tmp_path / ".downloads").mkdir()
    (tmp_path / ".downloads/paris_1.tgz").touch()
    with pytest.raises(UserError, match=r"Cannot save paris_1\.tgz"):
        paris.download("rparis6k")
    assert not BLURRED.keys() & paris.asked


def test_a_redirect_to_the_blurred_photos_does_not_pass_for_the_originals(paris, tmp_path):
    paris.files |= {"paris_1.tgz": "/paris_1-v1.tgz", "paris_2.tgz": "/paris_2-v1.tgz"}
    assert_takes("blurred", paris, tmp_path)


def test_a_copy_of_one_archive_decides_the_edition_of_the_other(paris, tmp_path):
    (tmp_path / "paris_1-v1.tgz").write_bytes(BLURRED["paris_1-v1.tgz"])
    assert_takes("blurred", paris, tmp_path)
    assert sorted(paris.asked) == ["gnd_rparis6k.pkl", "paris_2-v1.tgz"]


def test_whole_copies_of_an_edition_come_before_part_of_a_better_one(paris, tmp_path):
    for name in ["paris_1.tgz", *BLURRED]:
        (tmp_path / name).write_bytes(paris.files[name])
    assert_takes("blurred", paris, tmp_path)
    assert paris.asked == ["gnd_rparis6k.pkl"]


def test_a_folder_of_release_0_2_is_not_fetched_again_and_is_mended_in_its_own_edition(paris, tmp_path, capsys):
    (tmp_path / "paris").mkdir()
    (tmp_path / "gnd_rparis6k.pkl").write_bytes(b"labels")
    for n in 1, 2:
        (tmp_path / f"paris/{n}.jpg").write_bytes(b"blurred!")
        (work := tmp_path / f".downloads/paris_{n}-v1.tgz").mkdir(parents=True)
        receipt = {"format": "landmark-retrieval download receipt", "version": 1, "whole": True}
        (work / "receipt.json").write_text(json.dumps({**receipt, "sizes": {f"paris/{n}.jpg": 8}}))
    assert_takes("blurred", paris, tmp_path)
    assert paris.asked == []

    (tmp_path / "paris/2.jpg").unlink()
    (tmp_path / "paris_2.tgz").write_bytes(ORIGINAL["paris_2.tgz"])
    assert_takes("blurred", paris, tmp_path)
    assert paris.asked == ["paris_2-v1.tgz"]
    assert "another edition needs a new folder" in capsys.readouterr().err


def test_a_folder_emptied_of_its_photos_can_change_edition(paris, tmp_path):
    assert_takes("original", paris, tmp_path)
    for photo in tmp_path.glob("paris/*"):
        photo.unlink()
    for name in BLURRED:
        (tmp_path / name).write_bytes(BLURRED[name])
    assert_takes("blurred", paris, tmp_path)
    assert_takes("blurred", paris, tmp_path)


def test_photos_unpacked_by_hand_are_completed_in_their_edition(paris, tmp_path):
    (tmp_path / "paris").mkdir()
    (tmp_path / "paris/1.jpg").write_bytes(b"blurred!")
    assert_takes("blurred", paris, tmp_path)
