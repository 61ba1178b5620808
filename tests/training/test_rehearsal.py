import numpy as np
from PIL import Image

from landmark_retrieval import recipe
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.training.pools import ClassPools
from landmark_retrieval.training.rehearsal import RehearsingPools


def test_close_ups_are_classes_of_their_own_cut_from_training_photos_alone(tmp_path):
    for label in range(10):  # a class is a shade of grey
        (tmp_path / "data" / str(label)).mkdir(parents=True)
        for name in "ab":
            Image.new("L", (40, 30), 20 * label).save(tmp_path / "data" / str(label) / f"{name}.png")
    (tmp_path / "data" / "3" / "a.png").write_bytes(b"broken")
    config = recipe("paper", {"mining.close_ups": 12})
    plain = ClassPools(read_labelled(tmp_path / "data"), config)
    pools = RehearsingPools(plain, config, tmp_path / "close-ups")
    pools.prepare()

    pool = pools.draw(0)
    labels, is_given = pools.labels(pool, 0), pool < 20
    assert sorted(pool[is_given]) == sorted(plain.draw(0)) and (labels[is_given] == pool[is_given] // 2).all()
    assert np.unique(labels[~is_given], return_counts=True)[1].tolist() == [3] * 12 and labels[~is_given].min() >= 10
    assert np.count_nonzero(np.diff(labels)) == 8 + 12 - 1
    shades = {round(np.median(Image.open(path)) / 20) for path in (tmp_path / "close-ups").iterdir()}
    assert shades == {int(name) for name in plain.record()["classes"]}
