import os

import numpy as np

from landmark_retrieval.models import provenance
from landmark_retrieval.training.photo_ledger import PhotoLedger


def test_only_entered_photos_with_a_new_stamp_are_read_again(tmp_path, monkeypatch):
    for photo in range(4):
        (tmp_path / str(photo)).write_text("old")
    first, second = (PhotoLedger(1_600_000, lambda photo: tmp_path / str(photo)) for _ in range(2))
    first.enter(np.array([2, 0, 1, 2]))
    first.save(tmp_path / "ledger")
    second.load(tmp_path / "ledger")
    (tmp_path / "2").write_text("other")
    (tmp_path / "3").write_text("other")
    os.utime(tmp_path / "1", (0, 0))
    read, content_hash = [], provenance.content_hash
    monkeypatch.setattr(provenance, "content_hash", lambda path: read.append(path.name) or content_hash(path))
    assert second.changed()["photo"].tolist() == [2]
    assert sorted(read) == ["1", "2"]
