"""Whatever is done to a file that we parse, it is read or refused with a message. Nothing else may be raised."""

import json
import pickle
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import landmark_retrieval as lr
from landmark_retrieval.benchmarks.protocols import open_benchmark
from landmark_retrieval.data.labelled import read_labelled
from landmark_retrieval.evaluation.model_descriptors import read_turns

seeded = settings(derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck))
A, B = "0123456789abcdef", "1e23456789012345"
PIECES = [*(bytes([byte]) for byte in b"\0\t\n\r \"#'*,-./:;[\\]{}&!?09e\xff"), b"", b"nan", b"1e999", "é²".encode()]
VALUES = st.sampled_from([None, True, -1, 0, 0.5, 10**30, "", "x", "../x", [], [None], ["x"], [[1]], {}, {"x": 1}])


def score(name, **options):
    return lambda folder: lr.evaluate(name, folder, subset=True, **{k: folder / v for k, v in options.items()})


TEXTS = {
    "recipe": (
        {"r.yaml": "model: {pools: [2, 3], head: gem}\ntrain:\n  head_rate: 1e-5\n  augment: false\nseed: 3\n"},
        lambda folder: lr.recipe(folder / "r.yaml"),
    ),
    "labels": (
        {"labels.csv": "path,label\na.jpg,x\nb.jpg,x\nc.jpg,y\n"} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], ""),
        lambda folder: read_labelled(folder / "labels.csv"),
    ),
    "gldv2 training": (
        {
            "metadata/train_clean.csv": f"landmark_id,images\n1,{A}\n2,{B}\n3,{B}\n",
            "metadata/train_label_to_category.csv": "landmark_id,category\n1,Category:A\n2,Category:B%C3%A9\n",
            "out.txt": "3\n",
        }
        | {f"train/{'/'.join(photo[:3])}/{photo}.jpg": "" for photo in (A, B)},
        lambda folder: read_labelled(folder, exclude=folder / "out.txt"),
    ),
    "gldv2 retrieval": (
        {
            "retrieval_solution_v2.1.csv": f"id,images,Usage\n{A},{B},Private\n",
            "index.csv": f"id\n{B}\n",
            "mine.csv": f"id,images\n{A},{B}\n",
        },
        score("gldv2", rankings="mine.csv"),
    ),
    "oxford": (
        {
            "keble_1_query.txt": "oxc1_keble_000001 1.5 2 30 40\n",
            "keble_1_good.txt": "keble_000001\n",
            "keble_1_ok.txt": "keble_000002\n",
            "keble_1_junk.txt": "keble_000003\n",
            "mine/keble_1.txt": "keble_000003\nkeble_000002\nkeble_000001\n",
        },
        score("oxford5k", rankings="mine"),
    ),
    "holidays": (
        {"holidays_images.dat": "100000.jpg\n100001.jpg\n", "mine.dat": "100000.jpg 0 100001.jpg\n"},
        score("holidays", rankings="mine.dat"),
    ),
    "turns": (
        {"turns.csv": "photo,degrees\n100000.jpg,90\n100001,-90\n", "100000.jpg": "", "100001.jpg": ""},
        lambda folder: read_turns(folder / "turns.csv", [open_benchmark("holidays", folder)]),
    ),
}


def edited(content, data):
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from([0, 1, 4, 99]))
        content = content[:at] + data.draw(st.sampled_from(PIECES)) + content[at + cut :]
    return content


def places(value, path=()):
    """The path of every value in nested dictionaries and lists, but of only the first in a list."""
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def replaced(content, data):
    *above, last = data.draw(st.sampled_from(list(places(content))))
    holder = content
    for key in above:
        holder = holder[key]
    holder[last] = data.draw(VALUES)
    return content


@pytest.mark.parametrize("kind", TEXTS)
@seeded
@given(data=st.data())
def test_an_edited_text_file_is_read_or_refused(tmp_path, kind, data):
    files, read = TEXTS[kind]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    read(tmp_path)
    name = data.draw(st.sampled_from([name for name, text in files.items() if text]))
    (tmp_path / name).write_bytes(edited(files[name].encode(), data))
    with suppress(lr.UserError):
        read(tmp_path)


@seeded
@given(data=st.data())
def test_an_edited_revisited_pickle_is_read_or_refused(tmp_path, data):
    labels = {"bbx": [1, 2, 30, 40], "easy": [0], "hard": [1], "junk": [2]}
    content = {"imlist": ["keble_1", "keble_2", "keble_3"], "qimlist": ["keble_0"], "gnd": [labels]}
    (tmp_path / "mine").mkdir(exist_ok=True)
    (tmp_path / "mine/keble_0.txt").write_text("keble_3\nkeble_2\nkeble_1\n")
    (tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps(content))
    assert score("roxford5k", rankings="mine")(tmp_path).map == 100
    (tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps(replaced(content, data)))
    with suppress(lr.UserError):
        score("roxford5k", rankings="mine")(tmp_path)


@pytest.fixture(scope="module")
def made(tmp_path_factory, photo_classes, tiny_config):
    folder = tmp_path_factory.mktemp("made")
    config = lr.recipe(tiny_config, {"model.backbone": "test_resnet", "model.pools": [1], "image.sizes": [32]})
    lr.extract(
        photo_classes, out=folder / "store", model=lr.init(photo_classes, out=folder / "model", config=config).model
    )
    lr.index(folder / "store")
    lr.evaluate("folder", photo_classes, descriptors=folder / "store", out=folder / "result.json")
    return folder


MANIFESTS = {
    "model/model.json": lambda folder, photo: lr.load(folder / "model").describe(photo),
    "store/store.json": lambda folder, photo: lr.search(folder / "store", photo),
    "store/index/*.json": lambda folder, photo: lr.search(folder / "store", photo),
    "result.json": lambda folder, photo: lr.compare(folder / "result.json", folder / "result.json").__rich__(),
}


@pytest.mark.parametrize("pattern", MANIFESTS)
@seeded
@given(data=st.data())
def test_an_edited_manifest_is_read_or_refused(made, tmp_path, photo_classes, pattern, data):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    (file,) = tmp_path.glob(pattern)
    file.write_text(json.dumps(replaced(json.loads(file.read_text()), data)))
    with suppress(lr.UserError):
        MANIFESTS[pattern](tmp_path, photo_classes / "class_0/0.jpg")
