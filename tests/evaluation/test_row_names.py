"""Files of cirtorch, revisitop and MATLAB, on a small Oxford: six landmarks of ten photos, each with a query."""

import pickle
import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from landmark_retrieval import UserError, evaluate

TAGS = "all_souls", "balliol", "jesus", "keble", "magdalen", "oriel"
PHOTOS = [f"{tag}_{number:06}" for tag in TAGS for number in range(10)]
RNG = np.random.default_rng(0)
SHUFFLED, QUERY_ORDER = RNG.permutation(60), np.array([3, 0, 5, 1, 4, 2])
NOISE = RNG.normal(size=(60, 60))


def perfect(dim=16):
    """Unit descriptors of the photos and of the queries, each in sorted order."""
    rows = np.eye(6, dim).repeat(10, axis=0) + 0.02 * NOISE[:, :dim]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows, rows[::10]


def cirtorch_labels(wrap=lambda values: np.asarray(values).tolist()):
    gnd = [
        {"ok": wrap(np.flatnonzero(query == SHUFFLED // 10)), "junk": wrap([]), "bbx": wrap([1.5, 2, 30, 40])}
        for query in QUERY_ORDER
    ]
    queries = [PHOTOS[10 * query] for query in QUERY_ORDER]
    return {"imlist": wrap([PHOTOS[row] for row in SHUFFLED]), "qimlist": queries, "gnd": gnd}


@pytest.fixture
def oxford(tmp_path):
    for folder in ("gt", "jpg"):
        (tmp_path / folder).mkdir()
    for photo in PHOTOS:
        (tmp_path / f"jpg/{photo}.jpg").touch()
    for number, tag in enumerate(TAGS):
        own = PHOTOS[10 * number : 10 * number + 10]
        for kind, text in {"query": f"oxc1_{own[0]} 1.5 2 30 40", "good": "\n".join(own), "ok": "", "junk": ""}.items():
            (tmp_path / f"gt/{tag}_1_{kind}.txt").write_text(text)
    (tmp_path / "gnd_oxford5k.pkl").write_bytes(pickle.dumps(cirtorch_labels()))
    return tmp_path


def score(folder, file, **options):
    return evaluate("oxford5k", folder, descriptors=folder / file, subset=True, **options).results[0]


def write_mat(folder, photos, queries):
    savemat(folder / "features.mat", {"X": photos.T, "Q": queries.T})
    return "features.mat"


def write_mat_73(folder, photos, queries):
    with h5py.File(folder / "features.mat", "w", userblock_size=512) as file:
        file["vecs"], file["qvecs"] = photos, queries
    with (folder / "features.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return "features.mat"


def write_columns(folder, photos, queries):
    return write_rows(folder, photos.T, queries.T)


def write_rows(folder, photos, queries):
    np.save(folder / "oxford_vecs.npy", photos)
    np.save(folder / "oxford_qvecs.npy", queries)
    return "oxford_vecs.npy"


def write_npz(folder, photos, queries):
    np.savez(folder / "features.npz", X=photos, Q=queries)
    return "features.npz"


@pytest.mark.parametrize("write", [write_mat, write_mat_73, write_columns, write_rows, write_npz])
@pytest.mark.parametrize("dim", [6, 16, 60], ids=["square queries", "oblong", "square photos"])
def test_either_order_is_found_in_any_layout(oxford, write, dim):
    photos, queries = perfect(dim)
    in_sorted = score(oxford, write(oxford, 3 * photos, 3 * queries))
    in_cirtorchs = score(oxford, write(oxford, photos[SHUFFLED], queries[QUERY_ORDER]))
    assert (in_sorted.map, in_sorted.protocol["order"]) == (100, "sorted names")
    assert (in_cirtorchs.map, in_cirtorchs.protocol["order"]) == (100, "gnd_oxford5k.pkl")
    assert in_sorted.protocol["queries"] == "as given"


def test_the_order_is_not_the_one_that_scores_better(oxford):
    """In sorted order each query finds its own photo, and little else. In cirtorch's it finds its positives."""
    queries, photos = np.eye(6, 7), np.tile(np.eye(7)[6], (60, 1))
    photos[:, :6] += (1 + SHUFFLED[:, None] % 10) / 10 * np.eye(6)[QUERY_ORDER.argsort()][SHUFFLED // 10]
    photos[::10] = queries
    result = score(oxford, write_mat(oxford, photos, queries))
    assert (result.protocol["order"], result.map < 50) == ("sorted names", True)


def test_a_tie_with_most_photos_does_not_show_an_order(oxford):
    photos = np.tile(np.eye(7)[6], (60, 1))
    photos[::10] = np.eye(6, 7)
    assert score(oxford, write_mat(oxford, photos, photos[::10])).protocol["order"] == "sorted names"


def test_an_order_that_nothing_shows_is_refused_until_the_rows_are_named(oxford):
    np.save(oxford / "rows.npy", perfect()[0][SHUFFLED])
    with pytest.raises(UserError, match=r"sorted names or of gnd_oxford5k\.pkl.*rows\.txt"):
        score(oxford, "rows.npy")
    (oxford / "rows.txt").write_text("\n".join(PHOTOS[row] for row in SHUFFLED))
    assert score(oxford, "rows.npy").map == 100
    np.save(oxford / "rows.npy", perfect()[0][SHUFFLED].T)
    assert score(oxford, "rows.npy").map == 100


def test_columns_without_queries_are_in_cirtorchs_order_or_refused(oxford):
    savemat(oxford / "features.mat", {"X": perfect()[0][SHUFFLED].T})
    assert score(oxford, "features.mat").map == 100
    savemat(oxford / "features.mat", {"X": perfect()[0].T})
    with pytest.raises(UserError, match=r"not in the order of gnd_oxford5k\.pkl"):
        score(oxford, "features.mat")


def test_good_descriptors_in_an_unknown_order_are_refused_and_random_ones_are_scored(oxford):
    (oxford / "gnd_oxford5k.pkl").unlink()
    photos, queries = perfect()
    with pytest.raises(UserError, match=r"no better than chance.*gnd_oxford5k\.pkl"):
        score(oxford, write_mat(oxford, photos[SHUFFLED], queries))
    assert score(oxford, write_mat(oxford, NOISE[:, :16], NOISE[:6, 16:32])).map < 30


def test_a_square_matrix_alone_is_told_by_its_unit_lengths_or_refused(oxford):
    (oxford / "gnd_oxford5k.pkl").unlink()
    photos, _ = perfect(60)
    for matrix in photos, photos.T:
        np.save(oxford / "square.npy", matrix)
        assert score(oxford, "square.npy").map == 100
    np.save(oxford / "square.npy", 2 * photos)
    with pytest.raises(UserError, match="its rows or its columns"):
        score(oxford, "square.npy")


def test_distractors_may_be_columns_too(oxford):
    photos, queries = perfect()
    np.save(oxford / "more.npy", -photos[:5].T)
    result = score(oxford, write_mat(oxford, photos, queries), distractors=oxford / "more.npy")
    assert (result.distractors, result.map) == (5, 100)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("wrap", [np.array, lambda values: list(np.array(values))], ids=["arrays", "scalars"])
def test_cirtorchs_pickle_alone_gives_the_labels_of_the_text_files(oxford, wrap, protocol):
    file = write_mat(oxford, NOISE[:, :16], NOISE[:6, 16:32])  # which show no order
    from_text = score(oxford, file)
    shutil.rmtree(oxford / "gt")
    (oxford / "gnd_oxford5k.pkl").write_bytes(pickle.dumps(cirtorch_labels(wrap), protocol))
    assert score(oxford, file) == from_text


@pytest.mark.parametrize("title", ["{}_1_top", "ranked_{}_1", "run2-{}_1.top100", "{}_1/ranked", "{}_000000_top"])
def test_a_ranked_list_is_known_by_the_query_within_its_name(oxford, title):
    for number, tag in enumerate(TAGS):
        (file := oxford / "lists" / f"{title.format(tag)}.txt").parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(np.roll(PHOTOS, -10 * number)))
    (oxford / "lists/keble_12_top.txt").write_text("\n".join(PHOTOS))
    result = evaluate("oxford5k", oxford, rankings=oxford / "lists", subset=True).results[0]
    assert (result.map, result.queries) == (100, 6)
    (oxford / "lists/keble_1_old.txt").write_text("\n".join(PHOTOS))
    with pytest.raises(UserError, match="ranks the query 'keble_1' twice"):
        evaluate("oxford5k", oxford, rankings=oxford / "lists", subset=True)
