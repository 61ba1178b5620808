"""Other tools' files, and the ways in which they and a benchmark's folder go wrong."""

import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from landmark_retrieval import UserError, evaluate
from landmark_retrieval.benchmarks import locating, protocols
from landmark_retrieval.evaluation import ranked_lists


@pytest.fixture
def oxford(shared_data, tmp_path):
    """The real labels and rankings, without photos or Revisited's list."""
    for name in ("gt_files_170407", "ranked_lists"):
        shutil.copytree(shared_data / "oxford" / name, tmp_path / "oxford" / name, copy_function=shutil.copyfile)
        (tmp_path / "oxford" / name).chmod(0o755)
    return tmp_path / "oxford"


@pytest.fixture
def holidays(tmp_path):
    """Two scenes and a photo whose query is absent."""
    (tmp_path / "holidays_images.dat").write_text("100000.jpg\n100001.jpg\n100100.jpg\n100101.jpg\n100201.jpg\n")
    return tmp_path


def full_list(shared_data, name):
    labels = pickle.loads((shared_data / f"revisited/gnd_r{name}.pkl").read_bytes())
    return sorted(labels["imlist"] + labels["qimlist"])


def named(path, names):
    np.save(path, np.random.default_rng(0).normal(size=(len(names), 4)))
    path.with_suffix(".txt").write_text("\n".join(names))
    return path


def append(path, text):
    path.write_text(path.read_text().rstrip() + "\n" + text)


@pytest.mark.parametrize(
    ("file", "added", "message"),
    [
        ("ranked_lists/keble_2.txt", "all_souls_000013", "keble_2.*repeated names: 'all_souls_000013'"),
        ("ranked_lists/keble_2.txt", "holiday.jpg", "keble_2.*not in the database.*'holiday'"),
        ("ranked_lists/keble_2.txt", None, "missing queries.*keble_2"),
        ("gt_files_170407/keble_2_query.txt", None, "Cannot read.*keble_2_query.txt"),
        ("gt_files_170407/keble_2_ok.txt", None, "Cannot read.*keble_2_ok.txt"),
        ("gt_files_170407/keble_2_query.txt", "7", "x1 y1 x2 y2"),
    ],
)
def test_a_damaged_ranking_or_label_is_named(oxford, file, added, message):
    append(oxford / file, added) if added else (oxford / file).unlink()
    with pytest.raises(UserError, match=message):
        evaluate("oxford5k", oxford, rankings=oxford / "ranked_lists")


def test_a_name_like_the_others_is_refused_by_the_full_list(oxford, shared_data):
    append(oxford / "ranked_lists/keble_2.txt", "oxford_999999")
    with pytest.raises(UserError, match="oxford_999999"):
        evaluate("oxford5k", shared_data / "oxford", rankings=oxford / "ranked_lists")


def test_ground_truth_that_lost_a_query_is_only_a_subset(oxford):
    for path in oxford.glob("gt*/keble_2_*"):
        path.unlink()
    with pytest.raises(UserError, match="has 54 queries, and oxford5k has 55"):
        evaluate("oxford5k", oxford, rankings=oxford / "ranked_lists")
    assert evaluate("oxford5k", oxford, rankings=oxford / "ranked_lists", subset=True).results[0].queries == 54


def test_edited_labels_get_a_note_and_no_published_figures(oxford, shared_data, tmp_path):
    append(oxford / "gt_files_170407/keble_2_ok.txt", "all_souls_000013")
    rows = named(tmp_path / "rows.npy", full_list(shared_data, "oxford5k"))
    queries = named(tmp_path / "queries.npy", [path.stem for path in oxford.glob("ranked_lists/*")])
    result = evaluate("oxford5k", oxford, descriptors=rows, query_descriptors=queries).results[0]
    assert not result.published
    assert "differ from the published" in result.notes[0]


@pytest.mark.parametrize("name", ["paris6k", "rparis6k", "gldv2", "holidays"])
def test_a_wrong_folder_is_refused(oxford, name):
    with pytest.raises(UserError, match=f"{oxford}.* (has no|ranks no)"):
        evaluate(name, oxford, rankings=oxford / "ranked_lists")


@pytest.mark.parametrize(
    ("lost", "added", "message"),
    [
        (0, ["paris_louvre_000136", "notes"], None),
        (1, [], "6,391 of the 6,392"),
        (1, ["paris_louvre_000136"], "6,391 of the 6,392"),
        (0, ["paris_general_999999"], "6,393 photos, which are not the 6,392"),
        (1, ["paris_general_999999"], "6,392 photos, which are not the 6,392"),
    ],
)
def test_without_a_list_only_the_published_photos_are_the_whole(lost, added, message, shared_data, tmp_path):
    shutil.copytree(shared_data / "paris", tmp_path / "paris")
    labelled = {name for path in tmp_path.glob("paris/*/*.txt") for name in path.read_text().split()}
    unlabelled_first = sorted(full_list(shared_data, "paris6k"), key=labelled.__contains__)
    rows = named(tmp_path / "rows.npy", unlabelled_first[lost:] + added)
    if message:
        with pytest.raises(UserError, match=message):
            evaluate("paris6k", tmp_path / "paris", descriptors=rows)
    else:
        result = evaluate("paris6k", tmp_path / "paris", descriptors=rows).results[0]
        assert (result.photos, result.subset, result.protocol["queries"]) == (6392, False, "whole photos")
        assert not result.published


def test_short_holidays_lists_need_the_list_of_photos(shared_data, tmp_path):
    rankings = shared_data / "holidays/result_top10.dat"
    with pytest.raises(UserError, match=r"needs holidays_images\.dat"):
        evaluate("holidays", tmp_path, rankings=rankings)
    names = (shared_data / "holidays/holidays_images.dat").read_text().split()
    names.remove(min(set(names) - set(rankings.read_text().split())))
    (tmp_path / "holidays_images.dat").write_text("\n".join(names))
    with pytest.raises(UserError, match="all 1,491 photos"):
        evaluate("holidays", tmp_path, rankings=rankings)
    with pytest.raises(UserError, match="stop early"):
        evaluate("holidays", shared_data / "holidays", rankings=rankings, subset=True)


def test_a_result_file_keeps_the_gaps_in_its_ranks(shared_data, tmp_path):
    lines = [f"{number}.jpg" for number in range(100100, 150000, 100)]
    (tmp_path / "result.dat").write_text("\n".join(["100000.jpg 4 100002.jpg 0 100000.jpg 1 100001.jpg", *lines]))
    result = evaluate("holidays", shared_data / "holidays", rankings=tmp_path / "result.dat").results[0]
    assert result.per_query[0].ap == pytest.approx(100 * (1 + (1 / 3 + 2 / 4) / 2) / 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("100000.jpg 100001.jpg 100100.jpg", "a line must be like"),
        ("100000.jpg 1 100001.jpg", "count from 0"),
        ("100000.jpg 0 100001.jpg 0 100100.jpg", "same rank"),
        ("100000.jpg 0 100001.jpg\n100000.jpg 0 100100.jpg", "twice"),
    ],
)
def test_a_malformed_result_file_is_refused(holidays, text, message):
    (holidays / "result.dat").write_text(text)
    with pytest.raises(UserError, match=message):
        evaluate("holidays", holidays, rankings=holidays / "result.dat", subset=True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["0", "1", "7", "-1", "²", "a.jpg", "b", "c\\b.JPG", "\n", "\r\n"]), max_size=12))
def test_any_result_file_gives_ascending_places_or_a_message(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "any.dat"
    path.write_text(" ".join(words))
    try:
        lists = ranked_lists.read_lists(path, locating.stem)
    except UserError as error:
        assert str(path) in str(error)
    else:
        assert all(list(ranked.values()) == sorted(set(ranked.values())) for ranked in lists.values())


def test_a_pickle_cannot_run_code(tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps({"imlist": Intruder()}))
    with pytest.raises(UserError, match=r"would run .*mkdir"):
        protocols.open_benchmark("roxford5k", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_photos_are_found_at_any_depth_but_never_guessed_between_two(holidays):
    for folder in ("a/b", "c"):
        (holidays / folder).mkdir(parents=True)
        (holidays / folder / "100000.jpg").touch()
    with pytest.raises(UserError, match=r"Both .* --photos"):
        protocols.open_benchmark("holidays", holidays)
    files = protocols.open_benchmark("holidays", holidays, photos=holidays / "a").files
    assert files == {"100000": str(holidays / "a/b/100000.jpg")}


def test_hloc_descriptors_of_any_length_are_compared_by_cosine(holidays):
    rows = {"100000": [1, 0], "100001": [0.1, 0.01], "100100": [0, 1], "100101": [9, 9], "100201": [0.1, 1]}
    with h5py.File(holidays / "features.h5", "w") as file:
        for name, row in rows.items():
            file[f"jpg/{name}.jpg/global_descriptor"] = np.float16(row)
            file[f"jpg/{name}.jpg/image_size"] = [4, 3]
    result = evaluate("holidays", holidays, descriptors=holidays / "features.h5", subset=True).results[0]
    assert [score.ap for score in result.per_query] == [100, 25]
    assert "2 of 500 queries and 5 of 1,491 photos" in result.counts


def test_a_revisitop_file_scores_as_its_matrices_do(shared_data, tmp_path):
    rng, folder = np.random.default_rng(0), shared_data / "revisited"
    matrices = {"X": rng.normal(size=(8, 4993)), "Q": rng.normal(size=(8, 70))}
    savemat(tmp_path / "features.mat", matrices)
    for name, matrix in matrices.items():
        np.save(tmp_path / name, matrix.T)
    apart = evaluate("roxford5k", folder, descriptors=tmp_path / "X.npy", query_descriptors=tmp_path / "Q.npy")
    assert evaluate("roxford5k", folder, descriptors=tmp_path / "features.mat").map == pytest.approx(apart.map)


@pytest.mark.parametrize(
    ("photos", "queries", "message"),
    [
        (np.ones((4, 4992)), np.ones((4, 70)), "4,992 descriptors.* 4,993 photos"),
        (np.ones((4, 4993)), np.ones((4, 69)), "69 descriptors.* 70 queries"),
        (np.ones((4, 4993)), np.ones((5, 70)), "of 4 values.* of 5"),
        (np.full((4, 4993), np.nan), np.ones((4, 70)), "ashmolean_000283 is zero or not finite"),
        (np.ones((4, 4993)), np.zeros((4, 70)), "all_souls_000013 is zero or not finite"),
    ],
)
def test_descriptors_that_do_not_fit_are_refused(photos, queries, message, shared_data, tmp_path):
    savemat(tmp_path / "features.mat", {"X": photos, "Q": queries})
    with pytest.raises(UserError, match=message):
        evaluate("roxford5k", shared_data / "revisited", descriptors=tmp_path / "features.mat")


@pytest.mark.parametrize("file", ["rows.npy", "rows.mat", "rows.h5"])
def test_a_damaged_file_of_descriptors_is_named(holidays, file):
    (holidays / file).write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=f"Cannot read descriptors from .*{file}"):
        evaluate("holidays", holidays, descriptors=holidays / file)
