import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from landmark_retrieval import UserError, extract, open_store, save
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store import shards
from landmark_retrieval.store.catalogue import RECORD
from landmark_retrieval.store.manifest import Manifest
from landmark_retrieval.store.writer import update_store


def test_a_store_of_format_1_written_from_its_documentation_opens(tmp_path):
    (tmp_path / "data").mkdir()
    np.array([[9, 9], [0, 1]], "<f4").tofile(tmp_path / "data/a.f32")
    np.array([[1, 0]], "<f4").tofile(tmp_path / "data/b.f32")
    fields = [("shard", "<i4"), ("row", "<i8"), ("size", "<i4", 2), ("stamp", "<i8", 3), ("checksum", "<i8")]
    rows = [(1, 0, (4, 3), (1, 2, 3), 7, "int8"), (0, 1, (6, 5), (1, 2, 3), 8, "float32")]
    names = np.frombuffer("a/b.jpg\0é.png".encode(), np.uint8)
    np.savez(tmp_path / "data/c.npz", names=names, records=np.array(rows, [*fields, ("precision", "S8")]))
    manifest = {"format": "landmark-retrieval store", "version": 1, "dim": 2, "root": "/photos", "as_stored": False}
    manifest |= {"model": None, "revision": "r", "catalogue": "c.npz", "shards": ["a.f32", "b.f32"]}
    (tmp_path / "store.json").write_text(json.dumps(manifest))
    store = open_store(tmp_path)
    assert (store.names, store.sizes.tolist()) == (["a/b.jpg", "é.png"], [[4, 3], [6, 5]])
    assert (np.asarray(store.descriptors).tolist(), store.turns.tolist()) == ([[1, 0], [0, 1]], [0, 0])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 59), min_size=1, unique=True), st.booleans(), st.data())
def test_rows_index_like_the_array_that_they_stand_for(tmp_path_factory, chosen, in_order, data):
    folder, values = tmp_path_factory.mktemp("shards"), np.arange(180, dtype="<f4").reshape(60, 3)
    values[:30].tofile(folder / "0"), values[30:].tofile(folder / "1")
    chosen = sorted(chosen) if in_order else chosen
    expected = values[chosen]
    checksums = np.array([xxh3_64_intdigest(row.tobytes()) for row in expected], np.uint64)
    records = np.zeros(len(chosen), RECORD)
    (records["shard"], records["row"]), records["row_checksum"] = np.divmod(chosen, 30), checksums
    rows = shards.Rows(shards.Shards([folder / "0", folder / "1"], 3, [records]), records)
    part, some = data.draw(st.slices(len(chosen))), data.draw(st.lists(st.integers(-len(chosen), len(chosen) - 1)))
    indices = [part, slice(part.start, part.stop), np.array(some, int), -1, (part, 1), (0, 2), expected[:, 0] > 50]
    for chosen_rows in [*indices, np.zeros((2, 2), int)]:
        np.testing.assert_array_equal(rows[chosen_rows], expected[chosen_rows], strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_BLOCK_BYTES", 20 * 12)
        blocks = list(rows.blocks())
    assert max(map(len, blocks)) <= 20
    np.testing.assert_array_equal(np.vstack(blocks), expected)


def test_a_moved_store_is_read_and_brought_up_to_date_without_torch(path, photos, tmp_path):
    moved = shutil.move(path, tmp_path / "moved")
    code = (
        "import sys, landmark_retrieval as lr; from landmark_retrieval.ranking.exact_search import top_k;"
        "store = lr.open_store(sys.argv[1]); print(top_k(store.descriptors[5:6], store.blocks(), 1)[1].item(),"
        "lr.extract(sys.argv[2], out=sys.argv[1], model=sys.argv[1]).unchanged,"
        " {'torch', 'faiss', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, moved, photos], text=True) == "5 24 set()\n"


@pytest.mark.parametrize("inside", [".", "model"])
def test_no_model_is_saved_over_that_of_a_store(path, describer, inside):
    with pytest.raises(UserError, match="belongs to a store"):
        save(describer.model, path / inside)


def test_a_newer_format_is_named_as_such_and_is_not_repaired(path, photos):
    (path / "store.json").write_text((path / "store.json").read_text().replace('"version": 3', '"version": 4'))
    for use in (lambda: open_store(path), lambda: extract(photos, out=path)):
        with pytest.raises(UserError, match="newer"):
            use()


def test_a_reader_overtaken_by_a_commit_opens_the_new_store(path, photos, describer, monkeypatch):
    stale = [Manifest.read(path)]
    update_store(path, photos, list_photos(photos)[:13], describer)
    monkeypatch.setattr(Manifest, "read", lambda path, read=Manifest.read: stale.pop() if stale else read(path))
    assert len(open_store(path)) == 13


@pytest.mark.parametrize("key", ["sha256", "image"])
def test_a_store_whose_model_was_swapped_is_refused(path, key):
    description = path / "model/model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {key: "another"}))
    with pytest.raises(UserError, match="not the model that made its descriptors"):
        open_store(path)


def test_naming_one_photo_does_not_drop_the_rest_of_a_small_store(path, photos, describer):
    with pytest.raises(UserError, match="--prune"):
        update_store(path, photos, list_photos(photos)[:1], describer)
    assert open_store(path).names == list_photos(photos)
