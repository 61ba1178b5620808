"""Damage is refused wherever it would be read, and `extract` repairs it."""

import json
import os
import shutil

import numpy as np
import pytest

from landmark_retrieval import Runtime, UserError, export, extract, index, open_store, save, search
from landmark_retrieval.data.photos.listing import list_photos
from landmark_retrieval.ranking.compressed_index import read_index
from landmark_retrieval.store import shards, writer

FLOAT32 = Runtime(device="cpu", precision="float32")
DIM = 96


def only(path, pattern):
    (file,) = path.glob(pattern)
    return file


def overwrite(file, change):
    """In place, and with the modification time put back."""
    status, content = file.stat(), np.fromfile(file, np.uint8)
    change(content)
    with file.open("r+b") as opened:
        opened.write(content.data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def flip_middle_bit(content):
    content[len(content) // 2] ^= 1


def as_rows(content):
    return content.view("<f4").reshape(-1, DIM)


def flip_signs(count):
    return lambda content: np.negative(as_rows(content)[5, :count], out=as_rows(content)[5, :count])


def swap_rows(content):
    as_rows(content)[[5, 9]] = as_rows(content)[[9, 5]]


def reverse_row(content):
    as_rows(content)[5] = as_rows(content)[5, ::-1].copy()


def zero_page(content):
    content[:4096] = 0


def to_format_1(path):
    """As docs/extract.md says that the two formats differ."""
    manifest = json.loads((path / "store.json").read_text())
    kept = "format", "dim", "root", "as_stored", "model", "revision", "catalogue", "shards"
    manifest = {key: manifest[key] for key in kept}
    (path / "store.json").write_text(json.dumps(manifest | {"version": 1}))
    (path / "store.spare.json").unlink()
    for file in path.glob("data/*.npz"):
        with np.load(file) as arrays:
            names, records = arrays["names"], arrays["records"]
        np.savez(file, names=names, records=records[list(records.dtype.names[:6])].astype(records.dtype.descr[:6]))
    for file in path.glob("data/*.journal"):
        lines = [[entry[:-2] for entry in json.loads(line[17:])] for line in file.read_text().splitlines()]
        file.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def assert_repairs(path, photos, expected, count, **options):
    result = extract(photos, out=path, runtime=FLOAT32, **options)
    assert (result.described, result.repaired, result.unchanged, result.dropped) == (count, count, 24 - count, 0)
    assert open_store(path).names == list_photos(photos)
    np.testing.assert_allclose(open_store(path).descriptors, expected, atol=1e-6)
    assert extract(photos, out=path).described == 0


@pytest.fixture
def expected(photos, describer):
    return describer.describe([photos / name for name in list_photos(photos)])


@pytest.fixture
def aged(monkeypatch):
    """Files count as old enough for their checks to be remembered."""
    monkeypatch.setattr(shards, "_CLOCK_TICK_NS", 0)


@pytest.mark.parametrize(
    ("change", "count"),
    [(flip_signs(1), 1), (flip_signs(2), 1), (flip_signs(DIM), 1), (swap_rows, 2), (reverse_row, 1), (zero_page, 11)],
)
def test_damaged_rows_are_refused_by_every_reader_and_described_again(path, photos, expected, change, count):
    overwrite(shard := only(path, "data/*.f32"), change)
    store = open_store(path)
    for read in (
        lambda: store.descriptors[5],
        lambda: store.descriptors[5, 0],
        lambda: store.descriptors[[20, 5]],
        lambda: store.descriptors[1::2],
        lambda: np.asarray(store.descriptors),
        lambda: list(store.blocks()),
        lambda: store.rows(slice(4, 6)),
    ):
        with pytest.raises(UserError, match=f"damaged: data/{shard.name}"):
            read()
    np.testing.assert_allclose(store.descriptors[12:], expected[12:], atol=1e-6)
    assert_repairs(path, photos, expected, count)


def test_commands_refuse_a_flipped_sign(path, photos, tmp_path):
    overwrite(only(path, "data/*.f32"), flip_signs(1))
    for use in (
        lambda: search(path, photos / "class_0/0.jpg"),
        lambda: index(path),
        lambda: export(path, format="npy", out=tmp_path / "a.npy"),
    ):
        with pytest.raises(UserError, match="damaged"):
            use()
    assert not (tmp_path / "a.npy").exists()


def test_a_row_is_checked_once_until_its_file_changes(path, aged, monkeypatch):
    checked = []
    monkeypatch.setattr(
        shards, "row_checksums", lambda rows, real=shards.row_checksums: checked.append(len(rows)) or real(rows)
    )
    open_store(path).descriptors[:10]
    (store := open_store(path)).descriptors[:]
    list(open_store(path).blocks())
    assert checked == [10, 14]
    overwrite(shard := only(path, "data/*.f32"), flip_signs(1))
    with pytest.raises(UserError, match="damaged"):
        store.descriptors[5]
    os.truncate(shard, 0)
    with pytest.raises(UserError, match="cut short"):
        store.descriptors[20]


def test_extract_finds_damage_that_the_file_system_does_not_show(path, photos, expected, monkeypatch):
    passed = np.zeros(24, np.uint64)
    with monkeypatch.context() as patch:
        patch.setattr(shards._Shard, "_passed", lambda _: passed)
        open_store(path).descriptors[:]
        overwrite(only(path, "data/*.f32"), flip_signs(1))
        assert extract(photos, out=path, runtime=FLOAT32).repaired == 1
    np.testing.assert_allclose(open_store(path).descriptors, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("pattern", "how", "count"),
    [
        *[("data/*.f32", how, count) for how, count in [("halved", 12), ("emptied", 24), ("deleted", 24)]],
        *[("data/*.npz", how, 24) for how in ("halved", "deleted", "flipped")],
        *[("store.json", how, 0) for how in ("emptied", "deleted", "flipped")],
    ],
)
def test_a_damaged_file_is_named_on_opening_and_repaired(path, photos, expected, pattern, how, count):
    file = only(path, pattern)
    if how == "deleted":
        file.unlink()
    elif how == "flipped":
        overwrite(file, flip_middle_bit)
    else:
        os.truncate(file, file.stat().st_size // 2 if how == "halved" else 0)
    with pytest.raises(UserError, match=f"damaged: .*{file.name}.*`extract`"):
        open_store(path)
    assert_repairs(path, photos, expected, count)
    manifest = open_store(path).manifest
    assert {file.name for file in path.glob("data/*")} == {manifest.catalogue, *manifest.shards}


@pytest.mark.parametrize("change", [{"as_stored": True}, {"dim": 48}, {"revision": "other"}, {"version": 1, "dim": 48}])
def test_a_manifest_that_is_valid_but_altered_is_refused(path, change):
    (path / "store.json").write_text(json.dumps(json.loads((path / "store.json").read_text()) | change))
    with pytest.raises(UserError, match=r"damaged: store\.json"):
        open_store(path)


def test_a_store_without_its_catalogue_is_not_rebuilt_from_a_few_photos(path, photos):
    only(path, "data/*.npz").unlink()
    with pytest.raises(UserError, match=r"about 24 photos, but only 4.*--prune"):
        extract(photos / "class_0", out=path)
    assert only(path, "data/*.f32").stat().st_size == 24 * DIM * 4


def test_damage_is_repaired_under_a_new_root_and_new_names(path, photos, expected, tmp_path):
    overwrite(only(path, "data/*.f32"), zero_page)
    shutil.copytree(photos, tmp_path / "all/moved")
    assert_repairs(path, tmp_path / "all", expected, 11)


@pytest.mark.parametrize("pattern", ["model/*.safetensors", "model/model.json"])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_damaged_model_is_refused_or_restored_from_an_equal_one(
    path, photos, expected, describer, tiny_model, tmp_path, pattern, deleted
):
    file = only(path, pattern)
    whole = file.read_bytes()
    file.unlink() if deleted else overwrite(file, zero_page)
    with pytest.raises(UserError, match=r"damaged: .*model/.*--model"):
        extract(photos, out=path)
    with pytest.raises(UserError, match="another model"):
        extract(photos, out=path, model=tiny_model)
    save(describer.model, tmp_path / "copy")
    assert_repairs(path, photos, expected, 0, model=tmp_path / "copy")
    assert file.read_bytes() == whole


def test_a_damaged_index_is_built_again(path, photos):
    overwrite(index(path).index, flip_middle_bit)
    with pytest.raises(UserError, match="damaged"):
        search(path, photos / "class_0/0.jpg")
    assert extract(photos, out=path).described == 0
    assert search(path, photos / "class_0/0.jpg", runtime=FLOAT32).results[0][0].name == "class_0/0.jpg"


def test_a_store_that_had_an_index_has_one_after_its_rows_are_repaired(path, photos):
    index(path)
    overwrite(only(path, "data/*.f32"), swap_rows)
    assert extract(photos, out=path).repaired == 2
    index_of_repaired = read_index(store := open_store(path))
    assert index_of_repaired.search(store.descriptors[:], 1)[1].ravel().tolist() == list(range(24))


@pytest.mark.parametrize(("case", "described"), [("row", 1), ("line", 24), ("format 1", 0)])
def test_only_what_is_sound_is_taken_over_from_a_killed_run(
    tmp_path, photos, expected, describer, monkeypatch, case, described
):
    path = tmp_path / "killed"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writer, "commit", lambda *_: 1 / 0)
        writer.update_store(path, photos, list_photos(photos), describer)
    if case == "row":
        overwrite(only(path, "data/*.f32"), flip_signs(1))
    elif case == "line":
        journal = only(path, "data/*.journal")
        journal.write_text(journal.read_text().replace("[128, 96]", "[129, 96]", 1))
    else:
        to_format_1(path)
    assert writer.update_store(path, photos, list_photos(photos), describer).described == described
    np.testing.assert_allclose(open_store(path).descriptors, expected, atol=1e-6)
    assert (open_store(path).sizes == [128, 96]).all()


@pytest.mark.parametrize("zeroed", [0, 11])
def test_format_1_gains_checksums_but_not_for_rows_that_have_lost_their_length(path, photos, expected, zeroed):
    to_format_1(path)
    revision = open_store(path).manifest.revision
    if zeroed:
        overwrite(only(path, "data/*.f32"), zero_page)
        with pytest.raises(UserError, match="damaged"):
            open_store(path).descriptors[5]
    assert_repairs(path, photos, expected, zeroed)
    assert (open_store(path).manifest.revision == revision) == (not zeroed)
    for shard in path.glob("data/*.f32"):
        overwrite(shard, flip_signs(1))
    assert_repairs(path, photos, expected, len(open_store(path).manifest.shards))


def test_format_1_with_an_altered_length_of_descriptors_is_not_written_to(path, photos):
    to_format_1(path)
    (path / "store.json").write_text(json.dumps(json.loads((path / "store.json").read_text()) | {"dim": 48}))
    with pytest.raises(UserError, match=r"damaged: dim is 48 in store\.json, but 96"):
        extract(photos, out=path)
