import numpy as np
import pytest
from PIL import Image

from landmark_retrieval import Describer, Photo, Runtime, extract, init, load, recipe, train
from landmark_retrieval.ranking.local_matching import Matcher

SMALL = {"model.backbone": "test_vit", "init.weights": "random", "model.clusters": 4, "image.sizes": [96]}
EXACT = Runtime(device="cpu", precision="float32")


def scene(seed, sky=True):
    pixels = np.random.default_rng(seed).integers(0, 160, (4, 6, 3), np.uint8)
    if sky:
        pixels[0] = 120, 180, 255
    return np.asarray(Image.fromarray(pixels).resize((96, 64)))


def write_scenes(folder, count, sky=True):
    for seed in range(count):
        (folder / str(seed % 6)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(seed, sky)).save(folder / f"{seed % 6}/{seed}.png")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upright")
    init(write_scenes(folder / "photos", 24), out=folder / "model", config=recipe("dinov2", SMALL), runtime=EXACT)
    return folder


@pytest.mark.parametrize("turns", [1, 3])
def test_a_sideways_photo_is_described_and_matched_as_the_upright_one(folder, turns, tmp_path):
    describer, photo = Describer(load(folder / "model"), EXACT), scene(100)
    Image.fromarray(sideways := np.rot90(photo, turns)).save(tmp_path / "sideways.png")
    descriptors = describer.describe([photo, sideways])

    np.testing.assert_allclose(descriptors[1], descriptors[0], atol=1e-5)
    matcher, other = Matcher(describer), [Photo(tmp_path / "sideways.png")]
    assert matcher(photo, other)[0].score == matcher(sideways, other)[0].score == pytest.approx(1)
    describer.model.upright = None
    assert Describer(describer.model, EXACT).describe([sideways])[0] @ descriptors[0] < 0.99


def test_sideways_photos_in_the_sample_itself_are_turned(tmp_path):
    photos = write_scenes(tmp_path / "photos", 40)
    for seed in range(6):
        Image.fromarray(np.rot90(scene(seed), 1 + seed % 2 * 2)).save(photos / f"{seed}/{seed}.png")
    model = load(init(photos, out=tmp_path / "model", config=recipe("dinov2", SMALL), runtime=EXACT).model)
    found = model.describe([photos / f"{seed}/{seed}.png" for seed in range(6)], "float32")
    np.testing.assert_allclose(found, model.describe([scene(seed) for seed in range(6)], "float32"), atol=1e-5)


def test_a_batch_may_hold_photos_turned_either_way(folder):
    pytest.importorskip("triton")
    photos = [scene(seed)[:, :64] for seed in range(100, 104)]
    expected = load(folder / "model").describe(photos, "float32")
    batched = Describer(load(folder / "model"), Runtime(precision="float32", backend="triton"))
    found = batched.describe([np.rot90(photo, turns) for photo, turns in zip(photos, (0, 1, 3, 1), strict=True)])
    assert (found * expected).sum(axis=1).min() > 0.999


@pytest.mark.parametrize(("count", "sky"), [(48, False), (8, True)])
def test_nothing_is_turned_after_photos_that_have_no_top_or_are_too_few(tmp_path, count, sky):
    photos = write_scenes(tmp_path / "photos", count, sky)
    assert load(init(photos, out=tmp_path / "model", config=recipe("dinov2", SMALL)).model).upright is None


def test_fine_tuning_fits_it_again_to_the_new_weights(folder, tmp_path):
    changes = SMALL | {"train.steps": 2, "train.frozen": 1, "train.size": 64, "train.backbone_rate": 1e-3}
    run = train(
        folder / "photos", out=tmp_path, model=folder / "model", config=recipe("dinov2", changes), runtime=EXACT
    )
    assert not load(run.model).upright.weight.equal(load(folder / "model").upright.weight)


def test_a_turn_stands_only_if_the_turned_photo_looks_upright(folder):
    model, photo = load(folder / "model"), scene(100)
    assert [output.turns for output in Describer(model, EXACT).stream([photo, np.rot90(photo)])] == [0, 1]
    # As a classifier that knows one scene does with another, this one now calls every photo sideways.
    model.upright.bias[1] += 50
    assert [output.turns for output in Describer(model, EXACT).stream([photo])] == [0]
    model.upright.margin = None  # as in a model of format 2
    assert [output.turns for output in Describer(model, EXACT).stream([photo])] == [1]


def test_a_store_begun_on_sideways_photos_does_not_turn_later_upright_ones(tmp_path):
    for seed in range(24):
        Image.fromarray(np.rot90(scene(seed))).save(tmp_path / f"{seed}.png")
    extract(tmp_path, out=tmp_path / ".store", config=recipe("dinov2", SMALL), runtime=EXACT)
    assert extract(write_scenes(tmp_path, 6), out=tmp_path / ".store", runtime=EXACT).turned == {}


def test_extract_says_which_photos_it_turned(folder, tmp_path):
    for turns in 0, 1, 3:
        Image.fromarray(np.rot90(scene(100), turns)).save(tmp_path / f"{turns}.png")
    result = extract(tmp_path, out=tmp_path / ".store", model=folder / "model", runtime=EXACT)
    assert result.turned == {"1.png": 90, "3.png": 270}
