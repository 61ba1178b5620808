import contextlib
import hashlib
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from landmark_retrieval.data.downloads import archives
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.errors import UserError
from tests.data.downloads.publishing import PAGE, files_in, flipped, tar


def photo(shard, number):
    return f"{shard}/0/0/{shard}{number:015}.jpg"


def publish_shard(server, folder, shard):
    content = tar({photo(shard, number): b"photo" for number in range(3)}, "w")
    server.files[f"{folder}/images_00{shard}.tar"] = content
    line = f"{hashlib.md5(content).hexdigest()}  images_00{shard}.tar\n"
    server.files[f"md5sum/{folder}/md5.images_00{shard}.txt"] = line.encode()


@pytest.fixture
def gldv2(server):
    """Four shards of three photos. Photos 0 and 1 of each are clean, in the class of their number."""
    for shard in range(4):
        publish_shard(server, "train", shard)
    clean = [f"{n},{' '.join(f'{shard}{n:015}' for shard in range(4))}" for n in range(2)]
    full = [f"{shard}{n:015},u,{n}" for shard in range(4) for n in range(3)]
    server.files["metadata/train_clean.csv"] = "\n".join(["landmark_id,images", *clean]).encode()
    server.files["metadata/train.csv"] = "\n".join(["id,url,landmark_id", *full]).encode()
    server.files["metadata/train_label_to_category.csv"] = b"landmark_id,category\n0,A\n1,B\n2,C\n"
    return server


@pytest.mark.parametrize(
    ("name", "archived", "plain"),
    [
        ("oxford5k", ["oxbuild_images-v1.tgz", "gt_files_170407.tgz"], []),
        ("paris6k", ["paris_1-v1.tgz", "paris_2-v1.tgz", "paris_120310.tgz"], []),
        ("holidays", ["jpg1.tar.gz", "jpg2.tar.gz"], []),
        ("roxford5k", ["oxbuild_images-v1.tgz"], ["gnd_roxford5k.pkl"]),
        ("rparis6k", ["paris_1-v1.tgz", "paris_2-v1.tgz"], ["gnd_rparis6k.pkl"]),
    ],
)
def test_a_benchmark_is_unpacked_as_it_comes_and_its_archives_go(server, tmp_path, name, archived, plain):
    server.files = {file: tar({f"in/{file}.jpg": b"x"}) for file in archived} | dict.fromkeys(plain, b"x")
    assert server.download(name).fetched == len(archived + plain)
    assert files_in(tmp_path) == dict.fromkeys([f"in/{file}.jpg" for file in archived] + plain, b"x")


def test_a_rerun_fetches_only_what_is_missing(holidays, tmp_path):
    holidays.download("holidays")
    holidays.asked.clear()
    assert holidays.download("holidays").unchanged == 2
    assert holidays.asked == []
    (tmp_path / "jpg/2.jpg").unlink()
    result = holidays.download("holidays")
    assert holidays.asked == ["jpg2.tar.gz"]
    assert files_in(tmp_path) == {"jpg/1.jpg": b"one", "jpg/2.jpg": b"two"}
    assert (result.fetched, result.unchanged) == (1, 1)


NOISE = tar({"jpg/2.jpg": random.Random(0).randbytes(50_000)})
BAD_REPLIES = {
    "404": None,
    "is a web page": PAGE,
    "is empty": b"",
    "broke off": lambda handler: handler.send(NOISE[:100], len(NOISE)),
    "not a tar archive": b"Not found",
    "cut short": NOISE[:-4],
    "is damaged": flipped(NOISE),
    "damaged, cut short": tar({"jpg/2.jpg": b"two", "jpg/3.jpg": b"three"}, "w")[:1100],
    "outside the destination": tar({"jpg/2.jpg": b"two", "../escaped": b"x"}),
    "is a link": tar({"jpg/2.jpg": "1.jpg"}),
}


@pytest.mark.parametrize("cause", BAD_REPLIES)
def test_a_bad_reply_is_not_used_and_the_error_says_where_a_copy_goes(holidays, tmp_path, cause):
    good, holidays.files["jpg2.tar.gz"] = holidays.files["jpg2.tar.gz"], BAD_REPLIES[cause]
    with pytest.raises(UserError, match=cause) as error:
        holidays.download("holidays")
    assert files_in(tmp_path, hidden=cause != "broke off") == {"jpg/1.jpg": b"one"}
    assert f"put it at {tmp_path / 'jpg2.tar.gz'}" in str(error.value)
    (tmp_path / "jpg2.tar.gz").write_bytes(good)
    holidays.download("holidays")
    assert files_in(tmp_path) == {"jpg/1.jpg": b"one", "jpg/2.jpg": b"two", "jpg2.tar.gz": good}


def test_a_web_page_is_not_saved_as_ground_truth(server, tmp_path):
    server.files = {"oxbuild_images-v1.tgz": tar({}), "gnd_roxford5k.pkl": PAGE}
    with pytest.raises(UserError, match=r"gnd_roxford5k\.pkl is a web page"):
        server.download("roxford5k")
    assert files_in(tmp_path) == {}


def test_a_bad_copy_fetched_by_hand_is_named_and_kept(holidays, tmp_path):
    (tmp_path / "jpg2.tar.gz").write_bytes(PAGE)
    with pytest.raises(UserError, match=r"is a web page.*Replace it"):
        holidays.download("holidays")
    assert (tmp_path / "jpg2.tar.gz").read_bytes() == PAGE


def test_a_users_file_is_never_overwritten_and_the_archive_waits_for_the_rerun(holidays, tmp_path):
    (tmp_path / "jpg").mkdir()
    (tmp_path / "jpg/2.jpg").write_bytes(b"own")
    with pytest.raises(UserError, match=r"same names: jpg/2\.jpg"):
        holidays.download("holidays")
    (tmp_path / "jpg/2.jpg").rename(tmp_path / "mine.jpg")
    holidays.download("holidays")
    assert files_in(tmp_path) == {"jpg/1.jpg": b"one", "jpg/2.jpg": b"two", "mine.jpg": b"own"}
    assert holidays.asked.count("jpg2.tar.gz") == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"zeros": bytes(30_000)}, "unpacks to more than the limit"),
        (dict.fromkeys("abcd", b""), "unpacks to more than the limit"),
        ({"noise": random.Random(0).randbytes(30_000)}, "larger than the limit"),
    ],
)
def test_an_archive_beyond_the_limits_is_refused(holidays, tmp_path, monkeypatch, files, cause):
    monkeypatch.setattr(archives, "MAX_BYTES", 20_000)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    holidays.files["jpg2.tar.gz"] = tar(files)
    with pytest.raises(UserError, match=cause):
        holidays.download("holidays")
    assert files_in(tmp_path) == {"jpg/1.jpg": b"one"}


def test_what_a_killed_run_left_is_not_trusted(holidays, tmp_path):
    work = tmp_path / ".downloads/jpg2.tar.gz"
    (work / "unpacked").mkdir(parents=True)
    (work / "unpacked/half.jpg").write_bytes(b"ha")
    (work / "fetched").write_bytes(NOISE[:100])
    holidays.download("holidays")
    assert files_in(tmp_path) == {"jpg/1.jpg": b"one", "jpg/2.jpg": b"two"}


def test_ctrl_c_stops_the_transfer_and_starts_no_other(holidays, tmp_path):
    def endless(handler):
        handler.send(b"x", 2**30)
        time.sleep(0.2)  # lets the main thread finish starting its workers
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        with contextlib.suppress(ConnectionError):
            while True:
                handler.wfile.write(bytes(2**16))
                time.sleep(0.005)

    holidays.files["jpg1.tar.gz"] = endless
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        holidays.download("holidays", workers=1)
    signal.signal(signal.SIGINT, previous)
    assert holidays.asked == ["jpg1.tar.gz"]
    assert [path.name for path in tmp_path.iterdir()] == [".downloads"]


def test_a_range_of_shards_keeps_the_clean_photos_and_can_be_trained_on(gldv2, tmp_path):
    gldv2.download("gldv2", shards="0,2-3")
    assert set(files_in(tmp_path / "train")) == {photo(shard, n) for shard in (0, 2, 3) for n in (0, 1)}
    labelled = read_labelled(tmp_path)
    assert (len(labelled), labelled.classes, labelled.overlap_removed) == (6, ("0", "1"), True)


def test_the_full_set_adds_to_the_clean_one_and_then_covers_it(gldv2, tmp_path):
    gldv2.download("gldv2", shards="0-1")
    gldv2.download("gldv2", shards="0-1", clean=False)
    assert len(read_labelled(tmp_path, clean=False)) == 6
    assert gldv2.download("gldv2", shards="0-1").fetched == 0


def test_a_shard_that_fails_its_checksum_is_not_unpacked(gldv2, tmp_path):
    gldv2.files["train/images_001.tar"] = gldv2.files["train/images_001.tar"].replace(b"photo", b"phot0")
    with pytest.raises(UserError, match=r"images_001\.tar does not match its published MD5"):
        gldv2.download("gldv2", shards="0-1")
    assert set(files_in(tmp_path / "train")) == {photo(0, 0), photo(0, 1)}
    publish_shard(gldv2, "train", 1)
    assert gldv2.download("gldv2", shards="0-1").fetched == 1


def test_a_shard_is_not_fetched_without_its_checksum(gldv2):
    del gldv2.files["md5sum/train/md5.images_000.txt"]
    with pytest.raises(UserError, match=r"put it at .*md5\.images_000\.txt"):
        gldv2.download("gldv2", shards="0")
    assert "train/images_000.tar" not in gldv2.asked


def test_shards_are_fetched_at_the_same_time(gldv2):
    together = threading.Barrier(3, timeout=10)

    def once_all_ask(content):
        return lambda handler: (together.wait(), handler.send(content, len(content)))

    for name in [f"train/images_00{shard}.tar" for shard in range(3)]:
        gldv2.files[name] = once_all_ask(gldv2.files[name])
    assert gldv2.download("gldv2", shards="0-2", workers=3).fetched == 5


def test_two_runs_in_one_folder_fetch_each_file_once(gldv2):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda shards: gldv2.download("gldv2", shards=shards), ["0-2", "1-3"]))
    assert sum(run.fetched for run in runs) == 6
    assert len(gldv2.asked) == len(set(gldv2.asked))


def test_the_retrieval_split_brings_index_test_and_solution(server, tmp_path):
    lists = ["metadata/index.csv", "metadata/test.csv", "ground_truth/retrieval_solution_v2.1.csv"]
    server.files = dict.fromkeys(lists, b"id\n")
    publish_shard(server, "index", 1)
    publish_shard(server, "test", 1)
    server.download("gldv2", split="retrieval", shards="1")
    photos = [f"{folder}/{photo(1, n)}" for folder in ("index", "test") for n in range(3)]
    assert {name for name in files_in(tmp_path) if "md5" not in name} == {*lists, *photos}


def test_a_file_without_a_length_is_held_to_the_limit(holidays, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 20_000)
    holidays.files["jpg2.tar.gz"] = lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + NOISE)
    with pytest.raises(UserError, match="larger than the limit"):
        holidays.download("holidays")
