import copy
import shutil

import numpy as np
import pytest

from landmark_retrieval import Photo
from landmark_retrieval.evaluation.descriptor_cache import DescriptorCache

NAMES = ["0.jpg", "1.jpg", "2.jpg"]


@pytest.fixture
def boxes(photo_classes):
    return {name: Photo(photo_classes / "class_0" / name, (10, 10, 90, 80)) for name in NAMES}


def flip_signs(file):
    """Of the values in the second half, which lies past any header."""
    content = np.fromfile(file, np.uint8)
    content[len(content) // 8 * 4 + 3 :: 4] ^= 0x80
    content.tofile(file)


@pytest.mark.parametrize("pattern", ["data/*.f32", "data/*.npz", "store.json", "store*.json", "model/*"])
def test_damaged_whole_photos_are_described_again(tmp_path, photo_classes, describer, pattern):
    cache, root = DescriptorCache(describer, tmp_path), photo_classes / "class_0"
    cache.whole(root, NAMES, True)
    files = list(cache.folder.glob(f"store-*/{pattern}"))
    assert files
    for file in files:
        flip_signs(file)
    rows, found, skipped = cache.whole(root, NAMES, True)
    assert (list(found), skipped) == (NAMES, {})
    np.testing.assert_allclose(rows, describer.describe([root / name for name in NAMES]), atol=1e-6)


def test_views_that_are_damaged_cut_short_or_mixed_up_are_described_again(tmp_path, describer, boxes):
    cache = DescriptorCache(describer, tmp_path)
    cache.views(boxes)
    first, second, third = cache.folder.glob("views/*.npy")
    shutil.copy(first, second)
    flip_signs(first)
    third.write_bytes(b"")
    rows = cache.views(boxes)[0]
    np.testing.assert_allclose([rows[name] for name in NAMES], describer.describe(list(boxes.values())), atol=1e-6)


def test_turns_are_kept_with_the_descriptors(tmp_path, photo_classes, describer, boxes):
    described = []

    def stream(photos):
        for number, output in enumerate(describer.stream(photos)):
            described.append(number)
            yield output._replace(turns=number)

    turning, root = copy.copy(describer), photo_classes / "class_0"
    turning.stream = stream
    for cache in DescriptorCache(turning, tmp_path), DescriptorCache(turning, tmp_path):
        cache.whole(root, NAMES, True)
        assert cache.whole_turns(root, NAMES[:2], True) == {"1.jpg": 1}
        assert cache.view_turns(boxes) == {"1.jpg": 1, "2.jpg": 2}
    assert len(described) == 6
