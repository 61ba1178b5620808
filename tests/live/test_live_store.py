import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import LiveStore, Runtime, UserError, extract, index, open_store, remove, search
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.store.writer import update_store

FLOAT32 = Runtime(device="cpu", precision="float32")


@pytest.fixture
def photos(tmp_path, photo_classes):
    return shutil.copytree(photo_classes, tmp_path / "photos")


@pytest.fixture(params=["exact", "indexed"])
def live(request, tmp_path, photos, describer):
    update_store(tmp_path / "store", photos, list_photos(photos), describer)
    if request.param == "indexed":
        index(tmp_path / "store")
    with LiveStore(tmp_path / "store", runtime=FLOAT32) as live:
        yield live


def noise(file, seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(file)
    return file


def names(found):
    return [[match.name for match in matches] for matches in found.results]


def test_every_kind_of_query_finds_what_a_scan_of_the_descriptors_does(live, photos):
    store, file = open_store(live.path), photos / "class_1/2.jpg"
    expected = [[store.names[row] for row in order[:3]] for order in np.argsort(-store.rows(...) @ store.rows(...).T)]
    row = store.names.index("class_1/2.jpg")
    for query in file, str(file), file.read_bytes(), Image.open(file), store.descriptors[row]:
        assert names(live.search(query, top=3)) == [expected[row]]
    for query in store, live, photos:
        assert names(live.search(query, top=3)) == expected
    options = {"box": (10, 10, 90, 80), "rerank": "neighbours", "top": 4}
    assert names(live.search(file, **options)) == names(search(live.path, file, runtime=FLOAT32, **options))


def test_its_own_changes_and_those_of_other_writers_show_at_once(live, photos):
    before = live.snapshot()
    assert live.add(own := noise(photos / "own.png", 0)).described == 1
    extract(other := noise(photos / "other.png", 1), out=live.path, add=True, runtime=FLOAT32)
    assert names(live.search([own, other], top=1)) == [["own.png"], ["other.png"]]
    assert live.remove(own) == ["own.png"]
    remove(live.path, "other.png")
    assert sorted(names(live.search(own, top=99))[0]) == before.names
    assert (len(live), "own.png" in live, "class_0/0.jpg" in live) == (24, False, True)
    assert live.snapshot() is live.snapshot() is not before


def test_threads_get_their_own_results_and_errors_while_others_write(live, photos):
    def ask(name):
        with pytest.raises(UserError, match="not an image"):
            live.search(b"no photo")
        return names(live.search((photos / name).read_bytes(), top=1))[0][0]

    asked = list_photos(photos)
    with ThreadPoolExecutor(8) as pool:
        added = pool.map(live.add, [noise(photos / f"{seed}.png", seed) for seed in range(4)])
        assert list(pool.map(ask, asked)) == asked
    assert [update.described for update in added] == [1] * 4 and len(live) == 28


def test_a_damaged_index_does_not_stop_searches(live, photos, capsys):
    index(live.path).index.write_bytes(b"damaged")
    assert names(live.search(photos / "class_0/0.jpg", top=1)) == [["class_0/0.jpg"]]
    assert "searches are exact" in capsys.readouterr().err


def test_what_cannot_work_is_refused(live, photos, tiny_model):
    with pytest.raises(UserError, match="Save the photo"):
        live.add((photos / "class_0/0.jpg").read_bytes())
    shutil.rmtree(live.path)
    extract(photos / "class_0", out=live.path, model=tiny_model, runtime=FLOAT32)
    with pytest.raises(UserError, match="another model"):
        live.search(photos / "class_0/0.jpg")
    live.close()
    with pytest.raises(UserError, match="closed"):
        len(live)
