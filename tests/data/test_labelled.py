import pickle
import runpy
import tracemalloc
from pathlib import Path

import pytest

from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.errors import UserError

TOWER, BRIDGE, CAMERA = ["0000000000000012", "123e456789012345"], ["ffffffffffffffff"], ["abcdef0123456789"]
NOISY = "8000000000000000"


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def contents(labelled):
    return {
        name: [labelled.path(i).relative_to(labelled.root).as_posix() for i in labelled.members(label)]
        for label, name in enumerate(labelled.classes)
    }


def laid_out(*ids):
    return ["/".join(photo[:3]) + f"/{photo}.jpg" for photo in ids]


@pytest.fixture
def google(tmp_path):
    clean = f"landmark_id,images\n7,{TOWER[1]} {TOWER[0]}\n8,{BRIDGE[0]}\n9,{CAMERA[0]}\n"
    write(tmp_path / "metadata/train_clean.csv", clean)
    rows = [(TOWER[0], 7), (BRIDGE[0], 8), (NOISY, 8), (CAMERA[0], 9), (TOWER[1], 7)]
    write(tmp_path / "metadata/train.csv", "id,url,landmark_id\n" + "".join(f"{i},u,{c}\n" for i, c in rows))
    write(
        tmp_path / "metadata/train_label_to_category.csv",
        "landmark_id,category\n7,Category:Big_Ben\n8,Category:Pont_Neuf\n9,Category:Radcliffe_Camera\n",
    )
    touch(tmp_path / "train", *laid_out(*TOWER, *BRIDGE, *CAMERA, NOISY))
    return tmp_path


def test_each_top_folder_is_a_class_with_its_sub_folders(tmp_path, capsys):
    touch(tmp_path, "b/2.jpg", "b/night/1.PNG", "a é/1.jpg", "a é/notes.txt", "empty/.x.jpg", "loose.jpg")
    labelled = read_labelled(tmp_path)
    assert contents(labelled) == {"a é": ["a é/1.jpg"], "b": ["b/2.jpg", "b/night/1.PNG"]}
    assert (len(labelled), labelled.labels.tolist()) == (3, [0, 1, 1])
    assert (labelled.excluded, labelled.overlap_removed) == ((), False)
    assert "loose.jpg" in capsys.readouterr().err
    assert contents(pickle.loads(pickle.dumps(labelled))) == contents(labelled)


def test_the_fingerprint_follows_names_and_labels_but_not_the_root_or_row_order(tmp_path):
    root = touch(tmp_path / "old", "a/1.jpg", "a/2.jpg", "b/3.jpg")
    before = read_labelled(root).fingerprint
    root = root.rename(tmp_path / "new")
    same = write(root / "same.csv", "path,label\nb/3.jpg,b\na\\2.jpg,a\n./a/1.jpg,a\na/1.jpg,a\n")
    relabelled = write(root / "other.csv", "path,label\na/1.jpg,a\na/2.jpg,b\nb/3.jpg,b\n")
    assert read_labelled(root).fingerprint == read_labelled(same).fingerprint == before
    assert read_labelled(relabelled).fingerprint != before
    (root / "a/2.jpg").rename(root / "a/4.jpg")
    assert read_labelled(root).fingerprint != before


def test_a_table_takes_absolute_paths_and_names_the_photos_that_are_missing(tmp_path, capsys):
    touch(tmp_path, "lists/1.jpg", "2.jpg")
    rows = f"Filename,Class\n1.jpg,007\ngone.jpg,007\n{tmp_path / '2.jpg'},7\n"
    labelled = read_labelled(write(tmp_path / "lists/train.csv", rows))
    assert labelled.classes == ("007", "7")
    assert [labelled.path(i) for i in range(len(labelled))] == [tmp_path / "lists/1.jpg", tmp_path / "2.jpg"]
    assert "gone.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1.jpg,a\n2.jpg,b\n1.jpg,b\n", "line 4: '1.jpg' is labelled 'b' here and 'a' above"),
        ("x.jpg,a\ny.jpg,b\n", "None of the photos .* relative to"),
        ("1.jpg,a\n2.jpg,a\n", "two classes or more"),
        ("1.jpg,Big Ben\n2.jpg,big  ben\n", "line 3: .*'big  ben' and 'Big Ben'"),
        ("", "two classes or more"),
    ],
)
def test_a_table_that_cannot_be_trained_on_is_refused(tmp_path, rows, message):
    touch(tmp_path, "1.jpg", "2.jpg")
    with pytest.raises(UserError, match=message):
        read_labelled(write(tmp_path / "labels.csv", "path,label\n" + rows))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "does not exist"),
        (["1.jpg", "2.jpg"], "a folder of its own"),
        (["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"], "splits, not classes"),
        (laid_out(*TOWER), "GLDv2 photos but no list"),
    ],
)
def test_folders_that_are_not_classes_are_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read_labelled(touch(tmp_path / "data", *names))


def test_a_list_of_the_users_leaves_classes_out_and_must_match(tmp_path):
    root = touch(tmp_path / "data", "a/1.jpg", "b/1.jpg", "eiffel/1.jpg")
    labelled = read_labelled(root, exclude=write(tmp_path / "out.txt", "\ufeffeiffel \r\n\r\n"))
    assert (labelled.classes, labelled.excluded, labelled.overlap_removed) == (("a", "b"), ("eiffel",), True)
    with pytest.raises(UserError, match="does not have: 'eifel'"):
        read_labelled(root, exclude=write(tmp_path / "out.txt", "eifel\n"))
    with pytest.raises(UserError, match="is empty"):
        read_labelled(root, exclude=write(tmp_path / "out.txt", ""))


def test_accents_match_whether_macos_or_another_system_wrote_them(tmp_path):
    touch(tmp_path, "caf\u00e9/1.jpg", "muse\u0301e/1.jpg", "z/1.jpg")
    table = write(tmp_path / "t.csv", "path,label\ncafe\u0301/1.jpg,a\nmus\u00e9e/1.jpg,b\n")
    assert len(read_labelled(table)) == 2
    exclude = write(tmp_path / "out.txt", "mus\u00e9e")
    assert read_labelled(tmp_path, exclude=exclude).classes == ("caf\u00e9", "z")


def test_googles_layout_gives_either_list_without_the_overlap(google):
    clean, full = read_labelled(google), read_labelled(google, clean=False)
    assert contents(clean) == {"7": laid_out(*TOWER), "8": laid_out(*BRIDGE)}
    assert contents(full) == {"7": laid_out(*TOWER), "8": laid_out(NOISY, *BRIDGE)}
    assert (clean.root, clean.excluded, clean.overlap_removed) == (google / "train", ("9",), True)


def test_kaggles_layout_is_read_and_its_overlap_is_not_claimed_removed(tmp_path, capsys):
    write(tmp_path / "train.csv", f"id,landmark_id\n{TOWER[0]},7\n{CAMERA[0]},9\n")
    touch(tmp_path / "train", *laid_out(TOWER[0], *CAMERA))
    labelled = read_labelled(tmp_path)
    assert contents(labelled) == {"7": laid_out(TOWER[0]), "9": laid_out(*CAMERA)}
    assert not labelled.overlap_removed
    assert "Oxford and Paris landmarks may stay in" in capsys.readouterr().err


def test_shards_may_be_unpacked_in_the_root_itself(google):
    expected = read_labelled(google).fingerprint
    for path in [*google.glob("train/*"), *google.glob("metadata/*")]:
        path.rename(google / path.name)
    (google / "train").rmdir()
    (google / "metadata").rmdir()
    assert read_labelled(google).fingerprint == expected


def test_a_category_file_that_lacks_classes_does_not_count_as_overlap_removed(google):
    write(google / "metadata/train_label_to_category.csv", "landmark_id,category\n7,Category:Big_Ben\n")
    assert not read_labelled(google).overlap_removed


def test_a_partial_download_gives_the_photos_that_are_there(google, capsys):
    for name in laid_out(TOWER[0], *BRIDGE):
        (google / "train" / name).unlink()
    assert contents(read_labelled(google, clean=False)) == {"7": laid_out(TOWER[1]), "8": laid_out(NOISY)}
    assert "2 listed photos" in capsys.readouterr().err


def test_googles_full_list_is_never_taken_for_the_clean_one(google):
    (google / "metadata/train_clean.csv").unlink()
    with pytest.raises(UserError, match=r"has no train_clean\.csv"):
        read_labelled(google)


def test_landmark_ids_that_became_floats_still_match_their_categories(google):
    rows = f"landmark_id,images\n7.0,{TOWER[0]}\n8.0,{BRIDGE[0]}\n9.0,{CAMERA[0]}\n"
    write(google / "metadata/train_clean.csv", rows)
    assert read_labelled(google).classes == ("7", "8")


def test_an_id_that_a_spreadsheet_made_a_number_is_refused(google):
    write(google / "metadata/train_clean.csv", "landmark_id,images\n7,1.23E+45\n")
    with pytest.raises(UserError, match=r"line 2: '1.23E\+45' is not an id"):
        read_labelled(google)


def test_a_generated_root_is_held_without_an_object_per_photo(tmp_path):
    generator = runpy.run_path(Path(__file__).parents[2] / "eval/inputs/gldv2_root.py")
    generator["write_gldv2_root"](tmp_path, 2000, 20)
    tracemalloc.start()
    labelled = read_labelled(tmp_path)
    ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/landmark_retrieval/*")])
    tracemalloc.stop()
    assert (len(labelled), len(labelled.classes)) == (2000, 20)
    assert {labelled.path(i) for i in range(2000)} == set(tmp_path.glob("train/*/*/*/*.jpg"))
    assert len(ours.traces) < 500


@pytest.mark.parametrize("header", ["image_id,landmark_id", "Image ID;Label", "id,class_id"])
def test_a_training_list_may_name_its_columns_otherwise(tmp_path, header):
    rows = f"\n{TOWER[0]},7\n{CAMERA[0]},9\n"
    write(tmp_path / "train.csv", header + (rows.replace(",", ";") if ";" in header else rows))
    touch(tmp_path / "train", *laid_out(TOWER[0], *CAMERA))
    assert contents(read_labelled(tmp_path)) == {"7": laid_out(TOWER[0]), "9": laid_out(*CAMERA)}


@pytest.mark.parametrize(("table", "prefix"), [("val.csv", "train/"), ("metadata/val.csv", "../train/")])
def test_a_users_list_of_ids_finds_its_photos_in_a_gldv2_root(google, table, prefix):
    labelled = read_labelled(write(google / table, f"id,landmark_id\n{TOWER[1]},0\n{BRIDGE[0]},1\n"))
    assert contents(labelled) == {"0": [prefix + laid_out(TOWER[1])[0]], "1": [prefix + laid_out(*BRIDGE)[0]]}


def test_ids_may_be_the_names_of_photos_in_one_folder(tmp_path):
    touch(tmp_path, "val/001.jpg", "val/002.jpg")
    labelled = read_labelled(write(tmp_path / "val.csv", "id,landmark_id\n001,a\n002,b\n"))
    assert contents(labelled) == {"a": ["val/001.jpg"], "b": ["val/002.jpg"]}


def test_raw_files_beside_their_jpegs_are_left_out_with_a_remark(tmp_path, capsys):
    touch(tmp_path, "a/1.jpg", "a/1.NEF", "b/1.jpg", "@eaDir/a/thumb.jpg")
    for data in tmp_path, write(tmp_path / "t.csv", "path,label\na/1.jpg,a\na/1.NEF,a\nb/1.jpg,b\n"):
        assert contents(read_labelled(data)) == {"a": ["a/1.jpg"], "b": ["b/1.jpg"]}
        assert "(camera RAW): a/1.NEF" in capsys.readouterr().err
