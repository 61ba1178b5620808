import numpy as np
import pytest

from landmark_retrieval import UserError
from landmark_retrieval.live import exact_scan
from landmark_retrieval.store.catalogue import RECORD, Catalogue
from landmark_retrieval.store.commit import commit
from landmark_retrieval.store.manifest import Manifest
from landmark_retrieval.store.reader import Store, open_store
from landmark_retrieval.store.shards import row_checksums


@pytest.mark.parametrize("piece_values", [28, 10**6])
def test_shuffled_shards_with_gaps_rank_as_a_full_sort_does_and_damage_is_refused(tmp_path, monkeypatch, piece_values):
    monkeypatch.setattr(exact_scan, "_PIECE_VALUES", piece_values)
    rng, records = np.random.default_rng(0), np.zeros(55, RECORD)
    values, chosen = rng.integers(-2, 3, (60, 4)).astype("<f4"), rng.permutation(60)[:55]  # small integers, for ties
    (records["shard"], records["row"]), records["row_checksum"] = np.divmod(chosen, 20), row_checksums(values[chosen])
    records["serial"], files = -1, [tmp_path / f"data/{number}.f32" for number in range(3)]
    (tmp_path / "data").mkdir()
    for file, part in zip(files, np.split(values, 3), strict=True):
        part.tofile(file)
    catalogue = Catalogue([f"{at:02}" for at in range(55)], records, [file.name for file in files])
    commit(Store(tmp_path, Manifest(4, "/", as_stored=False)), catalogue, tmp_path)
    scan, true = exact_scan.ExactScan(open_store(tmp_path)), values[:3] @ values[chosen].T
    for k in 1, 7, 99:
        scores, rows = scan.search(values[:3], k)
        np.testing.assert_array_equal(rows, np.argsort(-true, kind="stable")[:, :k])
        np.testing.assert_array_equal(scores, -np.sort(-true)[:, :k])
    with files[1].open("r+b") as file:
        file.write(bytes(200))
    with pytest.raises(UserError, match="damaged"):
        scan.search(values[:3], 1)
