import json
import os
import pickle
import shutil
import subprocess
import sys

import faiss
import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image

from landmark_retrieval import Photo, UserError, cli, evaluate, export, extract, load, open_store, recipe

FORMATS = ["npy", "faiss", "hloc", "pairs", "revisitop"]


@pytest.fixture(scope="module")
def store(tmp_path_factory, photo_classes, tiny_config):
    """With a duplicate that sorts before its original."""
    folder = tmp_path_factory.mktemp("export")
    shutil.copytree(photo_classes, folder / "photos")
    shutil.copy(photo_classes / "class_3/0.jpg", folder / "photos/a_copy.jpg")
    config = recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1]})
    return open_store(extract(folder / "photos", out=folder / "store", config=config).store)


def store_named(names, folder, like):
    (folder / "photos").mkdir()
    for name, source in zip(names, like.names[1::4], strict=False):
        shutil.copy(like.root / source, folder / "photos" / name)
    return extract(folder / "photos", out=folder / "store", model=like.path).store


def read_pairs(path):
    return [tuple(line.split(" ")) for line in path.read_text().splitlines()]


def test_numpy_and_faiss_read_their_files_with_the_names_beside_them(store, tmp_path):
    assert cli.main(["export", str(store.path), "--format", "npy", "--out", str(tmp_path / "d.npy")]) == 0
    export(store.path, format="faiss", out=tmp_path / "d.faiss")
    np.testing.assert_array_equal(np.load(tmp_path / "d.npy"), store.descriptors[:])
    flat = faiss.read_index(str(tmp_path / "d.faiss"))
    np.testing.assert_array_equal(flat.reconstruct_n(), store.descriptors[:])
    assert flat.metric_type == faiss.METRIC_INNER_PRODUCT
    for name in ("d.txt", "d.faiss.txt"):
        assert (tmp_path / name).read_text().splitlines() == store.names


def test_hloc_finds_the_photos_by_walking_the_datasets(store, tmp_path):
    export(store.path, format="hloc", out=tmp_path / "global.h5")
    with h5py.File(tmp_path / "global.h5") as file:
        found = set()
        file.visititems(lambda _, item: found.add(item.parent.name[1:]) if isinstance(item, h5py.Dataset) else None)
        assert found == set(store.names)
        np.testing.assert_array_equal([file[name]["global_descriptor"] for name in store.names], store.descriptors[:])
        assert file["class_2/1.jpg/image_size"][:].tolist() == [128, 96]


@pytest.mark.parametrize("top", [1, 4, 100])
def test_pairs_are_each_photos_nearest_others_once(store, tmp_path, top):
    export(store.path, format="pairs", out=tmp_path / "pairs.txt", top=top)
    scores, expected = store.descriptors[:] @ store.descriptors[:].T, set()
    for query, row in enumerate(scores):
        nearest = [other for other in np.argsort(-row, kind="stable") if other != query][:top]
        expected |= {frozenset((store.names[query], store.names[other])) for other in nearest}
    pairs = read_pairs(tmp_path / "pairs.txt")
    assert set(map(frozenset, pairs)) == expected and len(pairs) == len(expected)


def test_colmap_reads_every_pair(store, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    export(store.path, format="pairs", out=tmp_path / "pairs.txt", top=3)
    pycolmap.Database.open(tmp_path / "colmap.db").close()
    pycolmap.import_images(tmp_path / "colmap.db", store.root)
    with pycolmap.Database.open(tmp_path / "colmap.db") as database:
        names = {image.image_id: image.name for image in database.read_all_images()}
        options = pycolmap.ImportedPairingOptions(match_list_path=tmp_path / "pairs.txt")
        read = pycolmap.ImportedPairGenerator(options, database).all_pairs()
    assert [(names[first], names[second]) for first, second in read] == read_pairs(tmp_path / "pairs.txt")


def test_queries_of_another_model_are_refused(store, tmp_path, tiny_model):
    extract(store.root / "class_1", out=tmp_path / "queries", model=tiny_model)
    with pytest.raises(UserError, match="different models"):
        export(store.path, format="pairs", out=tmp_path / "pairs.txt", queries=tmp_path / "queries")


@pytest.mark.parametrize(
    ("format", "names"),
    [("pairs", ["a b.jpg", "c\td.jpg", "#e.jpg"]), ("npy", ["a\nb.jpg"]), ("hloc", [os.fsdecode(b"\xe9.jpg")])],
)
def test_names_that_a_format_cannot_hold_are_listed_and_nothing_is_written(store, tmp_path, format, names):
    with pytest.raises(UserError) as error:
        export(store_named([*names, "fine.jpg"], tmp_path, store), format=format, out=tmp_path / "out/file")
    assert all(repr(name) in str(error.value) for name in names) and "fine" not in str(error.value)
    assert not list((tmp_path / "out").iterdir())


def test_revisitop_gets_the_database_as_x_and_the_queries_as_q(store, tmp_path):
    queries = store_named(["a.jpg", "b.jpg"], tmp_path, store)
    export(store.path, format="revisitop", out=tmp_path / "f.mat", queries=queries)
    content = scipy.io.loadmat(tmp_path / "f.mat")
    np.testing.assert_array_equal(content["X"], store.descriptors[:].T)
    np.testing.assert_array_equal(content["Q"], open_store(queries).descriptors[:].T)
    assert (tmp_path / "f.mat.queries.txt").read_text() == "a.jpg\nb.jpg\n"


def test_revisitop_follows_the_ground_truths_order_and_boxes(store, tmp_path):
    path = store_named([f"{name}_000001.jpg" for name in "abcde"], tmp_path, store)
    truth = [{"bbx": box, "easy": [0], "hard": [1], "junk": []} for box in ([0, 0, 64, 48], [30, 20, 120, 90])]
    lists = {"imlist": ["d_000001", "a_000001", "c_000001"], "qimlist": ["e_000001", "b_000001"]}
    (gnd := tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps({**lists, "gnd": truth}))
    export(path, format="revisitop", out=tmp_path / "f.mat", gnd=gnd)
    content = scipy.io.loadmat(tmp_path / "f.mat")
    np.testing.assert_array_equal(content["X"], open_store(path).descriptors[[3, 0, 2]].T)
    photos = [tmp_path / f"photos/{name}.jpg" for name in lists["qimlist"]]
    boxes = [Photo(Image.open(photo), query["bbx"]) for photo, query in zip(photos, truth, strict=True)]
    np.testing.assert_allclose(content["Q"], load(path, "auto").describe(boxes).T, atol=1e-5)


def test_revisitop_refuses_two_photos_with_one_of_the_ground_truths_names(store, tmp_path):
    path = store_named(["a_000001.jpg", "a_000001.png", "b_000001.jpg", "c_000001.jpg"], tmp_path, store)
    truth = [{"bbx": [0, 0, 64, 48], "easy": [0], "hard": [1], "junk": []}]
    lists = {"imlist": ["a_000001", "c_000001"], "qimlist": ["b_000001"], "gnd": truth}
    (gnd := tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps(lists))
    with pytest.raises(UserError, match=r"a_000001\.jpg.*a_000001\.png"):
        export(path, format="revisitop", out=tmp_path / "f.mat", gnd=gnd)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def export_as(format, store, out):
    return export(store, format=format, out=out, queries=store if format == "revisitop" else None).files


@pytest.fixture(scope="module")
def small(tmp_path_factory, store):
    return store_named(["a.jpg", "b.jpg"], tmp_path_factory.mktemp("small"), store)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_replaces_an_earlier_one_even_a_copy_and_hides_no_file(store, small, tmp_path, format):
    export_as(format, small, tmp_path / "first/d")
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copy)
    files = export_as(format, store.path, tmp_path / "copy/d")
    assert files[0].name == "d" and set(files) == set((tmp_path / "copy").iterdir())
    assert all(file.read_bytes() != (tmp_path / "first" / file.name).read_bytes() for file in files)


@pytest.mark.parametrize("format", FORMATS)
def test_no_file_of_an_export_is_replaced_once_it_is_edited(store, small, tmp_path, format):
    for file in export_as(format, small, tmp_path / "d"):
        ours = file.read_bytes()
        for theirs in b"a.jpg\n", ours + b"b.jpg a.jpg\n", b"?" + ours[1:]:
            file.write_bytes(theirs)
            before = contents(tmp_path)
            with pytest.raises(UserError, match=f"{file.name} exists"):
                export_as(format, store.path, tmp_path / "d")
            assert contents(tmp_path) == before
        file.write_bytes(ours)


def test_a_list_left_on_its_own_is_replaced_only_by_the_same_list(store, small, tmp_path):
    export_as("npy", small, tmp_path / "d.npy")[0].unlink()
    with pytest.raises(UserError, match=r"d\.txt exists"):
        export_as("npy", store.path, tmp_path / "d.npy")
    assert len(np.load(export_as("npy", small, tmp_path / "d.npy")[0], mmap_mode="r")) == 2


def test_an_export_of_release_0_2_is_known_by_its_receipt_which_then_goes(store, tmp_path):
    (out := tmp_path / "pairs.txt").write_text("a.jpg b.jpg\n")
    (tmp_path / ".pairs.txt.123.partial").write_text("left by a crash")
    receipt = tmp_path / ".pairs.txt.landmark-retrieval"
    receipt.write_text(json.dumps([12, out.stat().st_mtime_ns - 1]))
    with pytest.raises(UserError, match="exists"):
        export(store.path, format="pairs", out=out)
    receipt.write_text(f"{receipt.read_text()}\n{json.dumps([12, out.stat().st_mtime_ns])}")
    export(store.path, format="pairs", out=out)
    assert set(contents(tmp_path)) == {"pairs.txt", "pairs.txt.json"} and len(read_pairs(out)) > 1


ON_A_FULL_DISK = """
import resource, sys
from landmark_retrieval import UserError, export

store, folder, *sizes = sys.argv[1:]
for format, size in (each.split("=") for each in sizes):
    for room in {0, 1, 700, *range(0, int(size), int(size) // 7), int(size) - 81, int(size) - 1}:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        try:
            export(store, format=format, out=f"{folder}/{format}", queries=store if format == "revisitop" else None)
        except UserError as error:
            assert "File too large" in str(error) or "written" in str(error), error
        else:
            sys.exit(f"{format} fits in {room} bytes")
assert "torch" not in sys.modules
"""


def test_a_full_disk_is_named_and_leaves_the_earlier_export_and_nothing_else(store, tmp_path):
    pytest.importorskip("resource")
    sizes = [f"{format}={export_as(format, store.path, tmp_path / format)[0].stat().st_size}" for format in FORMATS]
    before = contents(tmp_path)
    run = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, store.path, tmp_path, *sizes], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "options", [{"format": "npy", "top": 3}, {"format": "pairs", "top": 0}, {"format": "revisitop"}]
)
def test_options_that_cannot_work_are_refused(store, tmp_path, options):
    with pytest.raises(UserError, match=r"--top|--gnd"):
        export(store.path, out=tmp_path / "file", **options)


def test_a_damaged_export_is_not_scored(tiny_model, photo_classes, tmp_path):
    export(extract(photo_classes, out=tmp_path / "store", model=tiny_model).store, format="npy", out=tmp_path / "x.npy")
    assert evaluate("folder", photo_classes, descriptors=tmp_path / "x.npy").map > 0
    np.load(tmp_path / "x.npy", mmap_mode="r+")[3, 5] *= -1
    with pytest.raises(UserError, match=r"x\.npy is damaged"):
        evaluate("folder", photo_classes, descriptors=tmp_path / "x.npy")
