import numpy as np
import pytest
from PIL import Image
from torch import nn

from landmark_retrieval import Backbone, Describer, Photo, load
from landmark_retrieval.config import ImageConfig, ViewConfig
from landmark_retrieval.ranking.local_features import LocalFeatures, _to_pixels
from landmark_retrieval.ranking.local_matching import Matcher, agreement
from landmark_retrieval.ranking.rerank_methods import Local

CELLS = np.array(list(np.ndindex(12, 12)), np.float32) + 0.5


def features(cells, grid=(12, 12)):
    """Each feature is unlike every other, and a cell is 10 px."""
    return LocalFeatures(cells, np.eye(144)[: len(cells)], np.ones(len(cells), bool), grid, 10 * np.eye(2, 3))


def test_matches_count_only_where_their_geometry_agrees():
    assert agreement(features(CELLS), features(CELLS)).score == pytest.approx(1)
    assert agreement(features(CELLS), features(CELLS[:36])).score == pytest.approx(36 / np.sqrt(144 * 36))
    shuffled = agreement(features(CELLS), features(np.random.default_rng(0).permutation(CELLS)))
    assert shuffled.score < 0.085 and not len(shuffled.points) and shuffled.box is None


@pytest.mark.parametrize("seed", range(5))
def test_the_box_is_where_a_zoomed_query_lies_despite_wrong_matches(seed):
    rng = np.random.default_rng(seed)
    zoom, corner = rng.uniform(0.3, 0.6), rng.uniform(0, 4, 2)
    there = CELLS * zoom + corner
    there[::3] = rng.uniform(0, 12, (48, 2))
    found = agreement(features(CELLS), features(there))
    assert found.box == pytest.approx([*(10 * corner), *(10 * corner + 120 * zoom)], abs=1.5)
    assert 96 <= len(found.points) < 105


def test_a_single_feature_verifies_nothing():
    assert agreement(features(CELLS[:1], (1, 1)), features(CELLS[:1], (1, 1))).box is None


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_cell_of_a_photo_that_the_model_turned_is_traced_back(turns):
    pixels = np.zeros((40, 60), np.uint8)
    pixels[10:20, 40:50] = 255
    shown = np.rot90(pixels, -turns)[::10, ::10]
    (row,), (column,) = np.nonzero(shown)
    assert _to_pixels(Photo(pixels), shown.shape[::-1], turns, False) @ [column + 0.5, row + 0.5, 1] == pytest.approx(
        [45, 15]
    )


@pytest.mark.parametrize("as_stored", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_and_box_are_in_the_pixels_that_a_viewer_shows(tiny_model, tmp_path, orientation, as_stored):
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 256, (192, 256, 3), np.uint8))
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
    (exif := Image.Exif())[0x0112] = orientation
    (upright.transpose(undo[orientation]) if orientation > 1 else upright).save(path := tmp_path / "a.png", exif=exif)
    model = load(tiny_model)
    model.backbone = Backbone([nn.PixelUnshuffle(16)], 768, 16)  # a cell's feature is its pixels
    model.image, model.views = ImageConfig((256,), "aspect"), ViewConfig(as_stored=as_stored)
    (found,) = Matcher(Describer(model))(Photo(path, box=(64, 16, 240, 160)), [Photo(path)])
    assert found.box == pytest.approx((64, 16, 240, 160), abs=1)
    assert np.median(np.abs(found.points[:, :2] - found.points[:, 2:])) < 1


def test_the_photo_with_the_best_evidence_of_its_own_leads_and_the_rest_follow_their_neighbours():
    neighbours, cosines, agreements = np.array([[0.9, 0.2, 0.7, 0.8], [0.5, 0.45, 0.4, 0.3], [0.05, 0.2, 0, 0]])
    assert np.argsort(-Local().joined(neighbours, cosines, agreements)).tolist() == [1, 0, 3, 2]
    with_copy = (np.r_[first, rest] for first, rest in ((0.8, neighbours), (1, cosines), (1, agreements)))
    assert np.argsort(-Local().joined(*with_copy)).tolist() == [0, 2, 1, 4, 3]
