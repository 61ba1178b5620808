import stat
import zipfile

import pytest

from landmark_retrieval.data.downloads import archives
from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import PAGE, files_in, flipped, tar, zipped

OXFORD, PARIS = {"all_souls_000001.jpg": b"oxford"}, {"paris/louvre/paris_louvre_000002.jpg": b"paris"}
MORE_PARIS = {"paris/general/paris_general_000003.jpg": b"more"}
OXBUILDINGS = zipped({"oxbuild_images.tgz": tar(OXFORD), "paris_1.tgz": tar(PARIS), "in/paris_2.tgz": tar(MORE_PARIS)})
ROXFORDPARIS = {
    "roxford5k/gnd_roxford5k.pkl": b"oxford labels",
    "roxford5k/jpg/all_souls_000001.jpg": b"oxford",
    "rparis6k/gnd_rparis6k.pkl": b"paris labels",
    "rparis6k/jpg/paris_louvre_000002.jpg": b"paris",
    "__MACOSX/rparis6k/jpg/._paris_louvre_000002.jpg": b"",
}


def put(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return files


@pytest.mark.parametrize(
    ("name", "content", "edition"),
    [
        ("oxbuild_images.tgz", tar(OXFORD), "original"),
        ("oxbuild_images-v1.tgz", tar(OXFORD), "blurred"),
        ("oxbuild_images-v1 (1).tar.gz", tar(OXFORD), "blurred"),
        ("oxbuild_images.tar(2).gz", tar(OXFORD), "original"),
        ("oxbuild_images-1.tar", tar(OXFORD, "w"), "original"),
        ("oxbuild_images.tgz.1", tar(OXFORD), "original"),
        ("oxbuild_images.tgz.zip", zipped({"oxbuild_images.tgz": tar(OXFORD)}), "original"),
        ("oxbuildings.zip", OXBUILDINGS, "original"),
        ("archive (1).zip", OXBUILDINGS, "original"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_copy_is_taken_under_any_of_its_names_without_the_network(server, tmp_path, name, content, edition):
    copies = put(tmp_path, {name: content, "gnd_roxford5k (1).pkl": b"labels"})
    assert server.download("roxford5k").edition.name == edition
    assert files_in(tmp_path) == {**copies, **OXFORD, "gnd_roxford5k.pkl": b"labels"}
    assert server.asked == []


def test_only_what_the_zip_lacks_is_fetched(server, tmp_path):
    copies = put(tmp_path, {"archive.zip": OXBUILDINGS})
    server.files["paris_120310.tgz"] = tar({"louvre_1_query.txt": b"query"})
    server.download("paris6k")
    assert files_in(tmp_path) == {**copies, **PARIS, **MORE_PARIS, "louvre_1_query.txt": b"query"}
    assert server.asked == ["paris_120310.tgz"]


@pytest.mark.parametrize("name", ["roxfordparis.zip", "archive.zip"])
def test_loose_photos_are_laid_out_as_the_publisher_does_a_city_at_a_time(server, tmp_path, name):
    expected = put(tmp_path, {name: zipped(ROXFORDPARIS)}) | PARIS | {"gnd_rparis6k.pkl": b"paris labels"}
    assert server.download("rparis6k").edition.name == "kaggle"
    assert files_in(tmp_path) == expected
    server.download("roxford5k")
    assert files_in(tmp_path) == expected | OXFORD | {"gnd_roxford5k.pkl": b"oxford labels"}

    (tmp_path / name).unlink()
    assert server.download("roxford5k").fetched == 0
    assert server.asked == []


def test_missing_photos_of_a_zip_are_not_replaced_from_another_edition(server, tmp_path):
    put(tmp_path, {"archive.zip": zipped(ROXFORDPARIS | {"roxford5k/jpg/keble_000004.jpg": b"keble"})})
    server.download("roxford5k")
    (tmp_path / "archive.zip").unlink()
    (tmp_path / "keble_000004.jpg").unlink()
    with pytest.raises(UserError, match=r"archive\.zip\) back in"):
        server.download("roxford5k")
    assert server.asked == []


def test_other_zips_are_not_taken_for_the_benchmark(server, tmp_path):
    copies = put(tmp_path, {"archive.zip": zipped({"frame_000001.jpg": b"x"}), "mine.zip": zipped(OXFORD)})
    server.files = {"oxbuild_images.tgz": tar({"a.jpg": b"a"}), "gnd_roxford5k.pkl": b"labels"}
    server.download("roxford5k")
    assert files_in(tmp_path) == {**copies, "a.jpg": b"a", "gnd_roxford5k.pkl": b"labels"}


@pytest.mark.parametrize("bad", ["jpg2.tar.gz", "jpg2 (1).tar.gz"])
def test_a_broken_first_download_does_not_hide_a_good_second_one(holidays, tmp_path, bad):
    good = holidays.files["jpg2.tar.gz"]
    put(tmp_path, {"jpg2.tar.gz": good, "jpg2 (1).tar.gz": good, bad: good[:50]})
    holidays.download("holidays")
    assert files_in(tmp_path / "jpg") == {"1.jpg": b"one", "2.jpg": b"two"}
    assert holidays.asked == ["jpg1.tar.gz"]


LINK = zipfile.ZipInfo("keble_000004.jpg")
LINK.external_attr = stat.S_IFLNK << 16
BAD_ZIPS = {
    "not a zip archive": PAGE,
    "cut short": zipped(ROXFORDPARIS)[:-30],
    "is damaged": flipped(zipped({**OXFORD, "keble_000004.jpg": bytes(5000)})),
    "'../escaped' is outside": zipped({**OXFORD, "../escaped": b"x"}),
    "'/escaped' is outside": zipped({**OXFORD, "/escaped": b"x"}),
    "is a link": zipped({**OXFORD, LINK: b"elsewhere"}),
    "more than the limit of 20,000 bytes": zipped({**OXFORD, "keble_000004.jpg": bytes(30_000)}),
    "or 5 files": zipped({**OXFORD, **dict.fromkeys("abcde", b"")}),
    "two different files": zipped({**OXFORD, "again/all_souls_000001.jpg": b"other"}),
    "outside the destination": zipped({"oxbuild_images.tgz": tar({"../escaped": b"x"})}),
}


@pytest.mark.parametrize("cause", BAD_ZIPS)
def test_a_bad_zip_is_named_once_and_nothing_of_it_is_used(server, tmp_path, monkeypatch, cause):
    monkeypatch.setattr(archives, "MAX_BYTES", 20_000)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 5)
    copies = put(tmp_path, {"archive.zip": BAD_ZIPS[cause], "gnd_roxford5k.pkl": b"labels"})
    with pytest.raises(UserError, match=cause) as error:
        server.download("roxford5k")
    assert str(error.value).count(str(tmp_path / "archive.zip")) == 1
    assert (files_in(tmp_path), server.asked) == (copies, [])
