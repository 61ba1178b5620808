import random
import subprocess
import sys
import threading
import time

import pytest

from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import files_in, flipped, tar

PHOTO = random.Random(0).randbytes(100_000)
ARCHIVE = tar({"jpg/2.jpg": PHOTO})
LABELS = "gnd_roxford5k.pkl"

both_protocols = pytest.mark.parametrize("server", ["http", "ftp"], indirect=True)


@pytest.fixture
def one_archive(server, tmp_path):
    """All that is left to fetch of Holidays is `ARCHIVE`."""
    (tmp_path / "jpg1.tar.gz").write_bytes(tar({}))
    server.files["jpg2.tar.gz"] = ARCHIVE
    return server


@pytest.fixture
def one_plain_file(server, tmp_path):
    """All that is left to fetch of ROxford is its labels, which have no checksum to show a splice."""
    (tmp_path / "oxbuild_images.tgz").write_bytes(tar({}))
    server.files[LABELS] = PHOTO
    return server


@both_protocols
@pytest.mark.parametrize("date", [1e9, None])
def test_a_transfer_that_keeps_breaking_is_resumed_as_long_as_it_gets_further(one_archive, tmp_path, date):
    one_archive.cuts, one_archive.date = [10_000] * 9, date
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}
    assert one_archive.sent == len(ARCHIVE) + 9 * 1024


@both_protocols
def test_a_busy_server_is_asked_again(one_archive, tmp_path):
    one_archive.busy = 2
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}


@both_protocols
def test_a_missing_file_is_asked_for_once(one_archive):
    one_archive.files.clear()
    with pytest.raises(UserError, match="could not be fetched"):
        one_archive.download("holidays")
    assert one_archive.busy == -1  # it counts down with each connection


@both_protocols
def test_a_transfer_that_gets_no_further_is_given_up_and_a_rerun_resumes_it(one_archive, tmp_path):
    one_archive.cuts = [60_000, 0, 0, 0, 0]
    with pytest.raises(UserError, match=r"jpg2\.tar\.gz"):
        one_archive.download("holidays")
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}
    assert one_archive.sent == len(ARCHIVE) + 1024


def test_a_rerun_after_a_kill_resumes(one_archive, tmp_path):
    killed = threading.Event()
    one_archive.files["jpg2.tar.gz"] = lambda handler: (handler.send(ARCHIVE[:60_000], len(ARCHIVE)), killed.wait(30))
    one_archive.date = None
    call = (
        f"import landmark_retrieval as lr; lr.download('holidays', {str(tmp_path)!r}, mirror={one_archive.address!r})"
    )
    with subprocess.Popen([sys.executable, "-c", call]) as process:
        while process.poll() is None and 60_000 not in [path.stat().st_size for path in tmp_path.glob(".*/jpg2*/*/*")]:
            time.sleep(0.02)
        process.kill()
    killed.set()
    one_archive.files["jpg2.tar.gz"] = ARCHIVE
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}
    assert one_archive.sent == len(ARCHIVE) - 60_000 + 1024


@both_protocols
@pytest.mark.parametrize("resuming", ["absent", "pretended"])
def test_a_server_that_cannot_resume_sends_the_file_again(one_plain_file, tmp_path, resuming):
    one_plain_file.cuts, one_plain_file.resuming = [60_000], resuming
    one_plain_file.download("roxford5k")
    assert (tmp_path / LABELS).read_bytes() == PHOTO


@both_protocols
def test_a_server_that_cannot_resume_and_always_breaks_is_given_up(one_archive):
    one_archive.cuts, one_archive.resuming = [60_000] * 100, "absent"
    with pytest.raises(UserError, match="broke off"):
        one_archive.download("holidays")
    assert len(one_archive.asked) < 12


@pytest.mark.parametrize(
    ("server", "before", "after", "changed"),
    [
        *[
            (scheme, *case)
            for scheme in ("http", "ftp")
            for case in [
                ({}, {"date": 2e9}, flipped(PHOTO)),
                ({"date": None}, {}, flipped(PHOTO)),
                ({}, {}, flipped(PHOTO) + b"longer"),
                ({}, {}, PHOTO[::-1]),
                ({}, {}, flipped(PHOTO)[: 60_000 - 1024]),
                ({}, {}, b"short"),
            ]
        ],
        ("http", {"etag": '"1"'}, {"etag": '"2"'}, flipped(PHOTO)),
    ],
    indirect=["server"],
    ids=lambda value: len(value) if isinstance(value, bytes) else str(value),
)
def test_a_file_that_changes_between_two_tries_is_not_spliced(one_plain_file, tmp_path, before, after, changed):
    vars(one_plain_file).update(before, cuts=[60_000])
    one_plain_file.after_cut = lambda: vars(one_plain_file).update(after, files={LABELS: changed})
    one_plain_file.download("roxford5k")
    assert (tmp_path / LABELS).read_bytes() == changed


def test_a_change_that_only_the_checksum_shows_has_the_archive_fetched_again(one_archive, tmp_path):
    one_archive.files["jpg2.tar.gz"], one_archive.cuts = flipped(ARCHIVE), [60_000]
    one_archive.after_cut = lambda: one_archive.files.update({"jpg2.tar.gz": ARCHIVE})
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}


def test_another_address_does_not_continue_the_partial_file(one_plain_file, tmp_path):
    one_plain_file.cuts = [60_000, 0, 0, 0, 0]
    with pytest.raises(UserError):
        one_plain_file.download("roxford5k")
    one_plain_file.files[f"other/{LABELS}"] = flipped(PHOTO)
    one_plain_file.download("roxford5k", mirror=f"{one_plain_file.address}/other")
    assert (tmp_path / LABELS).read_bytes() == flipped(PHOTO)


def test_a_redirect_is_followed_and_resumed(one_archive, tmp_path):
    one_archive.files, one_archive.cuts = {"jpg2.tar.gz": "/moved", "moved": ARCHIVE}, [60_000]
    one_archive.download("holidays")
    assert files_in(tmp_path / "jpg") == {"2.jpg": PHOTO}
    assert one_archive.sent == len(ARCHIVE) + 1024
