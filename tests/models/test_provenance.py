import hashlib
import shutil

import numpy as np

from landmark_retrieval.models.provenance import content_hash, pack_hashes, trained_on


def test_photos_are_known_by_content_in_this_run_and_earlier_ones(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    assert content_hash(tmp_path / "a") == int(hashlib.sha256(b"a").hexdigest()[:16], 16)
    first, second = (pack_hashes(np.array([content_hash(tmp_path / name), 0], np.uint64)) for name in "ab")
    history = {"train": {"photo_hashes": second, "earlier": {"photo_hashes": first, "earlier": {"steps": 1}}}}
    shutil.move(tmp_path / "a", tmp_path / "renamed")
    assert trained_on(history, (tmp_path / name for name in ("renamed", "b", "c", "absent"))) == [1, 1, 0, 0]
    assert trained_on({}, [tmp_path / "b"]) == [False]


def test_the_record_of_very_many_photos_is_bounded_and_ignores_their_order():
    hashes = np.random.default_rng(0).integers(1, 2**64, 200_000, np.uint64)
    assert len(pack_hashes(hashes)) < 220_000
    assert pack_hashes(hashes) == pack_hashes(hashes[::-1])
