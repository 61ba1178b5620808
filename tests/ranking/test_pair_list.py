import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import UserError, cli, export, extract, index, recipe
from landmark_retrieval.ranking import pairs


@pytest.fixture(scope="module")
def model(tmp_path_factory, photo_classes, tiny_config):
    config = recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1]})
    return extract(photo_classes, out=tmp_path_factory.mktemp("pairs"), config=config).store


@pytest.fixture
def photos(tmp_path, photo_classes):
    """Write `{name: scene}`. Photos of one scene differ by a little noise."""
    rng = np.random.default_rng(0)

    def write(scenes):
        for name, scene in scenes.items():
            pixels = np.asarray(Image.open(photo_classes / f"class_{scene}/0.jpg")) + rng.normal(0, 1, (96, 128, 3))
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / name)

    return write


@pytest.fixture
def store(tmp_path, model):
    def make(folder, root=None):
        out = tmp_path / f"store{len(list(tmp_path.glob('store*')))}"
        return extract(tmp_path / folder, out=out, model=model, root=root and tmp_path / root).store

    return make


def paired(database, queries=None, top=1, **options):
    out = database.parent / "pairs.txt"
    root = export(database, format="pairs", queries=queries, top=top, out=out, **options).root
    return root, out.read_text().splitlines()


def test_photos_of_one_name_in_two_stores_are_paired_and_named_from_one_folder(photos, store, tmp_path, capsys):
    photos({f"{season}/{scene}.jpg": scene for season in ("summer", "winter") for scene in range(3)})
    summer, winter, out = store("summer"), store("winter"), tmp_path / "pairs.txt"
    expected = [f"winter/{scene}.jpg summer/{scene}.jpg" for scene in range(3)]
    arguments = ["export", summer, "--format", "pairs", "--queries", winter, "--top", 1, "--out", out]
    assert cli.main(list(map(str, arguments))) == 0
    assert out.read_text().splitlines() == expected and capsys.readouterr().out.endswith(f"folder: {tmp_path}\n")
    assert json.loads((tmp_path / "pairs.txt.json").read_text())["root"] == str(tmp_path)
    with pytest.raises(UserError, match=r"different photos called 0\.jpg"):
        paired(summer, winter, keep_names=True)
    for season in "summer", "winter":
        shutil.rmtree(tmp_path / season)
        assert paired(summer, winter) == (tmp_path, expected)


def test_each_stores_own_names_can_be_kept_for_features_extracted_apart(photos, store):
    photos({"by day/a.jpg": 0, "by day/b.jpg": 1, "night/q.jpg": 1})
    day, night = store("by day"), store("night")
    with pytest.raises(UserError, match=r"--keep_names.*by day/a\.jpg"):
        paired(day, night)
    assert paired(day, night, keep_names=True) == (None, ["q.jpg b.jpg"])


@pytest.mark.parametrize("root", ["images", "images/query"])
@pytest.mark.parametrize("indexed", [False, True])
def test_queries_that_the_database_holds_are_not_paired_with_each_other(
    photos, store, tmp_path, monkeypatch, root, indexed
):
    monkeypatch.setattr(pairs, "_SPARE_RESULTS", 2)
    scenes = [0, 0, 0, 0, 0, 1]
    photos({f"images/query/{at}.jpg": scene for at, scene in enumerate(scenes)})
    photos({f"images/db/{scene}.jpg": scene for scene in range(3)})
    database, queries = store("images"), store("images/query", root)
    if indexed:
        index(database)
    expected = [f"query/{at}.jpg db/{scene}.jpg" for at, scene in enumerate(scenes)]
    assert paired(database, queries) == (tmp_path / "images", expected)
    everything = [f"query/{at}.jpg db/{scene}.jpg" for at in range(6) for scene in range(3)]
    assert sorted(paired(database, queries, top=50)[1]) == everything


def test_where_every_photo_is_a_query_each_gets_its_nearest_other(photos, store, tmp_path):
    photos({"images/a.jpg": 0, "images/b.jpg": 1, "images/c.jpg": 0, "images/d.jpg": 1})
    expected = ["a.jpg c.jpg", "b.jpg d.jpg", "c.jpg a.jpg", "d.jpg b.jpg"]
    assert paired(store("images"), store("images")) == (tmp_path / "images", expected)


@pytest.mark.parametrize(("make", "partner"), [(os.symlink, "b"), (os.link, "b"), (shutil.copy2, "a")])
def test_a_link_is_the_photo_itself_and_a_copy_is_another(photos, store, tmp_path, make, partner):
    photos({"all/db/a.jpg": 0, "all/db/b.jpg": 0, "all/db/c.jpg": 1})
    (tmp_path / "all/query").mkdir()
    make(tmp_path / "all/db/a.jpg", tmp_path / "all/query/q.jpg")
    assert paired(store("all/db"), store("all/query"))[1] == [f"query/q.jpg db/{partner}.jpg"]
    within = paired(store("all"), top=3)[1]
    assert ("db/a.jpg query/q.jpg" in within, len(within)) == ((True, 6) if partner == "a" else (False, 5))


@pytest.mark.parametrize("root", ["new", "new/query"])
def test_queries_are_recognised_in_a_database_made_before_the_photos_moved(photos, store, tmp_path, root):
    photos({"old/db/a.jpg": 0, "old/db/b.jpg": 1, "old/query/p.jpg": 0, "old/query/q.jpg": 0})
    database = store("old")
    (tmp_path / "old").rename(tmp_path / "new")
    expected = ["query/p.jpg db/a.jpg", "query/q.jpg db/a.jpg"]
    assert paired(database, store("new/query", root)) == (tmp_path / "new", expected)


def test_copies_stay_other_photos_once_the_files_are_gone(photos, store, tmp_path):
    photos({"images/a.jpg": 0, "images/c.jpg": 1})
    shutil.copy2(tmp_path / "images/a.jpg", tmp_path / "images/b.jpg")
    database = store("images")
    shutil.rmtree(tmp_path / "images")
    assert paired(database)[1][0] == "a.jpg b.jpg"


def test_names_that_already_resolve_through_a_linked_folder_are_kept(photos, store, tmp_path):
    photos({"disk/db/a.jpg": 0, "disk/db/b.jpg": 1, "work/query/q.jpg": 1})
    (tmp_path / "work/db").symlink_to(tmp_path / "disk/db")
    assert paired(store("disk"), store("work/query", "work")) == (tmp_path / "work", ["query/q.jpg db/b.jpg"])


def test_pairing_every_photo_with_every_other_takes_memory_in_step_with_one_photos_pairs():
    count = 700
    others = ((np.delete(np.arange(count), query), np.ones(count - 1)) for query in range(count))
    partners = pairs._once_each(others, count, count)
    total = len(next(partners)[0])
    tracemalloc.start()
    total += sum(len(rows) for rows, _ in partners)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Looking through each partner's own list, which makes the whole cubic, would take count² values at a time.
    assert total == count * (count - 1) // 2 and peak < count**2 / 2
