import shutil

import numpy as np
import pytest

from landmark_retrieval import evaluate


@pytest.mark.parametrize("copy", [shutil.copy, lambda old, new: new.symlink_to(old)], ids=["copy", "link"])
def test_a_photo_under_two_labels_is_named_and_never_counted_as_wrong(copy, tmp_path):
    names = "a/0", "a/1", "b/0", "b/1", "c/0", "c/1"
    for number, name in enumerate(names):  # of one length and with one ending
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.jpg").write_bytes(bytes([number]) + bytes(500))
    rows = [[1, 0, 0], [1, 0.1, 0], [0, 1, 0], [0.1, 1, 0], [0, 0, 1], [0, 0.1, 1]]
    np.save(tmp_path / "rows.npy", rows)
    assert not evaluate("folder", tmp_path, descriptors=tmp_path / "rows.npy").results[0].notes
    copy(tmp_path / "a/0.jpg", tmp_path / "c/2.jpg")
    np.save(tmp_path / "rows.npy", [*rows, rows[0]])

    result = evaluate("folder", tmp_path, descriptors=tmp_path / "rows.npy").results[0]

    assert [score.ap for score in result.per_query[:4]] == [100] * 4
    assert "The same photo is under two labels: a/0.jpg = c/2.jpg." in result.notes[0]
